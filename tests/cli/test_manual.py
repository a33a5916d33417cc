"""The man page and the shell completion follow the command's own help."""

import pytest

from compat import interface
from support import BUILD, ROOT


def test_the_man_page_has_every_option():
    page = (ROOT / "packaging/rushlight.1").read_text().replace("\\-", "-")
    assert [fact for fact in interface.flags() if fact.split()[2] not in page] == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [("co", ["compile", "compare"]), ("run --out", ["--output"]), ("run model", [])],
)
def test_completion(line, expected):
    script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _rushlight "$1" "${COMP_WORDS[-1]}"; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, ROOT / "packaging/completion.bash", BUILD / "rushlight"]
    assert interface.output_of(*command, *line.split()).split() == expected
