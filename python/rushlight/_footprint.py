"""Which bytes of memory an array's elements take."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Footprint(NamedTuple):
    address: int  # on any device, since CUDA's addresses and the host's are of one space
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int

    def _phantom(self) -> NDArray[Any]:
        """An array whose elements must never be read."""
        interface = {
            "data": (self.address, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.itemsize}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def overlaps(self, other: "Footprint") -> bool:
        """Exactly: two columns of one matrix do not."""
        if 0 in self.shape or 0 in other.shape:
            return False
        return bool(np.shares_memory(self._phantom(), other._phantom()))

    def may_overlap_itself(self) -> bool:
        """False where each axis steps over all that the shorter steps reach."""
        reach = self.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride < reach:
                return 0 not in self.shape
            reach += stride * (size - 1)
        return False

    def is_row_major(self) -> bool:
        return 0 in self.shape or self._phantom().flags.c_contiguous
