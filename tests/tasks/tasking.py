"""What the tests of tasks share: small models with all that goes with them, and public ones."""

import functools
import json
import warnings
import wave

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import decoders, models, pre_tokenizers, trainers

import rushlight
from support import export

SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "Ça va très bien, merci! Größe und Maße.",
    "你好，世界。привет мир 🙂🙂 12345",  # noqa: RUF001
]
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


def hub_file(name, file):
    try:
        return hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@functools.cache
def blank():
    return rushlight.compile(export(lambda x: -x, torch.zeros(1)), threads=1)


def reader_of(tokenizer):
    """A program that has a tokenizer of `tokenizers`, or the parts of one, and no model."""
    text = json.dumps(tokenizer) if isinstance(tokenizer, dict) else tokenizer.to_str()
    return blank().attach({"tokenizer.json": text.encode()})


def small_tokenizer(template=None):
    core = tokenizers.Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<|pad|>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(SENTENCES, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<|pad|>", eos_token="<|end|>", chat_template=template
    )


def small_model(kind, head="CausalLM", **settings):
    """Its weights are large, so that every token and every position changes its answer."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": 300, "intermediate_size": 64, "initializer_range": 0.3}
    special = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **sizes | special | settings)
    return getattr(transformers, f"AutoModel{head and 'For'}{head}").from_config(config).eval()


def exported(model, **options):
    with warnings.catch_warnings(action="ignore"):
        return rushlight.export(model, progress=False, threads=1, **options)


def eager_answer(model, tokens, count, **options):
    prompt = torch.tensor([tokens])
    made = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, **options
    )
    return made[0, 1 if model.config.is_encoder_decoder else len(tokens) :].tolist()


def tokens_of(generation):
    list(generation)
    return generation.tokens


def write_wave(path, samples, rate=16000):
    """From floats, as 16 bits. Gives what the file holds."""
    levels = (np.asarray(samples) * 32768).round().astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((levels[0].size, 2, rate, 0, "NONE", ""))
        file.writeframes(levels.tobytes())
    return levels.astype(np.float32) / 32768
