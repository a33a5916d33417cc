"""Who takes which node, and what the host does around a plug-in with a device of its own."""

import pytest
import torch
from torch import nn

import rushlight
from support import assert_close, cli, explain, export


def layout(program):
    return [(part["backend"], len(part["nodes"])) for part in explain(program)["partitions"]]


def reasons(program):
    return {(refusal["op"], refusal["reason"]) for refusal in explain(program)["refusals"]}


def arithmetic(x, y):
    """Eight nodes that the toy backend takes: enough to pay for a boundary."""
    for _ in range(4):
        x = x * y + y
    return x


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.second = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())

    def forward(self, x):
        return self.first(x) + self.second(x)


@pytest.fixture(scope="module")
def blocks():
    model, x = Blocks(), torch.randn(3, 4)
    return export(model, x), x, model(x)


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("first", [("reference", 2), ("cpu", 3)]),
        ("*.1", [("cpu", 2), ("reference", 2), ("cpu", 1)]),
        ("aten.linear", [("reference", 2), ("cpu", 3)]),
        ("aten.sig*", [("cpu", 3), ("reference", 1), ("cpu", 1)]),
    ],
)
def test_excluded_nodes_fall_back_in_as_few_partitions_as_can_be(blocks, glob, expected):
    archive, x, wanted = blocks
    program = rushlight.compile(archive, exclude=[glob])
    assert layout(program) == expected
    assert {reason for _, reason in reasons(program)} == {f"excluded by `{glob}`"}
    assert_close(program(x), wanted)


def test_a_node_that_is_widened_for_cpu_is_refused_once():
    archive = export(lambda x: x.softmax(0), torch.ones(3).half())
    with pytest.warns(UserWarning, match="`toy` takes none of the model; for instance aten.soft"):
        program = rushlight.compile(archive, backend="toy")
    assert layout(program) == [("cpu", 3)]
    assert len(explain(program)["refusals"]) == 1


def test_a_glob_that_matches_nothing_is_a_warning(blocks):
    with pytest.warns(UserWarning, match="`frist` excludes nothing"):
        rushlight.compile(blocks[0], exclude=["frist"])


def test_no_fallback_lists_every_refusal(blocks):
    with pytest.raises(rushlight.Error, match="`toy` refuses 4 nodes") as error:
        rushlight.compile(blocks[0], backend="toy", no_fallback=True)
    assert "aten.tanh.default in first.1 (test_partitions.py:" in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tpu"}, "the backend `tpu` is not built in"),
        ({"backend": "../toy"}, "not the name of a backend"),
        ({"target": "z80"}, "the target `z80` is not a known CPU"),
    ],
)
def test_wrong_options_are_named(blocks, options, message):
    with pytest.raises(rushlight.Error, match=message):
        rushlight.compile(blocks[0], **options)


def test_a_small_partition_is_not_worth_a_costly_boundary():
    def model(x, y):
        return (arithmetic(x, y).sin() + y).cos()

    x, y = torch.rand(2, 3, 5)
    program = rushlight.compile(export(model, x, y), backend="toy")
    assert layout(program) == [("toy", 8), ("cpu", 3)]
    assert ("aten.add.Tensor", "its partition is too small to pay for its boundary") in reasons(
        program
    )
    assert_close(program(x, y), model(x, y))


def test_the_host_goes_first_so_that_a_costly_backend_is_entered_once():
    def model(x, y):
        return arithmetic(arithmetic(x, x), y.sin().logcumsumexp(0).cos())

    x, y = torch.rand(2, 3, 5) / 2
    program = rushlight.compile(export(model, x, y), backend="toy")
    assert layout(program) == [("cpu", 1), ("reference", 1), ("cpu", 1), ("toy", 16)]
    assert_close(program(x, y), model(x, y))


class Streaming(nn.Module):
    """Both backends read both states; the toy replaces one, and writes into the other."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, 3))
        self.register_buffer("cache", torch.zeros(4, 3))

    def forward(self, x, rows):
        before = self.total.sin() + self.cache.cos()
        self.total.copy_(arithmetic(self.total + before, x))
        self.cache[:2] = rows * rows
        return self.cache.exp(), self.total, self.total.tanh()


def test_state_lives_on_the_device_and_is_read_from_the_host(tmp_path):
    eager = Streaming()
    calls = [(torch.rand(4, 3) / 2, torch.rand(2, 3)) for _ in range(4)]
    rushlight.compile(export(eager, *calls[0]), backend="toy").save(tmp_path / "model.rush")
    program = rushlight.load(tmp_path / "model.rush")
    on_toy = [part for part in explain(program)["partitions"] if part["backend"] == "toy"]
    assert "slice_put" in {node["core"] for part in on_toy for node in part["nodes"]}

    for call in calls:
        assert_close(program(*call), eager(*call))
    assert_close(program.state["cache"], eager.cache)
    program.state["total"] = eager.total.normal_()
    assert_close(program(*calls[0]), eager(*calls[0]))
    program.reset()
    assert_close(program(*calls[1]), Streaming()(*calls[1]))
    assert "toy" in cli("explain", tmp_path / "model.rush").stdout
