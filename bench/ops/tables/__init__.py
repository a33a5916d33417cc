"""The arguments of each case. Every table is a function of `n`, the multiple of the ordinary size.

That size is one layer's in a common model: 256 tokens of 768, or 64 maps of 56 by 56.
"""

from collections.abc import Iterator

from ..row import Row
from . import (
    algebra,
    control,
    elementwise,
    factories,
    images,
    indexing,
    layers,
    movement,
    quantized,
    reductions,
    signals,
    sparse,
)
from .elementwise import pointwise

__all__ = ["pointwise", "rows"]

TABLES = (
    elementwise,
    factories,
    movement,
    reductions,
    indexing,
    layers,
    images,
    signals,
    sparse,
    algebra,
    quantized,
    control,
)


def rows(n: int) -> Iterator[Row]:
    for table in TABLES:
        yield from table.rows(n)
