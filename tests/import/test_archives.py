"""Files as users really save them: each gives a clean file's result, or names what is wrong."""

import io
import json
import pickle
import random
import re
import struct
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from support import assert_close, check, export

X = torch.linspace(-1, 1, 8).reshape(2, 4)


@pytest.fixture(scope="module")
def model():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3)).eval()


@pytest.fixture(scope="module")
def archive(model):
    return export(model, X)


def entries(archive):
    """The contents by name, without the root folder."""
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return {name.split("/", 1)[1]: file.read(name) for name in file.namelist()}


def zipped(contents, root="model/", compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as file:
        for name, data in contents.items():
            file.writestr(root + name, data)
    return stream.getvalue()


def edited(archive, name, edit):
    """The archive after `edit` has changed one of its JSON entries in place."""
    contents = entries(archive)
    document = json.loads(contents[name])
    edit(document)
    return zipped({**contents, name: json.dumps(document)})


def with_first_weight(archive, edit):
    config = "data/weights/model_weights_config.json"
    return edited(archive, config, lambda document: edit(document["config"]["0.weight"]))


def failure(archive, **options):
    with pytest.raises(rushlight.Error) as caught:
        rushlight.compile(archive, threads=1, **options)
    return str(caught.value)


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


# ---- The same result ----


def on_a_gpu(contents):
    cpu, cuda = b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0'
    assert cpu in contents["models/model.json"]
    return zipped({name: data.replace(cpu, cuda) for name, data in contents.items()})


def by_a_file_manager(contents):
    notes = {f"__MACOSX/model/._{name}": b"\0\5\26\7" for name in ("archive_format", "byteorder")}
    inner = {f"model/{name}": data for name, data in contents.items()}
    return zipped({**notes, "model/": b"", "model/models/._model.json": b"\0", **inner}, root="")


@pytest.mark.parametrize(
    "repack",
    [
        pytest.param(lambda contents: zipped(contents, root="an other näme/"), id="renamed"),
        pytest.param(lambda contents: zipped(contents, root=""), id="no_root"),
        pytest.param(lambda contents: zipped(contents, root="a/b/"), id="nested"),
        pytest.param(lambda contents: zipped(contents, compression=8), id="deflated"),
        pytest.param(lambda contents: zipped(dict(reversed(contents.items()))), id="reordered"),
        by_a_file_manager,
        on_a_gpu,
    ],
)
def test_repacked(model, archive, repack):
    assert_close(rushlight.compile(repack(entries(archive)), threads=1)(X), model(X))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_sizes_and_offsets_in_64_bits_as_past_4_gb(model, archive, compression, monkeypatch):
    contents = entries(archive)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 200)
    wide, plain = (
        rushlight.compile(zipped(contents, compression=compression)),
        rushlight.compile(archive),
    )
    x = torch.ones(plain.methods["forward"].inputs[0].min_shape)
    assert_close(wide(x), model(x))


def test_saved_without_checksums(model):
    torch.serialization.set_crc32_options(False)
    try:
        archive = export(model, X)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_close(rushlight.compile(archive, threads=1)(X), model(X))


class OddWeights(nn.Module):
    def __init__(self):
        super().__init__()
        storage = torch.randn(12, 10)
        self.transposed = nn.Parameter(torch.randn(4, 5).T)
        self.window = nn.Parameter(storage[2:7, 1:9:2])
        self.tail = nn.Parameter(storage[11])
        self.tied = self.transposed
        self.kernel = nn.Parameter(torch.randn(3, 2, 2, 2).to(memory_format=torch.channels_last))
        self.unused = nn.Parameter(torch.randn(3))
        self.register_buffer("expanded", torch.randn(1, 4).expand(2, 4))
        self.register_buffer("transient", torch.randn(4), persistent=False)
        self.register_buffer("empty", torch.zeros(0, 4))
        self.attribute = torch.randn(4, 2).T

    def forward(self, x):
        image = x.reshape(1, 2, 2, 2)
        return (
            x @ self.transposed.T + x @ self.window.T + x @ self.tied.T + self.tail[:5],
            nn.functional.conv2d(image, self.kernel),
            torch.cat([x * self.expanded + self.transient + self.attribute, self.empty]),
            x + torch.tensor([1, 2, 3, 4]),
        )


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.filterwarnings("ignore:No complete tensor found")
def test_weights_that_are_views(decompose):
    check(OddWeights(), X, decompose=decompose)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats(dtype):
    layers = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.LayerNorm(6), nn.Linear(6, 3))
    layers(torch.randn(8, 4))
    check(layers.eval().to(dtype), X.to(dtype))


def test_tied_weights_are_stored_once(tmp_path):
    layers = nn.Sequential(nn.Linear(256, 256, bias=False), nn.Linear(256, 256, bias=False))
    layers[1].weight = layers[0].weight
    check(layers, torch.randn(2, 256)).save(tmp_path / "tied.rush")
    assert (tmp_path / "tied.rush").stat().st_size < 1.5 * layers[0].weight.nbytes


# ---- Warnings ----


def test_an_example_passed_twice():
    with pytest.warns(UserWarning, match="nothing reads input '[ab]'.*two inputs"):
        program = rushlight.compile(export(lambda a, b: a + 2 * b, X, X))
    x = X.log()
    assert_close(program(x, x.clone()), 3 * x)
    with pytest.raises(rushlight.Error, match="one tensor was the example for 'a' and another"):
        program(X, X + 1)
    with pytest.warns(UserWarning, match="nothing reads input 'a'"):
        check(lambda a, b: 2 * b, X, X + 1)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.total.add_(x[0]).clone()


@pytest.mark.filterwarnings("error:the state")
def test_state_left_by_a_warm_up():
    counter = Counter()
    rushlight.compile(export(counter, X))
    counter(X)
    with pytest.warns(UserWarning, match="the state 'total' does not start at zero.*warm-up"):
        program = rushlight.compile(export(counter, X))
    assert_close(program(X), 2 * X[0])


# ---- Errors ----


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(4)], ids=["dropout", "norm"])
def test_training_mode(layer, decompose):
    assert "call model.eval()" in failure(export(layer, X, decompose=decompose))


def test_training_mode_that_changes_nothing():
    check(nn.Sequential(nn.Dropout(0), nn.BatchNorm1d(4, track_running_stats=False)), X)


class Head(nn.Module):
    def forward(self, x):
        return torch._standard_gamma(x)


class Troubled(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList([Head(), Head(), Head()])
        self.drop = nn.Dropout()

    def forward(self, x):
        for head in self.heads:
            x = head(x)
        return self.drop(x).to(torch.complex32)


def test_one_report_of_every_problem(tmp_path):
    path = tmp_path / "troubled.pt2"
    path.write_bytes(export(Troubled(), X))
    head = f"test_archives.py:{Head.forward.__code__.co_firstlineno + 1}"
    last = f"test_archives.py:{Troubled.forward.__code__.co_firstlineno + 3}"
    title, *lines, hint = failure(path).splitlines()
    assert title.startswith("5 operators in ")
    assert title.endswith("troubled.pt2 cannot run")
    assert lines == [
        f"  aten._standard_gamma.default  in heads.0 ({head}) and 2 more: no converter",
        f"  aten.dropout.default          in drop ({last}): dropout is live, "
        "so it was exported in training mode; call model.eval() first",
        f"  aten.to.dtype                 in the model ({last}): complex32 is not supported",
    ]
    assert hint.startswith("help: `rushlight ops`")


def safetensors():
    header = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
    return struct.pack("<Q", len(header)) + header + bytes(4)


OTHER_FILES = {
    "a torch.save checkpoint": lambda model: saved(lambda f: torch.save(model.state_dict(), f)),
    "a TorchScript archive": lambda model: torch.jit.trace(model, X).save_to_buffer(),
    "a Python pickle": lambda model: pickle.dumps({"weight": [1.0]}),
    "an ONNX model": lambda model: b"\x08\x0a\x12\x07pytorch\x1a\x052.9.0:\x00",
    "a safetensors file": lambda model: safetensors(),
    "an AOTInductor package": lambda model: zipped(
        {"archive_format": b"pt2", "data/aotinductor/model/model.wrapper.so": b"\x7fELF"}
    ),
    "an export from torch 2.7": lambda model: zipped({"serialized_exported_program.json": b"{}"}),
    "a zip file with no exported program": lambda model: zipped({"notes.txt": b"hello"}),
    "not a .pt2 archive": lambda model: b"hello",
    "empty": lambda model: b"",
}


@pytest.mark.parametrize("what", OTHER_FILES)
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_other_kinds_of_model(model, what):
    message = failure(OTHER_FILES[what](model))
    assert f"it is {what}" in message
    assert "torch.export.save(" in message


def test_other_kinds_of_file():
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
    assert "a Git LFS pointer" in failure(pointer)
    assert "git lfs pull" in failure(pointer)
    assert "a NumPy archive" in failure(saved(lambda file: np.savez(file, x=X.numpy())))


def test_cut_short(archive):
    for length in (4, 100, len(archive) // 2, len(archive) - 30):
        assert "cut short" in failure(archive[:length])


def test_a_flipped_bit_in_a_weight(model, archive):
    damaged = bytearray(archive)
    damaged[archive.index(model[0].weight.detach().numpy().tobytes())] ^= 1
    assert "the weight '0.weight'" in failure(damaged)
    assert "is damaged" in failure(damaged)


def test_pickled_weights(archive):
    assert "'0.weight' is pickled" in failure(
        with_first_weight(archive, lambda weight: weight.update(use_pickle=True))
    )
    contents = {name: data for name, data in entries(archive).items() if "data/" not in name}
    message = failure(zipped({**contents, "data/weights/model.pt": pickle.dumps({})}))
    assert "pickled, as torch 2.8 saved them" in message


def test_missing_weights(archive):
    contents = entries(archive)
    weight = "data/weights/weight_0"
    assert "reaches past" in failure(zipped({**contents, weight: contents[weight][:-4]}))
    del contents[weight]
    assert "weight_0 is missing" in failure(zipped(contents))


def test_weights_on_the_meta_device():
    assert "meta device" in failure(export(nn.Linear(4, 3, device="meta"), X.to("meta")))


def test_another_schema(archive):
    later = edited(archive, "models/model.json", lambda m: m["schema_version"].update(major=9))
    assert "export schema 9" in failure(later)


def test_a_result_that_contradicts_the_archive(archive):
    def widen(document):
        document["graph_module"]["graph"]["tensor_values"]["relu"]["sizes"][0]["as_int"] = 3

    message = failure(edited(archive, "models/model.json", widen))
    assert "it gives float32 [2, 6] where the archive declares float32 [3, 6]" in message


def test_limits(archive):
    def inflate(weight):
        weight["tensor_meta"].update(sizes=[{"as_int": 1 << 19}] * 2, strides=[{"as_int": 0}] * 2)

    assert "more than the limit of 16 GiB" in failure(with_first_weight(archive, inflate))
    nested = zipped({**entries(archive), "models/model.json": b"[" * 100_000})
    assert "not valid JSON" in failure(nested)
    assert "has 13 axes, and the limit is 12" in failure(
        export(lambda x: x.reshape(*[1] * 12, 8) * 2, X)
    )


def test_json_that_would_take_far_more_memory_than_its_text(archive):
    """jansson takes about 75 bytes for each byte of this, and 16 for each of a real graph."""
    bomb = zipped({**entries(archive), "models/model.json": "[" + "{}," * 500_000 + "{}]"})
    rushlight.limit_memory(100 << 20)
    try:
        assert "out of memory" in failure(bomb)
        rushlight.compile(archive, threads=1)
    finally:
        rushlight.limit_memory(None)
    contents = {**entries(archive), "models/model.json": b"{" * (80 << 20)}
    assert "limit of 16 GiB" in failure(zipped(contents))


def test_a_name_that_every_leaf_would_repeat(archive):
    def lengthen(model):
        model["graph_module"]["module_call_graph"][0]["signature"]["forward_arg_names"] = [
            "x" * 5000
        ]

    assert "over 4096 bytes" in failure(edited(archive, "models/model.json", lengthen))


def test_entries_that_overlap():
    """Each would be checked in its turn, so that a small file could take any time."""
    stream = io.BytesIO(zipped(entries(export(nn.Bilinear(4, 4, 4000), X, X))))
    with zipfile.ZipFile(stream, "a") as file:
        weight, bias = (file.getinfo(f"model/data/weights/weight_{i}") for i in range(2))
        for field in "header_offset", "CRC", "compress_size", "file_size":
            setattr(bias, field, getattr(weight, field))
        file.comment = b"has it write the directory again"
    assert "weight_1 is damaged" in failure(stream.getvalue())


# ---- Damage of any kind ----


def places(node):
    """Each container of a JSON document, with each of its keys."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        if key != "metadata":
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])


ODD_VALUES = [None, True, -1, 0, 1, 2, 13, 1 << 31, (1 << 63) - 1, -(1 << 63), 0.5, "", "x", [], {}]


def mutants(archive, count, seed=0):
    """Archives in which a few JSON values are replaced with odd ones, or with others of theirs."""
    generator = random.Random(seed)
    contents = entries(archive)
    names = ["models/model.json"] * 5 + ["data/weights/model_weights_config.json"]
    for _ in range(count):
        name = generator.choice(names)
        document = json.loads(contents[name])
        spots = list(places(document))
        for node, key in generator.sample(spots, min(len(spots), generator.randint(1, 2))):
            similar = [n[k] for n, k in spots if k == key and type(n[k]) is type(node[key])]
            choices = similar if generator.random() < 0.5 else ODD_VALUES
            node[key] = json.loads(json.dumps(generator.choice(choices)))
        yield zipped({**contents, name: json.dumps(document)})


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 2, padding=1)
        self.register_buffer("seen", torch.zeros(2, 5))

    def forward(self, x, extra):
        y = nn.functional.max_pool1d(self.conv(x.unsqueeze(1).expand(-1, 2, -1)), 1)
        self.seen[1].add_(y.sum((0, 1)))
        z = torch.einsum("bcw,dw->bdc", y, self.seen).split(1, 2)[0]
        return {"z": torch.cond(x.sum() > 0, torch.sin, torch.cos, (z,)), "w": extra["w"] + x}


@pytest.mark.filterwarnings("ignore")
def test_damaged_json_is_refused_or_compiled():
    batch = {0: 2 * torch.export.Dim("batch")}
    x = torch.randn(6, 4)
    archive = export(Varied(), x, {"w": x + 1}, dynamic_shapes=(batch, {"w": batch}))
    refused = 0
    for mutant in mutants(archive, 400):
        try:
            rushlight.compile(mutant, threads=1)
        except rushlight.Error:
            refused += 1
    assert 100 < refused < 400


@pytest.mark.filterwarnings("ignore")
def test_damaged_bytes_never_change_the_result(model, archive):
    generator = random.Random(0)
    for original in (archive, zipped(entries(archive), compression=zipfile.ZIP_DEFLATED)):
        for _ in range(300):
            damaged = bytearray(original)
            damaged[generator.randrange(len(damaged))] = generator.randrange(256)
            try:
                program = rushlight.compile(damaged, threads=1)
            except rushlight.Error:
                continue
            assert_close(program(X), model(X))


@pytest.mark.parametrize("dropout", [torch.nn.Dropout2d(), torch.nn.AlphaDropout()])
def test_decomposing_does_not_hide_live_dropout(dropout):
    archive = export(dropout, torch.ones(2, 3, 2, 2), decompose=True)
    with pytest.raises(rushlight.Error, match=r"call model.eval\(\) first"):
        rushlight.compile(archive)


def test_integers_beyond_int64():
    def function(x, whole, fixed):
        floats = x / 2**63, x * (2**64 - 1), x < 2**63, torch.full_like(x, 2**63), whole / 2**63
        return *floats, whole + 2**63, whole & (2**64 - 2), whole == 2**64 - 3, -(2**70)

    program = check(function, X, torch.tensor([5, -3]), 2**65 + 1)
    assert program(X, torch.tensor([5, -3]), 2**65 + 1)[-1] == -(2**70)
    with pytest.raises(rushlight.Error, match="fixed at 36893488147419103233"):
        program(X, torch.tensor([5, -3]), 2**65)


def test_a_nul_in_a_string():
    archive = export(lambda x, text: {"a\0b": x + 1, "a\0c": x + 2, "text": text}, X, "c\0d")
    result = rushlight.compile(archive)(X, "c\0d")
    assert result.pop("text") == "c\0d"
    assert_close(result, {"a\0b": X + 1, "a\0c": X + 2})


class Fused(nn.Module):
    """Calls its layers from a bound method, as Ultralytics' blocks do after fuse()."""

    def __init__(self, inner):
        super().__init__()
        self.conv = inner
        self.forward = self.fused

    def fused(self, x):
        return self.conv(x)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Linear(4, 4)
        self.model = nn.Sequential(Fused(nn.Linear(4, 4)), Fused(Fused(nn.Linear(4, 4))))

    def forward(self, x):
        return self.model(self.conv(x).relu().cumsum(0))


@pytest.mark.parametrize("strict", [False, True])
def test_layers_have_their_whole_paths(strict):
    program = rushlight.compile(export(Detector(), X, strict=strict), exclude=["model.1"])
    report = program.explain(json=True)
    assert set(re.findall(r'"module": *"([^"]*conv)"', report)) == {
        "conv",
        "model.0.conv",
        "model.1.conv.conv",
    }
    assert "excluded by `model.1`" in report
