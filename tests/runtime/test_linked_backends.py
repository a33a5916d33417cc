"""A backend that is linked in is found by its name, with no plug-in beside the command."""

import shutil

from support import BUILD, cli

OPS = "ops", "--backend", "ethos-u"


def test_a_linked_backend_needs_no_file(tmp_path):
    linked = shutil.copy(BUILD / "rushlight-linked", tmp_path)
    listed = cli(*OPS, program=linked).stdout
    assert "aten.conv2d" in listed
    assert listed == cli(*OPS).stdout


def test_any_other_backend_does(tmp_path):
    linked = shutil.copy(BUILD / "rushlight-linked", tmp_path)
    failure = cli("ops", "--backend", "toy", program=linked, status=1).stderr
    assert "librushlight-toy.so" in failure
