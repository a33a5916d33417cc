"""The Ray examples, on a cluster of one machine that has no network but loopback."""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from support import BUILD, ROOT, assert_close, cli
from tasks.tasking import TEMPLATE, eager_answer, exported, small_model, small_tokenizer

DIGITS = ROOT / "examples/digits"
ISOLATED = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"


@pytest.mark.slow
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


CLIENT = """
import http.client, subprocess, sys
with subprocess.Popen([sys.executable, sys.argv[1], "m.rush", "--replicas=1"], stdout=-1) as server:
    try:
        next(line for line in server.stdout if b"serving on port" in line)
        for body in sys.argv[2:]:
            (connection := http.client.HTTPConnection("127.0.0.1", 8000)).request("POST", "/", body)
            answer = connection.getresponse()
            print(answer.status, answer.read().hex())
    finally:
        server.send_signal(2)
"""


@pytest.mark.slow
def test_replicas_answer_requests(tmp_path):
    model, tokenizer = small_model("llama"), small_tokenizer(TEMPLATE)
    exported(model, tokenizer=tokenizer, context=64).save(tmp_path / "m.rush")
    chat = [{"role": "user", "content": "Hello"}]
    bodies = json.dumps({"messages": chat, "max_tokens": 9}), "{}"
    command = [*ISOLATED, sys.executable, "-c", CLIENT, ROOT / "examples/ray/serve.py", *bodies]
    environment = {**os.environ, "PYTHONPATH": str(BUILD.resolve() / "python")}
    said = subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=600).split()

    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
    expected = tokenizer.decode(eager_answer(model, prompt, 9), skip_special_tokens=True)
    assert said[:3] == [b"200", expected.encode().hex().encode(), b"400"]
