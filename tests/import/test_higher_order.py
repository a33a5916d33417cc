"""The operators that hold a graph or another operator, beside branches and loops."""

import pytest
import torch
from torch._higher_order_ops import invoke_quant
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.hints_wrap import hints_wrapper
from torch._higher_order_ops.out_dtype import out_dtype
from torch._higher_order_ops.strict_mode import strict_mode
from torch.export import Dim

from support import assert_close, both_forms, check, export, programs

aten = torch.ops.aten


@pytest.mark.parametrize("width", [4, 260])
def test_associative_scans(width):
    def recur(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    def model(x):
        numbers = torch.complex(x[0], x[1])
        return (
            associative_scan(recur, (x.sigmoid(), x), 1, reverse=True)[1],
            associative_scan(lambda a, b: a * b, numbers, 0),
        )

    def expected(x):
        states = [x[:, -1]]
        for i in range(1, x.shape[1]):
            states.insert(0, states[0] * x[:, -1 - i].sigmoid() + x[:, -1 - i])
        return torch.stack(states, 1), torch.complex(x[0], x[1]).cumprod(0)

    archive = export(model, torch.rand(2, 5, width), dynamic_shapes=({1: Dim.DYNAMIC},))
    for program in programs(archive):
        for x in (torch.rand(2, count, width) for count in (1, 2, 8, 13)):
            assert_close(program(x), expected(x))


def test_regions_are_inlined():
    weight = torch.randn(3)

    @torch.compiler.nested_compile_region
    def region(x):
        return x.sin() + weight

    def model(x):
        return invoke_quant(lambda y: (y * 2,), region(region(x)), scheme="nf4")[0]

    x = torch.randn(3)
    archive = export(model, x, strict=True)
    assert b"invoke_subgraph" in archive
    for program in programs(archive):
        assert_close(program(x), ((x.sin() + weight).sin() + weight) * 2)


@both_forms
def test_hints_types_and_effects(decompose):
    def model(x, q):
        torch._higher_order_ops.print("{x}", x=x)
        return (
            hints_wrapper(lambda y: y.sin(), (x,), {}, hints={"outer": True}),
            strict_mode(lambda y: y.cos(), (x,)),
            out_dtype(aten.mm.default, torch.int32, q, q),
            out_dtype(aten.linear.default, torch.int32, q, q, None),
            out_dtype(aten.mul.Tensor, torch.int32, q, 2.7),
        )

    q = torch.tensor([[127, -128], [100, 3]], dtype=torch.int8)
    check(model, torch.randn(3), q, decompose=decompose)
