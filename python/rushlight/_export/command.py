"""`rushlight export`, whose options come as JSON."""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from .. import Error, __version__, limit_memory
from . import export


def _export(keywords: dict[str, Any]) -> None:
    if (version := keywords.pop("version")) != __version__:
        raise Error(f"the command is {version}, and the package of {sys.executable} {__version__}")
    output = Path(keywords.pop("output"))
    if output.is_dir() or not output.parent.is_dir():
        raise Error(f"cannot write {output}: it is a folder, or its own does not exist")
    is_inside = output.parent.resolve().is_relative_to(Path(keywords["model"]).resolve())
    if is_inside and output.exists() and output.suffix != ".rush":
        raise Error(f"writing {output} would overwrite a file in the model's own folder")
    limit_memory(keywords.pop("max_memory") or None)
    pairs = [option.partition("=") for option in keywords.pop("attach")]
    if not all(file for _, _, file in pairs):
        raise Error("--attach needs NAME=FILE; `compile` removes an attachment")
    keywords["attachments"] = {name: Path(file).read_bytes() for name, _, file in pairs}
    program = export(keywords.pop("model"), **{key: x for key, x in keywords.items() if x})
    program.save(output)
    print(f"wrote {output}: {program.task}, {os.path.getsize(output) / 1e6:,.0f} MB")


def main(keywords: str) -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}")
    try:
        _export(json.loads(keywords))
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
