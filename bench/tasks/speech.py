"""Transcription, beside faster-whisper and whisper.cpp."""

import functools
import re
import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from bench.tasks.race import program_of, quotations, race

QUOTATIONS = 36
# From transformers' names for Whisper's weights to whisper.cpp's.
RENAMED = {
    r"^model\.": "",
    r"layers\.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    **{"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "out"},
    **{"fc1": "mlp.0", "fc2": "mlp.2"},
}


def write_ggml(name: str, kind: str, path: Path) -> None:
    import gguf
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor, c = transformers.AutoProcessor.from_pretrained(name), model.config
    sizes = [c.vocab_size, c.max_source_positions, c.d_model, c.encoder_attention_heads]
    sizes += [c.encoder_layers, c.max_target_positions, c.d_model, c.decoder_attention_heads]
    sizes += [c.decoder_layers, c.num_mel_bins, {"F16": 1, "Q8_0": 2007}[kind]]
    filters = processor.feature_extractor.mel_filters.T.astype("<f4")
    byte_of = {char: byte for byte, char in bytes_to_unicode().items()}
    tokens = processor.tokenizer.convert_ids_to_tokens(range(c.eos_token_id))
    with path.open("wb") as file:
        file.write(b"lmgg" + struct.pack("<13i", *sizes, *filters.shape) + filters.tobytes())
        file.write(struct.pack("<i", len(tokens)))
        for token in tokens:
            file.write(struct.pack("<i", len(token)) + bytes(byte_of[char] for char in token))
        for key, weight in model.named_parameters():
            for old, new in RENAMED.items():
                key = re.sub(old, new, key)
            x = weight.detach().numpy()
            stored = "F16" if x.ndim == 3 else kind if x.ndim == 2 and "posit" not in key else "F32"
            x = x[:, None] if "conv" in key and x.ndim == 1 else x
            form = gguf.GGMLQuantizationType[stored]
            file.write(struct.pack(f"<{3 + x.ndim}i", x.ndim, len(key), form, *x.shape[::-1]))
            file.write(key.encode() + gguf.quants.quantize(x, form).tobytes())


def whisper_cpp(name: str, kind: str, folder: Path, threads: int, sound: Path) -> Any:
    from pywhispercpp.model import Model

    path = folder / f"{name.rpartition('/')[2]}-{kind}.ggml"
    if not path.exists():
        write_ggml(name, kind, path)
    settings = {"language": "en", "temperature_inc": 0, "no_context": True, "n_max_text_ctx": 0}
    settings["print_progress"] = False
    model = Model(str(path), redirect_whispercpp_logs_to=None, n_threads=threads, **settings)
    return lambda: " ".join(part.text for part in model.transcribe(str(sound)))


def faster_whisper(name: str, kind: str, folder: Path, threads: int, sound: Path) -> dict[str, Any]:
    import ctranslate2
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    path = folder / f"{name.rpartition('/')[2]}.ct2"
    if not path.exists():
        converter = ctranslate2.converters.TransformersConverter(
            name, copy_files=["tokenizer.json"]
        )
        converter.convert(str(path))
    model = WhisperModel(str(path), "cpu", compute_type=kind, cpu_threads=threads)
    settings = {"language": "en", "beam_size": 1, "temperature": 0}

    def run(runner: Any, **more: Any) -> str:
        return "".join(part.text for part in runner.transcribe(str(sound), **settings, **more)[0])

    return {
        f"faster-whisper, {kind}": lambda: run(model, condition_on_previous_text=False),
        f"faster-whisper, {kind}, batched": lambda: run(BatchedInferencePipeline(model)),
    }


def word_error(text: str, script: str) -> float:
    said, meant = (re.findall(r"[a-z0-9']+", x.lower()) for x in (text, script))
    row = np.arange(len(meant) + 1)
    for word in said:
        best = np.r_[row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (np.array(meant) != word))]
        row = np.minimum.accumulate(best - np.arange(len(best))) + np.arange(len(best))
    return float(row[-1] / len(meant))


def measure(name: str, folder: Path, threads: int, turns: int) -> None:
    from pywhispercpp.model import Model

    script = " ".join([text for text in quotations() if 60 < len(text) < 140][:QUOTATIONS])
    raw, sound = folder / "raw.wav", folder / "speech.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", raw, script], check=True)
    subprocess.run(["sox", "-D", raw, "-r", "16000", sound, "gain", "-3"], check=True)
    jobs = {}
    for scheme in None, "dynamic", "int6":
        program = program_of(name, scheme, folder, threads)
        jobs[f"Rushlight, {scheme or 'float'}"] = functools.partial(
            program.transcribe, sound, language="en"
        )
    jobs |= faster_whisper(name, "int8", folder, threads, sound)
    for kind in "F16", "Q8_0":
        jobs[f"whisper.cpp, {kind}"] = whisper_cpp(name, kind, folder, threads, sound)
    print(f"{name}, {sound.stat().st_size / 32000:.0f} s of sound. {Model.system_info()}")
    for entry, (seconds, text) in race(jobs, turns).items():
        print(f"  {entry:<32}{seconds:7.2f} s {word_error(text, script):7.1%} of words wrong")
