"""Each pass keeps PyTorch's answer, and leaves the nodes that it promises."""

import json
import math
import re
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import rushlight
from support import check, cli, explain, export


def cores(program):
    partitions = explain(program)["partitions"]
    return Counter(node["core"] for partition in partitions for node in partition["nodes"])


def lifelike(model):
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.running_mean.normal_()
            module.running_var.uniform_(0.5, 2)
            nn.init.normal_(module.weight)
            nn.init.normal_(module.bias)
    return model.eval()


@pytest.mark.parametrize(
    ("layer", "norm", "shape", "core"),
    [
        (nn.Conv2d(4, 6, 3, groups=2, bias=False), nn.BatchNorm2d(6), (2, 4, 7, 5), "conv"),
        (nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), (2, 4, 7), "conv"),
        (nn.ConvTranspose2d(4, 6, 2, groups=2), nn.BatchNorm2d(6), (2, 4, 3, 5), "conv_transpose"),
        (nn.Linear(4, 6), nn.BatchNorm1d(6), (3, 4), "matmul"),
    ],
)
def test_batch_norm_folds_into_the_layer_before_it(layer, norm, shape, core):
    program = check(lifelike(nn.Sequential(layer, norm)), torch.randn(shape))
    assert cores(program) == {core: 1}


def test_what_only_looks_like_batch_norm_is_left_alone():
    conv, linear = nn.Conv2d(3, 5, 1), nn.Linear(5, 5)
    columns, channels = torch.randn(5), torch.randn(5, 1, 1)
    infinite = torch.tensor([1, torch.inf, 2, 3, 4]).view(5, 1, 1)

    def model(x, y):
        read_twice = conv(x + 1)
        return (
            conv(x) * columns,  # as many columns as channels
            read_twice * channels + read_twice,
            conv(x + 2) * infinite,
            linear(y) * columns[:, None],  # a scale for each row
            linear(y + 1) + torch.ones(2, 1, 5),  # broadcasts the result
        )

    check(model, torch.randn(2, 3, 4, 5), torch.randn(5, 5))


def test_constants_fold_and_twins_merge():
    table = torch.randn(4, 3)
    program = check(lambda x: x.exp() * (table.t().sin() + 1) + x.exp(), torch.randn(3, 4))
    assert cores(program) == {"unary": 1, "binary": 2}


def test_a_broadcast_constant_does_not_bloat_the_file(tmp_path):
    program = check(lambda x: torch.ones(2048, 2048) @ x, torch.randn(2048, 1))
    program.save(tmp_path / "model.rush")
    assert (tmp_path / "model.rush").stat().st_size < 4096


def test_reshapes_that_only_look_idle_are_kept():
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    check(
        lambda x: x.reshape(x.shape[1], x.shape[0]) + 1,
        torch.randn(3, 4),
        also=[(torch.randn(5, 2),)],
        dynamic_shapes=shapes,
    )


class Attention(nn.Module):
    """Grouped heads, repeated by hand as Hugging Face's models do."""

    def __init__(self):
        super().__init__()
        self.q, self.kv, self.out = nn.Linear(16, 32), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x, mask):
        batch, length, _ = x.shape
        q = self.q(x).view(batch, length, 4, 8).transpose(1, 2)
        k, v = (
            part.view(batch, length, 2, 8)
            .transpose(1, 2)[:, :, None]
            .expand(batch, 2, 2, length, 8)
            .reshape(batch, 4, length, 8)
            for part in self.kv(x).chunk(2, -1)
        )
        y = F.scaled_dot_product_attention(q, k, v, mask[:, None, None, :])
        return F.gelu(self.out(y.transpose(1, 2).reshape(batch, length, 32))) + x


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("decompose", [False, True])
def test_attention_is_one_node_with_no_repeated_heads(decompose, dynamic):
    def inputs(batch, length):
        mask = torch.rand(batch, length) < 0.7
        mask[0] = False  # attends to nothing
        return torch.randn(batch, length, 16), mask

    axes = {0: Dim("batch"), 1: Dim("length")}
    program = check(
        Attention(),
        *inputs(3, 5),
        also=[inputs(2, 9)] if dynamic else [],
        dynamic_shapes=(axes, axes) if dynamic else None,
        decompose=decompose,
    )
    found = cores(program)
    assert (found["attention"], found["matmul"], found["softmax"], found["expand"]) == (1, 3, 0, 0)


def test_attention_by_hand_keeps_its_nan_and_its_broadcasts():
    def attend(q, k, v, mask=0):
        return (q @ k.mT / 3 + mask).softmax(-1) @ v

    def model(q, k, v, mask):
        plain = (k @ q.mT * 0.5).softmax(-1) @ v
        return plain, attend(q, k, v, mask), attend(q + 1, k[:1], v[:1], torch.ones(5))

    mask = torch.zeros(5, 5)
    mask[1] = -torch.inf
    program = check(model, *torch.randn(3, 2, 3, 5, 4), mask)
    assert cores(program)["attention"] == 2


class OneToken(nn.Module):
    def __init__(self, pick, causal=False):
        super().__init__()
        self.norm, self.layers = nn.LayerNorm(8), nn.ModuleList(nn.Linear(8, 8) for _ in range(5))
        self.pick, self.causal = pick, causal

    def forward(self, x, mask):
        q, k, v = (f(x).unflatten(2, (2, 4)).transpose(1, 2) for f in self.layers[:3])
        mask = None if self.causal else mask
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal)
        x = x + self.layers[3](y.transpose(1, 2).flatten(2))
        return self.pick(x + F.gelu(self.layers[4](self.norm(x))))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (OneToken(lambda y: y[:, 0]), [1, 1, 1, 7, 7]),
        (OneToken(lambda y: y[:, -5::2]), [3, 3, 3, 7, 7]),
        (OneToken(lambda y: y[:, -1], causal=True), [1, 1, 7, 7, 7]),
        (OneToken(lambda y: (y[:, 0], y)), [7] * 5),
        (OneToken(lambda y: y[..., :3]), [7] * 5),
    ],
)
def test_rows_that_a_slice_drops_are_not_computed(model, rows, tmp_path):
    program = check(model, torch.randn(2, 7, 8), torch.randn(7, 7))
    program.save(tmp_path / "model.rush")
    steps = json.loads(cli("bench", tmp_path / "model.rush", "--profile", "--json").stdout)[
        "layers"
    ]
    shapes = [json.loads(step["shape"]) for step in steps if step["kernel"] == "matmul"]
    assert sorted(math.prod(shape) // (2 * 8) for shape in shapes) == rows


@pytest.mark.parametrize("token", [0, -1])
def test_one_token_of_any_number(token):
    batch, length = Dim("batch"), Dim("length")
    check(
        OneToken(lambda y: y[:, token]),
        torch.randn(2, 7, 8),
        torch.randn(7, 7),
        also=[(torch.randn(3, 2, 8), torch.randn(2, 2)), (torch.randn(1, 9, 8), torch.randn(9, 9))],
        dynamic_shapes=({0: batch, 1: length}, {0: length, 1: length}),
    )


def test_the_graph_prints_after_a_pass(monkeypatch):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.amax(1), lambda x: x[:, 0] * 2.5, (x,))

    archive = export(function, torch.ones(2, 3))
    monkeypatch.setenv("RUSHLIGHT_PRINT_AFTER", "import")
    with pytest.warns(UserWarning, match="the graph after import") as printed:
        rushlight.compile(archive)
    text = "".join(str(warning.message) for warning in printed)
    assert "(%0: float32[2, 3]) {" in text
    assert re.search(r"= cond\(.*\{\n    %\d+: float32\[2\] = reduce\(%0\) kind=max axes=1 ", text)


def test_taps_that_only_meet_padding_are_dropped(tmp_path):
    wide = nn.Conv2d(64, 64, 3, padding=12, dilation=12)
    program = check(wide, torch.randn(1, 64, 12, 9))
    program.save(tmp_path / "wide.rush")
    assert cores(program) == {"conv": 1}
    assert (tmp_path / "wide.rush").stat().st_size < wide.weight.nbytes / 4

    layers = [
        nn.Conv1d(2, 3, kernel, stride, padding, dilation)
        for kernel, dilation in [(2, 7), (3, 4), (3, 5), (4, 6), (5, 3)]
        for stride in (1, 3)
        for padding in range(kernel * dilation // 2 - 3, kernel * dilation // 2 + 3)
        if 5 + 2 * padding > (kernel - 1) * dilation
    ]
    check(lambda x: [layer(x) for layer in layers], torch.randn(2, 2, 5))
