"""Which corner each attention operator's causal mask starts from.

Those of a GPU cannot run here, so they are traced on fake tensors, and held against the masks of
torch.nn.attention.bias, which says what each kernel does.
"""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

from support import assert_close, export, programs

aten = torch.ops.aten


def length_first(op, *arguments):
    return lambda *qkv: (op(*(x.transpose(1, 2) for x in qkv), *arguments)[0].transpose(1, 2),)


def heads_first(op, *arguments):
    return lambda *qkv: op(*qkv, *arguments)


UPPER_LEFT = [
    lambda *qkv: (F.scaled_dot_product_attention(*qkv, is_causal=True),),
    heads_first(aten._scaled_dot_product_flash_attention_for_cpu, 0.0, True),
    heads_first(aten._scaled_dot_product_efficient_attention, None, False, 0.0, True),
    heads_first(aten._scaled_dot_product_cudnn_attention, None, False, 0.0, True),
    length_first(aten._efficient_attention_forward, *[None] * 5, 0.0, 1),
]
LOWER_RIGHT = [
    heads_first(aten._scaled_dot_product_flash_attention, 0.0, True),
    length_first(aten._flash_attention_forward, None, None, 0, 0, 0.0, True, False),
    length_first(aten._efficient_attention_forward, *[None] * 5, 0.0, 2),
]


@pytest.mark.parametrize("lengths", [(3, 9), (1, 5), (4, 4), (6, 2)])
def test_each_overload(lengths):
    qkv = [torch.randn(2, 3, lengths[i], 8) for i in (0, 1, 1)]
    masks = [causal_upper_left] * len(UPPER_LEFT) + [causal_lower_right] * len(LOWER_RIGHT)
    expected = [
        F.scaled_dot_product_attention(*qkv, mask(*lengths)._materialize()) for mask in masks
    ]
    archive = export(lambda *qkv: [attend(*qkv)[0] for attend in UPPER_LEFT + LOWER_RIGHT], *qkv)
    for program in programs(archive):
        assert_close(program(*qkv), expected)
