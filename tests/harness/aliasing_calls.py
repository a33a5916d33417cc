"""A call of each operator whose result can share memory with its argument."""

import torch

aten = torch.ops.aten


def _alone(x):
    return (x,)


def _listed(x):
    return ([x],)


def _with(*arguments):
    return lambda x: (x, *arguments)


_WITHOUT_ARGUMENTS = """alias data detach positive lift_fresh contiguous ravel squeeze real conj
    conj_physical resolve_conj resolve_neg _neg_view adjoint mH mT numpy_T diagonal linalg_diagonal
    atleast_1d atleast_2d atleast_3d"""

# Each takes a float tensor of recorded_graph, and gives the operator's arguments. All of them suit
# the shape [2, 2, 4].
ALIASING_CALLS = {
    **{getattr(aten, name).default: _alone for name in _WITHOUT_ARGUMENTS.split()},
    **dict.fromkeys(
        (aten.atleast_1d.Sequence, aten.atleast_2d.Sequence, aten.atleast_3d.Sequence), _listed
    ),
    **dict.fromkeys(
        (
            getattr(aten, f"{kind}dropout").default
            for kind in ("", "alpha_", "feature_", "feature_alpha_")
        ),
        _with(0.5, False),
    ),
    **dict.fromkeys(
        (aten.view_as.default, aten.reshape_as.default, aten.expand_as.default),
        lambda x: (x, x),
    ),
    **dict.fromkeys((aten.type_as.default, aten.to.other), lambda x: (x, x)),
    **dict.fromkeys(
        (aten.view.default, aten._unsafe_view.default, aten.reshape.default), _with([2, -1])
    ),
    **dict.fromkeys((aten.expand.default, aten.broadcast_to.default), lambda x: (x, [1, *x.shape])),
    **dict.fromkeys(
        (aten.transpose.int, aten.swapaxes.default, aten.swapdims.default), _with(0, -1)
    ),
    **dict.fromkeys((aten.movedim.int, aten.moveaxis.int), _with(0, -1)),
    **dict.fromkeys((aten.movedim.intlist, aten.moveaxis.intlist), _with([0, 1], [1, 0])),
    **dict.fromkeys((aten.chunk.default, aten.unsafe_chunk.default), _with(2, -1)),
    **dict.fromkeys((aten.split.Tensor, aten.unsafe_split.Tensor), _with(3, -1)),
    **dict.fromkeys(
        (aten.split.sizes, aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default),
        lambda x: (x, [1, x.shape[-1] - 1], -1),
    ),
    **dict.fromkeys(
        (aten.tensor_split.sections, aten.hsplit.int, aten.vsplit.int, aten.dsplit.int), _with(2)
    ),
    **dict.fromkeys(
        (aten.tensor_split.indices, aten.hsplit.array, aten.vsplit.array, aten.dsplit.array),
        _with([1]),
    ),
    aten._reshape_alias.default: lambda x: (x, x.shape, list(x.tensor.stride())),
    aten.as_strided.default: _with([2], [1]),
    aten.broadcast_tensors.default: _listed,
    aten.einsum.default: lambda x: ("ii...->...i" if x.shape[0] == x.shape[1] else "i...", [x]),
    aten.flatten.using_ints: _with(1),
    aten.narrow.default: _with(-1, 1, 1),
    aten.permute.default: lambda x: (x, [*range(1, len(x.shape)), 0]),
    aten.select.int: _with(1, -1),
    aten.slice.Tensor: _with(-1, 1, None, 2),
    aten.squeeze.dim: _with(0),
    aten.squeeze.dims: _with([0, 1]),
    aten.to.dtype: _with(torch.float32),
    aten.unbind.int: _with(0),
    aten.unflatten.int: _with(-1, [2, -1]),
    aten.unfold.default: _with(-1, 2, 2),
    aten.unsqueeze.default: _with(1),
}
