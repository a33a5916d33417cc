"""Compile PyTorch models ahead of time, and run them without PyTorch."""

from ._errors import Error
from ._export import export
from ._method import Method
from ._native import version as __version__
from ._open import compile, limit_memory, load
from ._program import Program
from ._tasks import Generation, Segment
from ._tensors import TensorInfo

__all__ = [
    "Error",
    "Generation",
    "Method",
    "Program",
    "Segment",
    "TensorInfo",
    "__version__",
    "compile",
    "export",
    "limit_memory",
    "load",
]
