"""`explain --html`, in headless Chromium."""

import itertools
import json

import numpy as np
import pytest
import torch
from selenium.webdriver.common.by import By
from torch import nn

from bench.browser import chromium
from recorded_graph import Graph
from support import cli, export

MARKUP = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


@pytest.fixture
def open_page(browser, tmp_path):
    def open_(archive, x, *options):
        (tmp_path / "model.pt2").write_bytes(archive)
        np.savez(tmp_path / "x.npz", x)
        cli("explain", "model.pt2", *options, "--html", "page.html", cwd=tmp_path)
        browser.get((tmp_path / "page.html").as_uri())
        return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)

    yield open_
    assert browser.get_log("browser") == []


def texts(elements):
    return [element.get_attribute("textContent") for element in elements]


class RunningTotal(nn.Module):
    def forward(self, x):
        return x.logcumsumexp(1)


def network():
    model = nn.Sequential()
    model.add_module("body", nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32)))
    model.add_module(MARKUP, RunningTotal())
    return model


def test_the_graph_folds_by_module_and_names_stay_text(open_page):
    x = torch.randn(4, 32)
    find = open_page(export(network(), x), x)
    assert texts(find("#graph title")) == ["body", MARKUP]
    assert find("img") == []
    assert len({share.get_attribute("fill") for share in find("#graph rect[fill]")}) == 2

    find("#graph .fold")[0].click()
    assert texts(find("#graph title")) == ["0", "1", "2"]
    assert len(find("#graph path")) == 2

    layer, operator, source, backend, _ = texts(find("#refusals td"))
    assert (layer, operator, backend) == (MARKUP, "aten.logcumsumexp.default", "cpu")
    assert source.startswith("test_page.py:")
    find("#refusals button")[0].click()
    assert texts(find("#graph .chosen title")) == [MARKUP]
    assert "cpu refused it" in find("#details")[0].text


def test_times_noise_and_memory(open_page):
    x = torch.randn(4, 32)
    options = "x.npz", "--quantize", "dynamic", "--float", "model.pt2"
    find = open_page(export(network(), x), x, *options)
    assert {"body.0", "body.2"} <= set(texts(find("#noise button")))
    find("#filter")[0].send_keys("BODY.2")
    assert set(texts(find("#times td button"))) == {"body.2"}

    plan = json.loads(texts(find("#memory-data"))[0])["memory"]
    assert 0 < len(plan["tensors"]) == len(find("#memory rect"))
    for tensor in plan["tensors"]:
        assert tensor["offset"] + tensor["bytes"] <= plan["arena_bytes"]
        assert tensor["first"] <= tensor["last"] < plan["steps"]


def test_five_thousand_nodes_draw_a_screenful_at_a_time(open_page):
    graph = Graph()
    x = graph.input(torch.ones(2, 3))
    for _ in range(2500):
        x = graph.call(
            torch.ops.aten.logcumsumexp.default, graph.call(torch.ops.aten.cos.default, x), 1
        )
    graph.outputs.append(x)
    find = open_page(graph.archive(), torch.ones(2, 3))
    assert len(find("#graph g")) == 50
    assert "2,500 rows" in find("#refusals > button")[0].text
    find("#filter")[0].send_keys("step_v5000")
    find("#refusals td button")[0].click()
    assert len(find("#graph g")) == 100
    assert texts(find("#graph .chosen title")) == ["step_v5000"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.pt2 --html model.pt2", "would overwrite"),
        ("model.pt2 --html page.html --json", "not both"),
        ("model.pt2 --html page.html --float model.pt2", "needs real inputs"),
    ],
)
def test_misuse(tmp_path, line, message):
    (tmp_path / "model.pt2").write_bytes(b"kept")
    assert message in cli("explain", *line.split(), cwd=tmp_path, status=2).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"kept"]


def test_tensors_that_live_together_are_drawn_apart(open_page):
    """The kernels run out of the nodes' order, and an output is copied to the caller."""
    first, second = (torch.nn.Linear(64, 64) for _ in range(2))

    def model(x):
        y = first(x).cumsum(0)
        early, late = second(y), y.sin().cumsum(1).cumsum(0)
        return (y.cos().cumsum(1) * (early.relu().cumsum(0) + late)).cumsum(1).sum(0), y.t()

    x = torch.randn(32, 64)
    find = open_page(export(model, x), x, "x.npz")
    tensors = json.loads(texts(find("#memory-data"))[0])["memory"]["tensors"]
    assert len(tensors) > 5
    for a, b in itertools.combinations(tensors, 2):
        together = a["first"] < b["last"] and b["first"] < a["last"]
        low, high = sorted((a, b), key=lambda tensor: tensor["offset"])
        assert not together or low["offset"] + low["bytes"] <= high["offset"]
