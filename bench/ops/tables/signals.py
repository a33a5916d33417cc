"""Fourier transforms."""

from collections.abc import Iterator

import torch

from ..data import complexes, hann, normal
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    frames, spectra = normal(200 * n, 512), complexes(200 * n, 257)
    yield Row("fft_rfft fft_ihfft _fft_r2c", frames, dim=1, normalization=0, onesided=True)
    yield Row("fft_irfft fft_hfft _fft_c2r", spectra, dim=1, normalization=0, last_dim_size=512)
    yield Row("fft_fft fft_ifft _fft_c2c", complexes(200 * n, 512), dim=1, normalization=0)
    planes = [1, 2]
    yield Row("fft_rfft2 fft_rfftn fft_ihfft2 fft_ihfftn", normal(24 * n, 64, 64), dim=planes)
    yield Row("fft_irfft2 fft_irfftn fft_hfft2 fft_hfftn", complexes(24 * n, 64, 33), dim=planes)
    yield Row(
        "fft_fft2 fft_fftn fft_ifft2 fft_ifftn fft_*shift", complexes(24 * n, 64, 64), dim=planes
    )
    yield Row("fft_rfftn /3d", normal(3 * n, 32, 32, 32), dim=[1, 2, 3])
    yield Row("fft_rfft /400", normal(300 * n, 400))
    yield Row("fft_rfft /long", normal(131_072 * n))
    yield Row("fft_rfft /prime", normal(100 * n, 521))
    yield Row("fft_rfft /long-prime", normal(n, 24_001))
    yield Row("fft_rfft /float64", frames.to(torch.float64))
    window = hann(512).fixed()
    yield Row(
        "stft", normal(1, 48_000 * n), n_fft=512, hop_length=160, window=window, return_complex=True
    )
    yield Row("istft", complexes(1, 257, 300 * n), n_fft=512, hop_length=160, window=window)
