"""The named bytes that travel with a model."""

from collections.abc import Iterator, Mapping

from . import _native
from ._errors import ByName, Error


class Attachments(Mapping[str, bytes]):
    """Each is read, and checked, when it is asked for."""

    def __init__(self, program: "_native.ProgramHandle") -> None:
        names = _native.attachment_names(program)
        self._program = program
        self._indices = ByName("attachment", {name: i for i, name in enumerate(names)})

    def __getitem__(self, name: str) -> bytes:
        return _native.read_attachment(self._program, self._indices[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return f"<attachments {list(self)}>"


def pairs_of(attachments: Mapping[str, bytes | None]) -> tuple[tuple[str, bytes | None], ...]:
    for name, data in attachments.items():
        if not isinstance(name, str) or "\0" in name or not isinstance(data, bytes | None):
            raise Error(
                f"an attachment is a name and bytes, not {name!r} and {type(data).__name__}"
            )
    return tuple(attachments.items())
