"""Whole jobs beside other tools. docs/tasks.md has the method."""

import argparse
import os
import warnings
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")

from bench.tasks import speech, text

PARTS = "speech", "embedding", "tokenizing", "sampling"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--whisper", default="openai/whisper-tiny")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path("build/tasks"), help="for the models")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    common = options.folder, options.threads, options.turns
    if "speech" in options.only:
        speech.measure(options.whisper, *common)
    if "embedding" in options.only:
        text.measure_embedding(*common)
    if "tokenizing" in options.only:
        text.measure_tokenizing(options.turns)
    if "sampling" in options.only:
        text.measure_sampling(*common)


if __name__ == "__main__":
    main()
