"""Complex numbers in both widths, Fourier transforms and windows."""

import itertools

import pytest
import torch
from torch import fft, nn

import rushlight
from support import both_forms, check, explain, export

both_widths = pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
ANY = torch.export.Dim.DYNAMIC


def grid(numbers, dtype):
    return torch.tensor([complex(*z) for z in itertools.product(numbers, repeat=2)], dtype=dtype)


@both_widths
def test_functions_on_both_sides_of_their_branch_cuts(dtype):
    names = "sqrt log log2 log10 log1p exp expm1 exp2 sin cos tan sinh cosh tanh asinh acosh atanh"
    names += " atan rsqrt reciprocal sigmoid sgn abs angle"
    z = grid([-3, -0.5, -0.0, 0.0, 1e-6, 0.5, 2], dtype)
    z = z[z != 0]

    def model(z):
        return [getattr(z, name)() for name in names.split()], z ** z.flip(0), z**2.5j, 2**z, z**0

    check(model, z)


def test_infinities_and_nans():
    def model(z):
        tests = z.isnan(), z.isinf(), z.isfinite(), z.isreal(), z == z.flip(0), z.bool()
        return *tests, z.abs(), z.nan_to_num(1, 2, 3), z.conj_physical(), -z

    check(model, grid([0, 1, -torch.inf, torch.nan, 1e38], torch.complex64))
    check(lambda z: z.exp(), torch.tensor([100 + 0j, 89 + 0.8j, complex(-torch.inf, torch.nan)]))


def test_promotion():
    def model(z, wide):
        products = z * wide, z * wide[0], z[0] * wide, wide * 0.1j, wide.long() * 1j
        return (
            *products,
            z == wide,
            z[0] == wide,
            wide == 0.1 + 0j,
            z.cdouble(),
            (z * wide).cfloat(),
        )

    check(model, torch.tensor([0.1 + 0j, 2j]), torch.tensor([0.1, 3], dtype=torch.float64))


class SpectralLayer(nn.Module):
    """The layer of a Fourier neural operator."""

    def __init__(self, dtype):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4, 2, 3, dtype=dtype))
        self.conv = nn.Conv2d(4, 4, 1, dtype=dtype)

    def forward(self, x):
        spectrum = fft.rfft2(x)
        mixed = spectrum.new_zeros(x.shape[0], 4, *spectrum.shape[2:])
        mixed[:, :, :2, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :3], self.weight)
        return fft.irfft2(self.conv(mixed), s=x.shape[2:])


@both_forms
@both_widths
def test_a_fourier_neural_operator(dtype, decompose):
    first, second = (torch.randn(n, 3, 6, 8, dtype=dtype.to_real()) for n in (2, 5))
    model = SpectralLayer(dtype)
    check(model, first, also=[(second,)], dynamic_shapes=[{0: ANY}], decompose=decompose)


def test_products_run_on_the_fast_kernels():
    weight = torch.randn(8, 8, dtype=torch.complex64)
    archive = export(lambda z: ((z @ weight).conj() * z.exp() / 3).sum(0).abs(), weight.clone())
    partitions = explain(rushlight.compile(archive))["partitions"]
    assert [partition["backend"] for partition in partitions] == ["cpu"]


def test_a_conjugate_is_a_view():
    def model(z):
        z = z + 1
        mirrored = z.conj()
        z.mul_(2j)
        before = mirrored * 1
        mirrored[0] += 1j
        mirrored.imag[1] = 5
        return before, z, mirrored * 1

    check(model, torch.randn(3, dtype=torch.complex64))


def test_random_parts_share_the_variance():
    z = torch.zeros(40_000, dtype=torch.complex64)
    normal, uniform = rushlight.compile(
        export(lambda z: (torch.randn_like(z), z.clone().uniform_(1, 3)), z)
    )(z)
    assert torch.view_as_real(normal).T.cov() == pytest.approx(torch.eye(2) / 2, abs=0.03)
    assert uniform.mean().item() == pytest.approx(2 + 2j, abs=0.03)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_windows_and_frequencies(dtype):
    def model(one):
        names = ["hann", "hamming", "blackman", "bartlett", "kaiser"]
        windows = [
            getattr(torch, f"{name}_window")(n, periodic, dtype=dtype)
            for name, (n, periodic) in itertools.product(names, [(1, True), (8, True), (9, False)])
        ]
        windows.append(torch.kaiser_window(12, False, 3.5, dtype=dtype))
        windows += [f(n, 0.1, dtype=dtype) for f in (fft.fftfreq, fft.rfftfreq) for n in (6, 7)]
        return [window * one for window in windows]

    check(model, torch.ones((), dtype=dtype))


@both_widths
def test_short_time_transforms(dtype):
    def model(z, window):
        whole = torch.stft(z, 16, 4, 12, window)
        half = torch.stft(z.real, 16, 4, 12, window, normalized=True, return_complex=True)
        return (
            torch.istft(whole, 16, 4, 12, window, return_complex=True, length=50),
            torch.istft(half, 16, 4, 12, window, normalized=True),
            torch.stft(z.real, 16, 4, 12, window * 1j),
            torch.stft(z, 16, 4, 12, window, center=False, align_to_window=True),
            fft.fft(z.repeat(1, 4)[:, :211]),
        )

    check(model, torch.randn(2, 64, dtype=dtype), torch.rand(12, dtype=dtype.to_real()) + 0.5)


def test_windows_that_leave_a_gap_have_no_inverse():
    spectrum, window = torch.randn(5, 4, dtype=torch.complex64), torch.ones(8)
    program = rushlight.compile(export(lambda z, w: torch.istft(z, 8, 8, 8, w), spectrum, window))
    with pytest.raises(rushlight.Error, match="no inverse"):
        program(spectrum, torch.hann_window(8))
