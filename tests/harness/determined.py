"""What a decomposition determines, for those whose factors PyTorch does not promise.

A singular vector or an eigenvector is known only up to its sign or phase, and of equal values only
the space that they span is known. So the values are compared, and of the vectors that they are
orthonormal and give back the matrix. The eigenvalues of a general matrix come in no set order.
"""

import torch


def _gram(vectors):
    return vectors.mH @ vectors


def _singular(u, s, vh):
    if not u.numel() or u.ndim < 2:
        return [u, s, vh]
    k = s.shape[-1]
    return [s, (u[..., :k] * s.unsqueeze(-2)) @ vh[..., :k, :], _gram(u), _gram(vh.mH)]


def _hermitian(values, vectors):
    return [values, (vectors * values.unsqueeze(-2)) @ vectors.mH, _gram(vectors)]


def _unordered(values):
    """In the order of a slanted direction, along which neither conjugates nor opposites tie."""
    return values.gather(-1, (values.real + 0.37 * values.imag).argsort(-1))


def _general(values, vectors):
    lengths = torch.linalg.vector_norm(vectors, dim=-2)
    return [_unordered(values), (vectors * values.unsqueeze(-2)) @ vectors.inverse(), lengths]


_RULES = {
    "linalg.svd": _singular,
    "svd": lambda u, s, v: _singular(u, s, v.mH),
    "linalg.eigh": _hermitian,
    "linalg.eig": _general,
    "linalg.eigvals": lambda values: [_unordered(values)],
}


def parts(name, results):
    """The tensors to compare in place of the results of the OpInfo entry `name`."""
    return _RULES[name](*results) if name in _RULES else results
