"""The man page and the shell completion follow the command's own help, and the docs' links hold."""

import re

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


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub names the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_every_link_resolves():
    pages = [*ROOT.glob("*.md")]
    for folder in ("bench", "docs", "examples", "src", "tests"):
        pages += (ROOT / folder).rglob("*.md")
    assert ROOT / "docs/cli.md" in pages
    assert [f"{page}: {link}" for page in pages for link in broken_links(page)] == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `--target` flag\n```\n# comment\n```\n"
        "[a](#the---target-flag) [b](page.md#comment) [`c`](gone.md) `f[i](x)` [d](https://a.b)"
    )
    assert list(broken_links(page)) == ["page.md#comment", "gone.md"]
