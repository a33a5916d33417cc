"""The Ray Data example, on a cluster of one machine that has no network but loopback."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from support import BUILD, ROOT, assert_close, cli

DIGITS = ROOT / "examples/digits"
ISOLATED = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"


def test_actors_score_parquet_files(tmp_path):
    pixels = np.load(DIGITS / "digits.npy")
    cli("compile", DIGITS / "digits.pt2", "-o", tmp_path / "digits.rush")
    (tmp_path / "in").mkdir()
    for part in np.split(np.arange(10), [7]):
        table = pa.table({"id": part, "pixels": list(pixels[part].reshape(len(part), -1))})
        pq.write_table(table, tmp_path / f"in/{part[0]}.parquet")

    environment = {
        **os.environ,
        "PYTHONPATH": str(BUILD.resolve() / "python"),
        "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",  # the default starts eight processes
    }
    example = ROOT / "examples/ray/batch_inference.py"
    command = [*ISOLATED, sys.executable, example, "digits.rush", "in", "out", "--batch-size=4"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=600)

    results = pq.read_table(tmp_path / "out").sort_by("id")
    expected = torch.export.load(DIGITS / "digits.pt2").module()(torch.tensor(pixels))
    assert_close({name: results[name].to_numpy().copy() for name in expected}, expected)
