"""Points the tests at a build, and chooses the backends that they run on."""

import os
import sys
from pathlib import Path

import pytest

BUILD = os.environ.setdefault("RUSHLIGHT_BUILD", str(Path(__file__).parent.parent / "build"))
sys.path.insert(0, str(Path(BUILD) / "python"))
os.environ.setdefault("RUSHLIGHT_PYTHON", sys.executable)
# Test processes run side by side, and nothing that they import may report its use.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--backend", help="run on this backend, in place of reference and cpu")
    parser.addoption("--emulate", help="on these instruction sets too, or on `all`")
    parser.addoption("--graphs", type=int, default=400, help="how many random graphs to run")


def pytest_configure(config):
    import hypothesis

    import emulated
    import support

    hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    hypothesis.settings.load_profile("seeded")
    if backend := config.getoption("--backend"):
        support.TARGETS[:] = [support.Target(backend)]
    if names := config.getoption("--emulate"):
        support.TARGETS += emulated.targets(names)


@pytest.fixture(autouse=True)
def _seed():
    import torch

    torch.manual_seed(0)
