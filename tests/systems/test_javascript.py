"""The JavaScript package in Node and in Chromium, and the page of examples/web."""

import base64
import math
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
import torch
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from torch.export import Dim

import rushlight
from bench.browser import chromium, evaluate, serve
from compat.golden import GOLDEN, PLUGINS, recorded_calls
from examples.plugins import swish
from support import BUILD, ROOT, assert_close, cli, export

pytestmark = pytest.mark.systems
FOLDERS = {"wasm": BUILD / "wasm", "web": BUILD / "web", "compat": ROOT / "tests/compat"}


def test_the_modules_are_small():
    sizes = [path.stat().st_size for path in (BUILD / "wasm").glob("*.wasm")]
    assert len(sizes) == 2 and max(sizes) < 1_500_000


def test_the_packed_package_in_node(tmp_path):
    packing = "npm", "pack", "--offline", "--no-update-notifier", BUILD / "wasm"
    subprocess.run(packing, cwd=tmp_path, check=True, capture_output=True)
    with tarfile.open(next(tmp_path.glob("*.tgz"))) as archive:
        archive.extractall(tmp_path / "node_modules", filter="data")
    (tmp_path / "node_modules/package").rename(tmp_path / "node_modules/rushlight")
    for path in (
        BUILD / "web/digits.rush",
        ROOT / "examples/digits/digits.npy",
        ROOT / "tests/systems/package.test.mjs",
    ):
        shutil.copy(path, tmp_path)

    def outer(x):
        products = x[:, None] * x
        return products.cumsum(0).cumsum(1).T + products.flip(0).cumsum(1)

    rushlight.compile(export(outer, torch.ones(4), dynamic_shapes=({0: Dim.DYNAMIC},))).save(
        tmp_path / "outer.rush"
    )
    rushlight.compile(export(outer, torch.ones(40000))).save(tmp_path / "wide.rush")
    with open(tmp_path / "huge.rush", "wb") as file:
        file.truncate(3 << 30)
    swish.export(swish.Model().eval(), tmp_path / "swish.pt2")
    cli("compile", "swish.pt2", "-o", "swish.rush", "--plugin", BUILD / "libswish.so", cwd=tmp_path)
    done = subprocess.run(
        ["node", "package.test.mjs"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


RUN_CALLS = """
    const { load } = await import("/wasm/rushlight.mjs");
    const [path, relaxedSimd, calls] = args;
    const customOps = { "golden::twice": ([x], [y]) => y.data.set(x.data.map((v) => 2 * v)) };
    const program = await load(path, { threads: 2, relaxedSimd, customOps }), results = [];
    for (const call of calls) {
        const inputs = call.map(([kind, text, shape]) => {
            const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
            return { data: new window[kind](bytes.buffer), shape };
        });
        results.push((await program.run(inputs)).map(({ data, dtype, shape }) => {
            const bytes = new Uint8Array(data.buffer);
            const letters = Array.from(bytes, (byte) => String.fromCharCode(byte));
            return [btoa(letters.join("")), dtype, shape];
        }));
    }
    program.close();
    return [program.threads, program.relaxedSimd, results];
"""


def encoded(array):
    odd = {"int64": "BigInt64", "bool": "Uint8", "float16": "Uint16", "complex64": "Float32"}
    kind = odd.get(array.dtype.name, array.dtype.name.title())
    return f"{kind}Array", base64.b64encode(array.tobytes()).decode(), array.shape


@pytest.mark.parametrize(("isolated", "relaxed"), [(True, True), (False, True), (True, False)])
def test_the_golden_files_in_chromium(browser, isolated, relaxed):
    with serve(FOLDERS, isolated) as site:
        browser.get(f"{site}/wasm/")
        for path in (path for path in GOLDEN if path.stem not in (*PLUGINS, "methods")):
            print(path)
            calls = list(recorded_calls(path))
            inputs = [[encoded(x) for x in call[0]] for call in calls]
            address = f"/compat/{path.parent.name}/{path.name}"
            *facts, results = evaluate(browser, RUN_CALLS, address, relaxed, inputs)
            assert facts == [1 + isolated, relaxed]
            for (_, expected), outputs in zip(calls, results, strict=True):
                arrays = [
                    np.frombuffer(bytearray(base64.b64decode(text)), dtype).reshape(shape)
                    for text, dtype, shape in outputs
                ]
                assert_close(arrays, expected)


def arc(x, y, across, down, start, end):
    angles = np.radians(np.linspace(start, end, 9))
    return [(x + across * math.cos(angle), y - down * math.sin(angle)) for angle in angles]


STROKES = {
    "0": [arc(0, 0, 55, 95, 90, 450)],
    "1": [[(40, -50), (40, 30)]],
    "3": [arc(0, -45, 50, 45, 150, -90) + arc(0, 48, 55, 48, 90, -150)],
    "4": [[(-10, -90), (-60, 25), (60, 25)], [(30, -40), (20, 95)]],
    "7": [[(-55, -90), (55, -90), (-15, 95)], [(-35, 5), (55, 5)]],
}


def test_the_page_reads_what_is_drawn(browser):
    with serve(FOLDERS, isolated=False) as site:
        browser.get_log("browser")
        browser.set_window_size(800, 800)
        browser.get(f"{site}/web/")
        pad, digit, status, clear = (
            browser.find_element(By.ID, name) for name in ("pad", "digit", "status", "clear")
        )
        for expected, strokes in STROKES.items():
            clear.click()
            WebDriverWait(browser, 30).until(lambda _: status.text == "Ready")
            pen = ActionChains(browser, duration=0)
            for first, *rest in strokes:
                pen.move_to_element_with_offset(pad, *first).click_and_hold()
                for point in rest:
                    pen.move_to_element_with_offset(pad, *point)
                pen.release()
            pen.perform()
            assert digit.text == expected
        browser.save_screenshot(BUILD / "web.png")
        assert browser.get_log("browser") == []
