"""One runtime with one model, in a process of its own."""

import contextlib
import functools
import importlib
import multiprocessing
import os
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Run = Callable[[], Any]
Clock = Callable[[], float]
Bind = Callable[[list[Array]], Run]  # puts inputs in the runtime's own form, outside the timing

EXECUTORCH = "executorch.extension.pybindings.portable_lib"
# These take seconds to import, so the workers that need them are forked from a process that has.
SLOW_IMPORTS = [EXECUTORCH, "timm", "transformers.modeling_utils"]
SHORT_CALL_MS = 100  # a longer one hardly gains from what the last call left in the caches


def load_rushlight(module: Any, path: Path, threads: int) -> Bind:
    program = module.load(path, threads=threads)
    return lambda inputs: functools.partial(program, *inputs)


def load_onnxruntime(module: Any, path: Path, threads: int) -> Bind:
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    # The file was saved after every optimization.
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = module.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [slot.name for slot in session.get_inputs()]
    return lambda inputs: functools.partial(
        session.run, None, dict(zip(names, inputs, strict=True))
    )


def start_openvino() -> Any:
    core = importlib.import_module("openvino").Core()
    core.get_versions("CPU")  # loads the plug-in
    return core


def load_openvino(core: Any, path: Path, threads: int) -> Bind:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or two threads on one core become one
        "INFERENCE_PRECISION_HINT": "f32",  # or it picks bfloat16 where the CPU has it
        "CACHE_DIR": str(path.parent / "cache"),
    }
    request = core.compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: functools.partial(
        request.infer, inputs, share_inputs=True, share_outputs=True
    )


def load_executorch(module: Any, path: Path, threads: int) -> Bind:
    import torch

    module._unsafe_reset_threadpool(threads)
    program = module._load_for_executorch(str(path))
    return lambda inputs: functools.partial(
        program.forward, list(map(torch.from_numpy, inputs)), clone_outputs=False
    )


def load_pytorch(torch: Any, path: Path, threads: int) -> Bind:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    module, convert = torch.load(path, weights_only=False, mmap=True)
    return lambda inputs: functools.partial(module, *map(convert, map(torch.from_numpy, inputs)))


class Runtime(NamedTuple):
    title: str
    suffix: str
    start: Callable[[], Any]  # before the clock does
    load: Callable[[Any, Path, int], Bind]
    forked: bool = False


def importing(name: str) -> Callable[[], Any]:
    return functools.partial(importlib.import_module, name)


RUNTIMES = {
    "rushlight": Runtime("Rushlight", ".rush", importing("rushlight"), load_rushlight),
    "onnxruntime": Runtime("ONNX Runtime", ".onnx", importing("onnxruntime"), load_onnxruntime),
    "openvino": Runtime("OpenVINO", ".xml", start_openvino, load_openvino),
    "executorch": Runtime("ExecuTorch", ".pte", importing(EXECUTORCH), load_executorch, True),
    "pytorch": Runtime("PyTorch", ".pt", importing("torch"), load_pytorch, True),
}


def read_arrays(path: Path) -> list[Array]:
    with np.load(path) as arrays:
        return list(arrays.values())


def read_samples(folder: Path, kind: str) -> list[list[Array]]:
    """A model's `inputs`, or PyTorch's outputs for them, which are `expected`."""
    return [read_arrays(path) for path in sorted(folder.glob(f"{kind}*.npz"))]


def flatten(result: Any) -> list[Array]:
    """Copies, since a runtime may lend its outputs."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, Sequence):
        return [array for part in result for array in flatten(part)]
    if getattr(result, "is_quantized", False):
        result = result.int_repr()
    return [] if result is None else [np.asarray(result).copy()]


def join(samples: Sequence[list[Array]]) -> list[Array]:
    return [np.stack(arrays) for arrays in zip(*samples, strict=True)]


def measure_error(outputs: list[Array], expected: list[Array]) -> dict[str, float]:
    """The worst output's largest error as a share of its largest element, and its SNR in dB."""
    errors, ratios = [], []
    for got, wanted in zip(outputs, expected, strict=True):
        noise = got.astype(np.float64) - wanted
        errors.append(np.abs(noise).max() / np.abs(wanted).max())
        ratios.append(np.linalg.norm(wanted) / max(float(np.linalg.norm(noise)), 1e-30))
    return {"error": float(np.max(errors)), "snr_db": float(20 * np.log10(np.min(ratios)))}


def memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_without_libraries_mb() -> float:
    """How much of a library is resident depends on how the process began, not on the model."""
    mappings = Path("/proc/self/smaps").read_text()
    libraries = re.findall(r"\.so[.\d]*\n(?:.*\n)+?Rss:\s*(\d+)", mappings)
    return memory_mb("VmHWM") - sum(map(int, libraries)) / 1024


def time_call(run: Run, clock: Clock = time.perf_counter) -> tuple[float, Any]:
    start = clock()
    result = run()
    return 1e3 * (clock() - start), result


def time_runs(run: Run, seconds: float, clock: Clock = time.perf_counter) -> list[float]:
    """Milliseconds, of one call at least."""
    first = time_call(run, clock)[0]
    times = [first] if first > SHORT_CALL_MS else []
    while sum(times) < 1e3 * seconds or not times:
        times.append(time_call(run, clock)[0])
    return times


def serve(
    pipe: Connection, path: Path, threads: int, samples: list[list[Array]], clock: Clock
) -> None:
    """Loads the model and runs each sample. Then runs the first for as long as it is asked to."""
    os.dup2(2, 1)  # standard output is for the results
    os.setpgid(0, 0)  # or a suspended worker is hung up on when the calling shell exits
    runtime = RUNTIMES[path.parent.name]
    library = runtime.start()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak_without_libraries_mb()

    start = time.perf_counter()
    bind = runtime.load(library, path, threads)
    run = bind(samples[0])
    result = run()
    load_ms = 1e3 * (time.perf_counter() - start)
    peak_mb = peak_without_libraries_mb() - before

    times, outputs = [], [flatten(result)]
    for inputs in samples[1:]:
        ms, result = time_call(bind(inputs), clock)
        times.append(ms)
        outputs.append(flatten(result))
    pipe.send((load_ms, peak_mb, times, outputs))
    while True:
        pipe.send(time_runs(run, pipe.recv(), clock))


class Worker:
    """Drives `serve`, and suspends it between its turns, so that its idle threads cannot spin."""

    def __init__(self, pid: int, pipe: Connection, path: Path) -> None:
        self.pid, self.pipe, self.path = pid, pipe, path
        self.runtime = path.parent.name
        load_ms, self.peak_mb, self.times, self.outputs = self.listen()
        self.loads: list[float] = [load_ms]

    def listen(self) -> Any:
        reply = self.pipe.recv()
        os.kill(self.pid, signal.SIGSTOP)
        return reply

    def take_turn(self, seconds: float) -> None:
        self.pipe.send(seconds)
        os.kill(self.pid, signal.SIGCONT)
        self.times += self.listen()


@contextlib.contextmanager
def start_worker(
    path: Path,
    threads: int,
    samples: list[list[Array]],
    method: str = "",
    clock: Clock = time.perf_counter,
) -> Iterator[Worker]:
    """Raises EOFError if the runtime fails, once that has said why on standard error.

    `method` is how multiprocessing starts the process, if not as suits the runtime.
    """
    forked = RUNTIMES[path.parent.name].forked
    context: Any = multiprocessing.get_context(method or ("forkserver" if forked else "spawn"))
    context.set_forkserver_preload(SLOW_IMPORTS)
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, path, threads, samples, clock))
    process.start()
    theirs.close()
    try:
        yield Worker(process.pid, ours, path)
    finally:
        process.kill()
        process.join()
