"""These tests compile with Qualcomm's own libraries, and run on their HTP emulator."""

import pytest

import support


@pytest.fixture(autouse=True)
def _needs_the_plugin():
    support.need_backend("qnn")
