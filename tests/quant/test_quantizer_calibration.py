"""Calibration data, good and bad."""

import subprocess
import warnings

import numpy as np
import pytest
import torch
from quantizing import (
    Case,
    compile_in,
    quantized,
    snr,
)
from torch import nn
from torch.export.pt2_archive._package import package_pt2

import rushlight
from support import BUILD, export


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


def test_python_prints_nothing_unasked(cnn, capfd):
    quantized(cnn.archive, cnn.samples)
    assert capfd.readouterr() == ("", "")


def test_an_interrupt_stops_calibration(cnn, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("rushlight._open.log_progress", interrupt)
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


def test_a_model_with_nothing_to_quantize_is_refused():
    with pytest.raises(rushlight.Error, match="nothing was quantized"):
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
