"""The experts of a mixture, however they are written."""

import pytest
import torch
from quantizing import snr
from torch import nn
from torch.nn.functional import linear

import rushlight
from support import both_forms, export, file_bytes, operators, programs

EXPERTS, COLUMNS, DEPTH = 4, 72, 160
ROWS = {0: torch.export.Dim("rows", max=500)}

# `w` has a row for each column of the result, and `t` is stored the other way.
FORMS = {
    "all, by einsum": lambda w, t, x, ids: torch.einsum("td,eod->teo", x, w),
    "all, by bmm": lambda w, t, x, ids: torch.bmm(x.expand(EXPERTS, -1, -1), t),
    "all, by broadcasting": lambda w, t, x, ids: x @ w.mT,
    "all, on the left": lambda w, t, x, ids: w @ x.T,
    "all, in a loop": lambda w, t, x, ids: torch.stack([x @ t[e] for e in range(EXPERTS)]),
    "chosen, by einsum": lambda w, t, x, ids: torch.einsum("td,tkod->tko", x, w[ids]),
    "chosen, transposed": lambda w, t, x, ids: torch.einsum("td,tkdo->tko", x, t[ids]),
    "chosen, on the left": lambda w, t, x, ids: torch.bmm(w[ids[:, 0]], x[..., None]),
    "chosen, on the right": lambda w, t, x, ids: x[:, None, None] @ t[ids],
    "chosen, by index_select": lambda w, t, x, ids: x[:, None] @ t.index_select(0, ids[:, 0].abs()),
    "one for all": lambda w, t, x, ids: linear(x, w[ids[0, 0].item()]),
}


class Mixture(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form
        self.w = nn.Parameter(torch.randn(EXPERTS, COLUMNS, DEPTH))
        self.t = nn.Parameter(torch.randn(EXPERTS, DEPTH, COLUMNS))

    def forward(self, x, ids):
        return FORMS[self.form](self.w, self.t, x, ids)


def inputs(rows, dtype=torch.float32):
    return torch.randn(rows, DEPTH, dtype=dtype), torch.randint(1 - EXPERTS, EXPERTS, (rows, 2))


@both_forms
@pytest.mark.parametrize("form", FORMS)
def test_int4_takes_each_form(form, decompose):
    model = Mixture(form)
    archive = export(model, *inputs(5), dynamic_shapes=(ROWS, ROWS), decompose=decompose)
    for program in programs(archive, quantize="int4", threads=2):
        assert "matmul" not in operators(program)
        for x in inputs(1), inputs(5), inputs(130):
            assert program(*x).shape == model(*x).shape
            assert snr(program(*x), model(*x)) > 18


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scheme", ["int6", "dynamic", "int8", "int16x8"])
@pytest.mark.parametrize("form", ["all, by bmm", "chosen, by einsum", "one for all"])
def test_every_scheme_takes_them(form, scheme, dtype, tmp_path):
    model, x = Mixture(form).to(dtype), inputs(5, dtype)
    program = rushlight.compile(export(model, *x), quantize=scheme, calibration=[x])
    assert file_bytes(program, tmp_path) < 1.3 * EXPERTS * COLUMNS * DEPTH
    assert snr(program(*x), model(*x)) > 29


@pytest.mark.parametrize("wrong", [EXPERTS, -EXPERTS - 1])
def test_an_expert_that_does_not_exist_is_an_error(wrong):
    x, ids = inputs(5)
    archive = export(Mixture("chosen, by einsum"), x, ids)
    ids[3, 1] = wrong
    for program in programs(archive, quantize="int4"):
        with pytest.raises(rushlight.Error, match="out of range"):
            program(x, ids)


@pytest.mark.parametrize("implementation", ["batched_mm", "grouped_mm"])
def test_mixtral_keeps_no_float_expert(implementation):
    from transformers import MixtralConfig, MixtralModel

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_local_experts": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1}
    config = MixtralConfig(vocab_size=50, use_cache=False, **sizes, **heads)
    model = MixtralModel._from_config(config, experts_implementation=implementation).eval()
    ids = torch.arange(20)[None]

    def forward(ids):
        return model(ids).last_hidden_state

    program = rushlight.compile(export(forward, ids), quantize="int6")
    assert "matmul" not in operators(program)
    assert snr(program(ids), forward(ids)) > 25
