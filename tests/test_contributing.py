"""The files that CONTRIBUTING.md shows compile against today's headers."""

import re
import subprocess

from support import BUILD, ROOT

FILES = re.findall(
    r"```c\n/\* src/(\S+) \*/\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL
)


def test_the_worked_examples_compile(tmp_path):
    for name, text in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    sources = [tmp_path / name for name, _ in FILES if name.endswith(".c")]
    assert len(sources) == 4
    folders = tmp_path, ROOT / "src", ROOT / "include", BUILD / "generated"
    flags = "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-DKERNELS=scalar"
    subprocess.run(["cc", *flags, *(f"-I{folder}" for folder in folders), *sources], check=True)
