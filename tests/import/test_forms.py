"""In-place, `out=` and `_foreach` forms, which are derived from their functional overloads."""

import pytest
import torch

import rushlight
from support import check, export

pytestmark = pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")


def test_overloads_whose_names_mislead():
    def model(a, b, x, y):
        larger, smaller = torch.empty(()), torch.empty(())
        torch.max(a, b, out=larger)
        torch.min(b, a, out=smaller)
        quotient, power, square = x + 0, x.abs(), x + 0
        quotient //= y
        power.pow_(y)
        square **= 2
        return larger, smaller, quotient, power, square, torch.pow(2, y, out=x + 0)

    check(model, torch.tensor(1.0), torch.tensor(2.0), torch.randn(2, 3), torch.rand(2, 3) + 0.5)


def test_several_out_tensors():
    def model(x):
        table, places = torch.zeros(2, 3), torch.zeros(3, dtype=torch.int64)
        torch.max(x, 1, out=(table[1], places))
        ordered, order = torch.empty(0), torch.empty(0, dtype=torch.int64)
        torch.sort(x, out=(ordered, order))
        rows = [torch.empty(4) for _ in range(3)]
        torch.unbind_copy(x, out=rows)
        # Its positions are only ever read through another name.
        pooled, found = torch.empty(1, 1, 2), torch.zeros(2, 1, 1, 2, dtype=torch.int64)
        pool = torch.ops.aten.max_pool2d_with_indices.out
        pool(x[None], [2, 2], out=pooled, indices=found[1])
        return table, places, ordered, order, rows, found

    check(model, torch.randn(3, 4))


def test_the_result_is_computed_in_its_own_dtype_and_then_cast():
    def model(small, large, angle):
        def into(dtype):
            return torch.empty(3, dtype=dtype)

        return (
            torch.add(small, small, out=into(torch.int64)),  # wraps around first
            torch.sum(small.expand(2, 3), 0, out=into(torch.int64)),  # does not
            torch.mul(small, 0.1, out=into(torch.float64)),
            torch.div(small, 3, out=into(torch.float64)),
            torch.floor_divide(small, 7, out=into(torch.float32)),
            torch.sin(angle, out=into(torch.float32)),
            torch.lt(small, 100.5, out=into(torch.float16)),
            torch.arange(3, out=into(torch.float64)),
            small.clone().remainder_(large),
            small.clone().clamp_(max=large),
            angle[0].float().masked_fill_(small[0] > 0, angle[1]),
            (large + 2**40 + 1).masked_fill_(small < 0, 2.0),
        )

    small = torch.tensor([100, -128, 127], dtype=torch.int8)
    angle = torch.tensor([1e6 + 0.01, 1e7 + 0.3, 1], dtype=torch.float64)
    check(model, small, torch.tensor([300, 256, 130]), angle)


def test_an_out_tensor_is_resized():
    def model(x):
        grown, reused = torch.tensor([]), torch.empty(1)
        torch.add(x, 1, out=grown)
        torch.sum(grown, 0, out=reused)
        torch.cat([x, x], out=reused)
        return grown * 2, reused

    sizes = ({0: torch.export.Dim("rows")},)
    check(model, torch.randn(2, 3), also=[(torch.randn(5, 3),)], dynamic_shapes=sizes)


def resizes_a_view(x):
    whole = torch.zeros(6)
    torch.neg(x, out=whole[:0])
    return whole


def resizes_under_a_view(x):
    whole = torch.zeros(6)
    part = whole[:2]
    torch.neg(x, out=whole)
    return part


@pytest.mark.parametrize("model", [resizes_a_view, resizes_under_a_view])
def test_resizing_shared_memory_is_refused(model):
    with pytest.raises(rushlight.Error, match="it resizes an `out` tensor"):
        rushlight.compile(export(model, torch.randn(2, 3)))


def test_views_in_place():
    def model(x):
        y = x + 1
        row = y[0]
        y.transpose_(0, 1)
        y[1].mul_(2)
        z = (x * 2).t_().unsqueeze_(0).swapaxes_(0, 2).squeeze_(1).swapdims_(0, 1)
        filled = torch.zeros(7, 3).fill_diagonal_(2, wrap=True), (x + 0).fill_diagonal_(5)
        return y, row, z, filled, (x * 3).as_strided_((2, 2), (1, 2), 1)

    check(model, torch.randn(2, 3))


def test_a_buffer_that_is_transposed_by_each_call_is_refused():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turning", torch.randn(3, 3))

        def forward(self, x):
            return x @ self.turning.t_()

    with pytest.raises(rushlight.Error, match="changes the shape of a buffer"):
        rushlight.compile(export(Model(), torch.randn(2, 3)))


def test_foreach():
    def model(x, y, n):
        both, again = [x + 0, y + 0], x + 0
        torch._foreach_mul_(both, [2.0, 0.5])
        torch._foreach_add_(both, [x, y], alpha=3)
        torch._foreach_lerp_(both, [x, y], 0.25)
        torch._foreach_addcdiv_(both, [x, y], torch._foreach_exp([x, y]), [2, 3])
        torch._foreach_add_([again, again], 1)
        torch._foreach_copy_([x], [again])
        return (
            both,
            again,
            torch._foreach_div([x, n], 2),
            torch._foreach_pow(2, [y, n]),
            torch._foreach_maximum([x, n], 1),
            torch._foreach_clamp_max([x, y], [0.5, 0.25]),
            torch._foreach_mul([x, y], x.sum()),
            torch._foreach_norm([x, y], 1),
            torch._foreach_max([x, y]),
        )

    check(model, torch.randn(2, 3), torch.randn(4, dtype=torch.float64), torch.arange(3))


def test_integers_wrap_before_they_are_cast_into_a_wider_out():
    def model(x, mask):
        def into(*shape):
            return torch.empty(shape, dtype=torch.float64)

        return (
            torch.diff(x, n=2, out=into(1)),
            torch.diff(mask, n=2, out=into(1)),
            torch.outer(x, x, out=into(3, 3)),
            torch.kron(x, x, out=into(9)),
            torch.addr(x, x, x, alpha=2, out=into(3, 3)),
            torch.addr(mask, mask, mask, beta=3, alpha=2, out=into(3, 3)),
        )

    check(model, torch.tensor([200, 3, 100], dtype=torch.uint8), torch.tensor([True, False, True]))
