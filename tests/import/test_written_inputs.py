"""A model that writes to an input has eager's result and effects, or the call is refused."""

import numpy as np
import pytest
import torch

import rushlight
from support import assert_close, both_forms, export

each_library = pytest.mark.parametrize(
    "wrap", [torch.Tensor.numpy, torch.as_tensor], ids=["numpy", "torch"]
)


def double_and_add(a, b):
    return a.mul_(2) + b


@pytest.fixture(scope="module")
def program():
    return rushlight.compile(export(double_and_add, torch.ones(2, 3), torch.ones(2, 3)))


@each_library
def test_a_written_input_may_not_share_memory(program, wrap):
    x = torch.randn(6, 6)
    before, flat = x.clone(), x.view(-1)
    for a, b in [
        (flat[:6].view(2, 3),) * 2,
        (flat[:6].view(2, 3), flat[5:11].view(2, 3)),
        (x[:2, :3], x[1:3, 2:5]),
        (flat[:6].view(2, 3), x[:2, :3]),
        (x[:2, :3], flat[:6].view(2, 3)),
        (flat[:6].view(2, 3), flat[:12].view(torch.float64).view(2, 3)),
    ]:
        for other in (wrap(b), b):
            with pytest.raises(
                rushlight.Error, match="writes to .a., which shares memory with .b."
            ):
                program(wrap(a), other)
    with pytest.raises(rushlight.Error, match="'a', some of whose elements share memory"):
        program(wrap(x[0, :3].expand(2, 3)), wrap(torch.ones(2, 3)))
    assert torch.equal(x, before)


@each_library
def test_inputs_may_lie_side_by_side_or_interleave(program, wrap):
    for split in (
        lambda x: x.view(2, 2, 3),
        lambda x: (x[:, ::2], x[:, 1::2]),
        lambda x: (x.view(4, 3)[:3, :2].T, x.view(4, 3)[3].expand(2, 3)),
    ):
        x = torch.randn(2, 6)
        twin = x.clone()
        assert_close(program(*map(wrap, split(x))), double_and_add(*split(twin)))
        assert torch.equal(x, twin)


@each_library
def test_a_written_input_is_not_converted(wrap):
    def normalize(x):
        y = x.float()
        y /= 255
        return y + 1

    program, x = rushlight.compile(export(normalize, torch.ones(3))), torch.ones(3).double()
    with pytest.raises(rushlight.Error, match="writes to 'x'.* float32, not float64"):
        program(wrap(x))
    assert x.tolist() == [1, 1, 1]


@each_library
@both_forms
def test_a_write_that_depends_on_strides_needs_the_exported_ones(wrap, decompose):
    archive = export(lambda x: x.reshape(-1).add_(1) * 2, torch.ones(2, 3), decompose=decompose)
    program = rushlight.compile(archive)
    dense, strided = torch.ones(2, 3), torch.ones(3, 2).T
    program(wrap(dense))
    with pytest.raises(rushlight.Error, match="'x' in a way that depends on its strides"):
        program(wrap(strided))
    assert (dense.sum(), strided.sum()) == (12, 6)


def test_float32_still_stands_for_bfloat16():
    program = rushlight.compile(export(lambda x: x.mul_(2) + 1, torch.ones(2).bfloat16()))
    x = np.float32([1, 3])
    assert (program(x).tolist(), x.tolist()) == ([3, 7], [2, 6])


def test_a_write_reaches_a_lazy_conjugate():
    x = torch.randn(3, dtype=torch.cfloat)
    program, twin = rushlight.compile(export(lambda x: x.add_(1j) * 2, x)), x.clone()
    assert_close(program(x.conj()), twin.conj().add_(1j) * 2)
    assert_close(x, twin)


@pytest.mark.parametrize("dense", [False, True])
def test_autograd_learns_of_the_write(program, dense):
    weight, x = (
        torch.ones(2, 3, requires_grad=True),
        torch.ones(2, 3) if dense else torch.ones(3, 2).T,
    )
    loss = (weight * x).sum()
    program(x, torch.ones(2, 3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_that_autograd_follows_is_written_only_under_no_grad(program):
    leaf, b = torch.ones(2, 3, requires_grad=True), torch.ones(2, 3)
    for a in (leaf, leaf * 1):
        with pytest.raises(rushlight.Error, match="'a', which requires grad"):
            program(a, b)
    with torch.no_grad():
        program(leaf, b)
    assert torch.equal(leaf, 2 * b)
    with torch.inference_mode():
        made = torch.ones(2, 3)
        program(made, b)
    with pytest.raises(rushlight.Error, match="inference_mode"):
        program(made, b)
    assert torch.equal(made, 2 * b)
