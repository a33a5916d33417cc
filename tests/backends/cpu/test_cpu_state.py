"""The CPU backend updates state in place, and no reader can tell."""

import json
import random

import numpy as np
import pytest
import torch

import rushlight
from support import assert_close, check, cli, export


class Stateful(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("a", torch.arange(96.0).view(2, 6, 8))
        self.register_buffer("b", -torch.arange(96.0).view(2, 6, 8))

    def forward(self, x, at):
        return self.step(self, x, at)


def appends(m, x, at):
    m.a.index_copy_(1, at, x)
    m.b[:, 2:3] = x
    return m.a.sum(1) + m.b.sum(1)


def appends_through_views(m, x, at):
    m.a[0][at] = x[0]
    first = m.a[0].sum(0)
    m.a[1][at] = x[1] + first
    return m.a[1].sum(0)


def reads_the_old_state_last(m, x, at):
    new = m.a.index_copy(1, at, x)
    result = new.sum(1) + m.a.amax(1)
    m.a.copy_(new)
    return result


def reads_both_at_once(m, x, at):
    new = m.a.index_copy(1, at, x)
    result = new - m.a
    m.a.copy_(new)
    return result


def returns_the_old_state(m, x, at):
    old = m.a.mT.clone()
    m.a[:, at] = x
    return old


def shifts(m, x, at):
    m.a[:, 1:] = m.a[:, :-1].clone()
    m.a[:, at] = x
    return m.a * 1


def swaps(m, x, at):
    old = m.a.clone()
    m.a.copy_(m.b)
    m.b.copy_(old)
    return m.a[:, at] + x


def writes_to_a_broadcast(m, x, at):
    m.a.copy_((x + 1).expand(2, 6, 8).index_copy(1, at, x))
    return m.a + m.b


IN_PLACE = [appends, appends_through_views, reads_the_old_state_last]
OTHERS = [reads_both_at_once, returns_the_old_state, shifts, swaps, writes_to_a_broadcast]
CALLS = [(torch.full((2, 1, 8), 100.0 + at), torch.tensor([at])) for at in (1, 4, 0)]


@pytest.mark.parametrize("step", IN_PLACE + OTHERS)
def test_state_matches_pytorch(step):
    check(Stateful(step), *CALLS[0], also=CALLS[1:])


def random_step(seed):
    """Writes through views of the state, among reads of its old and new elements."""

    def step(m, x, at):
        rng = random.Random(seed)
        kept, results = [m.a.clone()], []
        for _ in range(6):
            target = rng.choice([m.a, m.a, m.b])
            part = rng.choice([target, target[1], target[:, :, 2:], target.mT, target[:, :5]])
            source = rng.choice([*kept, m.b]).flatten()[-part.shape[-1] :].clone()
            match rng.randrange(5):
                case 0:
                    part[..., at, :] = source
                case 1:
                    part[..., 1:3, :] = source + x.sum()
                case 2:
                    part.index_add_(-1, at, part[..., :1].clone())
                case 3:
                    part.mul_(0.5)
                case 4:
                    results.append(part.index_fill(-2, at, 7))
            kept.append(rng.choice([m.a, m.b, m.a.mT]).clone())
            results.append(rng.choice(kept).sum(1))
        return *results, rng.choice(kept)

    return step


@pytest.mark.parametrize("seed", range(6))
def test_random_writes_match_pytorch(seed):
    check(Stateful(random_step(seed)), *CALLS[0], also=CALLS[1:])


@pytest.mark.parametrize("step", IN_PLACE)
def test_state_is_not_copied(step, tmp_path):
    (tmp_path / "m.pt2").write_bytes(export(Stateful(step), *CALLS[0]))
    np.savez(tmp_path / "in.npz", *CALLS[0])
    report = cli("bench", tmp_path / "m.pt2", tmp_path / "in.npz", "--profile", "--json")
    layers = json.loads(report.stdout)["layers"]
    assert [layer for layer in layers if layer["kernel"] == "copy" and not layer["op"]] == []


def test_a_bad_index_leaves_the_state_as_it_was():
    model = Stateful(reads_the_old_state_last)
    x = torch.ones(2, 2, 8)
    program = rushlight.compile(export(model, x, torch.tensor([0, 1])))
    with pytest.raises(rushlight.Error, match="index 6 is out of range"):
        program(x, torch.tensor([0, 6]))
    assert_close(program.state["a"], model.a)
