"""The recipe for speech: with a decoder, or with a label for each frame."""

import functools
import tempfile
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from .._errors import Error
from .._program import Program
from .generation import describe_decoding, first_tokens, way_to_answer
from .limits import context_of
from .plan import Plan, Sizes, Way, carrier, require_close, trace, with_description
from .prose import decoder_calls
from .source import Source
from .tokenizing import tokenizer_file

WINDOW_SECONDS, SHORTEST_SECONDS = 30, 0.1


def _noise(count: int) -> Any:
    """It swells, and is exact in 16 bits."""
    levels = np.random.default_rng(count).normal(0, 3000, count) * np.linspace(0, 1, count)
    return levels.round().astype(np.float32) / 32768


def _input(extractor: Any, samples: Any) -> Tensor:
    made = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    return made[extractor.model_input_names[0]]


def _describe_sound(extractor: Any) -> tuple[dict[str, Any], dict[str, bytes]]:
    rate, files = extractor.sampling_rate, {}
    sound = {"rate": rate, "window": getattr(extractor, "n_samples", WINDOW_SECONDS * rate)}
    if all(hasattr(extractor, name) for name in ("mel_filters", "n_fft", "hop_length")):
        filters = np.asarray(extractor.mel_filters, np.float32).T
        sound |= {"frame": extractor.n_fft, "hop": extractor.hop_length, "bands": len(filters)}
        files["mel_filters"] = filters.tobytes()
    else:
        sound["standardizes"] = bool(getattr(extractor, "do_normalize", False))
    samples = _noise(rate)
    expected = _input(extractor, samples)
    with tempfile.TemporaryDirectory(prefix="rushlight-") as folder:
        with wave.open(path := str(Path(folder, "noise.wav")), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((samples * 32768).astype("<i2").tobytes())
        reader = carrier(expected).attach(with_description({"sound": sound}, files))
        try:
            require_close(reader.prepare(path), expected, "")
        except Error:
            name = type(extractor).__name__
            raise Error(f"{name} makes neither plain samples nor Whisper's spectrogram") from None
    return {"sound": sound}, files


class Labeller(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, samples: Tensor) -> Tensor:
        return self.model(samples).logits


def _label(tokenizer: Any, token: int) -> str:
    text = tokenizer.convert_ids_to_tokens(token) or ""
    if text == getattr(tokenizer, "word_delimiter_token", None):
        return " "
    text = "" if text in tokenizer.all_special_tokens else text.replace("\u2581", " ")
    return text.lower() if getattr(tokenizer, "do_lower_case", False) else text


def _way_to_label(source: Source, inputs: list[Tensor], window: int) -> Way:
    module = Labeller(source.model)
    expected = list(map(module, inputs))
    sizes = ({1: (inputs[-1].shape[1], window)},)

    def check(program: Program) -> None:
        for x, wanted in zip(inputs, expected, strict=True):
            require_close(program(x), wanted, f"on {x.shape[1]} samples")

    labels = [_label(source.tokenizer, token) for token in range(expected[0].shape[2])]
    return Way(
        "for any length",
        lambda: {"forward": trace(module, inputs[0], varying=sizes)},
        check,
        {"labels": labels},
    )


def _describe_prompt(settings: Any, frames_per_time: int) -> dict[str, Any]:
    """The tokens that say which language to write, and whether with times."""
    about: dict[str, Any] = {}
    if getattr(settings, "is_multilingual", None) is False:
        about["languages"] = {"en": None}
    elif languages := getattr(settings, "lang_to_id", None):
        about["languages"] = {name.strip("<|>"): token for name, token in languages.items()}
        about["transcribes"] = settings.task_to_id["transcribe"]
    if (none := getattr(settings, "no_timestamps_token_id", None)) is not None:
        about["times"] = {"none": none, "frames": frames_per_time}
        if (latest := getattr(settings, "max_initial_timestamp_index", None)) is not None:
            about["times"]["latest_start"] = latest
    return about


def _calls(
    starts: list[int], paths: list[str] | None, program: Program, sizes: Sizes
) -> Iterator[Any]:
    most = program.methods["decode"].inputs[0].max_shape[1]
    for path in paths or ():
        tokens = starts + program.tokenize(" " + program.transcribe(path), bare=True)
        yield (program.prepare(path),)
        yield from decoder_calls(program, tokens[:most], sizes)


def plan(source: Source, asked: int | None) -> Plan:
    model, extractor = source.model, source.given_processor
    extractor = extractor or source.load(transformers.AutoFeatureExtractor, "sound processor")
    extractor = getattr(extractor, "feature_extractor", extractor)
    about, files = _describe_sound(extractor)
    rate, window = about["sound"]["rate"], about["sound"]["window"]
    inputs = [_input(extractor, _noise(int(rate * s))) for s in (1.3, SHORTEST_SECONDS)]
    if not model.config.is_encoder_decoder:
        return Plan(about, files, [_way_to_label(source, inputs, window)])
    starts, longest = first_tokens(model), _input(extractor, _noise(window))
    way, width = way_to_answer(model, context_of(source, asked, 448), longest, inputs, starts)
    positions = getattr(model.config, "max_source_positions", longest.shape[-1])
    about |= describe_decoding(model, starts, width)
    about |= _describe_prompt(model.generation_config, longest.shape[-1] // positions)
    files |= tokenizer_file(source.tokenizer)
    return Plan(about, files, [way], functools.partial(_calls, starts))
