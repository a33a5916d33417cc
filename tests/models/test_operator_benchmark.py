"""The benchmark of single operators: that it leaves none out, and notices what it must."""

import itertools
import json
import os
import signal

import pytest
import torch

from bench.ops import catalog, checks, exports, report, tables
from bench.ops.__main__ import chosen
from bench.ops.case import Case, Model
from bench.ops.child import Limits, in_child
from bench.ops.data import normal
from bench.ops.measure import measure
from bench.ops.memory import with_peak
from bench.ops.result import MB, Outcome, Result
from bench.ops.row import Row

OPERATORS = catalog.listed_operators()
LIMITS = Limits(seconds=60, memory=256 * MB)


def test_every_operator_has_a_case_or_a_reason():
    assert catalog.left_out(OPERATORS) == [], "add a row to bench/ops/tables"


def test_a_new_operator_is_missed_unless_a_rule_covers_it():
    covered = ["aten.sin_.default", "aten.sin.out", "aten._foreach_sin_.default", "_operator.xor"]
    missed = ["aten.corrcoef.default", "aten.poisson.out", "mylib.swish.default"]
    assert catalog.left_out([*OPERATORS, *covered, *missed]) == missed


def test_every_row_names_an_operator_and_fills_its_schema():
    patterns = {pattern for row in tables.rows(1) for pattern in row.patterns}
    assert [pattern for pattern in patterns if not catalog.matching(OPERATORS, pattern)] == []
    small, large = (catalog.cases(OPERATORS, scale) for scale in (1, 10))
    for one, ten in zip(small, large, strict=True):
        if catalog.library_of(one.operator) == "torch":
            assert repr(one.arguments()) != repr(ten.arguments()), f"{one.name} does not grow"


def test_a_pattern_takes_overloads_and_variants():
    cases = catalog.cases(OPERATORS, 1)
    names = {case.name for case in chosen(cases, ["sum"])}
    assert {"sum", "sum.dim_IntList", "sum/uint8"} <= names and "sum_to_size" not in names
    with pytest.raises(SystemExit, match="no case matches 'summ'"):
        chosen(cases, ["sum", "summ"])


@pytest.mark.parametrize("operator", ["aten.t.default", "aten.alias.default"])
def test_eager_pays_for_a_view_as_we_do(operator):
    model = Model(Case(operator, Row("", normal(3, 4)), 1))
    (output,) = model.eager()()
    assert output.is_contiguous() and output.data_ptr() != model.inputs[0].data_ptr()


def test_a_case_is_right_wrong_or_over_its_limit(tmp_path):
    def result(case, archive_of):
        assert list(exports.export_missing([archive_of], tmp_path)) == []
        return measure(case, exports.archive_path(archive_of, tmp_path), 1, LIMITS)

    sin, cos = (Case(f"aten.{name}.default", Row("", normal(99)), 1) for name in ("sin", "cos"))
    huge = Case("aten.repeat.default", Row("", normal(99), repeats=[10**7]), 1)
    right, wrong, over = result(sin, sin), result(cos, sin), result(sin, huge)
    assert right.outcome == Outcome.RIGHT and right.nodes == {"cpu": ["unary"]} and right.ratio > 0
    assert wrong.outcome == Outcome.WRONG and "output 0 differs" in wrong.note
    assert (over.outcome, over.note) == (Outcome.OVER_LIMIT, "over 256 MB while running")
    rows = json.loads(report.as_json([right, over, wrong], {}))["cases"]
    assert [row["outcome"] for row in rows] == ["wrong", "over limit", "right"]


def test_a_child_that_never_ends_is_stopped():
    def job():
        yield "begun"
        for _ in itertools.count():
            os.getpid()

    assert in_child(job, Limits(1, 256 * MB)) == (["begun"], -signal.SIGXCPU)


def test_a_peak_counts_what_was_freed_and_nothing_earlier():
    def job():
        for size in 64 * MB, 8 * MB, 8 * MB:
            yield with_peak(lambda size=size: len(b"x" * size))[1] / MB

    assert in_child(job)[0] == pytest.approx([64, 8, 8], abs=2)


def test_the_targets():
    def result(ms, megabytes):
        figures = {"ms": ms, "eager_ms": 8, "peak_bytes": megabytes * MB, "eager_peak_bytes": MB}
        return Result("sin", "aten.sin.default", 1, Outcome.RIGHT, **figures)

    assert result(10, 18).meets_targets
    assert result(11, 18).is_slow and result(10, 19).is_large


@pytest.mark.parametrize(
    "ours",
    [[1.0, 2.1, torch.nan], [1.0, 2.0, 3.0], [1.0, torch.inf, torch.nan], [[1.0, 2.0, torch.nan]]],
)
def test_a_difference_is_noticed(ours):
    expected = [torch.tensor([1.0, 2.0, torch.nan])]
    assert checks.difference([expected[0] + 1e-6], expected, checks.VALUES) == ""
    assert checks.difference([torch.tensor(ours)], expected, checks.VALUES)
