"""Sound becomes a model's input, and then transformers' transcript."""

import itertools
import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
import transformers
from tasking import exported, hub_file, small_model, write_wave

import rushlight
from support import assert_close, cli, export

WHISPER = "openai/whisper-tiny"
SPEECH = [
    "The ferry leaves the harbour at seven in the morning.",
    "It carries bread, letters and a few sleepy passengers.",
    "In winter the water is rough, and the journey takes an hour.",
    "Nobody on the island remembers a day when it did not come.",
]


def run(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def tone(rate):
    times = np.arange(rate // 2) / rate
    return np.sin(2 * np.pi * 440 * times) * np.sin(2 * np.pi * times) / 2


@pytest.fixture(scope="module")
def samples_of():
    about = json.dumps({"sound": {"rate": 16000, "window": 16000}}).encode()
    sizes = ({1: torch.export.Dim.DYNAMIC},)
    archive = export(torch.nn.Identity(), torch.zeros(1, 9), dynamic_shapes=sizes)
    return rushlight.compile(archive, attachments={"task.json": about}, threads=1).prepare


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        *((f"a.{kind}", f"-b {bits}", 0) for kind in ("wav", "flac") for bits in (16, 24)),
        *(("a.wav", options, 0) for options in ("-b 32", "-e float -b 64", "-c 2", "-c 6")),
        *(("a.wav", options, 0.02) for options in ("-b 8", "-e u-law")),
        ("a.flac", "-b 8", 0.02),
        *(("a.wav", f"-r {rate}", 1e-3) for rate in (8000, 44100, 96000)),
    ],
)
def test_files_as_people_save_them(samples_of, tmp_path, name, options, tolerance):
    expected = write_wave(tmp_path / "clean.wav", tone(16000))
    run("sox", "-D", tmp_path / "clean.wav", *options.split(), tmp_path / name)
    np.testing.assert_allclose(samples_of(tmp_path / name)[0], expected, atol=tolerance + 1e-7)


@pytest.mark.parametrize(
    ("kind", "kept", "message"),
    [("wav", 0, "empty"), ("wav", 20, ""), ("wav", 44, ""), ("flac", 1500, "damaged")],
)
def test_files_that_are_no_sound(samples_of, tmp_path, kind, kept, message):
    write_wave(tmp_path / "clean.wav", tone(16000))
    run("sox", tmp_path / "clean.wav", path := tmp_path / f"a.{kind}")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(rushlight.Error, match=f"a.{kind}.*{message}"):
        samples_of(path)


def test_labels_for_each_frame(tmp_path):
    letters = ["<pad>", "<unk>", "|", *"ABCDE"]
    (tmp_path / "vocab.json").write_text(json.dumps({c: i for i, c in enumerate(letters)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json")
    model = small_model("wav2vec2", "CTC", vocab_size=8, conv_dim=[16] * 7)
    model.lm_head.bias.data[1] = -100
    extractor = transformers.Wav2Vec2FeatureExtractor()
    weights = {name: x for name, x in model.state_dict().items() if "masked_spec" not in name}
    model.save_pretrained(tmp_path, state_dict=weights)
    program = exported(tmp_path, tokenizer=tokenizer, processor=extractor)
    sound = np.random.default_rng(0).uniform(-1, 1, 40_000).astype(np.float32)
    labels = model(**extractor(sound, sampling_rate=16000, return_tensors="pt")).logits.argmax(2)
    assert program.transcribe(sound, rate=16000).split() == tokenizer.decode(labels[0]).split()
    segments = program.transcribe_segments(np.tile(sound, 30), rate=16000)
    assert all(a.start < a.end <= b.start + 1e-6 for a, b in itertools.pairwise(segments))
    assert 74 < segments[-1].end <= 75
    with pytest.raises(rushlight.Error, match="with their `rate`"):
        program.transcribe(sound)


@pytest.fixture(scope="module")
def whisper():
    hub_file(WHISPER, "config.json")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER)
    return exported(model), model, transformers.AutoProcessor.from_pretrained(WHISPER)


def spoken(folder, text, voice="en"):
    run("espeak-ng", "-v", voice, "-s", 130, "-w", folder / "raw.wav", text)
    run("sox", "-D", folder / "raw.wav", "-r", 16000, path := folder / "speech.wav")
    return path, np.fromfile(path, "<i2", offset=44) / np.float32(32768)


def test_a_short_recording_in_its_own_language(whisper, tmp_path):
    program, model, processor = whisper
    path, sound = spoken(tmp_path, "Guten Morgen, wie geht es Ihnen heute?", "de")
    features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
    assert_close(program.prepare(path), features)
    expected = processor.decode(model.generate(features)[0], skip_special_tokens=True)
    assert program.transcribe(path) == expected.strip()
    with pytest.raises(rushlight.Error, match="no language `german`; it has .* de "):
        program.transcribe(path, language="german")


def test_a_long_recording_with_times(whisper, tmp_path):
    program, model, processor = whisper
    path, sound = spoken(tmp_path, " ".join(SPEECH * 2))
    assert len(sound) > 31 * 16000
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = processor(sound, sampling_rate=16000, return_tensors="pt", **whole)
    with torch.no_grad():
        made = model.generate(**inputs, language="en", return_timestamps=True, return_segments=True)
    program.save(tmp_path / "m.rush")
    found = json.loads(
        cli("transcribe", tmp_path / "m.rush", path, "--language=en", "--json").stdout
    )
    for got, expected in zip(found["segments"], made["segments"][0], strict=True):
        assert got["text"] == processor.decode(expected["tokens"], skip_special_tokens=True).strip()
        assert all(got[key] == pytest.approx(float(expected[key])) for key in ("start", "end"))
    assert found["text"] == " ".join(segment["text"] for segment in found["segments"])
