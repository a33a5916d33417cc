"""The `unique` family, and the searches, at sizes that only a sorting method can afford."""

import pytest
import torch

import rushlight
from support import check, export, programs


def test_each_form_at_dynamic_sizes():
    def model(x):
        both = {"return_inverse": True, "return_counts": True}
        return (
            torch.unique(x, **both),
            torch.unique(x, dim=0, **both),
            torch.unique_consecutive(x, **both),
            torch.unique_consecutive(x, dim=0, **both),
            torch.unique_consecutive(x, dim=2),
            torch._unique(x)[0],
        )

    def rows(count):
        return torch.randint(2, (count, 1, 5)).float() - 0.5

    more = [(rows(200),), (rows(1),), (torch.ones(3, 1, 5),)]
    check(model, rows(6), also=more, dynamic_shapes=({0: torch.export.Dim("rows")},))


def test_a_check_of_all_elements():
    def model(x):
        torch._check_tensor_all(x > 0)
        return x.sqrt(), torch._is_any_true(x > 2)

    check(model, torch.tensor([1.0, 4.0]), also=[(torch.ones(2),)])
    for program in programs(export(model, torch.ones(2))):
        with pytest.raises(rushlight.Error, match="assertion failed"):
            program(torch.tensor([1.0, -1.0]))


def test_searches_among_many():
    """A comparison of each pair would need 40 GB."""

    def model(boundaries, x, rows):
        return (
            torch.bucketize(x, boundaries),
            torch.searchsorted(boundaries, x, right=True),
            torch.searchsorted(rows, rows.flip(0)[:, ::3].contiguous(), right=True),
            torch.isin(x, boundaries[::2]),
            torch.histogram(x[3:], boundaries[::1000].contiguous())[0],
        )

    boundaries = torch.randint(-90_000, 90_000, (100_000,)).float().sort().values
    x = torch.randint(-99_000, 99_000, (100_000,)).float()
    x[:3] = torch.tensor([torch.nan, torch.inf, -0.0])
    check(model, boundaries, x, torch.randint(30, (3, 50)).sort().values)


def test_distances_between_many_points():
    check(lambda x, y: torch.cdist(x, y), torch.randn(1, 40, 64), torch.randn(2, 30, 64))


def test_cosine_similarity_of_every_pair():
    def model(x, y):
        similarity = torch.nn.functional.cosine_similarity
        return (
            similarity(x[:, None], y, -1),
            similarity(x[None], y[:, None], -1),
            similarity(x[None, :, None], torch.stack([y, -y])[:, None], 3),
            similarity(x[:, None, :1], y, -1),
            similarity(x[:, None], y, 1),
        )

    x, y = torch.randn(5, 20), torch.randn(7, 20)
    x[0], x[1, 3], y[2, 4] = 0, torch.nan, torch.inf
    shapes = [{0: torch.export.Dim.AUTO}] * 2
    check(model, x, y, also=[(x[2:3], y[:1])], dynamic_shapes=shapes)
