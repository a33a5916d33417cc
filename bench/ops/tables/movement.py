"""Views, and operators that only move elements."""

from collections.abc import Iterator
from typing import Any

import torch

from ..data import Tensor, complexes, grown, integers, normal
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    yield from views(n)
    yield from copies(n)


def views(n: int) -> Iterator[Row]:
    tokens = 256 * n
    x, heads, flat = normal(tokens, 768), normal(tokens, 12, 64), normal(tokens * 768)
    yield Row(
        """alias data detach lift_fresh lift_fresh_copy resolve_neg _neg_view atleast_* ravel
        flatten copy set_ t mT numpy_T""",
        x,
    )
    yield Row("adjoint mH matrix_H", complexes(tokens, 768))
    yield Row("contiguous", x.then("t"))
    yield Row("view.dtype", x, dtype=torch.int32)
    split = [tokens, 12, 64]
    yield Row(
        "view _unsafe_view reshape _reshape_alias resize view_as reshape_as resize_as",
        x,
        size=split,
        shape=split,
        stride=[768, 64, 1],
        other=heads,
        the_template=heads,
    )
    yield Row("unflatten unsqueeze", x, dim=1, sizes=[12, 64])
    yield Row("squeeze", normal(tokens, 1, 768), dim=1)
    yield Row("expand broadcast_to expand_as", normal(tokens, 1), size=[tokens, 768], other=x)
    yield Row("broadcast_tensors", tensors=[normal(tokens, 1), normal(768)])
    yield Row("meshgrid cartesian_prod", tensors=[normal(tokens), normal(384)], indexing="ij")
    yield Row("transpose swapdims swapaxes", heads, dim0=0, dim1=1, axis0=0, axis1=1)
    yield Row(
        "movedim moveaxis permute",
        normal(n, 64, 56, 56),
        source=1,
        destination=3,
        dims=[0, 2, 3, 1],
    )
    yield Row("permute /to-planes", normal(224 * n, 224, 3), dims=[2, 0, 1])
    yield Row("permute /to-pixels", normal(3, 224 * n, 224), dims=[1, 2, 0])
    yield Row("permute /uint8", integers(0, 256, 480 * n, 640, 3).to(torch.uint8), dims=[2, 0, 1])
    yield Row("permute /windows", normal(8 * n, 7, 8, 7, 96), dims=[0, 2, 1, 3, 4])
    yield Row("t /float64", x.to(torch.float64))
    yield Row("t /float16", x.to(torch.float16))
    yield Row("narrow.Tensor", x, function=narrow_from_tensor)
    yield Row("tensor_split.tensor_indices_or_sections", x, function=split_by_tensor)
    yield Row("slice narrow", x, dim=1, start=128, end=640, length=512)
    yield Row("slice /every-other", x, dim=1, step=2)
    yield Row("select unbind", normal(tokens, 3, 768), dim=1, index=1)
    yield Row("select unbind /last", normal(tokens, 384, 2), dim=2, index=1)
    yield Row("split.sizes", x, split_size=[256, 512], dim=1)
    yield Row(
        "chunk unsafe_chunk split unsafe_split *split_with_sizes tensor_split",
        x,
        dim=1,
        chunks=3,
        sections=3,
        split_size=256,
        split_sizes=[256, 512],
        indices=[256, 512],
    )
    yield Row("hsplit vsplit dsplit", heads, sections=2, indices=[4, 8])
    yield Row("as_strided", flat, size=[tokens * 2 - 1, 768], stride=[384, 1])
    yield Row("unfold", normal(80_000 * n), dimension=0, size=400, step=160)
    yield Row("diagonal linalg_diagonal", normal(1024 * n, 32, 32), dim1=1, dim2=2)


# These export only with a tensor that the model spells out.
def narrow_from_tensor(x: Tensor) -> Tensor:
    return torch.ops.aten.narrow.Tensor(x, 1, torch.tensor(128), 512)


def split_by_tensor(x: Tensor) -> Tensor:
    return torch.tensor_split(x, torch.tensor(3), 1)


def copies(n: int) -> Iterator[Row]:
    tokens, side = 256 * n, grown(512, n)
    x, square, maps = normal(tokens, 768), normal(side, side), normal(n, 64, 56, 56)
    yield Row("cat concat concatenate stack hstack vstack dstack row_stack column_stack", x, dim=1)
    yield Row("stack /last", x, dim=2)
    yield Row("cat /channels", maps, dim=1)
    yield Row("cat /many", tensors=[normal(tokens, 16)] * 32, dim=1)
    yield Row("_chunk_cat", x, dim=0, num_chunks=4)
    yield Row("block_diag", normal(side // 2, side // 2))
    yield Row("repeat tile", normal(tokens, 192), repeats=[1, 4], dims=[1, 4])
    yield Row("flip fliplr flipud", x, dims=1)
    yield Row("flip /rgb", normal(224 * n, 224, 3), dims=2)
    yield Row("rot90 tril triu trace", square)
    yield Row("roll", normal(n, 56, 56, 96), shifts=[3, 3], dims=[1, 2])
    yield Row("diag diag_embed diagflat", normal(side))
    yield Row("fill_diagonal_ diagonal_scatter", square, src=normal(side))
    yield Row("slice_scatter", x, src=normal(tokens, 256), dim=1, start=256, end=512)
    yield Row("select_scatter", x, src=normal(768), dim=0, index=5)
    yield Row("as_strided_scatter", x, src=normal(tokens, 256), size=[tokens, 256], stride=[768, 1])
    yield Row("combinations", normal(side))
    yield Row("channel_shuffle native_channel_shuffle", maps, groups=4)
    yield Row("pixel_shuffle pixel_unshuffle", maps, upscale_factor=2, downscale_factor=2)
    window: dict[str, Any] = {
        "kernel_size": [3, 3],
        "dilation": [1, 1],
        "padding": [1, 1],
        "stride": [1, 1],
    }
    yield Row("im2col", normal(n, 16, 56, 56), **window)
    yield Row("col2im", normal(n, 144, 56 * 56), output_size=[56, 56], **window)
    yield Row("pad constant_pad_nd _pad_circular", maps, pad=[1] * 4)
    yield Row("reflection_pad1d replication_pad1d", normal(n, 64, 4000), padding=[3, 3])
    yield Row("reflection_pad2d replication_pad2d", maps, padding=[1] * 4)
    volume = normal(n, 16, 16, 32, 32)
    yield Row("reflection_pad3d replication_pad3d", volume, padding=[1] * 6)
    yield Row("constant_pad_nd /3d", volume, pad=[1] * 6)
