"""What was released keeps working: the interface, and the files."""

import json
import os
import re
import shutil
from unittest import mock

import numpy as np
import pytest

import rushlight
from compat import interface
from compat.features import features
from compat.golden import CUSTOM_OPS, GOLDEN, PLUGINS, check_golden
from support import ISAS, ROOT, cli, need_backend


def test_nothing_that_was_promised_is_gone():
    broken = "\n".join(sorted(interface.broken(interface.everything())))
    assert not broken, f"these no longer hold, and CHANGELOG.md gives no upgrade step:\n{broken}"


def test_a_break_passes_only_with_its_upgrade_step(tmp_path):
    fact, changelog = "rushlight compile: --no-fallback is a switch", tmp_path / "CHANGELOG.md"
    rest = interface.promised() - {fact}
    changelog.write_text(f"### Upgrading\n\n- Nothing.\n\n### Added\n\n- `{fact}`\n")
    assert interface.broken(rest, changelog) == {fact}
    changelog.write_text(f"### Upgrading\n\n- Leave it out (`{fact}`).\n\n### Added\n")
    assert interface.broken(rest, changelog) == set()


def edited(source, folder, old, new):
    text = source.read_text()
    assert old in text
    (folder / source.name).write_text(text.replace(old, new, 1))
    return folder / source.name


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ('{"keepdim", ATTR_INT}', '{"keep", ATTR_INT}', {"attribute keepdim is int"}),
        ('{"axes", ATTR_INTS}', '{"axes", ATTR_INT}', {"attribute axes is ints"}),
        ("ARITY(1, 1)", "ARITY(2, 1)", {"may have 1 inputs"}),
        ('{"keepdim", ATTR_INT}', '{"keepdim", ATTR_INT}, {"added", ATTR_INT}', set()),
    ],
)
def test_the_check_names_a_change_to_an_operator(tmp_path, old, new, broken):
    changed = interface.operators(edited(ROOT / "src/ops/reductions/reduce.c", tmp_path, old, new))
    lost = interface.promised() & (interface.operators() - changed)
    assert lost == {f"operator reduce: {fact}" for fact in broken}


@pytest.mark.parametrize(
    ("header", "old", "new", "broken"),
    [
        ("rushlight.h", "create(int threads", "create(long threads", "function rush_pool_create"),
        ("rushlight.h", "RUSH_I8 = 6", "RUSH_I8 = 60", "enum rush_dtype"),
        ("rushlight.h", "bool written;", "int added; bool written;", "struct rush_tensor_info"),
        ("rushlight.h", "} rush_tensor_info;", "int added; } rush_tensor_info;", None),
        ("rushlight_backend.h", "} rush_view;", "int added; } rush_view;", "struct rush_view"),
        ("rushlight_backend.h", "RUSH_OPAQUE 4U", "RUSH_OPAQUE 64U", "macro RUSH_OPAQUE"),
    ],
)
def test_the_check_names_a_change_to_a_header(tmp_path, header, old, new, broken):
    shutil.copytree(ROOT / "include", tmp_path, dirs_exist_ok=True)
    edited(ROOT / "include" / header, tmp_path, old, new)
    lost = interface.promised() & (interface.headers() - interface.headers(tmp_path))
    assert {fact.partition(":")[0] for fact in lost} == {broken} - {None}


def test_the_check_names_a_change_to_a_signature():
    def lost(function):
        return set(interface.signature("f", lambda a, b=1: 0)) - set(
            interface.signature("f", function)
        )

    assert lost(lambda a, b=1, c=2: 0) == set()
    assert lost(lambda a, b=2: 0) == {"f: takes b=1"}
    assert lost(lambda a, b=1, *, c: 0) == {"f: needs (a)"}
    assert lost(lambda a, *, b=1: 0) == {"f: argument 1 is b"}


@pytest.mark.filterwarnings("ignore:.*(emulator|reference model)")
@pytest.mark.parametrize(
    ("path", "isa"),
    [
        pytest.param(path, isa, id=f"{path.parent.name}-{path.stem}-{isa}")
        for path in GOLDEN
        for isa in (ISAS[-1:] if path.stem in PLUGINS else ISAS)
    ],
)
def test_a_golden_file_gives_its_recorded_results(path, isa):
    if path.stem in PLUGINS:
        need_backend(path.stem)
    with mock.patch.dict(os.environ, RUSHLIGHT_ISA=isa):
        program = rushlight.load(path, custom_ops=CUSTOM_OPS)
        program.verify()
        check_golden(program, path)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/compat/*/tasks/chat.rush")), ids=lambda p: p.parts[-3]
)
def test_a_golden_chat_gives_its_recorded_answer(path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    answer = rushlight.load(path).generate(recorded["chat"], max_tokens=len(recorded["tokens"]))
    list(answer)
    assert answer.tokens == recorded["tokens"]


@pytest.mark.parametrize("scheme", [None, "int8", "dynamic", "int4"])
def test_the_same_bytes_whatever_the_threads_and_the_heap_hold(scheme, tmp_path):
    digits = ROOT / "examples/digits"
    np.savez(tmp_path / "samples.npz", np.load(digits / "digits.npy"))
    options = ["--quantize", scheme, "--calibration", "samples.npz"] if scheme else []
    for number in "13":
        command = "compile", digits / "digits.pt2", "-o", number, "--threads", number, *options
        cli(*command, cwd=tmp_path, env={**os.environ, "MALLOC_PERTURB_": number})
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_the_golden_files_use_all_of_the_format():
    promised = "\n".join(interface.promised())
    forms = (ROOT / "src/backends/cpu/kernels/derived.h").read_text()
    trees = "tensor", "scalar", "constant", "float", "list", "tuple", "named tuple", "dict"
    wanted = {
        *re.findall(r"(operator \w+):", promised),
        *(f"dtype {name.lower()}" for name in re.findall(r"enum rush_dtype: RUSH_(\w+)", promised)),
        *(f"derived form {number}" for number in re.findall(r"= ([1-9]\d*),", forms)),
        *(f"{part} for {name}" for part in ("partition", "cache") for name in ("cpu", *PLUGINS)),
        *(f"{kind} in a structure" for kind in trees),
        *("target", "precision bf16", "options", "refusal", "rewrite", "rewrite that was refused"),
        *("several methods", "state", "quantized state", "written input"),
        *("bounded axis", "unbounded axis", "unknown size", "one scale", "several scales"),
        *("quantized i8", "quantized u8", "quantized i16", "layout", "layout of 4 bits"),
        *("absent input", "computed attribute", "real attribute", "nested graph"),
        *("several partitions", "partition for reference", "attachment", "state that is a cache"),
    }
    wanted.remove("operator suppress")  # only `cuda` asks for it, and its files need a GPU
    assert wanted - set().union(*map(features, GOLDEN)) == set()
