"""Writes the inputs that a campaign starts from, to the folder that it is given.

They come from the golden models, random graphs, and the operator samples that `make test` exported.
A fuzzer does best with small inputs, so each model is also cut into one for each of its outputs.
"""

import contextlib
import copy
import hashlib
import io
import itertools
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_structure, treespec_dumps

import random_graphs
import rushlight
from compat import record
from support import BUILD, ROOT, export

LARGEST = 40_000
MODEL = "archive/models/model.json"


def names_in(tree):
    """Every string in a part of the JSON, which includes the names of the values that it uses."""
    if isinstance(tree, dict | list):
        return set().union(*map(names_in, tree.values() if isinstance(tree, dict) else tree))
    return {tree} if isinstance(tree, str) else set()


def without_metadata(fields):
    return {key: value for key, value in fields.items() if key not in ("metadata", "device")}


def cut(model, position):
    """The part of the model that one of its outputs depends on."""
    graph, signature = model["graph_module"]["graph"], model["graph_module"]["signature"]
    needed, nodes = names_in(graph["outputs"][position]), []
    for node in reversed(graph["nodes"]):
        if needed & names_in(node["outputs"]):
            needed |= names_in([[given["arg"] for given in node["inputs"]], node["outputs"]])
            nodes.insert(0, node)
    pairs = zip(graph["inputs"], signature["input_specs"], strict=True)
    inputs = [(argument, spec) for argument, spec in pairs if needed & names_in(argument)]
    arguments = (0,) * sum("user_input" in spec for _, spec in inputs)
    call = {
        "in_spec": treespec_dumps(tree_structure((arguments, {}))),
        "out_spec": treespec_dumps(tree_structure(0)),
    }
    part = {
        "graph": {
            "inputs": [argument for argument, _ in inputs],
            "outputs": [graph["outputs"][position]],
            "nodes": nodes,
            "tensor_values": {k: v for k, v in graph["tensor_values"].items() if k in needed},
            "sym_int_values": graph["sym_int_values"],
        },
        "signature": {
            "input_specs": [spec for _, spec in inputs],
            "output_specs": [signature["output_specs"][position]],
        },
        "module_call_graph": [{"signature": call}],
    }
    return model | {"graph_module": part, "guards_code": []}


def pack(model, entries):
    """An archive of the model, with only the weights that it names."""
    used = names_in(model["graph_module"]["signature"])
    files = {"archive/archive_format": "pt2", MODEL: json.dumps(model, separators=",:")}
    for folder in "weights", "constants":
        path = f"archive/data/{folder}/model_{folder}_config.json"
        config = {k: v for k, v in json.loads(entries[path])["config"].items() if k in used}
        files[path] = json.dumps({"config": config}, separators=",:")
        stored = (f"archive/data/{folder}/{weight['path_name']}" for weight in config.values())
        files |= {name: entries[name] for name in stored}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return stream.getvalue()


def parts(archive, seen):
    """The whole, and each cut whose nodes differ in kind from those that have been seen."""
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        entries = {
            "archive/" + name.split("/", 1)[1]: files.read(name) for name in files.namelist()
        }
    model = json.loads(entries[MODEL], object_hook=without_metadata)
    yield pack(model, entries)
    for position in range(len(model["graph_module"]["graph"]["outputs"])):
        part = cut(model, position)
        nodes = part["graph_module"]["graph"]["nodes"]
        kind = tuple((node["target"], len(node["inputs"])) for node in nodes)
        if kind not in seen:
            seen.add(kind)
            yield pack(part, entries)


def models():
    """Each archive, with the options to compile it with."""
    torch.manual_seed(0)
    for _, model, calls, exporting, compiling in record.cases():
        if "backend" in compiling:  # the targets do not reach the plug-ins
            continue
        yield export(model, *calls[0], **exporting), compiling
        if not compiling:
            yield export(model, *calls[0], decompose=True, **exporting), {}
    for seed in range(120):
        graph, calls, _ = random_graphs.generate(seed)
        quantizing = {"quantize": "int8", "calibration": list(map(tuple, copy.deepcopy(calls)))}
        yield graph.archive(), quantizing if seed % 2 else {}
    for path in [ROOT / "examples/digits/digits.pt2", *sorted(BUILD.glob("conformance/*.pt2"))]:
        if path.stat().st_size:
            yield path.read_bytes(), {}


def arrays():
    dtypes = "<f4", ">f8", "f2", "i1", ">i8", "u2", "u8", "?", "c8", "c16"
    for dtype, save in itertools.product(dtypes, (np.save, np.savez, np.savez_compressed)):
        array = np.arange(6).reshape(2, 3).astype(dtype)
        save(stream := io.BytesIO(), array.T if len(dtype) % 2 else array)
        yield stream.getvalue()


def write(corpus):
    def keep(target, contents):
        if len(contents) <= LARGEST:
            (corpus / target).mkdir(parents=True, exist_ok=True)
            (corpus / target / hashlib.sha1(contents).hexdigest()).write_bytes(contents)

    for contents in arrays():
        keep("npy", contents)
    for path in ROOT.glob("tests/fuzz/models/*.json"):
        keep("tokenizer", path.read_bytes())
    seen, compiled = set(), corpus / "compiled.rush"
    for archive, options in models():
        for part in parts(archive, seen):
            keep("pt2", part)
            with contextlib.suppress(rushlight.Error, TypeError):
                rushlight.compile(part, threads=1, **options).save(compiled)
                keep("rush", compiled.read_bytes())
    compiled.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
