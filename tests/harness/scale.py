"""Measures how time and memory grow with a model: `make scale`. It is a benchmark, not a test.

Times are the processor time of the command, the least of three runs. Memory is its peak resident
size, the pages of mapped files included.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from recorded_graph import Graph

COMMAND = Path(os.environ.get("RUSHLIGHT_BUILD", "build")).resolve() / "rushlight"
aten = torch.ops.aten


def elementwise(graph, x):
    return graph.call(aten.add.Tensor, graph.call(aten.sin.default, x), x)


def layers(graph, x):
    weight = graph.weight(torch.randn(8, 8) / 3)
    return graph.call(aten.tanh.default, graph.call(aten.linear.default, x, weight))


def partitions(graph, x):
    """`cpu` leaves `logcumsumexp` to `reference`, so each node is a partition."""
    return graph.call(aten.logcumsumexp.default, graph.call(aten.cos.default, x), 1)


def outputs(graph, x):
    """Every value is alive until the end."""
    graph.outputs.append(graph.call(aten.softmax.int, x, 1))
    return graph.call(aten.cumsum.default, graph.outputs[-1], 0)


def measure(*arguments, runs=3):
    """Seconds and megabytes. A child starts at its parent's size, so GNU time stands between."""
    results = []
    for _ in range(runs):
        command = ["/usr/bin/time", "-f", "%M", COMMAND, *arguments]
        before = os.times()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        after = os.times()
        seconds = sum(after[2:4]) - sum(before[2:4])
        results.append((seconds, int(done.stderr.split()[-1]) / 1024))
    return min(results)


def growth(folder):
    model, program, x = folder / "model.pt2", folder / "model.rush", folder / "x.npy"
    np.save(x, np.ones((4, 8), np.float32))
    print("graph        nodes  compile s      MB   load and run s      MB")
    for step in (elementwise, layers, partitions, outputs):
        for nodes in (2000, 20000):
            graph = Graph()
            value = graph.input(torch.ones(4, 8))
            while len(graph.steps) < nodes:
                value = step(graph, value)
            graph.outputs.append(value)
            model.write_bytes(graph.archive())
            compiling = measure("compile", model, "-o", program)
            running = measure("run", program, x, "--threads", "1")
            row = "{:11} {:6} {:10.2f} {:7.0f} {:16.2f} {:7.0f}"
            print(row.format(step.__name__, nodes, *compiling, *running), flush=True)


@torch.no_grad()
def large(folder, gigabytes):
    """Half of its weights pass through the compiler unchanged, and half take in a batch norm."""
    width = 4096
    count = int(gigabytes * 1e9 / (8 * width**2)) + 1
    blocks = [
        layer
        for _ in range(count)
        for layer in (nn.Linear(width, width), nn.Linear(width, width), nn.BatchNorm1d(width))
    ]
    network, x = nn.Sequential(*blocks).eval(), torch.randn(2, width)
    weights = sum(parameter.nbytes for parameter in network.parameters()) / 2**20
    torch.export.save(torch.export.export(network, (x,)), folder / "large.pt2")
    np.save(folder / "x.npy", x)
    expected = network(x)
    del network, blocks

    print(f"\n{weights:.0f} MB of weights")
    for name, *arguments in (
        ("compile", folder / "large.pt2", "-o", folder / "large.rush"),
        ("run", folder / "large.rush", folder / "x.npy", "-o", folder / "y.npz"),
    ):
        seconds, peak = measure(name, *arguments, runs=1)
        print(f"{name}: {seconds:.1f} s, {peak:.0f} MB, {peak / weights:.2f} times the weights")
    (result,) = np.load(folder / "y.npz").values()
    torch.testing.assert_close(
        torch.tensor(result), expected, rtol=0, atol=1e-4 * expected.abs().max()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.4, help="of the large model; 0 skips")
    parser.add_argument("--folder", type=Path, help="for the files (default: a temporary one)")
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        growth(options.folder or Path(temporary))
        if options.gigabytes:
            large(options.folder or Path(temporary), options.gigabytes)
