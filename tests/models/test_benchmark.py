"""The benchmark's harness, on a model so small that its times mean nothing."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx.parser
import torch

from bench import models, report
from bench.results import CLAMP, MODELS, Result, Results, Row
from support import BUILD, ROOT, export


def result(runtime, ms, error=0.0, snr_db=30.0):
    return Result(runtime, "plain", ms, 1, 1, 1, error, snr_db)


def test_every_model_is_a_case():
    assert set(MODELS) == set(models.MODELS)


def test_ratios_are_to_the_fastest_peer_that_is_right():
    peers = [result("onnxruntime", 16), result("openvino", 20), result("executorch", 1, np.nan)]
    assert Row("vit", 1, [result("rushlight", 2), *peers]).ratio() == 8
    assert Row(CLAMP, 1, [result("rushlight", 2, 1e-9), *peers]).ratio() is None


def test_int8_counts_our_fastest_recipe_with_no_more_error():
    ours = [result("rushlight", ms, snr_db=db) for ms, db in [(1, 10), (2, 20), (4, 30)]]

    def against(snr_db):
        peers = [result("onnxruntime", 0.1, snr_db=0), result("openvino", 8, snr_db=snr_db)]
        return Row("vit-int8", 1, ours + peers)

    assert [report.ratio_text(against(snr_db)) for snr_db in (5, 15, 35)] == [
        "8.00",
        "4.00",
        "2.00, **less accurate**",
    ]
    rows = [against(5), against(35), Row("minilm-int8", 1, [result("openvino", 8)])]
    line = "| 3 | 4.00, **1 less accurate**, **1 failed** |"
    assert line in report.summary(Results("", {}, rows))


def test_every_recipe_is_run_checked_kept_and_published(tmp_path):
    folder = tmp_path / "vit/f32"
    for runtime in ("rushlight", "onnxruntime", "openvino"):
        (folder / runtime).mkdir(parents=True)
        (folder / runtime / "outcome").write_text("no such operator" * (runtime == "openvino"))
    x = torch.tensor([-1.0, 2, -3, 4])
    np.savez(folder.parent / "inputs.npz", x)
    np.savez(folder.parent / "expected.npz", x.relu())
    (folder.parent / "model.pt2").write_bytes(export(lambda x: x.relu(), x))
    (folder / "rushlight/plain.json").write_text("{}")
    for recipe, op in [("plain", "Relu"), ("mistaken", "Abs")]:
        text = f'<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (y) {{ y = {op}(x) }}'
        onnx.save(onnx.parser.parse_model(text), folder / f"onnxruntime/{recipe}.onnx")

    def run(options):
        line = f"vit --seconds 0.01 --cache {tmp_path} --json {tmp_path}/out.json {options}"
        return subprocess.check_output(
            [sys.executable, "-m", "bench.peers", *line.split()],
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": str(BUILD.resolve() / "python")},
            text=True,
        )

    printed = run("--threads 1 --runtimes rushlight onnxruntime openvino")
    assert [line.split()[1] for line in printed.splitlines() if "WRONG" in line] == ["mistaken"]
    page = shutil.copy(ROOT / "docs/performance.md", tmp_path / "page.md")
    assert "threads: 1" not in run(f"--resume --runtimes rushlight --page {page}")
    first, second = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [row["error"] > 0 for row in first["results"]] == [False, True, False]
    assert (first["failures"], second["threads"]) == ({"openvino": "no such operator"}, 2)
    assert "(0e+00) | fails |" in page.read_text()
    assert "ViT-B/16" in (tmp_path / "page.svg").read_text()
