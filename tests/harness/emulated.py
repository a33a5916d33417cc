"""Runs programs on the instruction sets that this CPU may lack. `make emulators` builds for it.
It also runs them on other systems, for which `make test-systems` builds.

A program is compiled here, and its calls go to another process: tests/backends/cpu/isa/runner.c.
"""

import contextlib
import ctypes
import functools
import math
import os
import struct
import subprocess
import tempfile

import torch

import rushlight
from rushlight import _native
from support import BUILD, ROOT, Target

# In the order of the enum Isa.
NAMES = ["scalar", "avx2", "avxvnni", "avx512", "amx", "neon", "dotprod", "i8mm"]
EMULATED = NAMES[2:]
# Each has one set and none above it, so that an instruction from above would be illegal.
QEMU_CPUS = {"neon": "cortex-a72", "dotprod": "cortex-a76", "i8mm": "max,pauth=off"}
NODE = ["node", ROOT / "tests/systems/runner.mjs", BUILD / "wasm/rushlight.mjs"]
SYSTEMS = {
    "windows": ["wine", BUILD / "windows/isa_runner.exe"],
    "node": NODE,
    "node-relaxed": [*NODE, "relaxed"],
}


class Runner:
    def __init__(self, isa):
        command, cap = [BUILD / "isa_runner"], isa
        if isa in QEMU_CPUS:
            qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", QEMU_CPUS[isa]]
            command, cap = [*qemu, BUILD / "aarch64/isa_runner"], ""
        if isa in SYSTEMS:
            command, cap = SYSTEMS[isa], ""
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "RUSHLIGHT_ISA": cap},
        )
        assert NAMES[self.read_number()] == isa or isa in SYSTEMS

    def read(self, count):
        data = self.process.stdout.read(count)
        if len(data) < count:
            runner.cache_clear()
            raise RuntimeError(f"the runner ended with status {self.process.wait()}")
        return bytearray(data)

    def read_number(self):
        return struct.unpack("q", self.read(8))[0]

    def read_view(self, dtype):
        shape = tuple(self.read_number() for _ in range(self.read_number()))
        return self.read(math.prod(shape) * getattr(torch, dtype).itemsize), dtype, shape

    def write(self, *numbers, data=b""):
        self.process.stdin.write(struct.pack(f"{len(numbers)}q", *numbers) + bytes(data))

    def write_text(self, text):
        self.write(len(text.encode()), data=text.encode())


runner = functools.cache(Runner)


def memory_of(operand):
    owner, dtype, shape = operand[:3]
    address = owner.data_ptr() if isinstance(owner, torch.Tensor) else owner.ctypes.data
    size = math.prod(shape) * getattr(torch, dtype).itemsize
    return (ctypes.c_char * size).from_address(address)


def run(isa, file, threads, state, method, context, inputs, results):
    """Stands for Method._run. The state lives here, and travels with each call."""
    other = runner(isa)
    other.write_text(file.name)
    other.write(threads)
    other.write_text(method.name)
    held = [_native.read_state(context, name) for name in state]
    for data, _, shape in [*((memory_of(x), *x[1:3]) for x in inputs), *held]:
        other.write(len(shape), *shape, data=data)
    other.process.stdin.flush()

    message = other.read(other.read_number()).decode()
    if not message:
        outputs = [results.copy(other.read_view(info.dtype)) for info in method.outputs]
        for info, operand in zip(method.inputs, inputs, strict=True):
            data = other.read_view(info.dtype)[0]
            assert info.written or data == memory_of(operand).raw, f"{info.name} was changed"
            if info.written:
                memory_of(operand).raw = data
    for name, (_, dtype, _) in zip(state, held, strict=True):
        _native.write_state(context, name, other.read_view(dtype))
    if message:
        raise rushlight.Error(message)
    return outputs


def redirect(program, isa, file, threads=1):
    """Sends the calls of a program to the runner of `isa`, which loads it from an open file."""
    for method in program.methods.values():
        method._signature = None  # or plain arrays would go straight to this process's library
        method._run = functools.partial(run, isa, file, threads, list(program.state), method)


class Emulated(Target):
    @contextlib.contextmanager
    def compile(self, archive, threads=1, **options):
        program = rushlight.compile(archive, **{"backend": self.backend, "threads": 1, **options})
        file = tempfile.NamedTemporaryFile(suffix=".rush")  # noqa: SIM115, lasts with the program
        file.write(_native.program_bytes(program._handle))
        file.flush()
        redirect(program, self.isa, file, threads)
        yield program

    @contextlib.contextmanager
    def load(self, path, threads=1, **options):
        program = rushlight.load(path, threads=1, **options)
        with open(path, "rb") as file:
            redirect(program, self.isa, file, threads)
            yield program


def targets(names):
    """For names with commas between them, or for `all`."""
    return [Emulated("cpu", isa) for isa in (EMULATED if names == "all" else names.split(","))]
