"""The names of inputs and outputs, and the conditions that export records on their sizes."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import rushlight
from support import assert_close, check, export


def names(model, *args, **options):
    method = rushlight.compile(export(model, *args, **options)).methods["forward"]
    return [info.name for info in method.inputs], [info.name for info in method.outputs]


def test_names_are_the_users_own():
    def nested(left, right, pair, Mask):
        return {
            "Sum": left["image"] + right["image"] + left["Depth.m"],
            "layers": [pair[0] * 2, pair[1] * Mask],
        }

    a, b, c, d, e, f = torch.randn(6, 2)
    arguments = {"image": a, "Depth.m": b}, {"image": c}, (d, e)
    assert names(nested, *arguments, kwargs={"Mask": f}) == (
        ["left.image", "Depth.m", "right.image", "pair.0", "pair.1", "Mask"],
        ["Sum", "layers.0", "layers.1"],
    )


def test_outputs_without_keys_are_numbered_and_never_share_a_name():
    def function(x):
        return x + 1, {"output0": x + 2, "boxes": x + 3}, x + 4

    assert names(function, torch.randn(2))[1] == ["output0", "output1", "boxes", "output3"]


class Even(nn.Module):
    def forward(self, batch, *rest, **more):
        rows = batch["Rows"]
        if rows.shape[0] % 2 == 0 and rest[0].shape[0] > more["y"].shape[0] + 1:
            return rows * rest[0].sum() * more["y"].sum()
        return -rows


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.filterwarnings("error:the model was exported for")
def test_a_size_that_takes_another_branch_is_refused(strict):
    def inputs(rows, first, second):
        return ({"Rows": torch.randn(rows)}, torch.randn(first)), {"y": torch.randn(second)}

    args, kwargs = inputs(4, 7, 3)
    free = {0: Dim.AUTO}
    shapes = {"batch": {"Rows": free}, "rest": (free,), "more": {"y": free}}
    archive = export(Even(), *args, kwargs=kwargs, dynamic_shapes=shapes, strict=strict)
    program = rushlight.compile(archive, threads=1)
    args, kwargs = inputs(6, 5, 2)
    assert_close(program(*args, **kwargs), Even()(*args, **kwargs))
    for sizes in ((5, 7, 3), (4, 5, 4)):
        args, kwargs = inputs(*sizes)
        with pytest.raises(rushlight.Error, match=r"exported for inputs where .*size\(\)\[0\]"):
            program(*args, **kwargs)


def test_the_assumption_that_no_size_is_one_is_not_a_condition():
    def function(x):
        return (x[::2].T.reshape(-1) * 2, x[1:].sum(0))

    also = [(torch.randn(rows, 3),) for rows in (3, 4)]
    check(function, torch.randn(7, 3), also=also, dynamic_shapes=({0: Dim.AUTO},))
    halved = nn.Sequential(nn.Conv1d(2, 2, 3, 2, 1), nn.ReLU(), nn.Conv1d(2, 2, 1))
    also = [(torch.randn(1, 2, length),) for length in (1, 2, 3)]
    check(halved, torch.randn(1, 2, 9), also=also, dynamic_shapes=({2: Dim.AUTO},))


def test_a_pin_reaches_derived_sizes():
    n = Dim("n", max=50)
    archive = export(
        lambda x, y, z: x[1::2] + y + z[3:],
        *(torch.randn(size) for size in (8, 4, 7)),
        dynamic_shapes=({0: 2 * n}, {0: n}, {0: n + 3}),
    )
    inputs = rushlight.compile(archive, shape="x=10").methods["forward"].inputs
    assert [info.max_shape for info in inputs] == [(10,), (5,), (8,)]
    with pytest.raises(rushlight.Error, match="axis 0 of input 'x' must be 2\\*n"):
        rushlight.compile(archive, shape="x=11")
