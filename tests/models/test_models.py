"""ResNet-50, MobileNetV2 and MiniLM, from the command line, from Python and from C.

The first run downloads the pretrained weights from Hugging Face.
"""

import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import rushlight
from bench import models
from support import BUILD, TARGETS, assert_close, cli, explain


@pytest.fixture(scope="module", params=["resnet50", "mobilenetv2", "minilm"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    built = models.build(request.param)
    exported = torch.export.export(built.module, built.inputs)
    torch.export.save(exported, folder / "model.pt2")
    cli("compile", "model.pt2", "-o", "model.rush", cwd=folder)
    files = [folder / f"input{index}.npy" for index in range(len(built.inputs))]
    for file, tensor in zip(files, built.inputs, strict=True):
        np.save(file, tensor)
    with torch.no_grad():
        expected = built.module(*built.inputs)
    yield SimpleNamespace(folder=folder, inputs=built.inputs, files=files, expected=expected)
    for large in folder.glob("model.*"):
        large.unlink()


def test_from_the_command_line(model):
    cli("run", "model.rush", *model.files, "-o", "out.npz", cwd=model.folder)
    assert_close(list(np.load(model.folder / "out.npz").values()), tree_leaves(model.expected))


@pytest.mark.parametrize("target", [t for t in TARGETS if t.backend != "reference"], ids=str)
def test_from_python_in_one_partition(model, target):
    with target.compile(model.folder / "model.pt2") as program:
        assert_close(program(*model.inputs), model.expected)
        assert [part["backend"] for part in explain(program)["partitions"]] == [target.backend]


@pytest.mark.slow
def test_the_gpu_takes_it_whole_and_its_kernels_compile(model, cuda_kernels):
    for precision in ("f32", "f16"):
        options = {"precision": precision, "no_fallback": True}
        cuda_kernels.add(precision, model.folder / "model.pt2", *model.inputs, **options)
    assert cuda_kernels.finish() == []
    assert len(cuda_kernels.seen) > 20


def test_the_thread_count_changes_no_bit(model):
    one, three = (rushlight.load(model.folder / "model.rush", threads=count) for count in (1, 3))
    assert_close(three(*model.inputs), one(*model.inputs), tolerance=0)


def test_from_c(model):
    command = [BUILD / "run_model", model.folder / "model.rush", *model.files]
    lines = subprocess.check_output(command, text=True).splitlines()
    printed = [np.array(line.split()[1:], np.float32) for line in lines]
    assert_close(printed, [tensor.flatten() for tensor in tree_leaves(model.expected)])
