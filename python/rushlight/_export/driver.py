"""Tries a plan's ways, and compiles the first that is right."""

import contextlib
import gc
import inspect
import io
import logging
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import torch
import transformers
from torch.export.pt2_archive._package import package_pt2

from .._calibration import media_in
from .._errors import Error
from .._open import compile, pairs
from .._program import Program
from . import generation, pictures, speech, texts
from .plan import NoNumbers, Plan, Sizes, Way, reason_of, tell, with_description
from .source import Source

RECIPES: dict[str, Callable[[Source, int | None], Plan]] = {
    "text-generation": generation.plan_continuing,
    "text-to-text": generation.plan_answering,
    "speech-recognition": speech.plan,
    "text-embedding": texts.plan_embedding,
    "text-classification": texts.plan_classifying,
    "image-classification": pictures.plan,
    "image-embedding": pictures.plan,
}
# With no other options, the program that was checked is the one that was asked for.
PLAIN = "threads", "plugin", "custom_ops", "method"


@contextlib.contextmanager
def surroundings(progress: bool) -> Iterator[None]:
    """The hub is asked for files, and for nothing else. Only Rushlight's own warnings are shown."""
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    with contextlib.ExitStack() as stack:
        for name in "torch", "transformers", "huggingface_hub", *(["rushlight"] * progress):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO if name == "rushlight" else logging.CRITICAL)
        if progress and not logger.hasHandlers():
            logger.addHandler(handler := logging.StreamHandler())
            stack.callback(logger.removeHandler, handler)
        if not progress and transformers.logging.is_progress_bar_enabled():
            transformers.logging.disable_progress_bar()
            stack.callback(transformers.logging.enable_progress_bar)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        warnings.filterwarnings("default", category=UserWarning, module=r"rushlight\.")
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(0)
        yield


def _attempt(plan: Plan, way: Way, archive: Path, options: dict[str, Any]) -> Program:
    tell(f"exporting {way.name}")
    with contextlib.redirect_stderr(io.StringIO()):  # a failure prints its whole graph
        package_pt2(archive, exported_programs=way.trace())
    tell("checking against eager PyTorch")
    attachments = with_description(plan.description | way.description, plan.attachments)
    with warnings.catch_warnings(action="ignore"):
        program = compile(archive, attachments=attachments, **options)
    way.check(program)
    program.reset()
    return program


def _first_right(plan: Plan, archive: Path, options: dict[str, Any]) -> tuple[Program, Way]:
    reasons, cause = [], None
    for way in plan.ways:
        try:
            return _attempt(plan, way, archive, options), way
        except (MemoryError, OSError, NoNumbers):
            raise
        except Exception as error:
            cause = cause or error
            reasons.append(f"{way.name}: {reason_of(error)}")
            tell(f"  that failed: {reason_of(error).partition(chr(10))[0]}")
    raise Error("the model cannot be exported\n  " + "\n  ".join(reasons)) from cause


def _texts_in(path: Any) -> list[str]:
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".txt":
        return []
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise Error(f"calibration data {path} cannot be read as UTF-8 text: {error}") from None
    if not any(map(str.strip, lines)):
        raise Error(f"calibration data {path} is empty")
    return [line for line in lines if line.strip()]


def _sizes(options: dict[str, Any]) -> Sizes:
    found = (re.fullmatch(rb"tokens=(\d+)x(\d+)", x) for x in pairs(options.get("shape", ())))
    return [tuple(map(int, match.groups())) for match in found if match]


def _check_options(options: dict[str, Any], task: str) -> None:
    """What would otherwise show only at the end, or when the program is used."""
    scheme, is_text = options.get("quantize"), task.startswith("text-")
    if "calibration" in options and not scheme:
        raise Error("--calibration needs --quantize")
    if scheme in ("int8", "int16x8") and not is_text and "calibration" not in options:
        raise Error(f"--quantize {scheme} needs --calibration: a folder of pictures or recordings")
    decodes = task in ("text-generation", "text-to-text", "speech-recognition")
    if decodes and _sizes(options) and (1, 1) not in _sizes(options):
        raise Error("an answer is made a token at a time, so also give --shape tokens=1x1")
    if is_text and any(x.startswith(b"source=") for x in pairs(options.get("shape", ()))):
        raise Error("an encoder takes a text at its own length, so `source` can have no --shape")


def _calibration(plan: Plan, program: Program, options: dict[str, Any]) -> Any:
    given = options.get("calibration")
    own = media_in(given) if "sound" in plan.description else _texts_in(given)
    wanted = own or (given is None and options.get("quantize") not in (None, "dynamic"))
    if not (plan.samples and wanted):
        return given
    tell("preparing samples")
    return list(plan.samples(own or None, program, _sizes(options))) or None


def build(open_source: Callable[[], Source], context: int | None, given: dict[str, Any]) -> Program:
    if unknown := given.keys() - inspect.signature(compile).parameters.keys():
        raise Error(f"export has no option {min(unknown)}")
    options = {key: value for key, value in given.items() if value is not None}
    attachments = options.pop("attachments", {})
    source = open_source()
    _check_options(options, source.task)
    try:
        plan = RECIPES[source.task](source, context)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(
            f"the model does not run as {source.task} in PyTorch: {reason_of(error)}"
        ) from error
    plan.description = {"task": source.task} | plan.description
    plan.attachments |= attachments
    plain = {key: options[key] for key in PLAIN if key in options}
    with tempfile.TemporaryDirectory(prefix="rushlight-") as folder:
        archive = Path(folder, "model.pt2")
        try:
            program, way = _first_right(plan, archive, plain)
        except NoNumbers:
            if not source.missing:
                raise
            lacking = ", ".join(source.missing[:3])
            raise Error(
                f"{source.name} lacks weights that {source.task} needs: {lacking}"
            ) from None
        if way.warning:
            warnings.warn(way.warning, stacklevel=1)
        if options.keys() == plain.keys():
            return program
        options["calibration"] = _calibration(plan, program, options)
        options["attachments"] = dict(program.attachments)
        del source, plan, way, program  # they hold the weights, twice over
        gc.collect()
        tell("compiling")
        return compile(archive, **options)
