"""A language model beside llama.cpp. docs/language-models.md has the method."""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import rushlight
from bench import peers
from bench.generation import llama, sizes

Ask = Callable[..., Any]
Figures = dict[str, float]

TURN = 8  # tokens that are generated in one
MOST_DIVERGENCE = 1.0  # a wrong graph or position gives many times this


@dataclass
class Entry:
    file: str
    options: dict[str, Any] = field(default_factory=dict)  # of rushlight.compile
    source: str = "f32.pt2"
    raced: bool = True
    flash: bool = True
    python: Path | None = None  # where another build of Rushlight is


def list_entries(options: argparse.Namespace) -> dict[str, Entry]:
    int4, calibration = {"quantize": "int4"}, {"calibration": str(options.folder / "calibration")}
    entries = {
        "int4, calibrated": Entry("calibrated.rush", int4 | calibration),
        "int4": Entry("int4.rush", int4),
        "int4, from bfloat16": Entry("bf16.rush", int4, "bf16.pt2"),
        "int4, f32 cache": Entry("wide.rush", int4 | {"kv_cache": "f32"}, raced=False),
        "int4, int8 cache": Entry("bytes.rush", int4 | {"kv_cache": "int8"}, raced=False),
        "int6": Entry("int6.rush", {"quantize": "int6"}, raced=False),
        "Q4_0": Entry("Q4_0.gguf"),
        "Q4_0, no flash attention": Entry("Q4_0.gguf", flash=False),
        "Q4_K_M": Entry("Q4_K_M.gguf"),
        "IQ4_XS": Entry("IQ4_XS.gguf"),
        "conversations": Entry("conversations.rush", int4, "conversations.pt2"),
    }
    if options.baseline:
        entries["baseline"] = Entry("baseline.rush", int4, python=options.baseline)
    return {name: e for name, e in entries.items() if not options.only or name in options.only}


@contextlib.contextmanager
def start_player(entry: Entry, options: argparse.Namespace) -> Iterator[Ask]:
    command = [sys.executable, "-m", "bench.generation.player", options.folder, options.threads]
    environment = os.environ | ({"PYTHONPATH": str(entry.python)} if entry.python else {})
    pipe = subprocess.PIPE
    with subprocess.Popen(
        list(map(str, command)), stdin=pipe, stdout=pipe, text=True, env=environment
    ) as process:

        def ask(*request: Any) -> Any:
            assert process.stdin is not None
            assert process.stdout is not None
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline() or sys.exit(f"error: {entry.file} failed"))

        yield ask


def make_file(entry: Entry, options: argparse.Namespace) -> Figures:
    path = options.folder / entry.file
    if path.suffix == ".rush":
        with start_player(entry, options) as ask:
            return dict(ask("compile", entry.source, entry.file, entry.options))
    if not path.exists():
        # Q4_0 stands for having no calibration.
        importance = None if path.stem == "Q4_0" else options.folder / "imatrix.dat"
        source = options.folder / "float.gguf"
        llama.quantize(options.cache / "llama", source, path, path.stem, importance)
    return {}


def judge(entry: Entry, options: argparse.Namespace) -> Figures:
    """What needs no quiet machine."""
    figures = make_file(entry, options)
    figures["file_mb"] = (options.folder / entry.file).stat().st_size / 1e6
    if entry.source == "conversations.pt2" or not entry.flash:
        return figures
    with start_player(entry, options) as ask:
        ask("open", entry.file, entry.flash)
        figures |= {f"kl_{kind}": ask("divergence", kind) for kind in sizes.TEXTS}
    if not figures["kl_same"] < MOST_DIVERGENCE:
        sys.exit(f"error: {entry.file} does not give the model's scores: {figures}")
    return figures


def take_turns(players: Mapping[str, Ask], rounds: int, *request: Any) -> Figures:
    rates: dict[str, list[float]] = {name: [] for name in players}
    for turn in range(rounds):
        for name in list(players)[:: -1 if turn % 2 else 1]:
            time.sleep(0.05)  # for the last one's threads to stop spinning
            rates[name].append(players[name](*request))
    return {name: statistics.median(figures) for name, figures in rates.items()}


def race(entries: Mapping[str, Entry], options: argparse.Namespace) -> dict[str, Figures]:
    """By measure, and then by name."""
    peers.read_through({options.folder / entry.file for entry in entries.values()})
    with contextlib.ExitStack() as stack:
        players = {
            name: stack.enter_context(start_player(e, options)) for name, e in entries.items()
        }
        for name, ask in players.items():
            ask("open", entries[name].file, entries[name].flash)
        results = {"prompt": take_turns(players, options.rounds, "read", 0, sizes.WINDOW)}
        results["short"] = take_turns(players, 5 * options.rounds, "write", sizes.WINDOW, TURN)
        results["peak_mb"] = take_turns(players, 1, "peak_mb")
        results["long_prompt"] = take_turns(players, 1, "read", sizes.WINDOW, sizes.LONG)
        results["long"] = take_turns(players, 5 * options.rounds, "write", sizes.LONG, TURN)
    return results


def converse(entry: Entry, options: argparse.Namespace) -> Figures:
    peers.read_through([options.folder / entry.file])
    with start_player(entry, options) as ask:
        ask("open", entry.file, entry.flash)
        ask("converse", sizes.CONVERSATIONS, 0, sizes.WINDOW, 1)
        sides: dict[str, Ask] = {
            "one": lambda: ask("converse", 1, sizes.WINDOW, 1, TURN),
            "all": lambda: ask("converse", sizes.CONVERSATIONS, sizes.WINDOW, 1, TURN),
        }
        return take_turns(sides, 5 * options.rounds)


COLUMNS = {
    "file_mb": ("File, MB", ",.0f"),
    "kl_same": ("KL", ".3f"),
    "kl_other": ("KL, other text", ".3f"),
    "peak_mb": ("Memory, MB", ",.0f"),
    "prompt": ("Prompt", ".0f"),
    "short": (f"At {sizes.WINDOW}", ".1f"),
    "long": (f"At {sizes.LONG:,}", ".1f"),
}


def print_results(results: Mapping[str, Figures]) -> None:
    print("| Weights |", " | ".join(title for title, _ in COLUMNS.values()), "|")
    print("| --- |" + " ---: |" * len(COLUMNS))
    for name, row in results.items():
        cells = [format(row[key], form) if key in row else "" for key, (_, form) in COLUMNS.items()]
        if name != "conversations":
            print(f"| {name} |", " | ".join(cells), "|")
    if "all" in (row := results.get("conversations", {})):
        print(f"\nOne conversation: {row['one']:.1f} tokens a second; four: {row['all']:.1f}")
    if row := results.get("int4, calibrated", {}):
        print(f"Calibrating took {row['compile_s']:.0f} s and {row['compile_mb']:,.0f} MB")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench.generation", description=__doc__)
    add = parser.add_argument
    add("--kernels", type=Path, help="a libggml-cpu.so for this processor, for llama.cpp")
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="of Llama's architecture")
    add("--cache", type=Path, default=Path("build/generation"), help="keeps files and results")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=3)
    add("--baseline", type=Path, help="a folder with another build's Python package, to race too")
    add("--only", nargs="+", metavar="ROW", help="default: all")
    add("--no-speed", action="store_true", help="only what needs no quiet machine")
    options = parser.parse_args()
    options.cache = options.cache.resolve()
    options.folder = options.cache / options.model.split("/")[-1]
    return options


def main() -> None:
    options = parse_options()
    options.folder.mkdir(parents=True, exist_ok=True)
    llama.install(options.cache / "llama", options.kernels)
    if not options.no_speed and not re.search("AVX|NEON", llama.version(options.cache / "llama")):
        sys.exit("error: this llama.cpp has no vector kernels; give --kernels, or --no-speed")
    if not (options.folder / "conversations.pt2").exists():
        convert = [sys.executable, "-m", "bench.generation.convert", options.model, options.folder]
        subprocess.run(convert, check=True)
    saved = options.folder / "results.json"
    results: dict[str, Figures] = json.loads(saved.read_text()) if saved.exists() else {}
    entries = list_entries(options)
    built = Path(rushlight._native.__file__).stat().st_mtime
    for name, entry in entries.items():
        ours = entry.file.endswith(".rush") and not entry.python
        if name not in results or (ours and results[name]["built"] != built):
            results[name] = judge(entry, options) | {"built": built}
            saved.write_text(json.dumps(results, indent=1))
    if not options.no_speed:
        raced = {name: e for name, e in entries.items() if e.raced and name != "conversations"}
        for key, figures in race(raced, options).items():
            for name, figure in figures.items():
                results[name][key] = figure
        if "conversations" in entries:
            results["conversations"] |= converse(entries["conversations"], options)
        saved.write_text(json.dumps(results, indent=1))
    print(f"{options.model}; llama.cpp {llama.version(options.cache / 'llama')}\n")
    print_results({name: results[name] for name in entries})


if __name__ == "__main__":
    main()
