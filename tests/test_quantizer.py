"""`--quantize`, held against the float model in PyTorch."""

import json
import re
import subprocess
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.export.pt2_archive._package import package_pt2

import rushlight
from support import BUILD, cli, explain, export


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


@pytest.fixture(scope="module")
def cnn():
    return Case(Residual, lambda: (torch.randn(1, 3, 12, 12),))


@pytest.fixture(scope="module")
def block():
    return Case(
        Block, lambda: (torch.randn(8, 10, 32), torch.arange(10) < torch.arange(3, 11)[:, None])
    )


@pytest.fixture
def files(cnn, tmp_path):
    cnn.save(tmp_path)
    return tmp_path


def compile_in(folder, *options, status=0):
    return cli("compile", "model.pt2", "-o", "q.rush", *options, status=status, cwd=folder).stderr


# ---- The schemes ----


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("scheme", "storage"), [("int8", "uint8"), ("int16x8", "int16")])
def test_a_static_scheme_runs_every_product_on_integers(cnn, scheme, storage, backend):
    program = quantized(cnn.archive, cnn.samples, scheme, backend=backend)
    assert 30 < snr(program(*cnn.held_out), cnn.expected) < 90
    report = explain(program)
    assert {*types(report, "conv").values(), *types(report, "matmul").values()} == {storage}
    assert not report["refusals"]


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "dynamic"])
def test_a_transformer_keeps_attention_in_float(block, scheme):
    program = quantized(block.archive, block.samples, scheme)
    assert 30 < snr(program(*block.held_out), block.expected) < 90
    assert all(types(explain(program), "matmul").values())
    assert not any(types(explain(program), "attention").values())


def test_dynamic_rounds_each_row_over_its_own_range():
    torch.manual_seed(0)
    model = nn.Linear(64, 16, bias=False)
    x = torch.randn(4, 64) * torch.tensor([[1e-4], [1], [1e4], [0]])
    got = rushlight.compile(export(model, x), quantize="dynamic")(x)
    assert all(35 < snr(got[row], model(x)[row]) < 60 for row in range(3))
    assert not got[3].any()


@pytest.mark.parametrize(("scheme", "storage"), [("int8", "int8"), ("int16x8", "int16")])
def test_an_npu_gets_integers_everywhere(cnn, block, tmp_path, scheme, storage):
    for case in (cnn, block):
        (got,), report = case.run_on_integers(tmp_path, "--quantize", scheme)
        assert snr(got, case.expected) > (25 if scheme == "int8" else 38)
        nodes = [node for partition in report["partitions"] for node in partition["nodes"]]
        arithmetic = {"conv", "matmul", "softmax", "layer_norm", "reduce", "unary", "attention"}
        assert {node["quantized"] for node in nodes if node["core"] in arithmetic} == {storage}


def test_boxes_and_scores_do_not_share_a_scale(tmp_path):
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.boxes, self.scores = nn.Linear(16, 4), nn.Linear(16, 6)

        def forward(self, x):
            return torch.cat([640 * self.boxes(x).sigmoid(), self.scores(x).sigmoid()], 1)

    case = Case(Heads, lambda: (torch.randn(8, 16),))
    (on_npu,), _ = case.run_on_integers(tmp_path, "--quantize", "int8")
    for got in (on_npu, quantized(case.archive, case.samples)(*case.held_out)):
        assert snr(got[:, :4], case.expected[:, :4]) > 35
        assert snr(got[:, 4:], case.expected[:, 4:]) > 35


@pytest.mark.filterwarnings("ignore:.* is all zeros")
@pytest.mark.parametrize("fill", [0.0, 1e-42, 3.0, -1e30])
def test_constant_tensors_and_channels_of_zeros_get_valid_scales(fill):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 1), nn.ReLU(), nn.Conv2d(4, 3, 1), nn.Conv2d(3, 2, 1))
    model[0].weight.data[1] = 0
    model[2].weight.data[:] = 0
    x = torch.full((1, 2, 3, 3), fill)
    for scheme in ("int8", "int16x8"):
        assert snr(quantized(export(model, x), [x], scheme)(x), model(x)) > 35


# ---- The defaults ----


def test_a_rare_large_value_is_clipped():
    torch.manual_seed(0)
    model = nn.Conv1d(1, 1, 1, bias=False)
    samples = torch.rand(64, 1, 1, 1 << 15)
    samples[0, 0, 0, 0] = 8
    got = quantized(export(model, samples[1]), list(samples))(samples[1])
    # Noise of step^2 / 12 on a signal of 1/3, with steps of 8/255, is 36 dB.
    assert snr(got, model(samples[1])) > 38


def test_a_range_from_few_samples_leaves_room_for_more():
    torch.manual_seed(0)
    model, samples = nn.Linear(8, 8, bias=False), torch.randn(8, 4, 8)
    x = torch.zeros(4, 8).fill_diagonal_(1.2 * samples.max())
    # Clipped to what was seen, it would have 16 dB.
    assert snr(quantized(export(model, x), list(samples))(x), model(x)) > 30


def test_the_bias_makes_up_for_rounded_weights():
    torch.manual_seed(0)
    model = nn.Linear(256, 8, bias=False).requires_grad_(False)
    # Each of the small weights loses 0.4 of a step, in the same direction.
    model.weight[:] = 10.4 / 127
    model.weight[:, 0] = 1
    samples = [torch.rand(16, 256) for _ in range(9)]
    error = quantized(export(model, samples[0]), samples[1:])(samples[0]) - model(samples[0])
    assert error.mean().abs() < 0.05 * (255 * 0.4 / 127 * 0.5)


def test_outlier_channels_are_smoothed():
    def model():
        layer = nn.Linear(64, 16)
        layer.weight.data[:, 5] /= 200
        return layer

    gains = torch.ones(64).index_fill(0, torch.tensor(5), 200)
    case = Case(model, lambda: (torch.randn(16, 64) * gains,))
    # With one scale for all, the other channels would have steps of 5 deviations: about 0 dB.
    assert snr(quantized(case.archive, case.samples)(*case.held_out), case.expected) > 28


def test_a_normalization_takes_the_gains_on_an_npu(tmp_path):
    def model():
        norm, layer = nn.LayerNorm(64), nn.Linear(64, 16)
        norm.weight.data[5], norm.bias.data[5] = 200, 50
        layer.weight.data[:, 5] /= 200
        return nn.Sequential(norm, layer)

    case = Case(model, lambda: (torch.randn(16, 64),))
    (got,), _ = case.run_on_integers(tmp_path, "--quantize", "int8")
    assert snr(got, case.expected) > 26
    program = quantized(case.archive, case.samples)
    report = program.compare(case.held_out, rushlight.compile(case.archive), json=True)
    assert all(row["own_snr_db"] > 26 for row in json.loads(report)["float"]["layers"])


def test_a_large_embedding_is_stored_in_bytes(tmp_path):
    case = Case(lambda: nn.Embedding(1 << 14, 64), lambda: (torch.randint(1 << 14, (1, 9)),))
    for scheme in ("int8", "dynamic"):
        program = quantized(case.archive, case.samples, scheme)
        assert snr(program(*case.held_out), case.expected) > 40
        program.save(tmp_path / "q.rush")
        assert (tmp_path / "q.rush").stat().st_size < 1.2 * case.model.weight.numel()


# ---- Finding the layer, and repairing it ----


def planted():
    """Layer 4 has a huge weight on a channel that is always 0, which ruins its other weights."""
    layers = [layer for _ in range(4) for layer in (nn.Linear(32, 32), nn.ReLU())]
    layers[2].weight.data[7], layers[2].bias.data[7] = 0, 0
    layers[4].weight.data[:, 7] = 60
    return nn.Sequential(*layers[:-1])


@pytest.fixture(scope="module")
def outlier():
    return Case(planted, lambda: (10 * torch.randn(16, 32),))


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_compare_ranks_the_planted_layer_first(outlier, scheme):
    with pytest.warns(UserWarning, match="dB is poor"):
        program = quantized(outlier.archive, outlier.samples, scheme)
    report = program.compare(outlier.held_out, rushlight.compile(outlier.archive), json=True)
    found = json.loads(report)["float"]
    first, *others = found["layers"]
    assert first["module"] == "4"
    assert first["own_snr_db"] < 10
    assert sorted(row["module"] for row in others) == ["0", "2", "6"]
    assert all(row["own_snr_db"] > 30 for row in others)
    # The last layer is sound, and inherits the noise.
    expected = pytest.approx(snr(program(*outlier.held_out), outlier.expected), abs=0.01)
    assert next(row for row in others if row["module"] == "6")["accumulated_snr_db"] == expected
    assert found["outputs"][0]["snr_db"] == expected


def test_compare_parts_convolutions_that_run_as_one():
    def model():
        layers = nn.Conv2d(8, 96, 1), nn.Conv2d(96, 96, 3, 1, 1, groups=96), nn.Conv2d(96, 8, 1)
        return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])

    case = Case(model, lambda: (torch.rand(1, 8, 64, 64),))
    program = quantized(case.archive, case.samples[:2])
    report = program.compare(case.held_out, rushlight.compile(case.archive), json=True)
    layers = json.loads(report)["float"]["layers"]
    assert sorted(row["module"] for row in layers) == ["0", "2", "4"]
    assert all(30 < row["own_snr_db"] < 60 for row in layers)


@pytest.mark.parametrize("activation", [nn.Hardswish, nn.Mish, nn.LeakyReLU, nn.GELU])
def test_compare_lists_a_layer_whose_activation_is_fused(activation):
    def model():
        layers = nn.Conv2d(3, 8, 1), activation(), nn.Conv2d(8, 8, 1), activation()
        return nn.Sequential(
            *layers, nn.Flatten(2), nn.Linear(36, 32), activation(), nn.Linear(32, 8)
        )

    case = Case(model, lambda: (torch.randn(1, 3, 6, 6),))
    program = quantized(case.archive, case.samples)
    report = program.compare(case.held_out, rushlight.compile(case.archive), json=True)
    layers = json.loads(report)["float"]["layers"]
    figures = {row["module"]: row["own_snr_db"] for row in layers}
    assert all(28 < figures[module] < 60 for module in ("0", "2", "5", "7"))


def test_compare_sees_inside_a_delegate(outlier, tmp_path):
    outlier.run_on_integers(tmp_path, "--quantize", "int8")
    arguments = ("compare", "q.rush", "x.npz", "--float", "model.pt2")
    text = cli(*arguments, program="rushlight-delegates", cwd=tmp_path).stdout
    assert text.split("operator\n")[1].split()[2] == "4"


def test_compare_parts_a_residual_sum_from_the_product_before_it(tmp_path):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch, self.last = nn.Linear(16, 16), nn.Linear(16, 16)

        def forward(self, x, stream):
            return self.last(self.branch(x) + stream)

    case = Case(Stack, lambda: (torch.randn(8, 16), 30 * torch.randn(8, 16)))
    case.run_on_integers(tmp_path, "--quantize", "int8")
    assert "measured on `cpu`" in case.messages
    arguments = ("compare", "q.rush", "x.npz", "--float", "model.pt2", "--json")
    report = json.loads(cli(*arguments, program="rushlight-delegates", cwd=tmp_path).stdout)
    rows = {row["module"] or row["node"]: row for row in report["float"]["layers"]}
    assert rows.keys() == {"branch", "add", "last"}
    assert all(30 < row["own_snr_db"] < 50 for row in rows.values())


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_min_snr_repairs_the_planted_layer_alone(outlier, scheme, capfd):
    program = quantized(outlier.archive, outlier.samples, scheme, min_snr=30)
    messages = capfd.readouterr().err
    assert re.findall("kept in float: (.*)", messages) == ["4"]
    reached = figure_of(program, outlier.model, outlier.samples)
    assert reached >= 30
    assert printed_figure(messages) == pytest.approx(reached, abs=0.06)
    assert [name for name, kind in types(explain(program), "matmul").items() if not kind] == ["4"]


def test_one_loud_sample_does_not_hide_the_noise_of_the_rest(cnn, capfd):
    samples = [(x * (255 if index == 3 else 1),) for index, (x,) in enumerate(cnn.samples[:16])]
    with pytest.warns(UserWarning) as caught:
        program = quantized(cnn.archive, samples)
    loud, poor = (str(warning.message) for warning in caught)
    assert loud.startswith(
        f"calibration data sample 3: `x` reaches {samples[3][0].abs().max():.3g}"
    )
    assert "dB is poor" in poor
    expected = figure_of(program, cnn.model, samples)
    assert printed_figure(capfd.readouterr().err) == pytest.approx(expected, abs=0.06)
    with pytest.warns(UserWarning, match="sample 3"):
        program = quantized(cnn.archive, samples, min_snr=20)
    assert snr(program(*cnn.held_out), cnn.expected) > 18


def test_an_output_that_passes_through_zero_does_not_spoil_the_figure(capfd):
    torch.manual_seed(0)
    model, samples = nn.Linear(16, 1), list(torch.randn(16, 1, 16))
    model.bias.data -= model(samples[0]).item() - 1e-6
    quantized(export(model, samples[0]), samples)
    assert printed_figure(capfd.readouterr().err) > 30


def test_min_snr_raises_layers_to_16_bits_on_an_npu(block, tmp_path):
    block.run_on_integers(tmp_path, "--quantize", "int8")
    goal = printed_figure(block.messages) + 3
    (got,), report = block.run_on_integers(tmp_path, "--quantize", "int8", "--min-snr", goal)
    assert "kept in 16 bits: " in block.messages
    assert snr(got, block.expected) > goal - 1
    assert all(types(report, "matmul").values())


def test_a_figure_out_of_reach_fails_and_says_how_near_it_came(files):
    options = ("--quantize", "int8", "--calibration", "data.npz", "--min-snr", "200")
    assert re.search(
        r"200 dB cannot be reached.* \d+\.\d dB with 4 of 5", compile_in(files, *options, status=1)
    )
    assert not (files / "q.rush").exists()


def test_keep_float_covers_a_module(outlier):
    with pytest.warns(UserWarning, match="`neck` keeps nothing in float"):
        program = quantized(outlier.archive, outlier.samples, keep_float=["4", "neck"])
    assert types(explain(program), "matmul")["4"] is None
    assert snr(program(*outlier.held_out), outlier.expected) > 30


def test_keep_float_says_that_a_batch_norm_was_folded():
    case = Case(
        lambda: nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)),
        lambda: (torch.randn(1, 4, 9),),
    )
    with pytest.warns(UserWarning, match="`1` keeps nothing in float: .* folded"):
        quantized(case.archive, case.samples, keep_float="1")


# ---- State ----


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(4, 8, 1), nn.Conv1d(8, 4, 5)
        self.register_buffer("past", torch.full((1, 8, 4), 0.25))

    def forward(self, x):
        window = torch.cat([self.past, self.first(x)], 2)
        self.past.copy_(window[..., 1:])
        return self.second(window)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(1, 4))

    def forward(self, x):
        return self.layer(self.total.add_(x))


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 8), nn.Linear(32, 4)
        self.register_buffer("past", torch.full((4, 8), 0.25))
        self.register_buffer("step", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.past[self.step % 4] = self.first(x[..., 0])
        self.step += 1
        return self.second(self.past.reshape(1, 32))


@pytest.mark.filterwarnings("ignore:the state .past. does not start at zero")
@pytest.mark.parametrize("make", [Stream, Cache])
def test_state_is_quantized_and_calibration_leaves_its_first_value(make):
    torch.manual_seed(0)
    model, calls = make().requires_grad_(False), list(torch.rand(210, 1, 4, 1) * 4 - 2)
    program = quantized(export(model, calls[0]), calls[:200])
    assert program.state["past"] == pytest.approx(0.25, abs=0.02)
    got, expected = (torch.cat([run(x) for x in calls[200:]]) for run in (program, model))
    assert snr(got, expected) > 28
    assert 28 < snr(program.state["past"], model.past) < 60

    written = np.linspace(0, 0.05, 32, dtype=np.float32).reshape(model.past.shape)
    program.state["past"] = written
    assert program.state["past"] == pytest.approx(written, abs=0.02)
    assert len(np.unique(program.state["past"])) < 8
    program.reset()
    assert torch.equal(program(calls[200]), got[:1])


@pytest.mark.filterwarnings("ignore:.* in the median call")
def test_min_snr_keeps_state_in_float_where_its_rounding_adds_up(capfd):
    # After the first call, each adds less than half a step.
    calls = [torch.full((1, 4), 100.0), *[torch.full((1, 4), 0.1)] * 200]
    torch.manual_seed(0)
    program = quantized(export(Total(), calls[0]), calls, min_snr=30)
    assert re.findall("kept in float: (.*)", capfd.readouterr().err) == ["add_"]
    for x in calls:
        program(x)
    assert program.state["total"] == pytest.approx(120, abs=0.01)


class RunningMean(Total):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        return self.layer(self.total.add_(x) / self.count.add_(1))


def test_state_that_keeps_growing_stays_float(capfd):
    torch.manual_seed(0)
    model, calls = RunningMean().requires_grad_(False), list(torch.rand(300, 1, 4))
    program = quantized(export(model, calls[0]), calls[:24])
    assert re.findall("the state `(.*)` stays float", capfd.readouterr().err) == ["total", "count"]
    assert figure_of(program, model, [(x,) for x in calls]) > 30
    assert program.state["count"] == 300


def test_an_npu_is_warned_of_state_that_will_saturate(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "model.pt2").write_bytes(export(RunningMean(), torch.ones(1, 4)))
    np.savez(tmp_path / "data.npz", torch.rand(24, 4))
    command = (
        "compile model.pt2 -o q.rush --backend integers --quantize int8 --calibration data.npz"
    )
    here = {"program": "rushlight-delegates", "cwd": tmp_path}
    assert re.search("`count` was still growing.* saturate", cli(*command.split(), **here).stderr)
    assert "saturate" not in cli(*command.split(), "--keep-float", "aten.add_", **here).stderr


def test_calibration_carries_state_from_file_to_file_in_name_order(tmp_path):
    torch.manual_seed(0)
    model, ones = Total().requires_grad_(False), torch.ones(1, 4)
    # The total reaches 10 only if 10.npz comes after 9.npz. The zeros let it settle.
    for index, step in enumerate([1] * 10 + [-10] + [0] * 9):
        np.savez(tmp_path / f"{index}.npz", x=ones * step)
    program = quantized(export(model, ones), tmp_path)
    for _ in range(10):
        assert snr(program(ones), model(ones)) > 25


# ---- Calibration data ----


def test_every_form_of_the_data_gives_the_same_file(cnn, files):
    x = torch.cat([x for (x,) in cnn.samples]).numpy()
    np.savez_compressed(files / "stacked.npz", x=x[:, None])
    np.savez(files / "double.npz", x=np.asfortranarray(x.astype(">f8")))
    (files / "folder").mkdir()
    (files / "folder" / "._0.npz").write_text("a file manager's")
    for index, sample in enumerate(x):
        np.savez(files / "folder" / f"{index}.npz", x=sample[None])
    compile_in(files, "--quantize", "int8", "--calibration", "data.npz")
    forms = [
        *(files / name for name in ("stacked.npz", "double.npz", "folder")),
        (sample for sample in cnn.samples),
        [{"x": sample[None]} for sample in x],
        torch.utils.data.DataLoader(x, batch_size=5),
        x,
    ]
    for form in forms:
        quantized(cnn.archive, form, threads=1).save(files / "other.rush")
        assert (files / "other.rush").read_bytes() == (files / "q.rush").read_bytes()


def test_each_call_goes_to_the_method_that_it_fits(tmp_path):
    torch.manual_seed(0)
    models = {name: nn.Linear(width, 8) for name, width in (("a", 16), ("b", 24), ("idle", 32))}
    x = {name: torch.rand(64, model.in_features) for name, model in models.items()}
    exported = {name: torch.export.export(models[name], (x[name],)) for name in models}
    package_pt2(str(tmp_path / "model.pt2"), exported_programs=exported)
    program = quantized(tmp_path / "model.pt2", [x["a"], x["b"]])
    figures = {name: snr(program.methods[name](x[name]), models[name](x[name])) for name in models}
    assert 35 < figures["a"] < 60
    assert 35 < figures["b"] < 60
    assert figures["idle"] > 100


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_control_flow_survives(scheme):
    class Branch(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.inner, self.last = (nn.Linear(16, 16) for _ in range(3))

        def forward(self, x):
            y = torch.cond(
                x[0, 0] > 0.5, lambda y: self.inner(y) + y, lambda y: -y, (self.first(x),)
            )
            return self.last(y)

    case = Case(Branch, lambda: (torch.rand(16, 16),))
    program = quantized(case.archive, case.samples, scheme)
    assert all(30 < snr(program(x), case.model(x)) < 60 for (x,) in case.samples[:6])


def test_an_interrupt_stops_calibration(cnn, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("rushlight._open.show_progress", interrupt)
    with pytest.raises(KeyboardInterrupt):
        quantized(cnn.archive, cnn.samples)


def test_sizes_may_vary_between_calls():
    torch.manual_seed(0)
    model, free = nn.Linear(16, 8), {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    samples = [torch.randn(batch, 9 * batch, 16) for batch in (2, 3, 4)]
    program = quantized(export(model, samples[0], dynamic_shapes=(free,)), samples)
    x = torch.randn(5, 3, 16)
    assert snr(program(x), model(x)) > 30


def with_nan(x):
    x[5, 1, 2, 3] = np.nan
    return x


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda x: {"x": x[:0]}, "`x` is empty"),
        (lambda x: {"x": with_nan(x)}, "call 5: `x` holds NaN"),
        (lambda x: {"x": x + np.inf}, "`x` holds infinity"),
        (lambda x: {"x": x - np.inf}, "`x` holds minus infinity"),
        (lambda x: {"x": x.transpose(0, 2, 3, 1)}, "`x` has the shape [6, 12, 12, 3]"),
        (lambda x: {"x": x, "labels": np.arange(6)}, "no input is named labels"),
        (lambda x: {}, "no arrays"),
    ],
)
def test_bad_data_is_named(files, spoil, complaint):
    np.savez(files / "bad.npz", **spoil(np.ones((6, 3, 12, 12), np.float32)))
    message = compile_in(files, "--quantize", "int8", "--calibration", "bad.npz", status=1)
    assert complaint in message
    assert "bad.npz" in message


@pytest.mark.parametrize("spelled_out", [False, True])
def test_a_mask_may_hold_minus_infinity_or_only_zeros(spelled_out):
    class Masked(nn.Linear):
        def forward(self, x, mask):
            if spelled_out:
                return super().forward((x @ x.mT / 4 + mask).softmax(-1) @ x)
            return super().forward(nn.functional.scaled_dot_product_attention(x, x, x, mask))

    causal = torch.full((6, 6), -torch.inf).triu(1)
    case = Case(lambda: Masked(16, 16), lambda: (torch.randn(1, 2, 6, 16), causal))
    for samples in (case.samples, [(x, torch.zeros(6, 6)) for x, _ in case.samples]):
        with warnings.catch_warnings(action="error"):
            assert snr(quantized(case.archive, samples)(*case.held_out), case.expected) > 25


def test_data_that_is_all_zeros_is_warned_of(files):
    np.savez(files / "zeros.npz", np.zeros((4, 3, 12, 12), np.float32))
    assert "`x` is all zeros" in compile_in(
        files, "--quantize", "int8", "--calibration", "zeros.npz"
    )


def test_a_file_in_a_calibration_folder_is_not_overwritten(files):
    (files / "folder").mkdir()
    (files / "folder" / "0.npz").symlink_to(files / "x.npz")
    options = ("--quantize", "int8", "--calibration", "folder", "-o")
    for output in ("folder/0.npz", "x.npz"):
        assert "would overwrite" in compile_in(files, *options, output, status=2)
    compile_in(files, *options, "folder/q.rush")


def test_bad_samples_are_named_in_python(cnn, block):
    (x,), (tokens, keep) = cnn.held_out, block.held_out
    for archive, data, complaint in [
        (cnn.archive, iter(()), "empty"),
        (cnn.archive, [x, x * torch.nan], "data sample 1: `x` holds NaN"),
        (cnn.archive, [(x, 3)], r"sample 0: the model takes \(x\)"),
        (block.archive, [(tokens.repeat(3, 1, 1), keep)], "`x` holds 3 calls, and `keep` holds 1"),
    ]:
        with pytest.raises(rushlight.Error, match=complaint):
            quantized(archive, data)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--quantize int7", "no quantization scheme `int7`; there are int8,"),
        ("--quantize int8", "needs --calibration"),
        ("--quantize dynamic --min-snr 20", "needs --calibration"),
        ("--keep-float head", "needs --quantize"),
        ("--quantize int8 --calibration data.npz --min-snr high", "positive number"),
        ("--quantize int8 --calibration data.npz -o data.npz", "would overwrite"),
    ],
)
def test_wrong_usage(files, options, complaint):
    assert complaint in compile_in(files, *options.split(), status=2)


def test_quantize_must_name_a_scheme_in_python(cnn):
    with pytest.raises(rushlight.Error, match="must name a scheme"):
        rushlight.compile(cnn.archive, quantize=True)


def test_a_model_with_nothing_to_quantize_is_told_so():
    with pytest.warns(UserWarning, match="nothing was quantized"):
        quantized(export(lambda x: x.sin(), torch.ones(3)), [torch.ones(3)])


def test_memory_does_not_grow_with_the_samples(tmp_path):
    x = np.ones((400, 1, 200, 200), np.float32)  # 64 MB
    (tmp_path / "model.pt2").write_bytes(export(nn.Conv2d(1, 1, 1), torch.tensor(x[:1])))
    np.savez(tmp_path / "data.npz", x)
    options = ["--quantize", "int8", "--calibration", "data.npz", "--threads", "1"]
    command = ["/bin/sh", "-c", 'ulimit -d 40000; exec "$@"', "sh", BUILD / "rushlight"]
    if b"__asan" in (BUILD / "rushlight").read_bytes():
        pytest.skip("AddressSanitizer reserves more memory than the limit")
    done = subprocess.run(
        [*command, "compile", "model.pt2", "-o", "q.rush", *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "calibrating: 400 of 400" in done.stderr
