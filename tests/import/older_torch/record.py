"""Exports small models with the torch that runs it, and keeps them with eager's results.

    python -m venv /tmp/old && /tmp/old/bin/pip install torch==2.9.0 numpy
    /tmp/old/bin/python tests/import/older_torch/record.py

Each NAME.npz holds "CALL in N" and "CALL out N". A call with no outputs must be refused.
"""

import copy
import io
import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.while_loop import while_loop
from torch.utils._pytree import tree_leaves

ANY = torch.export.Dim.DYNAMIC


class Case(NamedTuple):
    model: nn.Module
    calls: list  # the first is the example
    sizes: tuple | None = None
    refused: tuple = ()
    decomposes: bool = True


class Model(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.register_buffer("memory", torch.zeros(4))

    def forward(self, *inputs):
        return self.function(self, *inputs)


def recurrent(self, x):
    single, deep, gru, head = self.layers
    y, (h, c) = single(x)
    with torch.no_grad():
        _, (both, cells) = deep(x)
        last = torch.cat([both[-2], both[-1]], -1)
    self.memory.add_(c[0].sum(0).sum(0))
    return (
        *(y, h, c, cells, gru(x), head(last), h.squeeze(0).relu_(), h[-1].softmax(-1)),
        *(both.transpose(0, 1).flatten(1), both.mean(0), torch.stack([h, c]), self.memory + 0),
    )


def writes(self, x):
    y = x + 1
    torch.einsum("ii->i", y).add_(5)
    y[1:, 0] = x[0, 1:]
    self.memory.mul_(0.5).add_(y[0])
    x.t()[2].neg_()
    return y / 2**63, self.memory * 2


def control(self, x, count):
    def body(i, y):
        return i + 1, self.layers[0](y).tanh()

    return (
        torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
        while_loop(lambda i, y: i < count, body, (torch.tensor(0), x * 2))[1],
        map_rows(lambda row: row * row.sum(), x),
        x[x[:, 0] > 0],
    )


def guarded(self, a, b):
    shifted = F.pad(a[1:], (0, 0, 1, 0)).squeeze(0)
    return shifted + b.sum(0) if a.shape[0] - b.shape[0] >= 2 else a


@torch.library.custom_op("recorded::accumulate", mutates_args=("total",))
def accumulate(
    x: torch.Tensor, total: torch.Tensor, *, by: float = 1, to: float = 0
) -> torch.Tensor:
    total += x * by
    return x + to


accumulate.register_fake(lambda x, total, **keywords: torch.empty_like(x))


def custom(self, x):
    return accumulate(x, self.memory[1:], to=5.0), self.memory + 0


def cases():
    def tensors(*shapes):
        return [(randn(shape),) for shape in shapes]

    return {
        "convolutions": Case(
            nn.Sequential(
                *(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)),
                *(nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            ),
            tensors((2, 3, 12, 16), (1, 3, 8, 12)),
            ({0: ANY, 2: ANY, 3: ANY},),
        ),
        "attention": Case(
            nn.TransformerEncoderLayer(8, 2, 8, batch_first=True),
            tensors((2, 5, 8), (1, 1, 8), (3, 2, 8)),
            ({0: ANY, 1: ANY},),
        ),
        "recurrent": Case(
            Model(
                recurrent,
                *(nn.LSTM(3, 4), nn.LSTM(3, 5, 2, bidirectional=True, proj_size=4)),
                *(nn.GRU(3, 4), nn.Linear(8, 2)),
            ),
            tensors((5, 2, 3), (5, 2, 3)),
            decomposes=False,  # the axis too many would become part of the graph
        ),
        "writes": Case(Model(writes), tensors((4, 4), (4, 4))),
        "control": Case(
            Model(control, nn.Linear(4, 4)),
            [(sign * torch.rand(3, 4), torch.tensor(1 + sign)) for sign in (1, -1)],
        ),
        "guards": Case(
            Model(guarded),
            [(randn(7, 2), randn(3, 2)), (randn(4, 2), randn(1, 2))],
            (({0: ANY}, {0: ANY}),),
            refused=[(randn(5, 2), randn(4, 2))],
        ),
        "custom": Case(Model(custom), tensors((3,), (3,))),
    }


def without_paths(value):
    """Stack traces hold the paths of this machine."""
    return {key: part for key, part in value.items() if key != "stack_trace"}


def save(exported, path):
    exported.example_inputs = None
    stream = io.BytesIO()
    torch.export.save(exported, stream)
    with zipfile.ZipFile(stream) as saved, zipfile.ZipFile(path, "w") as kept:
        for name in saved.namelist():
            data = saved.read(name)
            if name.endswith("models/model.json"):
                data = json.dumps(json.loads(data, object_hook=without_paths))
            kept.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def record(folder, name, case):
    model = case.model.eval()
    exported = torch.export.export(
        *copy.deepcopy((model, case.calls[0])), dynamic_shapes=case.sizes
    )
    save(exported, folder / f"{name}.pt2")
    if case.decomposes:
        save(exported.run_decompositions(), folder / f"{name}.decomposed.pt2")
    arrays = {}
    for call, inputs in enumerate([*case.calls, *case.refused]):
        arrays |= {f"{call} in {i}": x.clone().numpy() for i, x in enumerate(inputs)}
        if call < len(case.calls):
            results = tree_leaves((model(*inputs), inputs))
            arrays |= {f"{call} out {i}": y.detach().clone().numpy() for i, y in enumerate(results)}
    np.savez_compressed(folder / f"{name}.npz", **arrays)


def main():
    torch.manual_seed(0)
    folder = Path(__file__).parent / torch.__version__.partition("+")[0]
    folder.mkdir(exist_ok=True)
    for name, case in cases().items():
        record(folder, name, case)


if __name__ == "__main__":
    main()
