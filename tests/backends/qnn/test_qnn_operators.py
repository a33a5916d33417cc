"""Each form that the backend emits, in each type, against PyTorch."""

import pytest
import torch
from qnn_cases import CASES, EXACT_CASES, REFUSED, Case

import rushlight
from support import assert_close, export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# With 16 bits the HTP approximates these, by as many steps as docs/qnn.md says.
APPROXIMATED = {
    8: ("sin", "cos", "atan", "tanh", "sigmoid", "div", "grid_sample", "matmul"),
    64: ("gelu", "softmax", "sqrt", "reciprocal", "attention"),
}


def steps_allowed(name, dtype):
    if dtype == torch.int8:
        return 1
    return next((steps for steps, names in APPROXIMATED.items() if name.split()[0] in names), 3)


def run_together(cases, **options):
    """One export serves them all, since exporting costs more than compiling and running."""

    def forward(inputs):
        return {name: case(*inputs[name]) for name, case in cases.items()}

    inputs = {name: [tensor.clone() for tensor in case.inputs] for name, case in cases.items()}
    archive = export(forward, inputs)
    program = rushlight.compile(archive, backend="qnn", no_fallback=True, **options)
    return program(inputs)


@pytest.mark.parametrize("dtype", [None, torch.int8, torch.uint16], ids=["f16", "int8", "uint16"])
def test_real_operators(dtype):
    cases = {name: Case(f, dtype) for name, f in CASES.items() if name not in REFUSED[dtype]}
    results = run_together(cases, precision="f32" if dtype else "f16")
    too_far = {}
    for name, case in cases.items():
        if case.after:
            limit = (steps_allowed(name, dtype) + 0.1) * case.after[0]
        else:
            limit = 5e-3 * case.expected.abs().max() if case.expected.is_floating_point() else 0
        assert results[name].shape == case.expected.shape, name
        if not (error := (results[name].double() - case.expected.double()).abs().max()) <= limit:
            too_far[name] = f"{error:.3g} > {limit:.3g}"
    assert too_far == {}


def test_the_first_generation_refuses_what_it_lacks():
    lacked = {name: Case(CASES[name], torch.int8) for name in ("matmul", "attention")}
    with pytest.raises(rushlight.Error, match="(?s)refuses 2 nodes.*second has 8 symmetric bits"):
        run_together(lacked, target="qcs6490")
    cases = {name: Case(CASES[name], torch.uint16) for name in ("linear", "conv", "cumsum")}
    results = run_together(cases, target="qcs6490")
    for name, case in cases.items():
        assert (results[name] - case.expected).abs().max() <= 64 * case.after[0], name


def test_integer_and_bool_operators_are_exact():
    cases = {name: Case(function) for name, function in EXACT_CASES.items()}
    assert_close(run_together(cases), {name: case.expected for name, case in cases.items()})
