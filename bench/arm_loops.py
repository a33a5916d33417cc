"""Estimates how fast the product loops run on Arm's cores, from LLVM's models of them.

python -m bench.arm_loops [--show LOOP]

Each figure is the share of the core's rate for the loop's multiplications, with all data in L1.
It is the lowest of the loop's copies, from GCC and from clang.
The command fails if one is under its target.
"""

import argparse
import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench import report

ROOT = Path(__file__).parents[1]
BUILD = Path(os.environ.get("RUSHLIGHT_BUILD", ROOT / "build"))
# LLVM gives the Cortex-A76 the A57's model. The Neoverse N1 is the same core, with its own.
CORES = {
    "Cortex-A55": ("cortex-a55", {"neon", "dotprod"}),
    "Cortex-A76, Neoverse N1": ("neoverse-n1", {"neon", "dotprod"}),
    "Neoverse V2": ("neoverse-v2", {"neon", "dotprod", "i8mm"}),
}
FEATURES = {"neon": [], "dotprod": ["dotprod"], "i8mm": ["dotprod", "i8mm"]}


class Loop(NamedTuple):
    name: str
    file: str
    isa: str
    multiplies: str  # the instructions that count
    number: int = 96  # of them in one turn
    target: float = 0.85


LOOPS = [
    Loop("float32, plainly", "float/sweep.c", "neon", "fmla"),
    Loop("float32, by Strassen's method", "float/strassen.c", "neon", "fmla"),
    Loop("Attention in floats", "attention/floats.c", "neon", "fmla", 192),
    Loop("int8, `dotprod`", "dot/int8_product.c", "dotprod", "sdot"),
    Loop("int8, `i8mm`", "i8mm/int8_product.c", "i8mm", "smmla", 24),
    Loop("4 bits, `dotprod`", "narrow/rotated_matmul.c", "dotprod", "sdot|mla", 192),
    Loop("4 bits, `i8mm`", "narrow/rotated_matmul.c", "i8mm", "smmla|mla"),
    # These two miss the target, and are held to what they reach: their totals live in memory.
    Loop("6 and 8 bits, `dotprod`", "narrow/rotated_matmul.c", "dotprod", "sdot|mla", 216, 0.6),
    Loop("6 and 8 bits, `i8mm`", "narrow/rotated_matmul.c", "i8mm", "smmla|mla", 120, 0.6),
]


def compilers(isa: str) -> dict[str, list[str]]:
    """With the options of sets.cmake."""
    zig = next(BUILD.glob("cross/venv/lib/*/site-packages/ziglang/zig"))
    features = [f"+{feature}" for feature in FEATURES[isa]]
    architecture = [f"-march=armv8.2-a{''.join(features)}"] if features else []
    passed_on = [
        word for name in features for word in ("-Xclang", "-target-feature", "-Xclang", name)
    ]
    return {
        "gcc": ["aarch64-linux-gnu-gcc", "-fno-schedule-insns", *architecture],
        "clang": [
            str(zig),
            "cc",
            "--target=aarch64-linux-gnu",
            "-g0",
            "-Qunused-arguments",
            *passed_on,
        ],
    }


@functools.cache
def assembly(file: str, isa: str, compiler: str) -> str:
    options = "-O2 -DNDEBUG -std=c11 -ffp-contract=off -fno-math-errno -fPIC -Isrc -Iinclude -S"
    names = f"-DKERNELS={isa}", f"-DKERNELS_{isa.upper()}"
    command = (
        *compilers(isa)[compiler],
        *options.split(),
        *names,
        f"src/backends/cpu/kernels/{file}",
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "-o", f"{folder}/code.s"], cwd=ROOT, check=True)
        return Path(folder, "code.s").read_text()


def innermost_loops(text: str) -> Iterator[list[str]]:
    """Each run of instructions that ends in a branch to its own start."""
    starts, code = dict[str, int](), list[str]()
    for line in (line.partition("//")[0].strip() for line in text.splitlines()):
        if line.endswith(":"):
            starts[line[:-1]] = len(code)
        elif line and line[0] not in ".#":
            code.append(line)
            if re.match(r"(b|b\.?\w\w|cbn?z|tbn?z|ret)\b", line) and not re.match(
                "bic|bi[ft]|bsl|bfi", line
            ):
                start = starts.get(line.split()[-1])
                if start is not None:
                    yield code[start:]
                starts = {}


def cycles(code: list[str], core: str, figure: str) -> float:
    command = "llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=500"
    text = "\n".join(code)
    if core == "cortex-a55":
        # It has two pipes of 64 bits. The model has `mla` take both, as it should, but `fmla` one.
        text = re.sub(r"\bfmla\b", "mla", text)
    done = subprocess.run(command, input=text, check=True, capture_output=True, text=True)
    return float(done.stdout.partition(f"{figure}:")[2].split()[0])


def share(code: list[str], multiplies: list[str], core: str) -> float:
    return 500 * cycles(multiplies, core, "Block RThroughput") / cycles(code, core, "Total Cycles")


def measure(loop: Loop, show: str | None) -> list[float | None]:
    def multiplies(code: list[str]) -> list[str]:
        return [line for line in code if re.match(rf"({loop.multiplies})\s", line)]

    rows = []
    for compiler in compilers(loop.isa):
        loops = innermost_loops(assembly(loop.file, loop.isa, compiler))
        found = [code for code in loops if len(multiplies(code)) == loop.number]
        if not found:
            sys.exit(
                f"error: {compiler} makes no loop of {loop.number} multiplications for {loop.name}"
            )
        for code in found:
            rows.append(
                [
                    share(code, multiplies(code), core) if loop.isa in sets else 0
                    for core, sets in CORES.values()
                ]
            )
            if show:
                print(loop.name, compiler, *(f"{figure:.3f}" for figure in rows[-1]), end="\n\t")
                print(*code, sep="\n\t")
    return [min(figures) or None for figures in zip(*rows, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", help="print the code of the loops with this in their name")
    show = parser.parse_args().show
    loops = [loop for loop in LOOPS if not show or show in loop.name]
    with ThreadPoolExecutor(1 if show else None) as threads:
        rows = list(threads.map(lambda loop: measure(loop, show), loops))
    lines = [
        [loop.name, *(f"{figure:.0%}" if figure else "" for figure in row)]
        for loop, row in zip(loops, rows, strict=True)
    ]
    print(report.table(["Loop", *CORES], lines))
    return int(
        any(
            figure and figure < loop.target
            for loop, row in zip(loops, rows, strict=True)
            for figure in row
        )
    )


if __name__ == "__main__":
    sys.exit(main())
