"""Attachments travel in the file, each with its own checksum."""

import pickle

import pytest
import torch

import rushlight
from support import assert_close, cli, export

MODEL, X = torch.nn.Linear(4, 4).requires_grad_(False), torch.ones(4)
FILES = {"LICENSE": b"free to all", "empty": b"", "table.bin": bytes(range(256)) * 99}


@pytest.fixture(scope="module")
def program():
    return rushlight.compile(export(MODEL, X), attachments=FILES)


def test_they_are_kept_replaced_and_removed(program):
    assert pickle.loads(pickle.dumps(program)).attachments == FILES
    changed = program.attach({"LICENSE": b"other", "empty": None, "new": b"1"})
    assert changed.attachments == {
        "table.bin": FILES["table.bin"],
        "LICENSE": b"other",
        "new": b"1",
    }
    assert program.attachments == FILES and "none" not in program.attachments
    assert_close(changed(X), MODEL(X))
    with pytest.raises(rushlight.Error, match="a name and bytes"):
        program.attach({"text": "not bytes"})
    with pytest.raises(rushlight.Error, match="cannot name an attachment"):
        program.attach({"../up": b""})


def test_damage_to_one_is_found(program, tmp_path):
    program.save(path := tmp_path / "m.rush")
    path.write_bytes(path.read_bytes().replace(b"free to all", b"free to Al!"))
    assert "damaged" in cli("attachments", path, "LICENSE", status=1).stderr
    assert "damaged" in cli("compile", path, "-o", path, "--attach=empty=", status=1).stderr


def test_the_commands(tmp_path):
    def run(*arguments, **options):
        return cli(*arguments, cwd=tmp_path, **options)

    (tmp_path / "m.pt2").write_bytes(export(MODEL, X))
    (tmp_path / "notes").write_text("some notes")
    run("compile", "m.pt2", "-o", "m.rush", "--attach", "a=notes", "--attach", "b=notes")
    run("compile", "m.rush", "-o", "m.rush", "--attach", "a=", "--attach", "c=m.pt2")
    assert run("attachments", "m.rush").stdout.split()[1::2] == ["b", "c"]
    assert run("attachments", "m.rush", "b").stdout == "some notes"
    run("attachments", "m.rush", "c", "-o", "copy")
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "m.pt2").read_bytes()
    assert "no attachment `a`" in run("attachments", "m.rush", "a", status=1).stderr
    assert "overwrite" in run("attachments", "m.rush", "b", "-o", "m.rush", status=2).stderr
    assert (
        "overwrite" in run("compile", "m.pt2", "-o", "notes", "--attach=a=notes", status=2).stderr
    )
