"""Scores Parquet files with Ray Data: `python batch_inference.py MODEL.rush INPUTS OUTPUTS`.

Each of the model's inputs is a column of the same name, with one flattened sample in each row. Each
output becomes a column. The first axis of them all is the batch, and was exported as dynamic.
"""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rushlight


class Scorer:
    """One actor. The program reaches it pickled, so a worker needs no copy of the file."""

    def __init__(self, program: rushlight.Program) -> None:
        self.forward = program.methods["forward"]

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        inputs = [
            np.stack(batch.pop(info.name)).reshape(-1, *info.min_shape[1:])
            for info in self.forward.inputs
        ]
        result = self.forward(*inputs)
        return batch | (result if isinstance(result, dict) else {"output": result})


@contextlib.contextmanager
def cluster(address: str | None, actors: int) -> Iterator[Any]:
    """Ray, joined to the cluster at `address`, or else to a new one that stays on loopback."""
    with tempfile.TemporaryDirectory() as home:
        # Ray reads its settings on import.
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if not address:
            # Despite its name, this holds on Linux too. It keeps Ray from finding its own address
            # by the route to a public DNS server, and from listening there.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
            # Without this file Ray probes three clouds' metadata servers, even with statistics off.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            os.environ["HOME"] = home
        import ray

        # One CPU more than the actors hold reads and writes. Finding a TPU would ask a cloud too.
        local = {"num_cpus": actors + 1, "resources": {"TPU": 0}, "include_dashboard": False}
        with ray.init(address) if address else ray.init("local", **local):
            yield ray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", help="a Parquet file, or a folder of them")
    parser.add_argument("outputs", help="a folder")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--address", help="of a Ray cluster; the default is to start a local one")
    options = parser.parse_args()

    # Ray gives each actor one CPU, so each program gets one thread.
    program = rushlight.load(options.model, threads=1)
    with cluster(options.address, options.actors) as ray:
        ray.data.read_parquet(options.inputs).map_batches(
            Scorer,
            fn_constructor_args=(program,),
            batch_size=options.batch_size,
            compute=ray.data.ActorPoolStrategy(size=options.actors),
            num_cpus=1,
        ).write_parquet(options.outputs)


if __name__ == "__main__":
    main()
