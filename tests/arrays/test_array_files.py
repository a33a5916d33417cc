"""Inputs and outputs as .npy and .npz files, in the forms that users really save."""

import copy
import io
import zipfile

import numpy as np
import pytest
import torch

from support import cli, export

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5
IDS = np.array([3, -1, 2**31 - 1])


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """A model that gives back its inputs, x and ids."""
    path = tmp_path_factory.mktemp("echo") / "echo.pt2"
    path.write_bytes(export(lambda x, ids: (x * 1, ids * 1), torch.tensor(X), torch.tensor(IDS)))
    return path


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("ids.npy", IDS)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


def assert_echoes(echo, *arguments, x=X, ids=IDS):
    cli("run", echo, *arguments, "-o", "out.npz")
    for got, expected in zip(np.load("out.npz").values(), (x, ids), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", ">f2", "i1", ">i2", ">i8"])
def test_any_order_format_and_type(echo, tmp_path, version, order, dtype):
    (tmp_path / "x.npy").write_bytes(npy(X.astype(dtype, order=order), version))
    assert_echoes(echo, "x.npy", "ids.npy")


@pytest.mark.parametrize("dtype", ["?", "u1", ">u2", "<i4", ">i4", ">u4", "<u8", "<f8"])
def test_integers_that_fit_are_converted(echo, dtype):
    np.save("ids.npy", np.array([1, 0, 1], dtype))
    assert_echoes(echo, "x.npy", "ids.npy", ids=np.array([1, 0, 1]))


def test_by_name_and_by_position(echo):
    np.savez("named.npz", ids=IDS, x=X)
    np.savez("ordered.npz", X, IDS)
    np.savez_compressed("compressed.npz", X, ids=IDS)
    np.save("seed=1.npy", X)
    for line in [
        "named.npz",
        "ordered.npz",
        "compressed.npz",
        "ids=ids.npy x=x.npy",
        "ids.npy x=x.npy",
        "seed=1.npy ids.npy",
    ]:
        assert_echoes(echo, *line.split())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_form_that_numpy_gives_a_file_of_over_2_gib(echo, save, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    save("large.npz", X, IDS)
    assert_echoes(echo, "large.npz")


def test_every_type_and_rank_comes_back(tmp_path):
    names = ["f4", "f8", "f2", "?", "i1", "u1", "i2", "i4", "i8", "c8"]
    arrays = [np.arange(6).reshape(3, 2).astype(name) for name in names]
    arrays += [np.array(7, np.float32), np.zeros((2, 0), np.float32), np.ones((1,) * 12, np.int64)]
    tensors = [*map(torch.tensor, arrays), torch.ones(2, dtype=torch.bfloat16)]
    (tmp_path / "all.pt2").write_bytes(export(lambda xs: [x.clone() for x in xs], tensors))
    np.savez("all.npz", *arrays, np.float32([1.5, 1 + 2**-9]))
    cli("run", "all.pt2", "all.npz", "-o", "out.npz")
    rounded = np.float32([1.5, 1])  # NumPy has no bfloat16
    for got, expected in zip(np.load("out.npz").values(), [*arrays, rounded], strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def zipped(**files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


def listed_thrice(contents):
    """A zip file whose directory has three entries for the same bytes."""
    with zipfile.ZipFile(stream := io.BytesIO(contents), "a") as file:
        for name in ("y.npy", "z.npy"):
            file.filelist.append(copy.copy(file.filelist[0]))
            file.filelist[-1].filename = name
        file.comment = b"has it write the directory again"
    return stream.getvalue()


GOOD_NPZ = zipped(**{"x.npy": npy(X)})
BAD_X = {
    "empty": (b"", "bad.npy is empty"),
    "image": (b"\xff\xd8\xff\xe0JFIF", "`x` does not take a picture"),
    "other": (b"GIF89a", "not a .npy or .npz file"),
    "cut": (npy(X)[:-1], "cut short"),
    "cut header": (npy(X)[:30], "cut short"),
    "huge": (npy(X).replace(b"(2, 3, 4), }" + b" " * 18, b"(" + b"9" * 26 + b",)}"), "2^40"),
    "huge and empty": (npy(np.zeros((0, 2**30, 2**30), "f4")), "2^40"),
    "large": (npy(X).replace(b"(2, 3, 4), }" + b" " * 2, b"(2999, 3, 4),}"), "cut short"),
    "later format": (npy(X).replace(b"NUMPY\x01", b"NUMPY\x04"), "format 4"),
    "pickle": (npy(np.array({"x": X})), "pickled"),
    "text": (npy(["a cat"]), "NumPy type, U5, is not supported"),
    "structured": (npy(np.zeros(2, "f4,i4")), "structured"),
    "rank": (npy(np.zeros((1,) * 13)), "more than 12 axes"),
    "complex": (npy(X.astype(complex)), "must be float32, not complex128"),
    "overflow": (npy(X * np.float64(1e300)), "does not fit"),
    "inexact": (npy(np.full(X.shape, 2**24 + 1)), "16777217, which does not fit"),
    "shape": (npy(X.T), "[4, 3, 2]"),
    "no batch": (npy(X[0]), "[2, 3, 4]"),
    "torch.save": (zipped(**{"x/data.pkl": b""}), "not a .npz file: it holds x/data.pkl"),
    "cut npz": (GOOD_NPZ[:-30], "cut short"),
    "flipped npz": (GOOD_NPZ.replace(X.tobytes(), (X + 1).tobytes()), "damaged"),
    "overlapping npz": (listed_thrice(GOOD_NPZ), "damaged"),
    "wrong name": (zipped(**{"image.npy": npy(X)}), "has 2 inputs: x, ids"),
}


@pytest.mark.parametrize("case", BAD_X)
def test_a_bad_file_is_named_for_what_it_is(echo, tmp_path, case):
    data, message = BAD_X[case]
    (tmp_path / "bad.npy").write_bytes(data)
    assert message in cli("run", echo, "bad.npy", "ids.npy", status=1).stderr


@pytest.mark.parametrize(
    "ids", [[0.5, 1, 2], [np.nan, 1, 2], [2.0**63, 1, 2], np.uint64([2**63] * 3)]
)
def test_integers_that_do_not_fit_are_refused(echo, ids):
    np.save("ids.npy", ids)
    assert "does not fit" in cli("run", echo, "x.npy", "ids.npy", status=1).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.npy", "input `ids` is missing"),
        ("x.npy ids.npy ids.npy", "too many inputs"),
        ("x=x.npy x=x.npy", "input x is given twice"),
        ("image=x.npy ids.npy", "no input is named image"),
        ("x=absent.npy ids.npy", "cannot open absent.npy"),
    ],
)
def test_wrong_arguments(echo, line, message):
    assert message in cli("run", echo, *line.split(), status=1).stderr
