"""A few architectures of `make sweep`: a classifier, one with pictures, and one from timm."""

import os
import subprocess
import sys

from support import BUILD, ROOT


def test_the_sweep_builds_and_judges_each_kind_of_model():
    names = "transformers/bart", "transformers/llava", "timm/convnext_atto"
    paths = os.pathsep.join(map(str, [BUILD / "python", ROOT / "tests", ROOT / "tests/harness"]))
    command = sys.executable, "-m", "sweep", *names
    env = {**os.environ, "PYTHONPATH": paths}
    report = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert "3 right, 0 refused, 0 wrong" in report.stdout, report.stdout + report.stderr
    assert "llava  pixel_values input_ids" in report.stdout
