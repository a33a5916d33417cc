"""From a model's name to a program that takes text, sound or pictures.

A `Source` is the model, with its tokenizer or processor. Its task's *recipe* makes a `Plan`: what
is attached, and the *ways* to export it, best first. Each way is traced, compiled and checked
against eager PyTorch, and the first that is right is kept.
"""

import importlib.util
from typing import Any

from .._errors import Error
from .._program import Program


def export(
    model: Any,
    *,
    task: str | None = None,
    context: int | None = None,
    tokenizer: Any = None,
    processor: Any = None,
    trust_remote_code: bool = False,
    progress: bool = True,
    **options: Any,
) -> Program:
    """Compiles a Hugging Face name, a folder, or a loaded model of transformers or timm.

    task: as `rushlight export --task` has it; by default it is found from the model.
    context: the most tokens that the program will hold.
    tokenizer, processor: for a loaded model that does not say where its own are.
    trust_remote_code: whether Python code that comes with the model may run.
    progress: whether to tell standard error how far it has come.
    options: those of `rushlight.compile`. `calibration` may also be a text file.
    """
    for package in "torch", "transformers":
        if not importlib.util.find_spec(package):
            raise Error(f"exporting needs {package}\nhelp: pip install 'rushlight[export]'")
    from .driver import build, surroundings  # these import torch
    from .source import open_source

    if context is not None and context < 2:
        raise Error(f"a context holds 2 tokens or more, not {context}")
    with surroundings(progress):
        return build(
            lambda: open_source(model, task, trust_remote_code, tokenizer, processor),
            context,
            options,
        )
