"""Device tensors through the C API, on the emulator's two GPUs and its late streams."""

import concurrent.futures
import ctypes

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
import support
from support import export

EMULATOR = support.BUILD / "emulator" / "librushlight-cuda.so"
STREAM_PER_THREAD = ctypes.c_void_p(2)
COUNT = 8


class Tensor(ctypes.Structure):
    _fields_ = (
        *[("size", ctypes.c_size_t), ("data", ctypes.c_void_p), ("capacity", ctypes.c_size_t)],
        *[(name, ctypes.c_int32) for name in ("device", "dtype", "rank")],
        ("shape", ctypes.c_int64 * 12),
    )

    def values(self):
        return np.ctypeslib.as_array((ctypes.c_float * COUNT).from_address(self.data))


class LoadOptions(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("plugins", ctypes.POINTER(ctypes.c_char_p)),
        ("custom_ops", ctypes.c_void_p),
    )


class Recurrence(nn.Module):
    """The order of its calls shows in their results."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(COUNT))

    def forward(self, x, y):
        self.total.copy_(2 * self.total + x - y)
        return self.total + 1


class Caller:
    def __init__(self, path):
        self.gpus = ctypes.CDLL(EMULATOR)
        self.gpus.emulator_allocate.restype = ctypes.c_void_p
        self.api = api = ctypes.CDLL(support.BUILD / "librushlight.so")
        for function in api.rush_program_open, api.rush_context_create, api.rush_run:
            function.restype = ctypes.c_void_p
        api.rush_status_message.restype = ctypes.c_char_p
        options = LoadOptions(ctypes.sizeof(LoadOptions), (ctypes.c_char_p * 2)(bytes(EMULATOR)))
        self.program, self.context = ctypes.c_void_p(), ctypes.c_void_p()
        assert not api.rush_program_open(bytes(path), *map(ctypes.byref, (options, self.program)))
        assert not api.rush_context_create(self.program, None, ctypes.byref(self.context))

    def tensor(self, gpu, value=0):
        data = self.gpus.emulator_allocate(gpu, ctypes.c_size_t(4 * COUNT))
        tensor = Tensor(ctypes.sizeof(Tensor), data, 4 * COUNT, 1, 1, 1, (COUNT,))
        tensor.values()[:] = value
        return tensor

    def run(self, x, y, output):
        """The failure's message, or None."""
        inputs, one, two = (Tensor * 2)(x, y), ctypes.c_size_t(1), ctypes.c_size_t(2)
        status = self.api.rush_run(self.context, None, inputs, two, ctypes.byref(output), one)
        return status and self.api.rush_status_message(ctypes.c_void_p(status)).decode()


@pytest.fixture
def caller(tmp_path):
    archive = export(Recurrence(), torch.zeros(COUNT), torch.zeros(COUNT))
    program = rushlight.compile(archive, backend="cuda", plugin=EMULATOR, no_fallback=True)
    program.save(tmp_path / "model.rush")
    caller = Caller(tmp_path / "model.rush")
    yield caller
    caller.api.rush_context_destroy(caller.context)
    caller.api.rush_program_close(caller.program)
    assert caller.gpus.emulator_use_gpu(0) == 0, "the thread's GPU must be left as it was"


def test_kernels_run_on_the_gpu_of_the_tensors(caller):
    given, lent = caller.tensor(1), Tensor(ctypes.sizeof(Tensor), device=1)
    for output, expected in (given, 4), (lent, 10):
        assert not caller.run(caller.tensor(1, 5), caller.tensor(1, 2), output)
        assert (output.values() == expected).all()
        assert caller.gpus.emulator_use_gpu(0) == 0


@pytest.mark.parametrize(
    ("gpus", "culprit"), [((1, 0, 1), "input `y`"), ((1, 1, 0), "output"), ((0, 0, 0), "input `x`")]
)
def test_mixed_gpus_are_an_error_that_leaves_the_state(caller, gpus, culprit):
    x, y, output = caller.tensor(1, 5), caller.tensor(1, 2), caller.tensor(1)
    assert not caller.run(x, y, output)
    message = caller.run(*map(caller.tensor, gpus))
    assert message.startswith(culprit)
    assert "it is on GPU 0" in message
    assert not caller.run(x, y, output)
    assert (output.values() == 10).all()


def test_the_per_thread_streams_of_two_threads_take_turns(caller):
    caller.api.rush_context_set_stream(caller.context, STREAM_PER_THREAD)
    threads = [concurrent.futures.ThreadPoolExecutor(1) for _ in range(2)]
    outputs = [caller.tensor(0) for _ in range(6)]
    for k, output in enumerate(outputs):
        call = threads[k % 2].submit(caller.run, caller.tensor(0, k + 1), caller.tensor(0), output)
        assert not call.result()
    for thread in reversed(threads):
        thread.submit(caller.gpus.emulator_synchronize).result()
        thread.shutdown()
    assert [output.values()[0] for output in outputs] == [2, 5, 12, 27, 58, 121]
