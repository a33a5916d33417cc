"""The tables in src/import/aten/ against the PyTorch that is installed."""

import re

import pytest
import torch
from torchgen.model import FunctionSchema

import aten_tables
import rushlight
from support import check, export

pytestmark = pytest.mark.filterwarnings("ignore")

STALE = "run tests/harness/aten_tables.py, and build again"
HINT = "run_decompositions()"


def test_the_forms_are_up_to_date():
    assert (aten_tables.FOLDER / "forms.def").read_text() == aten_tables.forms_text(), STALE


def test_each_form_has_its_functional_overloads_arguments():
    """By PyTorch's own code generator, which groups an operator's forms by this signature."""

    def signature(name):
        text = str(aten_tables.overloads()[name]._schema).removeprefix("aten::")
        schema = FunctionSchema.parse(re.sub(r"=\[.*?\]", "=[]", text)).signature(
            strip_default=True, strip_view_copy_name=True
        )
        arguments = {a.name.replace("input", "self"): a.type for a in schema.arguments.flat_all}
        return schema.name.name.base, arguments

    compared = 0
    for name, form in aten_tables.forms().items():
        if "FOREACH" not in form.flags and form.functional != name:
            assert not aten_tables.overloads()[form.functional]._schema.is_mutable, name
            own, functional = signature(name), signature(form.functional)
            assert re.sub("_copy$", "", own[0]) == re.sub("_copy$", "", functional[0]), name
            kinds = [
                {k: re.sub(r"\d|Sym", "", str(t).lower()) for k, t in s[1].items()}
                for s in (own, functional)
            ]
            assert kinds[0] == kinds[1], name
            compared += 1
    assert compared > 1000


def hinted():
    names = re.findall(r'"(.*)"', (aten_tables.FOLDER / "decomposable.def").read_text())
    return [name for name in names if not aten_tables.has_converter(f"aten.{name}")]


def test_the_decomposable_operators_are_up_to_date():
    assert hinted() == aten_tables.decomposable(), STALE


def reasons(archive):
    with pytest.raises(rushlight.Error) as caught:
        rushlight.compile(archive)
    return dict(re.findall(r"^  (?:aten\.)?(\S+) .*?: (.*)$", str(caught.value), re.MULTILINE))


def test_decomposing_is_advised_where_it_helps_and_nowhere_else():
    calls = []
    for name in hinted():
        op = aten_tables.overloads()[name]
        for call in aten_tables.made_up_calls(op, torch.float32):
            if not name.startswith("_") and aten_tables.attempt(op, call) is not None:
                calls.append((op, call))
                break

    def model(x):
        return torch.poisson(x), [op(**call) for op, call in calls]

    plain = reasons(export(model, torch.ones(2)))
    assert HINT not in plain.pop("poisson.default")
    assert len(plain) >= 3
    assert all(HINT in reason for reason in plain.values()), plain
    assert reasons(export(model, torch.ones(2), decompose=True)) == {
        "poisson.default": "no converter"
    }


def test_decomposing_is_advised_for_function_transforms():
    def model(x):
        return torch.vmap(lambda row: row.sin() @ row)(x), torch.func.jvp(torch.sin, (x,), (x,))

    x = torch.randn(3, 4)
    plain = reasons(export(model, x))
    assert all(HINT in reason for reason in plain.values()), plain
    check(model, x, decompose=True)
