"""What the tests of `--quantize` share. They hold it against the float model in PyTorch."""

import json
import re

import numpy as np
import torch
from torch import nn

import rushlight
from support import cli, export


def snr(got, expected):
    got, expected = (torch.as_tensor(x).detach().double() for x in (got, expected))
    return 10 * torch.log10(expected.square().sum() / (got - expected).square().sum()).item()


def quantized(archive, calibration, scheme="int8", **options):
    return rushlight.compile(archive, quantize=scheme, calibration=calibration, **options)


def types(report, core):
    """The storage of each such node, by its module."""
    nodes = [node for partition in report["partitions"] for node in partition["nodes"]]
    return {node["module"]: node["quantized"] for node in nodes if node["core"] == core}


def printed_figure(text):
    return float(re.search(r"signal-to-noise ratio: (\S+) dB", text)[1])


def figure_of(program, model, samples):
    """The mean of the calls' noise-to-signal ratios, none against less than the median signal."""
    got, expected = (torch.stack([run(*x).flatten() for x in samples]) for run in (program, model))
    signal, noise = expected.square().sum(1), (got - expected).square().sum(1)
    return -10 * (noise / signal.clamp(min=signal.median())).mean().log10().item()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.body = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.side, self.depthwise = nn.Conv2d(8, 4, 1), nn.Conv2d(12, 12, 3, groups=12)
        self.head = nn.Linear(12, 5)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.stem(x).relu(), 2)
        x = (x + self.body(x)).relu()
        x = self.depthwise(torch.cat([x, nn.functional.silu(self.side(x))], 1))
        return self.head(x.mean((2, 3)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(32), nn.Linear(32, 64), nn.Linear(32, 32)

    def forward(self, x, keep):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        mask = torch.where(keep[:, None, None], 0, torch.finfo(torch.float32).min)
        attend = nn.functional.scaled_dot_product_attention
        y = attend(q, k, v, mask, enable_gqa=True) + attend(
            q, k, v, is_causal=True, enable_gqa=True
        )
        return self.out(y.transpose(1, 2).flatten(2))


class Case:
    def __init__(self, model, sample, **options):
        torch.manual_seed(0)
        self.model = model().eval().requires_grad_(False)
        self.samples, self.held_out = [sample() for _ in range(24)], sample()
        self.archive = export(self.model, *self.held_out, **options)
        self.expected = self.model(*self.held_out)

    def save(self, folder):
        (folder / "model.pt2").write_bytes(self.archive)
        np.savez(folder / "data.npz", *map(torch.cat, zip(*self.samples, strict=True)))
        np.savez(folder / "x.npz", *self.held_out)

    def run_on_integers(self, folder, *options):
        """The outputs and the report of a backend that asks for integers everywhere."""
        self.save(folder)
        here = {"program": "rushlight-delegates", "cwd": folder}
        options = ("--backend", "integers", "--calibration", "data.npz", *options)
        self.messages = cli("compile", "model.pt2", "-o", "q.rush", *options, **here).stderr
        cli("run", "q.rush", "x.npz", "-o", "y.npz", **here)
        report = json.loads(cli("explain", "q.rush", "--json", **here).stdout)
        return list(np.load(folder / "y.npz").values()), report


def compile_in(folder, *options, status=0):
    return cli("compile", "model.pt2", "-o", "q.rush", *options, status=status, cwd=folder).stderr


class Tied(nn.Module):
    """Its look-up shows the weights that its product uses."""

    def __init__(self, weights):
        super().__init__()
        self.weights, self.bias = nn.Parameter(weights), nn.Parameter(torch.randn(len(weights)))

    def forward(self, x, ids):
        return nn.functional.linear(x, self.weights, self.bias), nn.functional.embedding(
            ids, self.weights
        )


def export_tied(model):
    inputs = torch.zeros(2, model.weights.shape[1]), torch.arange(len(model.weights))
    return export(
        model, *inputs, dynamic_shapes=({0: torch.export.Dim("rows", max=1000)}, None)
    ), inputs[1]
