"""What `export` finds out about a model, and what it refuses."""

import json

import huggingface_hub.constants
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from tasking import SENTENCES, TEMPLATE, blank, exported, small_model, small_tokenizer

import rushlight
from rushlight._export import tokenizing
from support import assert_close, cli

OPENING = "{{ '<|system|>' }}{% for m in messages %}"
NO_SYSTEM = "{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"


@pytest.mark.parametrize(
    ("template", "keys"),
    [
        (TEMPLATE, {"system_start", "start"}),
        (OPENING + NO_SYSTEM + "[{{ m.role }}] {{ m.content.lstrip() }}{% endfor %}", {"start"}),
        (OPENING + "{{ loop.index }}. {{ m.content }}{% endfor %}", set()),
        (OPENING + "{{ m.content | upper }}{% endfor %}", set()),
    ],
)
def test_chat_formats(template, keys):
    tokenizer = small_tokenizer(template)
    found = tokenizing.describe_chat(tokenizer, tokenizing.tokenizer_file(tokenizer))
    assert found.get("chat", {}).keys() & {"system_start", "start"} == keys
    assert ("chat_problem" in found) == (not keys)


def test_a_wrong_export_is_refused():
    model = small_model("bert", "SequenceClassification")
    model.classifier.register_forward_hook(lambda _, x, y: y + torch.compiler.is_exporting())
    with pytest.raises(rushlight.Error, match="differs from eager's"):
        exported(model, tokenizer=small_tokenizer())


def test_a_repositorys_code_runs_only_when_asked(tmp_path):
    auto_map = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto_map}))
    (tmp_path / "own.py").write_text("raise ValueError('it ran')")
    with pytest.raises(rushlight.Error, match="--trust-remote-code"):
        exported(tmp_path)
    with pytest.raises(rushlight.Error, match="it ran"):
        exported(tmp_path, trust_remote_code=True)


def test_refusals(tmp_path):
    small_model("bert", "").save_pretrained(tmp_path)
    with pytest.raises(rushlight.Error, match="the tokenizer has no words"):
        exported(tmp_path)
    small_tokenizer().save_pretrained(tmp_path)
    for model, options, message in [
        (tmp_path, {"task": "text-classification"}, "lacks weights .* classifier"),
        (tmp_path, {"task": "singing"}, "no task 'singing'"),
        (tmp_path, {"context": 513}, "at most 512 tokens"),
        (tmp_path, {"quantise": "int4"}, "no option quantise"),
        (tmp_path, {"calibration": "a.txt"}, "needs --quantize"),
        (tmp_path / "none", {}, "there is no folder"),
        (small_model("gpt2"), {"shape": "tokens=1x8"}, "also give --shape tokens=1x1"),
        (tmp_path / "config.json", {}, "is a file"),
        (tmp_path.parent, {}, "has no config.json"),
        (small_model("bert", "TokenClassification"), {}, "no task is known for a BertForToken"),
        (torch.nn.Linear(1, 1), {}, "torch.export"),
    ]:
        with pytest.raises(rushlight.Error, match=message):
            exported(model, **options)


def test_the_command_quantizes_on_text_of_its_own(tmp_path):
    model = small_model("llama", hidden_size=64, initializer_range=0.05)
    model.save_pretrained(tmp_path / "it's here")
    small_tokenizer().save_pretrained(tmp_path / "it's here")
    (tmp_path / "terms").write_bytes(b"free")
    options = "-o", "m.rush", "--quantize=int4", "--attach=LICENSE=terms", "--context=256"
    options += "--shape=tokens=1x16", "--shape=tokens=1x1"
    told = cli("export", "it's here", *options, cwd=tmp_path).stderr
    assert "signal-to-noise" in told and "wrote m.rush: text-generation" in told
    program = rushlight.load(tmp_path / "m.rush")
    assert program.attachments["LICENSE"] == b"free" and "rotated_matmul" in program.explain()
    prompt = torch.tensor([program.tokenize(SENTENCES[0] * 2)[:16]])
    assert_close(program(prompt, torch.tensor([0])), model(prompt).logits[0, -1].detach(), 0.3)


def test_the_command_with_no_python(tmp_path):
    arguments = "export", "a/b", "-o", tmp_path / "m.rush"
    failed = cli(*arguments, status=1, env={"RUSHLIGHT_PYTHON": str(tmp_path / "none")})
    assert "pip install 'rushlight[export]'" in failed.stderr


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("embedder"), small_model("bert", "")
    tokenizer = small_tokenizer()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    parts = [{"type": f"st.{kind}", "path": ""} for kind in ("Transformer", "Pooling", "Normalize")]
    parts[1]["path"] = "pool"
    (folder / "pool").mkdir()
    for name, contents in {
        "modules.json": parts,
        "pool/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 40},
    }.items():
        (folder / name).write_text(json.dumps(contents))
    exported(folder).save(folder / "m.rush")

    @torch.no_grad()
    def vector(text):
        x = model(torch.tensor([tokenizer(text).input_ids[:40]])).last_hidden_state[0]
        return torch.nn.functional.normalize(torch.cat([x[0], x.mean(0)]), dim=0)

    return folder / "m.rush", vector


def test_each_vector_is_its_own_texts(embedder):
    path, vector = embedder
    texts = [(" ".join(SENTENCES))[start % 7 : 7 + start % 61] for start in range(0, 900, 7)]
    program, told = rushlight.load(path), []
    with pytest.warns(UserWarning, match="only the first 40 tokens"):
        table = program.embed(texts, lambda *counts: told.append(counts))
    assert_close(table, torch.stack(list(map(vector, texts))))
    assert told == sorted(told) and told[-1] == (len(texts), len(texts))
    assert_close(program.embed("a <|end|> b"), vector("a <|end|> b"))
    assert program.embed([]).shape == (0, 64)
    with pytest.raises(rushlight.Error, match="is for text-embedding, and cannot generate"):
        program.generate("a")


@pytest.mark.parametrize("form", ["{}\n{}\n", "\ufeff{}\r\n{}\r\n", "{}\r{}"])
def test_lines_as_people_save_them(embedder, tmp_path, form):
    path, vector = embedder
    (tmp_path / "in.txt").write_bytes(form.format("Ça va", "the dog").encode())
    cli("embed", path, "in.txt", "-o", "out.npy", cwd=tmp_path)
    assert_close(np.load(tmp_path / "out.npy"), torch.stack([vector("Ça va"), vector("the dog")]))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "in.txt is empty"),
        ("a\n".encode("utf-16"), "it is UTF-16"),
        ("a\nÇa\n".encode("latin-1"), "line 2 is not UTF-8"),
        (b"a\0b", "line 1 is not UTF-8 text: it has the byte 0x00"),
    ],
)
def test_files_that_are_not_lines(embedder, tmp_path, contents, message):
    (tmp_path / "in.txt").write_bytes(contents)
    assert message in cli("embed", embedder[0], "in.txt", "-o", "o", cwd=tmp_path, status=1).stderr
    assert not (tmp_path / "o").exists()


def test_a_decoder_classifies_padded_texts(tmp_path):
    labels = {0: "no", 1: "maybe", 2: "yes"}
    model, tokenizer = (
        small_model("gpt2", "SequenceClassification", id2label=labels),
        small_tokenizer(),
    )
    program = exported(model, tokenizer=tokenizer)
    texts = ["the dog", "the fox", *SENTENCES]
    for text, found in zip(texts, program.classify(texts), strict=True):
        chances = model(**tokenizer(text, return_tensors="pt")).logits[0].softmax(0).tolist()
        assert found == pytest.approx(dict(zip(labels.values(), chances, strict=True)), abs=1e-4)
        assert list(found.values()) == sorted(found.values(), reverse=True)
    program.save(tmp_path / "m.rush")
    assert cli("run", tmp_path / "m.rush", text).stdout.split()[1::2] == list(found)


def test_fixed_sizes_are_calibrated_and_filled(embedder):
    path, vector = embedder
    program = exported(path.parent, shape={"tokens": [(2, 8), (1, 24)]}, quantize="int16x8")
    texts = ["fox", "the dog", "a", "The quick brown fox"]
    assert_close(program.embed(texts), torch.stack(list(map(vector, texts))), 0.15)
    with pytest.warns(UserWarning, match="only the first 24 tokens"):
        program.embed(SENTENCES[0] * 3)


def test_spaces_are_closed_up_where_transformers_does_it():
    core = tokenizers.Tokenizer(tokenizers.models.Unigram([(c, -1) for c in "▁ab?.'ns,tWhy"], 1))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    core.decoder = tokenizers.decoders.Metaspace()
    for closes in False, True:
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, clean_up_tokenization_spaces=closes
        )
        tokens = tokenizer("a ? b 's , a n't ' b .").input_ids
        reader = blank().attach(tokenizing.tokenizer_file(tokenizer))
        assert reader.detokenize(tokens) == tokenizer.decode(tokens)


def test_the_command_spares_the_models_own_files(tmp_path):
    (weights := tmp_path / "model.safetensors").write_text("weights")
    assert "would overwrite" in cli("export", tmp_path, "-o", weights, status=1).stderr


def test_pooling_is_not_guessed_when_the_hub_cannot_be_asked(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    model = small_model("bert", "")
    model.name_or_path = "someone/embedder"
    with pytest.raises(rushlight.Error, match="cannot learn whether someone/embedder has"):
        exported(model, tokenizer=small_tokenizer())
