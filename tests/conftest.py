"""Points the tests at a build, and chooses the backends that they run on."""

import gc
import os
import sys
from pathlib import Path

import pytest
from xdist.workermanage import NodeManager

BUILD = os.environ.setdefault("RUSHLIGHT_BUILD", str(Path(__file__).parent.parent / "build"))
sys.path.insert(0, str(Path(BUILD) / "python"))
os.environ.setdefault("RUSHLIGHT_PYTHON", sys.executable)
# Test processes run side by side, and nothing that they import may report its use.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
# PyTorch and the model libraries make millions of lasting objects, which collections would visit.
gc.set_threshold(50_000)
# A worker writes the counts of `make coverage` as it exits, so it must not be killed early.
NodeManager.EXIT_TIMEOUT = 300
pytest.register_assert_rewrite("support", "quantized_cases", "compat.golden")

# The files that --emulate applies to, each with its share: the sets that differ most for it.
KERNEL_TESTS = {
    "test_block_weights": "avxvnni,avx512,neon,dotprod",
    "test_caches": "avx512,neon",
    "test_cpu_kernels": "avx512,neon",
    "test_cpu_state": "avx512,neon",
    "test_decoding": "neon",
    "test_delegates": "all",
    "test_doubles": "avx512,neon",
    "test_elementwise": "neon",
    "test_factorizations": "neon",
    "test_fourier": "neon",
    "test_images": "neon",
    "test_indexed_moves": "neon",
    "test_isa": "all",
    "test_narrow_weights": "avx512,amx,neon",
    "test_outliers": "neon",
    "test_plain_matmul": "neon",
    "test_products": "avx512,neon",
    "test_quantize_blocks": "neon",
    "test_quantized": "all",
    "test_quantized_products": "all",
    "test_quantizer_attention": "avxvnni,avx512,neon",
    "test_random_graphs": "avx512,neon",
    "test_reduction_kernels": "neon",
    "test_rotated_kernels": "avxvnni,avx512,neon,dotprod,i8mm",
    "test_selection": "neon",
    "test_shortcuts": "avx512,neon",
    "test_thin_products": "neon",
}


def pytest_addoption(parser):
    parser.addoption("--backend", help="run on this backend, in place of reference and cpu")
    parser.addoption("--emulate", help="kernels run on these sets too: names, `all` or `share`")
    parser.addoption(
        "--systems", action="store_true", help="the builds for other systems are there"
    )
    parser.addoption("--slow", action="store_true", help="run the slowest whole models too")
    parser.addoption("--graphs", type=int, default=400, help="how many random graphs to run")
    parser.addoption("--damaged", type=int, default=1000, help="how many damaged files to run")


def pytest_configure(config):
    import hypothesis

    import support

    hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    hypothesis.settings.load_profile("seeded")
    if backend := config.getoption("--backend"):
        support.TARGETS[:] = [support.Target(backend)]
    config.addinivalue_line("markers", "slow: runs only with --slow")
    config.addinivalue_line("markers", "systems: runs only with --systems")
    config.addinivalue_line("markers", "kernels: runs on the instruction sets of --emulate too")


def pytest_itemcollected(item):
    if item.path.stem in KERNEL_TESTS:
        item.add_marker("kernels")
    if item.get_closest_marker("systems") and not item.config.getoption("--systems"):
        item.add_marker(pytest.mark.skip(reason="`make test-systems` builds what it needs"))
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        item.add_marker(pytest.mark.skip(reason="slow: `make test ARGS=--slow` runs it"))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _emulate(request):
    import emulated
    import support

    names = request.config.getoption("--emulate")
    if not names or request.path.stem not in KERNEL_TESTS:
        yield
        return
    native = support.TARGETS[:]
    chosen = KERNEL_TESTS[request.path.stem] if names == "share" else names
    support.TARGETS += emulated.targets(chosen)
    yield
    support.TARGETS[:] = native


@pytest.fixture(autouse=True)
def _seed():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def cuda_kernels(request):
    import nvrtc
    import support

    support.need_backend("cuda")
    return nvrtc.Kernels(share=not request.config.getoption("--slow"))
