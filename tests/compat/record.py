"""Records what a release promises: `make snapshot`.

It adds today's interface to the snapshot, and writes this version's golden files unless they exist.
"""

import collections
import copy
import io
import json
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2
from torch.utils._pytree import _register_namedtuple, tree_leaves

import rushlight
from compat import interface
from support import Function, assert_close, export
from tasks.tasking import TEMPLATE, eager_answer, exported, small_model, small_tokenizer

QUANTIZED = torch.ops.quantized_decomposed
UNARY = """abs neg sign floor ceil round trunc sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10
    log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc sigmoid isnan isinf
    lgamma"""
BINARY = (
    """add sub mul div floor_divide remainder fmod pow maximum minimum atan2 eq ne lt le gt ge"""
)
SPECIAL = """digamma erfcx ndtri erfinv bessel_j0 bessel_j1 bessel_y0 bessel_y1 i0e i1e airy_ai
    scaled_modified_bessel_k0 scaled_modified_bessel_k1"""
SPECIAL_OF_TWO = """zeta gammainc gammaincc chebyshev_polynomial_u hermite_polynomial_h
    laguerre_polynomial_l legendre_polynomial_p"""
BITWISE = "and or xor left_shift right_shift"


@torch.library.custom_op("golden::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)
CUSTOM_OPS = {"golden::twice": lambda x: 2 * x}


def elementwise(x, y, i):
    activations = F.silu, F.gelu, F.hardswish, F.hardsigmoid, F.mish, F.softplus
    return [
        *(getattr(torch, name)(x) for name in UNARY.split()),
        *(getattr(torch.special, name)(y.sigmoid()) for name in SPECIAL.split()),
        *(getattr(torch.special, name)(x + 2, x * 4) for name in SPECIAL_OF_TWO.split()),
        torch.gcd(i, i + 6),
        *(function(y) for function in activations),
        *(getattr(torch, name)(x, y) for name in BINARY.split()),
        *(getattr(torch, f"bitwise_{name}")(i, i % 3) for name in BITWISE.split()),
        *(
            (x + 1).acosh(),
            F.gelu(y, approximate="tanh"),
            ~i,
            torch.div(y, x, rounding_mode="trunc"),
        ),
        *(y.clamp(-0.5, 1), torch.where(x > y, x, y), y.half(), y.view(torch.int32), twice(x)),
        i.to(torch.uint16).int(),
        (x * 4).bfloat16().float() + x.double(),
        torch.rand_like(x) < 1,
        torch.randn_like(x).isfinite(),
        torch.randperm(5).sum(),
    ]


def axes(x):
    return [
        *(f(x, 1) for f in (torch.sum, torch.mean, torch.prod, torch.amax, torch.amin)),
        *(x.argmax(2), x.argmin(), x.cumsum(2), x.cumprod(1), x.cummax(3)[0], x.cummin(3)[0]),
        x.logcumsumexp(2),
        torch.histogram(x, 4, range=(-1.0, 1.0))[0],
        *(torch.searchsorted(x.sort().values, x), torch.cdist(x, x, 1), torch.pdist(x[0, 0])),
        *(*x.topk(2), x.softmax(1), x.log_softmax(3), F.layer_norm(x, [5]), F.rms_norm(x, [5])),
        *(F.group_norm(x, 2), torch.cat([x, x], 2), torch.view_as_real(torch.fft.fft(x + 0j))),
        torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho")),
        *(
            F.pad(x, (1, 2, 0, 1), mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        x.permute(3, 1, 0, 2).reshape(5, -1)[1::2].expand(2, -1, -1),
        x.as_strided((3, 2), (4, 7), 1),
    ]


def mathematics(x):
    """Only what has one right answer, so no singular vector and no order of eigenvalues."""
    z, square = torch.complex(x, x.mT).cdouble(), x @ x.mT + torch.eye(x.shape[-1])
    linalg = torch.linalg
    return [
        *(z / z.mT, z**z.mT, z.log(), z.sqrt(), z.tanh(), z.prod(-1), torch.fft.fft(z)),
        *(linalg.inv(z), linalg.det(x), linalg.cholesky(square), *linalg.qr(x), linalg.pinv(x)),
        *(linalg.svdvals(x), linalg.eigvalsh(square), linalg.eigvals(x).abs().sort().values),
        *(linalg.matrix_exp(x), linalg.ldl_factor(square)[0]),
    ]


class Networks(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.ModuleList(
            [
                *(nn.Conv2d(4, 20, 3, padding=1), nn.Conv2d(4, 4, 2, 2, groups=4), nn.Linear(5, 3)),
                *(nn.ConvTranspose2d(4, 2, 3, 2), nn.MaxPool2d(2, return_indices=True)),
                *(nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(2), nn.AdaptiveMaxPool2d(2)),
                *(
                    nn.Upsample((4, 7), mode=m)
                    for m in ("nearest", "nearest-exact", "bilinear", "bicubic")
                ),
            ]
        )
        self.sequences = nn.ModuleList(
            [nn.LSTM(5, 2), nn.GRU(5, 2), nn.RNN(5, 2), nn.RNN(5, 2, nonlinearity="relu")]
        )

    def forward(self, x, grid, boxes):
        samplings = ("nearest", "zeros"), ("bilinear", "border"), ("bicubic", "reflection")
        return [
            [layer(x) for layer in self.images],
            [layer(x[0]) for layer in self.sequences],
            [F.grid_sample(x, grid, *sampling, align_corners=False) for sampling in samplings],
            torchvision.ops.roi_align(x, boxes, 2),
            torchvision.ops.roi_pool(x, boxes, 2),
            torchvision.ops.ps_roi_pool(x, boxes, 1),
            torchvision.ops.ps_roi_align(x, boxes, 1),
            F.interpolate(x, 5, mode="lanczos", antialias=True),
            F.interpolate((x > 0).byte() * 255, 5, mode="bicubic"),
            F.scaled_dot_product_attention(x, x.cos(), x.sin(), is_causal=True),
        ]


class Stateful(nn.Module):
    """Indexing, control flow and state, on a length that varies."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(6, 4))

    def forward(self, x, rows):
        torch._assert_async((rows >= 0).all(), "a row is negative")
        self.cache[rows] = x
        self.cache[:1] += 1
        picks, count = rows[:, None].expand(-1, 4), rows.max().item()
        torch._check(count >= 0)
        boxes = torch.cat([x[:, :2], x[:, :2] + 2], 1)
        return [
            *(self.cache[rows], self.cache.gather(0, picks), self.cache.scatter(0, picks, x.sin())),
            *(self.cache.scatter_reduce(0, picks, x, f) for f in ("sum", "prod", "amax", "amin")),
            *(torch.arange(x.shape[0]), torch.arange(count), (x > 0).nonzero()),
            torchvision.ops.nms(boxes, x[:, 3], 0.2),
            torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
            torch._higher_order_ops.while_loop(
                lambda y: y.abs().sum() < 99, lambda y: (2 * y,), (x,)
            ),
        ]


def rounded_by_pytorch(x):
    fixed = 0.02, 3, -128, 127, torch.int8
    found = *QUANTIZED.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8), *fixed[2:]
    integers = QUANTIZED.quantize_per_tensor(x, *fixed)
    dynamic = QUANTIZED.quantize_per_tensor.tensor(x, *found)
    return integers, QUANTIZED.dequantize_per_tensor.tensor(dynamic, *found)


def rescaled(x):
    """A product that only changes the scale, and one that does not."""

    def rounded(x, scale):
        coding = scale, 0, -128, 127, torch.int8
        return QUANTIZED.dequantize_per_tensor(QUANTIZED.quantize_per_tensor(x, *coding), *coding)

    return rounded(rounded(rounded(x, 1 / 32) * 2, 1 / 16) * 3, 1 / 16)


def packed():
    """Layers whose weights the cpu backend keeps in a derived form."""
    layers = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 3, groups=32)
    return nn.Sequential(
        nn.Conv2d(1, 32, 3), *layers, nn.Conv2d(32, 4, 1, groups=2), nn.AdaptiveAvgPool2d(2)
    )


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 4, 3)
        self.register_buffer("past", torch.full((1, 4, 2), 0.25))

    def forward(self, x):
        window = torch.cat([self.past, x], 2)
        self.past.copy_(window[..., -2:])
        return self.conv(window)


class Beams(nn.Module):
    def __init__(self):
        super().__init__()
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros(2, 2, 3, 8))

    def forward(self, x, place, order):
        for cache in self.buffers():
            cache.copy_(cache[order]).index_copy_(2, place, x)
        return F.scaled_dot_product_attention(x, self.keys, self.values)


Pair = collections.namedtuple("Pair", "low high")
_register_namedtuple(Pair, serialized_type_name="golden.Pair")


def methods():
    """An archive of two methods, which test_compatibility.py calls in its own words."""

    def nested(x, parts, *, scale, count):
        return {
            "sum": (x + parts["b"][1]) * scale,
            "rest": [Pair(x.amin(), x.amax()), -torch.inf, count.item()],
        }

    x = torch.ones(3)
    arguments = (x, {"b": (None, x + 1)}), {"scale": 2, "count": torch.tensor(1)}
    programs = {
        "forward": torch.export.export(Function(nested), *arguments),
        "bump": torch.export.export(
            Function(lambda x: x.add_(1).sum()), (x,), dynamic_shapes=[{0: Dim("n", max=8)}]
        ),
    }
    package_pt2(stream := io.BytesIO(), exported_programs=programs)
    return stream.getvalue()


class Quantizable(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.conv, self.head = (
            nn.Embedding(9, 64),
            nn.Conv1d(4, 4, 3, padding=1),
            nn.Linear(64, 8),
        )

    def forward(self, ids):
        return self.head(self.conv(self.embed(ids)).relu())


def cases():
    """Each name, model, list of calls, the export's options and the compiler's."""
    image, integers = torch.randn(1, 4, 3, 5), torch.randint(1, 99, (2, 3))
    yield (
        "elementwise",
        elementwise,
        [(0.1 + 0.8 * torch.rand(2, 3), torch.randn(2, 3), integers)],
        {},
        {},
    )
    yield "axes", axes, [(image,)], {}, {}
    boxes = torch.tensor([[0, 0.5, 0, 4, 2.2]])
    yield "networks", Networks(), [(image, torch.randn(1, 2, 3, 2), boxes)], {}, {}
    calls = [(torch.randn(len(rows), 4), torch.tensor(rows)) for rows in ([1, 4, 2], [0, 5])]
    yield "stateful", Stateful(), calls, {"dynamic_shapes": [{0: Dim.DYNAMIC}] * 2}, {}
    yield "mathematics", mathematics, [(torch.randn(2, 3, 3),)], {}, {}
    yield "pt2e", rounded_by_pytorch, [(image,)], {}, {}
    yield "rewrites", rescaled, [(image,)], {}, {"precision": "bf16"}
    calls = [(torch.randint(9, (1, 4)),) for _ in range(2)]
    for scheme in ("int8", "int16x8", "dynamic", "int6", "int4"):
        yield scheme, Quantizable(), calls, {}, {"quantize": scheme, "calibration": calls}
    calls = [(torch.randn(2, 2, 1, 8), torch.tensor([i]), torch.tensor([1, i])) for i in range(2)]
    yield "cache", Beams(), calls, {}, {}
    calls = [(torch.randn(rows, 4),) for rows in (3, 1)]
    sizes = {"shape": {"input": [(3, 4), (1, 4)]}, "attachments": {"note": b"kept"}}
    yield "sizes", nn.Linear(4, 2), calls, {"dynamic_shapes": [{0: Dim.DYNAMIC}]}, sizes
    calls = [(torch.randn(1, 1, 24, 24),)]
    int8 = {"quantize": "int8", "calibration": calls}
    yield "packed-f32", packed()[-2:], [(torch.randn(1, 32, 2, 2),)], {}, {}
    yield "packed-f16", packed().half(), [(calls[0][0].half(),)], {}, {}
    for target in ("znver3", "cortex-a76"):
        yield f"packed-{target}", packed(), calls, {}, {**int8, "target": target}
    calls = [(torch.randn(1, 4, 8),) for _ in range(2)]
    int8 = {"quantize": "int8", "calibration": calls}
    yield "stream", Stream(), calls, {}, int8
    ethos_u = {"backend": "ethos-u", "target": "ethos-u55-128", "backend_option": "sram=256K"}
    yield "ethos-u", Stream(), calls, {}, {**int8, **ethos_u}
    yield "qnn", Stream(), calls, {}, {**int8, "backend": "qnn", "target": "sm8650"}


@torch.no_grad()
def record_golden(folder):
    """A float result is PyTorch's. A quantized one is kept once it is seen to be near PyTorch's."""
    torch.manual_seed(0)
    files = {}
    for name, model, calls, exporting, compiling in cases():
        archive = export(model, *calls[0], **exporting)
        program = rushlight.compile(archive, custom_ops=CUSTOM_OPS, **compiling)
        eager, arrays, quantized = copy.deepcopy(model), {}, "quantize" in compiling
        for number, inputs in enumerate(calls):
            expected, got = tree_leaves(eager(*inputs)), tree_leaves(program(*inputs))
            assert_close(got, expected, 0.15 if quantized else None, name)
            arrays |= {f"{number}.in.{i}": x for i, x in enumerate(inputs)}
            arrays |= {f"{number}.out.{i}": y for i, y in enumerate(got if quantized else expected)}
        files[name] = program, arrays
    folder.mkdir()
    rushlight.compile(methods()).save(folder / "methods.rush")
    for name, (program, arrays) in files.items():
        program.save(folder / f"{name}.rush")
        np.savez_compressed(folder / f"{name}.npz", **arrays)


def record_chat(folder):
    """What `export` attaches, with transformers' answer."""
    model = small_model("llama", hidden_size=8, num_hidden_layers=1, intermediate_size=8)
    tokenizer, chat = small_tokenizer(TEMPLATE), [{"role": "user", "content": "The lazy dog"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
    tokens = eager_answer(model, prompt, 8)
    folder.mkdir()
    exported(model, tokenizer=tokenizer, context=64).save(folder / "chat.rush")
    (folder / "chat.json").write_text(json.dumps({"chat": chat, "tokens": tokens}) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    golden = Path(__file__).with_name(rushlight.__version__)
    if not golden.exists():
        record_golden(golden)
        record_chat(golden / "tasks")
    promised = interface.promised() if interface.SNAPSHOT.exists() else set()
    facts = promised | interface.everything()
    interface.SNAPSHOT.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
