"""The CPU backend's Fourier transforms and complex products."""

import pytest
import torch
import torch.nn.functional as F
from torch import fft

from support import assert_close, check, explain, export, programs

ANY = torch.export.Dim.DYNAMIC
# Each radix; a prime that is one, and primes that need a chirp; and lines too long for the cache.
LENGTHS = (3, 4, 5, 6, 16, 30, 49, 61, 67, 134, 400, 512, 521, 1042, 2310, 4099, 6561, 8198)


def check_on_cpu(*args, **options):
    program = check(*args, **options)
    assert explain(program)["refusals"] == []
    return program


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def transforms(x, z):
    return [
        *(f(z) for f in (fft.fft, fft.ifft)),
        *(f(x, norm="ortho") for f in (fft.rfft, fft.ihfft)),
        *(f(z, x.shape[1]) for f in (fft.irfft, fft.hfft)),
    ]


def test_every_length_alone_and_side_by_side():
    shapes = [(lines, n) for n in LENGTHS for lines in ((2, 19) if n < 3000 else (2,))]
    calls = [(randn(*shape), randn(*shape, dtype=torch.complex64)) for shape in shapes]
    shape = {0: ANY, 1: ANY}
    archive = export(transforms, *calls[-1], dynamic_shapes=(shape, shape))
    expected = [transforms(x.double(), z.cdouble()) for x, z in calls]
    for program in programs(archive, threads=2):
        for call, wanted in zip(calls, expected, strict=True):
            for got, wide in zip(program(*call), wanted, strict=True):
                assert_close(got.to(wide.dtype), wide, 2e-6, str(call[0].shape))
    assert explain(program)["refusals"] == []


def test_every_axis_and_layout():
    def model(x, z):
        images = x, F.max_pool2d(x, 1), x[:, 1:, :, ::2], x[:, :1].expand_as(x), x[..., :1]
        return [
            *(fft.rfft(image, dim=axis) for image in images for axis in (1, 3)),
            *(fft.irfft2(fft.rfft2(image), image.shape[2:]) for image in images),
            *(fft.fft(z[::2], dim=axis) for axis in range(3)),
            *(
                fft.fft(z.reshape(-1, 3), dim=0),
                fft.irfft(z, 1),
                fft.irfft(z, 2),
                fft.rfft(x, 2),
                fft.irfft(z, 300, 0),
            ),
        ]

    check_on_cpu(model, randn(2, 19, 6, 10), randn(9, 21, 11, dtype=torch.complex64))


@pytest.mark.parametrize("shape", [(20, 134), (1, 1042), (20, 67)])
def test_real_frequencies_are_exactly_real(shape):
    """The sign of their zeros decides whether a phase is pi or -pi."""
    x = randn(*shape)
    ends = [0, -1] if shape[1] % 2 == 0 else [0]
    for program in programs(export(lambda x: fft.rfft(x), x)):
        parts = program(x).imag[:, ends]
        assert not parts.any()
        assert not parts.signbit().any()


def test_a_line_is_unharmed_by_its_neighbours():
    x = randn(20, 64)
    x[3, 5], x[4] = torch.nan, x[4] * 1e30
    for program in programs(export(lambda x: fft.rfft(x), x)):
        got = program(x)
        assert got[3].isnan().all()
        for line in (2, 4, 5):
            assert_close(got[line], fft.rfft(x[line]))


def test_short_time_transforms_at_any_hop():
    def model(x, window):
        results = []
        for hop in (1, 5, 8, 24):
            spectrum = torch.stft(x, 24, hop, window=window, return_complex=True)
            results += [spectrum, torch.istft(spectrum * spectrum, 24, hop, window=window)]
        return results

    check_on_cpu(model, randn(2, 150), torch.hamming_window(24))


def test_complex_quotients_neither_overflow_nor_hide_a_zero():
    z, w = randn(2, 7, 19, dtype=torch.complex64)
    z[0], w[0], w[1, :2], w[2, 0] = z[0] * 1e30, w[0] * 1e30, 0, 3j
    check_on_cpu(lambda z, w: [z / w, z[2:].T / w[3, :5], z[3, 3] / w[2:, ::2]], z, w)


def test_complex_products_over_remainders_and_layouts():
    turns = randn(5, 1, 19, dtype=torch.complex64)

    def model(z, w, x):
        rotated = torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns
        return [
            *(z * w, z * z, z.mT * w.mT, z[..., ::2] * w[..., :1], z[0, 0, 0] * w[1, 1, 1]),
            *(torch.view_as_real(rotated).flatten(-2), torch.complex(x.mT, x.mT * 2)),
            *(torch.complex(x[:1], x), torch.stack([x[..., ::3], x[..., 1::3]], -1)),
        ]

    z, w = randn(2, 5, 40, 19, dtype=torch.complex64)
    check_on_cpu(model, z, w, randn(5, 3, 38), threads=2)
