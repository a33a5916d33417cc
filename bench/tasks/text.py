"""Embedding beside ONNX Runtime, tokenizing beside `tokenizers`, and the cost of sampling."""

import functools
import json
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import tokenizers
import torch
from huggingface_hub import hf_hub_download

import rushlight
from bench.tasks.race import program_of, quotations, race

EMBEDDER, ITS_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
TALKER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZERS = TALKER, "google/flan-t5-small", EMBEDDER
BATCHES = 8, 32
TOKENS = 128


def library_tokenizer(name: str) -> Any:
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def onnx_files(folder: Path) -> dict[str, str]:
    """With attention fused by ONNX Runtime's own optimizer, and quantized by its own quantizer."""
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    files = {"float": str(folder / "fused.onnx"), "int8": str(folder / "int8.onnx")}
    if not Path(files["int8"]).exists():
        plain = hf_hub_download(ITS_ONNX, "onnx/model.onnx")
        optimizer.optimize_model(plain, "bert", 12, 384).save_model_to_file(files["float"])
        settings = {"per_channel": True, "reduce_range": True}
        floats = {"DefaultTensorType": 1}
        quantization.quantize_dynamic(*files.values(), extra_options=floats, **settings)
    return files


def embed_by_onnx(session: Any, tokenizer: Any, batch: int, path: Path) -> Any:
    texts = [x.ids for x in tokenizer.encode_batch_fast(path.read_text().splitlines())]
    order, table = np.argsort(list(map(len, texts))), np.empty((len(texts), 384), np.float32)
    for rows in np.split(order, range(batch, len(order), batch)):
        tokens = np.zeros((len(rows), len(texts[rows[-1]])), np.int64)
        for row, index in zip(tokens, rows, strict=True):
            row[: len(texts[index])] = texts[index]
        mask = (tokens != 0).astype(np.int64)
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
        sums = (mask[:, None].astype(np.float32) @ session.run(None, inputs)[0])[:, 0]
        table[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return table


def measure_embedding(folder: Path, threads: int, turns: int) -> None:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    (path := folder / "lines.txt").write_text("\n".join(quotations()))
    jobs: dict[str, Any] = {}
    for scheme in None, "dynamic", "int8":
        embed = program_of(EMBEDDER, scheme, folder, threads).embed
        jobs[f"Rushlight, {scheme or 'float'}"] = lambda f=embed: f(path.read_text().splitlines())
    tokenizer, options = library_tokenizer(EMBEDDER), onnxruntime.SessionOptions()
    tokenizer.enable_truncation(256)
    options.intra_op_num_threads = threads
    for kind, file in onnx_files(folder).items():
        session = onnxruntime.InferenceSession(file, options)
        for batch in BATCHES:
            job = functools.partial(embed_by_onnx, session, tokenizer, batch, path)
            jobs[f"ONNX Runtime, {kind}, by {batch}"] = job
    found = race(jobs, turns)
    truth = found[f"ONNX Runtime, float, by {BATCHES[0]}"][1]
    print(f"{EMBEDDER}, {len(truth)} lines")
    for entry, (seconds, table) in found.items():
        distance = np.linalg.norm(table - truth, axis=1).mean()
        print(f"  {entry:<32}{seconds:7.3f} s, a vector is off by {distance:.2g}")


class Constant(torch.nn.Module):
    def __init__(self, scores: Any) -> None:
        super().__init__()
        self.scores = torch.as_tensor(scores)

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.scores + 0 * position


def without_work(scores: Any, attachments: dict[str, bytes]) -> rushlight.Program:
    example = torch.tensor([[0]]), torch.tensor([0])
    exported = torch.export.export(Constant(scores), example)
    return rushlight.compile(exported, attachments=attachments, threads=1)


def measure_tokenizing(turns: int) -> None:
    lines = "".join(topics.values()).splitlines(keepends=True)
    for name in TOKENIZERS:
        library = library_tokenizer(name)
        reader = without_work([0.0], {"tokenizer.json": library.to_str().encode()})
        print(name)
        for text in "".join(lines[::8]), "".join(lines * 2):
            jobs: dict[str, Any] = {
                "ours": functools.partial(reader.tokenize, text, control=True),
                "theirs": lambda x=text, own=library: own.encode_batch_fast([x])[0].ids,
            }
            (ours, tokens), (theirs, expected) = race(jobs, turns).values()
            assert tokens == expected
            size = len(text.encode()) / 1e6
            print(f"  {size:.2f} MB: {size / ours:.1f} MB/s, and tokenizers {size / theirs:.1f}")


def measure_sampling(folder: Path, threads: int, turns: int) -> None:
    """All that is not the model is timed on a program that only repeats the model's scores."""
    program = program_of(TALKER, "int4", folder, threads)
    prompt = program.generate("Tell me a long story.").prompt_tokens
    about = json.loads(program.attachments["task.json"]) | {"ends": []}
    files = {**program.attachments, "task.json": json.dumps(about).encode()}
    idle = without_work(program(np.array([prompt]), np.array([0])), files)
    ways: dict[str, dict[str, Any]] = {
        "greedy": {},
        "temperature alone": {"temperature": 1.0},
        "top-p": {"temperature": 1.0, "top_p": 0.95},
        "top-k, top-p and a penalty": {"top_k": 50, "top_p": 0.9, "repetition_penalty": 1.1},
    }

    def talk(talker: rushlight.Program, options: dict[str, Any]) -> str:
        return "".join(talker.generate("a", raw=True, max_tokens=TOKENS, seed=0, **options))

    jobs = {name: functools.partial(talk, idle, options) for name, options in ways.items()}
    jobs["model"] = functools.partial(talk, program.attach(files), {})
    found = race(jobs, turns)
    print(f"{TALKER} in int4: {1000 * found['model'][0] / TOKENS:.2f} ms a token")
    for name in ways:
        print(f"  {name:<32}{found[name][0] / found['model'][0]:7.1%}")
