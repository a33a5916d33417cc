"""Public models, from name to answer in two commands."""

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image
from tasking import SENTENCES, eager_answer, hub_file

from support import cli

pytestmark = pytest.mark.slow


@pytest.fixture
def answer(tmp_path, name):
    hub_file(name, "config.json")
    cli("export", name, "-o", path := tmp_path / "m.rush")
    yield lambda command, *arguments: cli(command, path, *arguments, encoding="utf-8").stdout
    path.unlink()


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM"),
        ("openai-community/gpt2", "CausalLM"),
        ("google/flan-t5-small", "Seq2SeqLM"),
    ],
)
def test_greedy_text(answer, name, head):
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for text in "Why is the sky blue?", "Translate to German: The house is very small.":
        prompt = tokenizer(text)
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": text}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        expected = tokenizer.decode(eager_answer(model, prompt.input_ids, 48), True)
        assert answer("generate", text, "--max-tokens=48") == expected + "\n"


@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2"])
def test_vectors(answer, name, tmp_path):
    texts = [*SENTENCES, "", "word " * 400]
    (tmp_path / "in.txt").write_text("\n".join(texts), encoding="utf-8")
    answer("embed", tmp_path / "in.txt", "-o", tmp_path / "out.npy")
    model = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for text, got in zip(texts, np.load(tmp_path / "out.npy"), strict=True):
        tokens = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        mean = model(**tokens).last_hidden_state[0].mean(0)
        assert np.abs(got - (mean / mean.norm()).numpy()).max() < 1e-4


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "google/vit-base-patch16-224",
        "microsoft/resnet-50",
        "timm/resnet18.a1_in1k",
    ],
)
def test_labels(answer, name, tmp_path):
    task, subjects = "text-classification", ["I loved it.", "Neither good nor bad, really."]
    if "sst" not in name:
        task, subjects = "image-classification", [str(tmp_path / x) for x in ("a.jpg", "b.png")]
        Image.fromarray(skimage.data.coffee()).save(subjects[0])
        Image.fromarray(skimage.data.chelsea()).save(subjects[1])
    pipeline = transformers.pipeline(task, name)
    for subject in subjects:
        found = [line.split(None, 1) for line in answer("run", subject).splitlines()]
        for (chance, label), expected in zip(found, pipeline(subject, top_k=5), strict=True):
            assert label == expected["label"]
            assert float(chance) == pytest.approx(expected["score"], abs=2e-3)
