"""The operators of network layers, in plain and in decomposed exports."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
import torchao.quantization.quant_primitives  # noqa: F401
import torchvision
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim

from support import check

both_forms = pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])


class Each(nn.Module):
    """Layers side by side, with nothing left at a neutral first value."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers).eval()
        for tensor in self.state_dict().values():
            if tensor.is_floating_point() and tensor.unique().numel() == 1:
                tensor.uniform_(0.5, 1.5)

    def forward(self, *inputs):
        return [layer(*inputs) for layer in self.layers]


def check_dynamic(function, shape, *other_shapes, **options):
    """With each axis dynamic on which the shapes differ."""
    axes = {i: Dim.DYNAMIC for other in other_shapes for i, n in enumerate(other) if n != shape[i]}
    also = [(torch.randn(other),) for other in other_shapes]
    check(function, torch.randn(shape), also=also, dynamic_shapes=(axes,), **options)


def test_views_and_joins():
    def function(x):
        return (
            *x.tensor_split(3, 2),
            *x.tensor_split([1, -1], 2),
            *x.chunk(3, -1),
            *x.split([2, 3], 1),
            *torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy"),
            *torch.broadcast_tensors(x[:, :1], x[0, :, :1]),
            x.movedim((0, 1), (2, 0)).unflatten(0, (-1, 1)).squeeze((0, 1)),
            x.narrow(2, -3, 2).diagonal(-1, 2, 1),
            x.unfold(2, 3, 2),
            x.tile(2, 1).repeat(2, 1, 1, 3),
            torch.cat([x, torch.empty(0), x.int()], -2),
            torch.stack([x, -x], -1),
            torch.dstack([x[0], x[1]]),
            torch.column_stack([x[0, :, 0], x[1]]),
            F.pad(x, (2, -1, 0, 1), value=0.5),
            *(F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")),
        )

    check_dynamic(function, (2, 5, 13), (2, 5, 16))


@both_forms
def test_images(decompose):
    layers = Each(
        nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(1, 2), groups=2),
        nn.ConvTranspose2d(4, 2, 3, stride=(2, 3), padding=(1, 0), output_padding=(1, 2)),
        nn.Conv3d(2, 3, 2, padding=1),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True),
        nn.AvgPool2d((2, 3), divisor_override=5),
        nn.AdaptiveAvgPool2d((3, 4)),
        nn.AdaptiveAvgPool2d((4, 3)),
        nn.AdaptiveMaxPool2d(1, return_indices=True),
        nn.AdaptiveAvgPool3d(1),
        nn.BatchNorm2d(4),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.InstanceNorm2d(4, affine=True),
        nn.InstanceNorm2d(4, track_running_stats=True),
        nn.GroupNorm(2, 4),
        nn.LayerNorm((6, 8)),
        nn.RMSNorm(8),
        nn.PixelShuffle(2),
        nn.PixelUnshuffle(2),
        nn.ChannelShuffle(2),
        nn.Sequential(nn.Unfold(3, 2, 1, (1, 2)), nn.Fold((6, 8), 3, 2, 1, (1, 2))),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 3, 2), dim=2),
    )
    check(layers, torch.randn(2, 4, 6, 8), decompose=decompose)


def test_resizing():
    def function(x):
        theta = x[:, 0, :2, :3]
        grid = F.affine_grid(theta, (2, 3, 4, 5), align_corners=False)
        return (
            *(F.interpolate(x, scale_factor=1.7, mode=m) for m in ("nearest", "nearest-exact")),
            *(F.interpolate(x, (4, 9), mode=m, antialias=True) for m in ("bilinear", "bicubic")),
            F.interpolate(x, (x.shape[2] * 2, 3), mode="bilinear", align_corners=True),
            F.interpolate(x[0], scale_factor=2.5, mode="linear"),
            F.grid_sample(x, grid, "bicubic", "reflection", align_corners=False),
            F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, 2, 0, x.shape),
        )

    check_dynamic(function, (2, 3, 6, 7), (2, 3, 9, 5))


def test_boxes():
    def function(image, boxes, scores):
        kept = boxes[torchvision.ops.nms(boxes, scores, 0.3)]
        return kept, torchvision.ops.roi_align(image, [kept], (2, 3), 0.5, 2, aligned=True)

    corners = torch.rand(9, 2) * 6
    check(function, torch.randn(1, 2, 6, 7), torch.cat([corners, corners + 5], 1), torch.rand(9))


EQUATIONS = {
    "bij,bjk->bik": [(2, 3, 4), (2, 4, 5)],
    "...qd, ...kd -> ...qk": [(2, 1, 3, 4), (5, 6, 4)],
    "iij->ji": [(3, 3, 2)],
    "Ba,ac": [(2, 3), (3, 4)],
    "i,j,ij->": [(2,), (3,), (2, 3)],
    "abc,cb->ac": [(2, 1, 4), (4, 3)],
    "ab,cd->dab": [(2, 3), (4, 5)],
}


def test_einsum():
    operands = [[torch.randn(shape) for shape in shapes] for shapes in EQUATIONS.values()]
    check(lambda all: [torch.einsum(e, *x) for e, x in zip(EQUATIONS, all, strict=True)], operands)


@both_forms
def test_other_contractions(decompose):
    def function(x, y, weight):
        return (
            F.bilinear(x, y, weight, x[0, 0, :2]),
            torch.tensordot(x, y, ([1, 0], [1, 0])),
            torch.inner(y, weight),
            torch.addbmm(weight[0], x.mT, y, beta=2, alpha=3),
            torch.addr(weight[1], x[0, 0], y[0, 0], beta=0),
        )

    inputs = torch.randn(2, 3, 4), torch.randn(2, 3, 5), torch.randn(2, 4, 5)
    check(function, *inputs, decompose=decompose)


@both_forms
def test_attention(decompose):
    def function(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, mask > 0, enable_gqa=True),
            attend(q[0, :2], k[0], v[0], mask, scale=0.3),
            attend(q[0, 0], k[0, 0], v[0, 0], is_causal=True),
            attend(q[:, :2], k[:1, :1], v[:1]),
            attend(q.unflatten(1, (2, 2)), k[:, None], v[:, None], mask),
        )

    mask = torch.randn(3, 5)
    mask[1] = -torch.inf
    inputs = torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 6), mask
    check(function, *inputs, decompose=decompose)


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layers(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).eval().requires_grad_(False)
    attention = layer.self_attn
    weights = (attention.in_proj_weight, torch.randn(24), *attention.out_proj.parameters())
    rest = [torch.randn(8) for _ in range(4)] + [*layer.linear1.parameters()]
    rest += layer.linear2.parameters()

    def function(x, padding):
        return (
            torch._native_multi_head_attention(x, x, x, 8, 2, *weights, padding, mask_type=1),
            torch._transformer_encoder_layer_fwd(
                x, 8, 2, *weights, norm_first, norm_first, 1e-5, *rest, padding, 1
            ),
        )

    check(function, torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]]))


@pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with projections")
@pytest.mark.parametrize("bias", [True, False])
def test_an_lstm_with_projections(bias):
    layer = nn.LSTM(4, 6, num_layers=2, bias=bias, bidirectional=True, proj_size=3)
    check(layer, torch.randn(5, 2, 4), (torch.randn(4, 2, 3), torch.randn(4, 2, 6)))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_recurrent_layers():
    layers = Each(
        nn.LSTM(4, 3, num_layers=2, bidirectional=True, batch_first=True),
        nn.GRU(4, 3, num_layers=2, dropout=0.5),
        nn.RNN(4, 3, nonlinearity="relu", bias=False, bidirectional=True),
    )
    check(layers, torch.randn(2, 5, 4))
    check(Each(nn.LSTMCell(4, 3), nn.GRUCell(4, 3), nn.RNNCell(4, 3)), torch.randn(2, 4))


@both_forms
def test_fourier_transforms(decompose):
    def function(x, z):
        fft = torch.fft
        return (
            fft.rfft(x),
            fft.rfft(x[0, 0], 1030, norm="ortho"),
            fft.rfft2(x, (3, 8), (2, 0)),
            fft.irfft(z, 9, norm="forward"),
            fft.irfftn(z),
            fft.fft(x, dim=1),
            fft.ifft2(z),
            fft.hfft(z),
            fft.ihfft(x),
            fft.fftshift(x),
            fft.ifftshift(z, 1),
        )

    check(
        function, torch.randn(2, 5, 6), torch.randn(3, 5, dtype=torch.cfloat), decompose=decompose
    )


def test_short_time_transforms():
    def function(x):
        window = torch.hann_window(12)
        spectrum = torch.stft(x, 16, 4, 12, window, return_complex=True)
        return (
            spectrum.abs() ** 2,
            torch.stft(x[0], 12, 5, None, window, False, "reflect", True, False, True),
            torch.istft(spectrum * 0.5j, 16, 4, 12, window),
        )

    check(function, torch.randn(2, 50))


def test_complex_arithmetic():
    def function(x, y):
        z, w = torch.complex(x, y[0]), torch.polar(x.abs(), y)
        return (
            1 / z.mH,
            z * w,
            z / w,
            x * z - w / 2,
            torch.add(z, x, alpha=2),
            (-z).exp().sum(1),
            w.angle(),
        )

    check(function, torch.randn(3, 4), torch.randn(3, 4))


def test_a_mixture_of_experts():
    weights = torch.randn(4, 8, 16).bfloat16()

    def function(tokens, choices):
        ends = torch.histc(choices.float(), 4, 0, 3).cumsum(0, dtype=torch.int32)
        return torch._grouped_mm(tokens[choices.argsort()], weights.mT, ends)

    tokens = torch.randn(6, 16).bfloat16()
    other_choices = torch.tensor([2, 2, 2, 2, 2, 2])
    check(function, tokens, torch.tensor([3, 0, 1, 3, 0, 3]), also=[(tokens, other_choices)])


def test_complex_numbers_whose_squares_do_not_fit():
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, 1 + 2j])
    check(lambda z: (z.abs().log(), z / (z * 1j), (z * 0).abs()), z)


def test_quantization_at_every_granularity():
    ops, affine = torch.ops.quantized_decomposed, torch.ops.torchao
    scales, zero_points = torch.rand(4, 2) / 20 + 0.01, torch.randint(-3, 3, (4, 2))

    def both(name, x, *parameters, extra=()):
        q = getattr(ops, f"quantize_{name}")(x, *parameters)
        return q, getattr(ops, f"dequantize_{name}")(q, *parameters, *extra)

    def function(x):
        int8 = (-128, 127, torch.int8)
        found = [
            ops.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8),
            ops.choose_qparams_symmetric.tensor(x, -128, 127, 1e-7, torch.int8),
        ]
        by_token = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        blocks = ([1, 3], scales, zero_points.int(), torch.int8)
        return (
            *(both("per_tensor", x, *parameters, *int8) for parameters in found),
            both("per_tensor", x, 2**-14, 30000, 0, 65535, torch.int32),
            both("per_tensor", x, 2**-14, -7, -32768, 32767, torch.int16),
            both("per_channel", x, scales[:, 0], zero_points[:, 0], 0, *int8),
            both("per_token", x, *by_token, *int8, extra=[torch.float32]),
            both(
                "per_channel_group", x, scales, zero_points, -8, 7, torch.int8, 3, extra=[x.dtype]
            ),
            affine.dequantize_affine(affine.quantize_affine(x, *blocks), *blocks),
        )

    check(function, torch.randn(4, 6))


def test_scan_and_map():
    def function(x):
        first = x[0] * 2
        scanned = scan(lambda total, row: (total + row, (total * row * first).sum()), x[1] * 0, x)
        return scanned, map_rows(lambda row, factor: (row * factor, row.sum()), x, first)

    check_dynamic(function, (4, 3), (6, 5))


def test_a_16_bit_product_is_rounded_after_its_addend():
    # The product is 2049, which float16 cannot hold; the sum is 1.
    x, y = torch.tensor([[[2048.0, 1]]]).half(), torch.ones(1, 2, 1).half()
    check(
        lambda addend, x, y: torch.baddbmm(addend, x, y),
        torch.full((1, 1, 1), -2048.0).half(),
        x,
        y,
    )


def test_distinct_values_bins_and_triangles():
    def function(ids, x):
        return (
            ids.unique(return_inverse=True, return_counts=True),
            ids.bincount(minlength=12),
            torch.tril_indices(4, 3, -1),
            torch.triu_indices(3, 5, 1),
            torch.view_as_real(torch.fft.rfft(x)),
        )

    x = torch.randn(2, 6)
    check(function, torch.tensor([3, 1, 3, 0, 7]), x, also=[(torch.tensor([14, 2, 2, 2, 2]), x)])


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.float64], ids=str)
def test_signs_and_division_toward_zero(dtype):
    x, y = torch.arange(-9, 10).to(dtype), torch.tensor([[-4], [3]], dtype=dtype)
    check(lambda x, y: (x.sign(), x.abs(), x.div(y, rounding_mode="trunc")), x, y)


@both_forms
def test_integer_windows_are_exact_past_the_digits_of_a_double(decompose):
    def function(x, weight, bias):
        return (
            F.conv2d(x, weight, bias, stride=(2, 1), padding=1, dilation=(1, 2), groups=2),
            F.conv_transpose2d(x, weight, bias, stride=2, padding=1, output_padding=1, groups=2),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, (2, 3), divisor_override=-7),
        )

    x = torch.randint(-(2**58), 2**58, (2, 4, 6, 7))
    weight, bias = torch.randint(-99, 99, (4, 2, 3, 2)), torch.randint(-99, 99, (4,))
    check(function, x, weight, bias, decompose=decompose)


@both_forms
def test_logarithms_of_what_would_overflow(decompose):
    def function(x):
        return x.logcumsumexp(1), x.T.logcumsumexp(0).exp().isinf(), x.lgamma()

    low, high, nan = -torch.inf, torch.inf, torch.nan
    rows = [[-900.5, -901.5, 0, 900, 900], [low, low, 0.5, high, high], [-2, 1, nan, 3, high]]
    check(function, torch.tensor(rows), decompose=decompose)
