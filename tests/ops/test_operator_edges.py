"""Inputs at the edge of what an operator takes, which only a call can bring."""

import pytest
import torch
import torch.nn.functional as F

import rushlight
from support import check, export, programs

ROWS = ({0: torch.export.Dim("rows")},)


def test_logsumexp_over_nothing():
    def model(x):
        return x.logsumexp(0), x.logsumexp((0, 1), keepdim=True), x.logsumexp(1)

    check(model, torch.randn(3, 2) - 200, also=[(torch.ones(0, 2),)], dynamic_shapes=ROWS)


def test_circular_padding_wraps_only_once():
    def model(x):
        return F.pad(x[None, None], (3, 1), "circular")

    archive = export(model, torch.ones(5), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    for program in programs(archive):
        assert torch.equal(program(torch.arange(3.0)), model(torch.arange(3.0)))
        with pytest.raises(rushlight.Error):
            program(torch.ones(2))


def test_a_last_offset_before_the_end_of_the_indices():
    table, inputs = torch.randn(6, 3), (torch.arange(6), torch.tensor([0, 2, 4]))

    def bags(indices, offsets, mode="mean", weight=table, **options):
        return F.embedding_bag(
            indices, weight, offsets, mode=mode, include_last_offset=True, **options
        )

    def model(*given):
        padded = [bags(*given, mode, padding_idx=0) for mode in ("sum", "mean", "max")]
        return padded, bags(*given, "sum"), bags(*given, "max"), bags(*given, "sum", table.double())

    check(model, *inputs)
    for program in programs(export(lambda indices, offsets: bags(indices, offsets), *inputs)):
        with pytest.raises(rushlight.Error, match="last offset is not the number of indices"):
            program(*inputs)


def test_evenly_spaced_points_are_pytorchs_to_the_bit():
    def model(x):
        ranges = (0, 1, 101), (-1, 1, 224), (0.1, 7.3, 1000), (5, -3.3, 64)
        dtypes = torch.float32, torch.float16, torch.bfloat16
        lines = [torch.linspace(*r, dtype=dtype) for r in ranges for dtype in dtypes]
        return lines, [torch.logspace(*r, base=1.01) for r in ranges], x + 1

    check(model, torch.zeros(1), tolerance=0)
