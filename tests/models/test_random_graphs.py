"""Holds random graphs against PyTorch. `make random-graphs` runs 5,000."""

import contextlib
import copy
import itertools
import math
import random

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import rushlight
from random_graphs import generate
from random_variants import EXAMPLE, Dynamic, Writing, resized
from support import assert_close, export, programs

# The graphs have unread inputs, and patterns that exclude a node that folding has removed.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pytest_generate_tests(metafunc):
    # For every so many plain graphs, there is one of each other kind.
    rarity = {
        test_random_graph: 1,
        test_an_outlier_moves_only_what_depends_on_it: 4,
        test_writes_through_views: 4,
        test_dynamic_sizes_of_0_and_1: 50,
    }
    if metafunc.function in rarity:
        count = metafunc.config.getoption("--graphs") // rarity[metafunc.function]
        metafunc.parametrize("seed", range(count))


def flush_to_zero(results):
    """PyTorch rounds gelu(-8.4) to 0, and an output of zeros leaves no room for the true -2e-16."""
    return tree_map(lambda t: t.hardshrink(1e-12) if t.is_floating_point() else t, results)


def check_graph(graph, archive, calls, options):
    print(graph, options, sep="\n")
    expected = flush_to_zero(graph.run(calls))
    for program in programs(archive, **options):
        results = [[*program(*inputs), *inputs] for inputs in copy.deepcopy(calls)]
        assert_close(flush_to_zero(results), expected)


def test_random_graph(seed):
    graph, calls, options = generate(seed)
    check_graph(graph, graph.archive(), calls, options)


@pytest.mark.parametrize("seed", range(1_000_000, 1_000_008))
def test_random_graph_as_pytorch_exports_and_decomposes_it(seed):
    graph, calls, _ = generate(seed)
    archive = export(graph.module(), *calls[0], decompose=True)
    check_graph(graph, archive, calls, {})


def test_an_outlier_moves_only_what_depends_on_it(seed):
    graph, calls, options = generate(2_000_000 + seed)
    print(graph, options, sep="\n")
    chance = random.Random(seed)
    place, outlier = chance.randrange(calls[0][0].numel()), chance.choice([65535, -9999, 1e20])

    def holding(value):
        changed = copy.deepcopy(calls)
        changed[0][0].view(-1)[place] = value
        return changed

    # A NaN shows where the element goes, except through comparisons. Large values show that.
    probes = math.nan, outlier, math.copysign(1e4, outlier)
    plain, *moved = (
        tree_leaves(flush_to_zero(graph.run(given))) for given in (calls, *map(holding, probes))
    )
    apart = [(a == b) & (a == c) & (a == d) for a, b, c, d in zip(plain, *moved, strict=True)]
    for program in programs(graph.archive(), **options):
        got = tree_leaves(flush_to_zero([[*program(*call), *call] for call in holding(outlier)]))
        for mask, actual, expected in zip(apart, got, plain, strict=True):
            if expected.is_floating_point():
                assert_close(actual.where(mask, expected), expected)


def test_writes_through_views(seed):
    graph, calls, options = generate(3_000_000 + seed, Writing)
    check_graph(graph, graph.archive(), calls, options)


# The last is of a size that export took for fixed, as that of x[:2].
CAUSES = "`squeeze`", "makes no copy", "where the model has"


def test_dynamic_sizes_of_0_and_1(seed):
    graph, calls, _ = generate(4_000_000 + seed, Dynamic)
    print(graph)
    dynamic = tuple(
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(x.shape) if size in EXAMPLE}
        for x in calls[0]
    )
    exported = torch.export.export(
        graph.module(), tuple(copy.deepcopy(calls[0])), dynamic_shapes=(dynamic,)
    )
    cases = []
    for sizes in [EXAMPLE, *itertools.product((0, 1, 10), (0, 1, 18))]:
        inputs = [torch.randn(resized(x.shape, sizes)) for x in calls[0]]
        with contextlib.suppress(RuntimeError, IndexError, ValueError):  # eager cannot either
            cases.append((sizes, inputs, flush_to_zero(graph.run([inputs])[0])))
    for program in programs(exported):
        for sizes, inputs, expected in copy.deepcopy(cases):
            print(sizes)
            program.reset()
            try:
                results = [*program(*inputs), *inputs]
            except rushlight.Error as error:
                assert sizes != EXAMPLE
                # Either the error names the cause, or PyTorch cannot run its export here either.
                if not any(cause in str(error) for cause in CAUSES):
                    with pytest.raises((AssertionError, RuntimeError, IndexError, ArithmeticError)):
                        assert_close(exported.module()(*inputs), expected[: -len(inputs)])
            else:
                assert_close(flush_to_zero(results), expected)
