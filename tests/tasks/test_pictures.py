"""A picture becomes what Pillow, and then the model's processor, would make of it."""

import io
import struct
import zlib

import numpy as np
import pytest
import skimage.data
import timm
import torch
import transformers
from PIL import Image, ImageOps
from tasking import exported

import rushlight
from rushlight._export import pictures
from support import assert_close, cli, export

CAT = Image.fromarray(skimage.data.chelsea()).resize((90, 60))
SIDE = torch.export.Dim.DYNAMIC


@pytest.fixture(scope="module")
def bytes_of():
    """What is decoded from a file."""
    example = torch.zeros(8, 9, 3, dtype=torch.uint8)
    archive = export(torch.nn.Identity(), example, dynamic_shapes=({0: SIDE, 1: SIDE},))
    return rushlight.compile(archive, threads=1).prepare


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


@pytest.mark.parametrize(
    ("mode", "suffix", "options"),
    [
        *(("RGB", "jpg", {"exif": turned(n)}) for n in range(1, 9)),
        *(("RGB", "jpg", x) for x in ({"progressive": True}, {"subsampling": 0})),
        *((mode, "jpg", {}) for mode in ("L", "CMYK")),
        *((mode, "png", {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("P", "png", {"transparency": 3}),
        ("RGB", "png", {"exif": turned(6)}),
    ],
)
def test_files_as_people_save_them(bytes_of, tmp_path, mode, suffix, options):
    picture = CAT.convert(mode)
    if "A" in mode:
        picture.putalpha(100)
    picture.save(path := tmp_path / f"chât.{suffix}", **options)
    with Image.open(path) as saved:
        expected = np.asarray(ImageOps.exif_transpose(saved).convert("RGBA"), int)[..., :3]
    assert np.abs(bytes_of(path) - expected).max() <= (mode == "CMYK")


def png(width, height, depth, rows, extra=()):
    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    chunks = (b"IHDR", header), *extra, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(x)) + name + x + struct.pack(">I", zlib.crc32(name + x))
        for name, x in chunks
    )


@pytest.mark.parametrize("extra", [[], [(b"gAMA", struct.pack(">I", 100_000))]])
def test_sixteen_bits(bytes_of, tmp_path, extra):
    rows = b"".join(b"\0" + (row * 257).astype(">u2").tobytes() for row in np.asarray(CAT, int))
    (tmp_path / "a.png").write_bytes(png(*CAT.size, 16, rows, extra))
    assert np.array_equal(bytes_of(tmp_path / "a.png"), CAT)


def saved_as(kind):
    CAT.save(stream := io.BytesIO(), kind)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (saved_as("GIF"), "JPEG"),
        (saved_as("JPEG")[:900], "cannot be decoded"),
        (saved_as("PNG")[:900], "cut short"),
        (png(60_000, 60_000, 8, b""), "60000"),
    ],
    ids=range(5),
)
def test_files_that_are_no_picture(bytes_of, tmp_path, contents, message):
    (tmp_path / "a.jpg").write_bytes(contents)
    with pytest.raises(rushlight.Error, match=f"a.jpg.*{message}"):
        bytes_of(tmp_path / "a.jpg")


@pytest.mark.parametrize("name", ["ViT", "ConvNext", "Bit", "CLIP", "DeiT", "MobileViT", "Levit"])
def test_how_a_processor_frames_is_found(name):
    processor = getattr(transformers, f"{name}ImageProcessor")
    sides = {"MobileViT": 288, "ConvNext": 224}
    processor = processor(**({"size": {"shortest_edge": sides[name]}} if name in sides else {}))
    source = type("Given", (), {"given_processor": processor})
    found, example = pictures._describe(*pictures._processor(source))
    assert ("shortest" in found) == ("shortest_edge" in dict(processor.size))
    assert example.shape == processor(CAT, return_tensors="pt").pixel_values.shape


def test_a_timm_model(tmp_path):
    model = timm.create_model("test_resnet", num_classes=1000).eval()
    torch.nn.init.normal_(model.fc.weight, std=10)
    exported(model).save(tmp_path / "m.rush")
    program = rushlight.load(tmp_path / "m.rush")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for size in (451, 300), (161, 700), (20, 31):
        CAT.resize(size).save(path := tmp_path / "a.png")
        x = transform(CAT.resize(size))[None]
        assert_close(program.prepare(path), x, 1e-6)
    best = timm.data.ImageNetInfo().index_to_description(int(model(x).argmax()))
    assert next(iter(program.classify(path))) == best
    assert cli("run", tmp_path / "m.rush", path).stdout.splitlines()[0].endswith(best)
    assert "differ: 0" in cli("compare", tmp_path / "m.rush", path).stdout


def test_a_plain_model_runs_and_calibrates_on_pictures(tmp_path):
    model = torch.nn.Conv2d(3, 16, 3).requires_grad_(False)
    (tmp_path / "m.pt2").write_bytes(export(model, torch.zeros(1, 3, 60, 90)))
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/notes.txt").write_text("not a picture")
    ImageOps.invert(CAT).save(tmp_path / "photos/b.JPG")
    CAT.save(tmp_path / "photos/a.png")
    x = torch.tensor(np.array(CAT)).permute(2, 0, 1)[None] / 127.5 - 1
    run = "run", "m.pt2", "photos/a.png", "-o", "out.npz"
    assert "--pixels" in cli(*run, cwd=tmp_path, status=1).stderr
    for options, tolerance in ((), 1e-5), (("--quantize=int8", "--calibration=photos"), 0.05):
        cli(*run, "--pixels=-1..1", *options, cwd=tmp_path)
        assert_close(*np.load(tmp_path / "out.npz").values(), model(x), tolerance)
    options = {"quantize": "int8", "calibration": tmp_path / "photos", "pixels": "-1..1"}
    assert_close(rushlight.compile(tmp_path / "m.pt2", **options)(x), model(x), 0.05)
