"""Archives that older releases of torch wrote. older_torch/record.py makes them."""

from itertools import count, takewhile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import rushlight
from support import assert_close, programs

FOLDER = Path(__file__).parent / "older_torch"
SCHEMA = "recorded::accumulate(Tensor x, Tensor(a!) total, *, float by=1., float to=0.) -> Tensor"


def accumulate(x, total, by, to):
    total += x * by
    return x + float(to)


def test_the_oldest_supported_release_is_among_them():
    assert list(FOLDER.glob("2.9.0/*.pt2"))


@pytest.mark.parametrize(
    "archive", sorted(FOLDER.glob("*/*.pt2")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_eagers_results(archive):
    arrays = dict(np.load(archive.with_name(f"{archive.name.partition('.')[0]}.npz")))

    def numbered(stem):
        names = takewhile(arrays.__contains__, (f"{stem} {i}" for i in count()))
        return [torch.tensor(arrays[name]) for name in names]

    assert numbered("0 out")
    for program in programs(archive, custom_ops={SCHEMA: accumulate}):
        for call in takewhile(lambda call: f"{call} in 0" in arrays, count()):
            inputs, expected = numbered(f"{call} in"), numbered(f"{call} out")
            if expected:
                assert_close(tree_leaves((program(*inputs), inputs)), expected)
            else:
                with pytest.raises(rushlight.Error, match="exported for inputs where"):
                    program(*inputs)
