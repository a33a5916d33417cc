"""The same files on other systems, each as a multiple of its time in this machine's own build.

python -m bench.systems [MODEL...]

All run on one thread and take turns. The fastest call counts, and the outputs are checked.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from selenium import webdriver

from bench import browser, report

BUILD = Path(os.environ.get("RUSHLIGHT_BUILD", "build"))
COMMANDS = {
    "Linux": [str(BUILD / "rushlight")],
    "Linux wheel": [str(BUILD / "manylinux-x86_64/rushlight")],
    "Windows, under Wine": ["wine", str(BUILD / "windows/rushlight.exe")],
}
PAGES = {"Chromium": True, "Chromium, plain SIMD": False}
TURNS = 4
# The least signal-to-noise ratio against Linux's first output. In int8 a rounding may flip.
DECIBELS = {"f32": 90, "int8": 20}

OPEN = """
    const { load } = await import("/wasm/rushlight.mjs");
    const [path, relaxedSimd, lists] = args;
    const inputs = lists.map(([data, shape]) => ({ data, shape }));
    const program = await load(path, { threads: 1, relaxedSimd });
    if (program.relaxedSimd !== relaxedSimd) throw new Error("this Chromium lacks relaxed SIMD");
    const kinds = {
        float32: (data) => Float32Array.from(data),
        int64: (data) => BigInt64Array.from(data, BigInt),
    };
    inputs.forEach((input, i) => { input.data = kinds[program.inputs[i].dtype](input.data); });
    (window.calls ??= {})[relaxedSimd] = () => program.run(inputs);
    return Array.from((await program.run(inputs))[0].data);
"""
TIME = """
    let least = Infinity;
    for (const end = performance.now() + 1000; performance.now() < end; ) {
        const start = performance.now();
        await window.calls[args[0]]();
        least = Math.min(least, performance.now() - start);
    }
    return least;
"""

Contender = tuple[str, NDArray[Any], Callable[[], float]]


def in_command(name: str, model: Path, inputs: Path) -> Contender:
    def run(*words: object) -> bytes:
        command = [*COMMANDS[name], *map(str, words), str(model), str(inputs), "--threads", "1"]
        return subprocess.run(command, check=True, capture_output=True).stdout

    with tempfile.TemporaryDirectory() as folder:
        run("run", "-o", f"{folder}/out.npz")
        first = next(iter(np.load(f"{folder}/out.npz").values()))
    return name, first, lambda: float(json.loads(run("bench", "--json"))["min_ms"])


def in_page(name: str, driver: webdriver.Chrome, address: str, inputs: Path) -> Contender:
    lists = [[x.ravel().tolist(), x.shape] for x in np.load(inputs).values()]
    first = np.array(browser.evaluate(driver, OPEN, address, PAGES[name], lists))
    return name, first, lambda: float(browser.evaluate(driver, TIME, PAGES[name]))


def measure(model: Path, cache: Path, driver: webdriver.Chrome) -> list[str]:
    inputs, kind = model.parents[2] / "inputs.npz", model.parents[1].name
    address = f"/cache/{model.relative_to(cache)}"
    contenders = [in_command(name, model, inputs) for name in COMMANDS]
    contenders += [in_page(name, driver, address, inputs) for name in PAGES]
    expected = contenders[0][1].ravel()
    for name, first, _ in contenders:
        noise = np.linalg.norm(first.ravel() - expected) / np.linalg.norm(expected)
        if not noise <= 10 ** (-DECIBELS[kind] / 20):
            sys.exit(f"error: {model} is wrong in {name}")
    own, *others = np.min([[time() for _, _, time in contenders] for _ in range(TURNS)], axis=0)
    label = f"{model.parents[2].name}, {'f32' if kind == 'f32' else f'`{model.stem}`'}"
    return [
        label.replace("static", "int8"),
        report.figure_text(own),
        *(f"{ms / own:.2f}" for ms in others),
    ]


def files_of(names: list[str], cache: Path) -> Iterator[Path]:
    cases = [name + suffix for name in names for suffix in ("", "-int8")]
    prepare = "bench.peers", *cases, "--prepare", "--runtimes", "rushlight", "--cache", str(cache)
    subprocess.run([sys.executable, "-m", *prepare], check=True)
    for name in names:
        yield from sorted(cache.glob(f"{name}/*/rushlight/*.rush"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenetv2", "minilm"])
    parser.add_argument("--cache", type=Path, default=BUILD / "bench")
    options = parser.parse_args()
    files = list(files_of(options.models, options.cache))
    folders = {"wasm": BUILD / "wasm", "cache": options.cache}
    with browser.serve(folders, isolated=True) as site, browser.chromium() as driver:
        driver.get(f"{site}/wasm/")
        lines = [measure(file, options.cache, driver) for file in files]
    print(report.table(["Model", "Linux, ms", *list(COMMANDS)[1:], *PAGES], lines))


if __name__ == "__main__":
    main()
