"""These tests compile with Qualcomm's own libraries, and run on their HTP emulator."""

import pytest

import support


@pytest.fixture(autouse=True)
def _needs_the_plugin():
    if not (support.BUILD / "librushlight-qnn.so").exists():
        pytest.skip("the qnn backend is not built: docs/qnn.md lists what it needs")
