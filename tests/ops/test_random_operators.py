"""Random operators cannot match PyTorch's numbers, so they are held to their distributions."""

import torch
from torch.distributions import Cauchy, Exponential, LogNormal, Normal, Uniform

from support import export, programs

COUNT = 20_000


def distance(sample, distribution):
    """Kolmogorov-Smirnov, scaled so that a true sample passes 2.5 once in 100,000 times."""
    levels = distribution.cdf(sample.double().sort().values)
    return (levels - torch.arange(1, COUNT + 1) / COUNT).abs().max() * COUNT**0.5


def assert_shares(sample, expected):
    shares = sample.long().bincount(minlength=len(expected)) / len(sample)
    expected = torch.tensor(expected)
    assert ((shares - expected).abs() <= 5 * (expected / len(sample)).sqrt()).all(), shares


def test_continuous_distributions():
    def model(x):
        filled = x.clone().uniform_(-2, 3), x.clone().normal_(1, 4), x.clone().exponential_(2)
        filled += x.clone().cauchy_(1, 2), x.clone().log_normal_(-1, 0.5)
        return torch.rand(COUNT), torch.randn_like(x), torch.normal(x + 5, 0.5), *filled

    laws = Uniform(0, 1), Normal(0, 1), Normal(5, 0.5), Uniform(-2, 3), Normal(1, 4), Exponential(2)
    laws += Cauchy(1, 2), LogNormal(-1, 0.5)
    x = torch.zeros(COUNT)
    for program in programs(export(model, x)):
        for sample, law in zip(program(x), laws, strict=True):
            assert distance(sample, law) < 2.5, law


def test_discrete_distributions():
    def model(p):
        first = torch.multinomial(p.expand(COUNT, 4), 2)[:, 0]
        coins = torch.bernoulli(p[0].expand(COUNT))
        filled = coins.clone().geometric_(0.25).clamp(max=3), coins.clone().random_(2)
        return (
            first,
            torch.multinomial(p, COUNT, True),
            coins,
            torch.randint(1, 3, (COUNT,)),
            *filled,
        )

    p = [0.2, 0.0, 0.5, 0.3]
    for program in programs(export(model, torch.tensor(p))):
        laws = p, p, [0.8, 0.2], [0, 0.5, 0.5], [0, 0.25, 0.1875, 0.5625], [0.5, 0.5]
        for sample, law in zip(program(torch.tensor(p)), laws, strict=True):
            assert_shares(sample, law)


def test_each_draw_is_new():
    def model(x):
        return torch.rand_like(x), torch.rand_like(x), torch.randperm(COUNT)

    x = torch.zeros(COUNT, dtype=torch.bfloat16)
    for program in programs(export(model, x)):
        (first, twin, order), later = program(x), program(x)
        assert first.max() < 1
        assert torch.equal(order.sort().values, torch.arange(COUNT))
        for a, b in (first, twin), (first, later[0]), (order, later[2]):
            assert torch.stack([a, b]).double().corrcoef()[0, 1].abs() < 5 / COUNT**0.5


def test_a_generator_of_none():
    def model(x):
        draws = [draw(COUNT, generator=None) for draw in (torch.rand, torch.randn, torch.randperm)]
        return *draws, torch.randint(1, 3, (COUNT,), generator=None), x

    for program in programs(export(model, torch.zeros(1))):
        uniform, normal, order, integers, _ = program(torch.zeros(1))
        assert distance(uniform, Uniform(0, 1)) < 2.5
        assert distance(normal, Normal(0, 1)) < 2.5
        assert torch.equal(order.sort().values, torch.arange(COUNT))
        assert_shares(integers, [0, 0.5, 0.5])
