"""Compile PyTorch models ahead of time, and run them without PyTorch."""

from ._errors import Error
from ._method import Method
from ._native import version as __version__
from ._open import compile, limit_memory, load
from ._program import Program
from ._tensors import TensorInfo

__all__ = [
    "Error",
    "Method",
    "Program",
    "TensorInfo",
    "__version__",
    "compile",
    "limit_memory",
    "load",
]
