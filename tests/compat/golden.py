"""The released files, and what each must give."""

import numpy as np
from torch.utils._pytree import tree_leaves

from support import ROOT, assert_close

GOLDEN = sorted((ROOT / "tests/compat").glob("*/*.rush"))
PLUGINS = "ethos-u", "qnn"
CUSTOM_OPS = {"golden::twice": lambda x: 2 * x}


def recorded_calls(path):
    """The inputs and the expected outputs of each."""
    arrays = np.load(path.with_suffix(".npz"))
    for call in sorted({key.partition(".")[0] for key in arrays}):
        yield [
            [arrays[key] for key in arrays if key.startswith(f"{call}.{side}.")]
            for side in ("in", "out")
        ]


def check_golden(program, path):
    if path.stem != "methods":
        for inputs, expected in recorded_calls(path):
            assert_close(tree_leaves(program(*inputs)), expected)
        return
    x = np.float32([1, 2, 4])
    result = program(x, parts={"b": (None, 2 * x)}, count=np.array(7))
    assert result["sum"].tolist() == [6, 12, 24]
    pair, *rest = result["rest"]
    assert (pair.low, pair.high, rest) == (1, 4, [-np.inf, 7])
    assert program.methods["bump"](x[:2]) == 5
    assert x.tolist() == [2, 3, 4]
