"""scripts/check-layout names each kind of breach, in a small tree that has just that one."""

import runpy
import subprocess

import pytest

from support import ROOT

SCRIPT = ROOT / "scripts/check-layout"
SOUND = {
    "src/base/os/file.c": "#include <unistd.h>\n",
    "src/base/text.h": "#include <stdio.h>\ntypedef struct Text {\n} Text;\n",
    "src/ir/graph.h": '#include "base/text.h"\n',
    "src/backends/cpu/plan/plan.h": '#include "ir/graph.h"\n',
}
BREACHES = {
    "src/ir comes after src/base": {"src/base/memory.c": '#include "ir/graph.h"\n'},
    "cpu/plan comes after src/backends/cpu/kernels": {
        "src/backends/cpu/kernels/gemm.c": '#include "backends/cpu/plan/plan.h"\n'
    },
    "a plug-in has only the kit": {"src/backends/qnn/plugin.c": '#include "ir/graph.h"\n'},
    "include each other": {
        "src/ir/graph.c": '#include "ir/type.h"\n',
        "src/ir/type.h": '#include "ir/graph.h"\n',
    },
    "includes <unistd.h>": {"src/base/pool.c": "#include <unistd.h>\n"},
    "includes <pthread.h>": {"src/base/os/lock.h": "#include <pthread.h>\n"},
    "Text has 2 meanings": {"src/ir/print.c": "typedef struct Text {\n} Text;\n"},
    "has 36 source files": {f"src/ops/{number}.c": "" for number in range(36)},
    "src/new has no place": {"src/new/thing.c": ""},
}


def check(root, files):
    folders = runpy.run_path(str(SCRIPT))["RANKS"]
    for name, text in ({f"{folder}/README.md": "" for folder in folders} | SOUND | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run([SCRIPT, root], capture_output=True, text=True, check=False)


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, {}).returncode == 0


@pytest.mark.parametrize("message", BREACHES)
def test_a_breach_is_named(tmp_path, message):
    process = check(tmp_path, BREACHES[message])
    [line] = process.stdout.splitlines()
    assert message in line
    assert process.returncode == 1
