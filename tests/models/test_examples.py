"""The demo, the C example, and the exports of docs/exporting.md."""

import copy
import itertools
import os
import re
import subprocess

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

import rushlight
from bench import catalog, models
from examples.export import conversations, detector, embeddings, generation, streaming
from support import BUILD, ROOT, assert_close, cli, export, operators

DIGITS = ROOT / "examples/digits"


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def test_demo_reads_its_digits(tmp_path):
    (tmp_path / "rushlight").symlink_to(BUILD.resolve() / "rushlight")
    text = output_of("sh", DIGITS / "demo.sh", env={**os.environ, "RUSHLIGHT_BUILD": tmp_path})
    pixels = torch.tensor(np.load(DIGITS / "digits.npy"))
    expected = torch.export.load(DIGITS / "digits.pt2").module()(pixels)["digit"].tolist()
    assert [int(digit) for digit in re.findall(r"(\d) \( *\d+%\)", text)] == expected
    assert expected == list(range(10))


def test_demo_model_is_small_and_has_no_paths():
    archive = (DIGITS / "digits.pt2").read_bytes()
    assert len(archive) < 200_000
    assert b'File \\"train.py' in archive
    assert b'File \\"/' not in archive


def test_c_example_takes_npy_and_raw_files(tmp_path):
    x, y = torch.randn(4, 3), torch.randn(3)
    sizes = ({0: torch.export.Dim("rows")}, None)
    (tmp_path / "m.pt2").write_bytes(export(lambda x, y: x @ y, x, y, dynamic_shapes=sizes))
    cli("compile", "m.pt2", "-o", "m.rush", cwd=tmp_path)
    np.save(tmp_path / "x.npy", x[:3])
    np.save(tmp_path / "doubles.npy", x.double())
    y.numpy().tofile(tmp_path / "y.raw")
    program = BUILD.resolve() / "run_model"
    _, *numbers = output_of(program, "m.rush", "x.npy", "y.raw", cwd=tmp_path).split()
    assert_close(np.float32(numbers), x[:3] @ y)
    with pytest.raises(subprocess.CalledProcessError) as failure:
        output_of(program, "m.rush", "doubles.npy", "y.raw", cwd=tmp_path)
    assert "the input's type" in failure.value.stderr


@torch.no_grad()
@pytest.mark.slow
def test_detector():
    torch.manual_seed(0)
    model = catalog.detector()
    program = rushlight.compile(detector.export(model.module))
    expected = model.module(*model.inputs)
    assert 1 < len(expected["boxes"]) < model.module.candidates
    assert_close(program(*model.inputs), expected)


@torch.no_grad()
def test_streaming():
    torch.manual_seed(0)
    spotter = streaming.KeywordSpotter()
    program = rushlight.compile(streaming.export(spotter))
    for _ in range(2):
        eager = copy.deepcopy(spotter)
        for chunk in models.chirp(streaming.RATE).split(streaming.CHUNK):
            assert_close(program(chunk), eager(chunk))
        program.reset()


@torch.no_grad()
def test_embeddings():
    embedder = embeddings.Embedder()
    program = rushlight.compile(embeddings.export(embedder))
    tokenizer = AutoTokenizer.from_pretrained(embeddings.NAME)
    for sentences in (["Hello"], models.TEXT.split(". "), [models.TEXT, "Short."]):
        tokens = tokenizer(sentences, padding=True, return_tensors="pt")
        inputs = (tokens.input_ids, tokens.attention_mask)
        assert_close(program(*inputs), embedder(*inputs))


@torch.no_grad()
@pytest.mark.slow
def test_generation_gives_pytorchs_first_64_tokens():
    model = AutoModelForCausalLM.from_pretrained(generation.NAME, dtype=torch.float32)
    prompt = AutoTokenizer.from_pretrained(generation.NAME)(models.TEXT[:200]).input_ids
    expected = model.generate(
        torch.tensor([prompt]), max_new_tokens=64, do_sample=False, eos_token_id=-1, pad_token_id=0
    )[0, len(prompt) :].tolist()
    assert len(expected) == 64
    program = rushlight.compile(generation.export(generation.Decoder(model)))
    assert list(itertools.islice(generation.generate(program, prompt), 64)) == expected


@torch.no_grad()
def test_conversations_step_together_as_each_would_alone():
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = LlamaConfig(vocab_size=50, num_attention_heads=4, num_key_value_heads=2, **sizes)
    config.initializer_range = 0.3
    model, prompts = LlamaForCausalLM(config).eval(), [[3, 9, 4, 4, 17], [8], [21, 5, 30]]
    options = {"max_length": 21, "do_sample": False, "eos_token_id": -1, "pad_token_id": 0}
    expected = [model.generate(torch.tensor([p]), **options)[0, len(p) :].tolist() for p in prompts]
    program = rushlight.compile(conversations.export(model, slots=20))
    assert conversations.answer(program, prompts, -1, slots=20) == expected
    assert "cache_attention" in operators(program)
