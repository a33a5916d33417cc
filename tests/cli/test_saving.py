"""Every file that is written keeps its mode and its links, and any file may be a pipe."""

import os
import socket
import stat
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import rushlight
from support import BUILD, ROOT, cli

MODEL, IMAGES = ROOT / "examples/digits/digits.pt2", ROOT / "examples/digits/digits.npy"
WRITERS = {
    "compile": (["compile", MODEL, "-o"], b"RUSH"),
    "run": (["run", MODEL, IMAGES, "-o"], b"PK"),
    "explain": (["explain", MODEL, IMAGES, "--html"], b"<!"),
}
each_writer = pytest.mark.parametrize(("command", "start"), WRITERS.values(), ids=WRITERS)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def program():
    return rushlight.compile(MODEL)


def piped(*arguments, **options):
    """What the command writes to standard output."""
    options = {"stdout": subprocess.PIPE} | options
    return subprocess.run([BUILD / "rushlight", *arguments], check=True, **options).stdout


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_the_mode_is_kept_or_else_is_the_umasks(program):
    piped("compile", MODEL, "-o", "file", umask=0o027)
    assert mode("file") == 0o640
    for wanted in (0o600, 0o666, 0o750):
        os.chmod("file", wanted)
        program.save("file")
        assert mode("file") == wanted
    assert os.listdir() == ["file"]


@each_writer
def test_each_command_keeps_a_link_and_the_mode_behind_it(command, start):
    Path("file").touch(0o600)
    os.symlink("file", "link")
    cli(*command, "link")
    assert (os.readlink("link"), mode("file")) == ("file", 0o600)
    assert Path("file").read_bytes().startswith(start)


def test_the_owner_is_kept_or_a_protected_file_refused(program):
    Path("file").touch(0o400)
    if os.geteuid() == 0:
        os.chown("file", 12, 34)
        program.save("file")
        assert (os.stat("file").st_uid, os.stat("file").st_gid, mode("file")) == (12, 34, 0o400)
    else:
        with pytest.raises(rushlight.Error, match="Permission denied"):
            program.save("file")


def test_an_access_list_is_kept(program):
    # The owner and user 12 may read. The group may not, though the mode alone would say so.
    entries = [(1, 6, -1), (2, 4, 12), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    Path("file").touch()
    try:
        os.setxattr("file", "system.posix_acl_access", listed)
    except OSError:
        pytest.skip("this file system has no access lists")
    program.save("file")
    assert os.getxattr("file", "system.posix_acl_access") == listed


def test_links_that_dangle_or_never_end(program):
    long_name = "n" * 255
    os.mkdir("folder")
    os.symlink("folder/second", "first")
    os.symlink(long_name, "folder/second")
    program.save("first")
    assert os.path.islink("first")
    assert os.path.islink("folder/second")
    rushlight.load(f"folder/{long_name}").verify()
    os.symlink("loop", "loop")
    with pytest.raises(rushlight.Error, match="symbolic links"):
        program.save("loop")


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link"])
def test_a_log_is_appended_to(name):
    os.symlink("/dev/stdout", "link")
    Path("log").write_bytes(b"earlier\n")
    with open("log", "ab", buffering=0) as log:
        piped("compile", MODEL, "-o", name, stdout=log)
        log.write(b"later\n")
    expected = b"earlier\n" + piped("compile", MODEL, "-o", "-") + b"later\n"
    assert Path("log").read_bytes() == expected
    assert sorted(os.listdir()) == ["link", "log"]


@each_writer
def test_any_output_may_be_a_pipe(command, start):
    assert piped(*command, "-").startswith(start)
    assert not os.listdir()


def test_any_input_may_be_a_pipe(program):
    archive, images = MODEL.read_bytes(), IMAGES.read_bytes()
    compiled = piped("compile", "-", "-o", "-", input=archive)
    name = program.methods["forward"].inputs[0].name
    cli("run", MODEL, IMAGES, "-o", "expected.npz")
    expected = Path("expected.npz").read_bytes()
    np.savez("inputs.npz", np.load(IMAGES))
    inputs = Path("inputs.npz").read_bytes()
    for operands, given in [
        (["-", IMAGES], archive),
        (["-", IMAGES], compiled),
        ([MODEL, "-"], images),
        ([MODEL, f"{name}=-"], images),
        ([MODEL, "/dev/stdin"], inputs),
    ]:
        assert piped("run", *operands, "-o", "-", input=given) == expected
    with MODEL.open("rb") as redirected:
        assert piped("run", "-", IMAGES, "-o", "-", stdin=redirected) == expected
    assert b"agrees" in piped("compare", MODEL, IMAGES, "--expect", "-", input=expected)
    assert b"dB" in piped("compare", MODEL, IMAGES, "--float", "-", input=archive)
    quantize = "compile", MODEL, "--quantize", "int8", "-o", "-", "--calibration"
    assert piped(*quantize, "-", input=inputs) == piped(*quantize, "inputs.npz")


def test_named_pipes_and_sockets(program):
    os.mkfifo("pipe")
    writer = threading.Thread(target=program.save, args=["pipe"])
    writer.start()
    assert rushlight.load("pipe").explain() == program.explain()
    writer.join()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(IMAGES.read_bytes())
        ours.shutdown(socket.SHUT_WR)
        assert piped("run", MODEL, "-", stdin=theirs) == piped("run", MODEL, IMAGES)


def test_misuses_of_a_dash():
    assert "only one file" in cli("run", "-", "-", status=2).stderr
    assert "needs a folder" in cli("compile", MODEL, "--emit-c", "-", status=2).stderr
    assert "is empty" in cli("run", MODEL, "-", input="", status=1).stderr
    assert "neither a file nor a pipe" in cli("run", "/dev/zero", status=1).stderr
    assert not os.listdir()
