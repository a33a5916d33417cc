"""Tokens, and their texts, are those of the library `tokenizers`."""

import functools
import json
import random
from pydoc_data.topics import topics

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tasking import SENTENCES, hub_file, reader_of, small_tokenizer
from tokenizers import AddedToken, Regex, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

import rushlight

PUBLIC = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "FacebookAI/roberta-base",
    "google/flan-t5-small",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
]
GAPS = [" "] * 12 + [
    "",
    "",
    "  ",
    "\n",
    "\r\n",
    "\t",
    ", ",
    ". ",
    "'s ",
    "\xa0",
    "\u3000",
    "\u200d",
]
PLANES = (0, 0x80), (0x80, 0x800), (0x300, 0x370), (0x800, 0xD800), (0xE000, 0x20000), (0, 0x110000)


def public(name):
    library = tokenizers.Tokenizer.from_file(hub_file(name, "tokenizer.json"))
    library.no_truncation()
    library.no_padding()
    return library


@functools.cache
def mixed_scripts(size):
    """Prose, and then the words of a hundred languages."""
    with open(hub_file(PUBLIC[-1], "vocab.txt"), encoding="utf-8") as file:
        words = [word.removeprefix("##") for word in file.read().split()[106:]]
    draw = random.Random(0).choice
    mixed = "".join(draw(words) + draw(GAPS) for _ in range(size // 8))
    return "".join(topics.values())[: size // 4] + mixed


def random_unicode(seed, count=60):
    chance = random.Random(seed)
    points = (chance.randrange(*chance.choice(PLANES)) for _ in range(count))
    return "".join(chr(c) + " " * (c % 5 == 0) for c in points if not 0xD800 <= c < 0xE000)


def check(library, reader, text):
    library.encode_special_tokens = False
    expected = library.encode(text).ids
    assert reader.tokenize(text, control=True) == expected
    assert reader.detokenize(expected) == library.decode(expected)
    # Told to read their names as text, the library may still find control tokens in its vocabulary.
    library.encode_special_tokens = True
    control = {i: t.content for i, t in library.get_added_tokens_decoder().items() if t.special}
    plain = reader.tokenize(text, bare=True, control=False)
    assert all("unk" in control[token].lower() for token in plain if token in control)
    if not any(name in text for name in control.values()):
        assert plain == library.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("size", [16_000, pytest.param(1_100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PUBLIC)
def test_public_models(name, size):
    library = public(name)
    reader = reader_of(library)
    check(library, reader, mixed_scripts(size))
    named = [token.content for token in library.get_added_tokens_decoder().values()][:5]
    check(library, reader, "a" + " b ".join(named) + "c" + "".join(named))
    for seed in range(size // 100):
        check(library, reader, random_unicode(seed))


LLAMA_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIOURS = "removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"
PARTS = {
    "normalizer": [
        *(normalizers.NFC(), normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD()),
        *(normalizers.Lowercase(), normalizers.Strip(), normalizers.StripAccents()),
        *(normalizers.Nmt(), normalizers.BertNormalizer(), normalizers.ByteLevel()),
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        normalizers.Replace(Regex(r"\s{2,}"), " "),
    ],
    "pre_tokenizer": [
        *(splitters.Whitespace(), splitters.WhitespaceSplit(), splitters.BertPreTokenizer()),
        *(splitters.Punctuation(), splitters.Digits(True), splitters.Digits(False)),
        *(splitters.CharDelimiterSplit("e"), splitters.ByteLevel(True)),
        *(splitters.Metaspace(prepend_scheme=s) for s in ("always", "first", "never")),
        splitters.Metaspace(prepend_scheme="first", split=False),
        *(splitters.Split(Regex(r"[aeo]|\s"), b, i) for b in BEHAVIOURS for i in (False, True)),
        splitters.Sequence(
            [
                splitters.Split(Regex(LLAMA_WORDS), "isolated"),
                splitters.ByteLevel(False, True, False),
            ]
        ),
    ],
    "decoder": [
        *(decoders.WordPiece(), decoders.Metaspace(), decoders.BPEDecoder(), decoders.ByteLevel()),
        decoders.Sequence([decoders.Metaspace(), decoders.Fuse(), decoders.Replace("e f", "_")]),
        decoders.Sequence(
            [
                *(decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()),
                decoders.Strip(" ", 1, 0),
            ]
        ),
    ],
    "post_processor": [
        processors.TemplateProcessing("<s> $A <s>", special_tokens=[("<s>", 1)]),
        processors.BertProcessing(("<s>", 1), ("<unk>", 0)),
        processors.RobertaProcessing(("<s>", 1), ("<unk>", 0)),
    ],
}
SPECIAL = ["<unk>", "<s>"]


@functools.cache
def trained(kind):
    quiet = {"vocab_size": 400, "special_tokens": SPECIAL, "show_progress": False}
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    model, trainer = {
        "bpe": (models.BPE(unk_token="<unk>"), trainers.BpeTrainer(**quiet)),
        "affixes": (models.BPE(unk_token="<unk>"), trainers.BpeTrainer(**quiet, **affixes)),
        "wordpiece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**quiet)),
        "unigram": (models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **quiet)),
    }[kind.removesuffix(" with bytes")]
    library = tokenizers.Tokenizer(model)
    library.pre_tokenizer = splitters.Metaspace()
    library.train_from_iterator([*SENTENCES, topics["assignment"]], trainer)
    parts = json.loads(library.to_str()) | {"pre_tokenizer": None}
    if kind.endswith("bytes"):
        names, vocabulary = [f"<0x{byte:02X}>" for byte in range(256)], parts["model"]["vocab"]
        if kind.startswith("bpe"):
            vocabulary |= {name: i for i, name in enumerate(names, len(vocabulary))}
        else:
            vocabulary += [[name, 0] for name in names]
        parts["model"] |= {"byte_fallback": True, "fuse_unk": True, "ignore_merges": True}
    return json.dumps(parts)


KINDS = "bpe", "affixes", "wordpiece", "unigram", "bpe with bytes", "unigram with bytes"
FRAGMENTS = st.sampled_from([*" ".join(SENTENCES).split(), *GAPS, *SPECIAL, "the", "[x]", "▁"])
TEXTS = st.lists(FRAGMENTS | st.text(max_size=3), max_size=12).map("".join)
ADDED = st.builds(
    AddedToken,
    st.sampled_from(["[x]", "fox", "Größe"]),
    **dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], st.booleans()),
)


@settings(max_examples=250)
@given(
    st.sampled_from(KINDS),
    st.fixed_dictionaries({}, optional={key: st.sampled_from(x) for key, x in PARTS.items()}),
    st.lists(ADDED, max_size=1),
    st.lists(TEXTS, min_size=1, max_size=4),
)
def test_any_parts_together(kind, parts, added, texts):
    library = tokenizers.Tokenizer.from_str(trained(kind))
    for key, part in parts.items():
        setattr(library, key, part)
    library.add_tokens(added)
    library = tokenizers.Tokenizer.from_str(library.to_str())
    reader = reader_of(library)
    for text in texts:
        check(library, reader, text)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", ["a", " ", "\u0301\u0316", "<s"])
def test_one_endless_word(kind, unit):
    """It would take minutes if its time grew with the square of its length."""
    library = tokenizers.Tokenizer.from_str(trained(kind))
    library.normalizer, library.pre_tokenizer = normalizers.NFC(), splitters.ByteLevel()
    text = unit * 100_000
    assert reader_of(library).tokenize(text, control=True) == library.encode(text).ids


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "UnicodeScripts"),
        ({"normalizer": {"type": "Novel"}}, "Novel"),
        ({"decoder": {"type": "Novel"}}, "Novel"),
        ({"post_processor": {"type": "Novel"}}, "Novel"),
        ({"model": {"type": "Novel"}}, "Novel"),
        ({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [["a", "b"]]}}, "merge"),
    ],
)
def test_a_part_that_is_lacking_is_named(change, message):
    with pytest.raises(rushlight.Error, match=message):
        reader_of(json.loads(trained("bpe")) | change).tokenize("a")


def test_what_is_not_text():
    reader = reader_of(small_tokenizer().backend_tokenizer)
    with pytest.raises(rushlight.Error, match="UTF-8"):
        reader.tokenize("a\ud800")
    with pytest.raises(rushlight.Error, match="a text is a str, not bytes"):
        reader.tokenize(b"a")
    assert reader.detokenize(reader.tokenize("a\0b")) == "a\0b"
    assert reader.tokenize("") == [] and reader.detokenize([]) == ""
