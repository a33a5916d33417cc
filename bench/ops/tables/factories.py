"""Operators that make a tensor from sizes, or at random."""

from collections.abc import Iterator

from ..checks import DISTRIBUTION, SHAPE
from ..data import grown, normal, uniform
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    size, count, side = [256 * n, 768], 200_000 * n, grown(512, n)
    x = normal(*size)
    yield Row(
        "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
        x,
        size=size,
        stride=[768, 1],
        physical_layout=[0, 1],
        check=SHAPE,
    )
    yield Row("zero zeros zeros_like ones ones_like full full_like fill", x, size=size, value=2.0)
    yield Row("new_zeros new_ones new_full", x, size=size)
    yield Row("arange", start=0, end=count)
    yield Row("linspace logspace", start=0.0, end=2.0, steps=count)
    yield Row("eye tril_indices triu_indices", n=side, m=side, row=side, col=side)
    yield Row("*_window", window_length=4096 * n)
    yield Row("fft_fftfreq fft_rfftfreq", n=4096 * n)

    yield Row(
        "rand rand_like randn randn_like randint randint_like random randperm",
        x,
        size=size,
        low=0,
        high=1000,
        to=1000,
        n=count,
        check=DISTRIBUTION,
    )
    chances = uniform(0.1, 0.5, *size)
    yield Row("bernoulli geometric", chances, scalar=0.3, check=DISTRIBUTION)
    yield Row(
        "normal normal_functional uniform cauchy exponential log_normal",
        chances,
        size=size,
        check=DISTRIBUTION,
    )
    # A few draws say nothing of a distribution, so only the variant with many is held to it.
    yield Row("multinomial", uniform(0, 1, 4 * n, 50_000), num_samples=1, check=SHAPE)
    yield Row(
        "multinomial /replacement",
        uniform(0, 1, 1000),
        num_samples=20_000 * n,
        replacement=True,
        check=DISTRIBUTION,
    )
