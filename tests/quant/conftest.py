import io
import logging

import pytest
import torch
from quantizing import Block, Case, Residual


@pytest.fixture(scope="module")
def cnn():
    return Case(Residual, lambda: (torch.randn(1, 3, 12, 12),))


@pytest.fixture(scope="module")
def block():
    return Case(
        Block, lambda: (torch.randn(8, 10, 32), torch.arange(10) < torch.arange(3, 11)[:, None])
    )


@pytest.fixture
def files(cnn, tmp_path):
    cnn.save(tmp_path)
    return tmp_path


@pytest.fixture
def log():
    """What the compiler tells Python's logging."""
    logger, handler = logging.getLogger("rushlight"), logging.StreamHandler(io.StringIO())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield handler.stream
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)
