"""The cache of exports. It holds what PyTorch made, so it outlives any change to Rushlight."""

import hashlib
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from . import data
from .case import Case, Model

# Weights are in the archive, and eager makes its own again, so their recipes are part of the key.
MAKERS = torch.__version__ + inspect.getsource(data) + Path(inspect.getfile(Model)).read_text()


def archive_path(case: Case, folder: Path) -> Path:
    function = inspect.getsource(case.row.function) if case.row.function else ""
    key = repr((case.operator, case.arguments(), case.row.keep, function)) + MAKERS
    return folder / f"{case.operator}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.pt2"


def export(case: Case, path: Path) -> None:
    model = Model(case)
    exported = torch.export.export(model, model.inputs)
    exported.example_inputs = None
    partial = path.with_suffix(".partial.pt2")
    torch.export.save(exported, partial)
    partial.replace(path)


def export_missing(cases: Sequence[Case], folder: Path) -> Iterator[tuple[str, str]]:
    """Yields the name of each case that fails, with the reason."""
    folder.mkdir(parents=True, exist_ok=True)
    for case in cases:
        try:
            if not (path := archive_path(case, folder)).exists():
                export(case, path)
        except Exception as error:
            yield case.name, f"{type(error).__name__}: {error}"
