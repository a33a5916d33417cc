"""Attention over a long cache that is partly in use."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import rushlight
from support import assert_close, check, export, programs

SLOTS = 600


def attend(q, k, v, mask=None):
    return scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def operands(queries, width=64, v_width=64):
    sizes = (6, queries, width), (2, SLOTS, width), (2, SLOTS, v_width)
    return tuple(torch.randn(2, *size) for size in sizes)


def in_use(*counts):
    """A mask for each sequence, with some holes."""
    mask = torch.arange(SLOTS) < torch.tensor(counts).view(-1, 1, 1, 1)
    return mask & (torch.arange(SLOTS) % 150 < 80)


@pytest.mark.parametrize("hidden", [None, -torch.inf, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("queries", [1, 3, 40])
def test_any_part_of_the_cache(queries, hidden):
    masks = [in_use(*counts) for counts in [(1, 64), (65, SLOTS), (0, 333)]]
    masks = [mask.repeat(1, 6, queries, 1) for mask in masks]
    masks[0][0, 4, -1, 500] = True
    if hidden:
        masks = [torch.randn(mask.shape).masked_fill(~mask, hidden) for mask in masks]
    qkv = operands(queries)
    check(attend, *qkv, masks[0], also=[(*qkv, mask) for mask in masks[1:]], threads=3)


@pytest.mark.parametrize("widths", [(16, 80), (128, 144), (10, 6)])
def test_one_query_of_any_width_without_a_mask(widths):
    check(attend, *operands(1, *widths))


def test_one_query_does_not_depend_on_the_threads():
    inputs = (*operands(1), in_use(200, 590))
    archive = export(attend, *inputs)
    for one, many in zip(programs(archive), programs(archive, threads=5), strict=True):
        assert_close(many(*inputs), one(*inputs), 0)


@pytest.mark.parametrize("queries", [1, 40])
def test_cpu_does_not_read_the_unused_slots(queries):
    q, k, v = operands(queries)
    mask = in_use(70, 70)
    expected = attend(q, k, v, mask)
    k[:, :, 70:] = v[:, :, 70:] = torch.nan
    assert_close(rushlight.compile(export(attend, q, k, v, mask))(q, k, v, mask), expected)
