"""A program's state, as a mapping."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._contexts import Contexts
from ._errors import ByName
from ._method import operand_of
from ._tensors import NUMPY, TensorInfo


class State(Mapping[str, NDArray[Any]]):
    """The tensors that last between calls. Reading one gives a copy; assign to change it."""

    def __init__(self, contexts: Contexts, infos: list[TensorInfo]) -> None:
        self._contexts = contexts
        self._infos = ByName("state", {info.name: info for info in infos})

    def __getitem__(self, name: str) -> NDArray[Any]:
        name = self._infos[name].name
        return self._contexts.use(lambda context: NUMPY.copy(_native.read_state(context, name)))

    def __setitem__(self, name: str, value: Any) -> None:
        self._contexts.use(_native.write_state, name, operand_of(value, self._infos[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._infos

    def __iter__(self) -> Iterator[str]:
        return iter(self._infos)

    def __len__(self) -> int:
        return len(self._infos)

    def _snapshot(self) -> dict[str, NDArray[Any]]:
        """All of it, as it stood between two calls."""
        return self._contexts.use(
            lambda context: {name: NUMPY.copy(_native.read_state(context, name)) for name in self}
        )
