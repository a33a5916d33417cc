"""One node each, for every form that the qnn backend emits. A case's parameters name its inputs."""

import inspect

import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F

ops = torch.ops.quantized_decomposed
generator = torch.Generator().manual_seed(0)


def randn(*shape):
    return torch.randn(shape, generator=generator)


def randint(low, high, *shape):
    return torch.randint(low, high, shape, generator=generator)


INPUTS = {
    "x": randn(2, 6, 5, 8),
    "y": randn(2, 6, 5, 8) * 2 + 1,
    "column": randn(6, 1, 1),
    "positive": randn(2, 6, 5, 8).abs() + 0.5,
    "unit": randn(2, 6, 5, 8).tanh() * 0.9,
    "line": randn(2, 6, 9),
    "volume": randn(2, 4, 3, 4, 6),
    "rows": randn(7, 8),
    "number": randn(),
    "keys": randn(2, 3, 7, 8),
    "grid": randn(2, 3, 4, 2).tanh() * 1.1,
    "ties": randint(0, 3, 4, 40).float(),
    "mask": randn(2, 6, 5, 8) > 0,
    "other_mask": randn(6, 1, 8) > 0,
    "visible": (randn(2, 1, 5, 7) > -0.5) & (torch.arange(5) != 2).unsqueeze(1),
    "at": randint(0, 5, 2, 6, 3, 7),
    "places": torch.tensor([3, 0, 4]),
    "signed": torch.tensor([-1, 0, -5]),
    "n": randint(-40000, 40000, 2, 6, 5, 8).int(),
    "m": randint(-40000, 40000, 6, 1, 8).int(),
    "big": (2**30 + randint(-3, 3, 4, 9)).int(),
}
W = {
    "conv": randn(4, 6, 3, 3) / 7,
    "grouped": randn(6, 2, 3, 2) / 3,
    "depthwise": randn(12, 1, 3, 3) / 3,
    "line": randn(4, 6, 3) / 4,
    "volume": randn(4, 4, 2, 3, 3) / 8,
    "up": randn(6, 4, 3, 3) / 4,
    "linear": randn(4, 8) / 3,
}
B4, B6, B8, B12, TABLE, PLANE = randn(4), randn(6), randn(8), randn(12), randn(5, 8), randn(5, 7)
PICKED = torch.tensor([4, -1, 0, 0])
ORDER = torch.stack([torch.randperm(8, generator=generator)[:3] for _ in range(7)])
attend = F.scaled_dot_product_attention

# `weight(name)` is a tensor of W, quantized if the case is.
CASES = {
    "reshape": lambda x: x.reshape(4, -1),
    "permute": lambda x: x.permute(2, 0, 3, 1),
    "permute 5": lambda volume: volume.permute(4, 2, 0, 3, 1),
    "slice": lambda x: x[..., 1:-1:2],
    "slice 5": lambda volume: volume[:, :, 1:],
    "expand": lambda column: column.expand(2, 6, 3, 4),
    "expand scalar": lambda number: number.expand(2, 3),
    "concat": lambda x, y: torch.cat([x, y, x], 1),
    "concat constant": lambda rows: torch.cat([rows, TABLE]),
    "pad": lambda x: F.pad(x, (1, 2, 0, 3, 1, 0)),
    "pad value": lambda x: F.pad(x, (1, -2, -1, 3), value=7.5),
    "pad reflect": lambda x: F.pad(x, (1, 2, 0, 3), "reflect"),
    "pad reflect 1d": lambda line: F.pad(line, (1, 2), "reflect"),
    "pad replicate": lambda x: F.pad(x, (1, 2, 0, 3), "replicate"),
    "embedding": lambda at: F.embedding(at, TABLE),
    "index": lambda x, signed: x[:, :, signed],
    "index constant": lambda x: x[:, PICKED],
    "index two": lambda x, places, signed: x[:, places, signed],
    "index 5": lambda volume: volume[..., PICKED],
    "gather": lambda x, at: x.gather(2, at),
    "scatter": lambda rows: rows.scatter(1, ORDER, TABLE.repeat(2, 1)),
    "index_copy": lambda x, places, y: x.index_copy(2, places, y[:, :, :3]),
    "slice_scatter": lambda x, y: x.slice_scatter(y[:, :2], 1, 3, 5),
    **{
        f.__name__: lambda x, f=f: f(x)
        for f in (
            *(torch.abs, torch.neg, torch.sign, torch.floor, torch.ceil, torch.round, torch.exp),
            *(torch.sin, torch.cos, torch.atan, torch.tanh, torch.sigmoid, torch.expm1, F.relu),
            *(F.gelu, F.hardswish, F.hardsigmoid, F.softplus, F.silu, F.relu6, torch.isnan),
        )
    },
    **{
        f.__name__: lambda positive, f=f: f(positive)
        for f in (torch.sqrt, torch.rsqrt, torch.log, torch.reciprocal)
    },
    "asin": lambda unit: unit.asin(),
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    **{
        f.__name__: lambda x, y, f=f: f(x, y)
        for f in (
            *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum),
            *(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
        )
    },
    **{
        f"{f.__name__} on one scale": lambda x, f=f: f(x[:, 1:], x[:, :-1])
        for f in (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)
    },
    "gt number": lambda x: x > 0.3,
    "add broadcast": lambda x, column: column + x,
    "add scalars": lambda number: number + 2,
    "mul number": lambda x: x * -0.3,
    "mul constant": lambda x: x * B8,
    "sub from constant": lambda x: B8 - x,
    "div": lambda x, positive: x / positive,
    "div number": lambda x: x / 3,
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "pow": lambda positive: positive**-1.5,
    "clamp": lambda x: x.clamp(-0.5, 1.25),
    "clamp above": lambda x: x.clamp(max=0),
    "clamp tensors": lambda x, column: x.clamp(min=column),
    "where": lambda mask, x, y: torch.where(mask, x, y),
    "where broadcast": lambda other_mask, x, column: torch.where(other_mask, column, x),
    "masked_fill": lambda mask, x: x.masked_fill(mask, -9.0),
    "to bool": lambda ties: ties.bool(),
    "from bool": lambda mask: mask.float(),
    "from int": lambda n: n.float(),
    "sum": lambda x: x.sum((1, 3)),
    "sum all": lambda x: x.sum(),
    "mean": lambda x: x.mean((2, 3), keepdim=True),
    "mean batch": lambda x: x.mean(0),
    "amax": lambda x: x.amax(1, keepdim=True),
    "amax all": lambda x: x.amax(),
    "amin": lambda x: x.amin((0, 2)),
    "argmax": lambda ties: ties.argmax(1),
    "argmin": lambda ties: ties.argmin(0, keepdim=True),
    "argmax all": lambda ties: ties.argmax(),
    "cumsum": lambda x: x.cumsum(2),
    "topk": lambda x: x.topk(3, 1)[0],
    "sort": lambda ties: ties.sort()[0],
    "softmax": lambda y: y.softmax(-1),
    "softmax channels": lambda y: y.softmax(1),
    "log_softmax": lambda y: y.log_softmax(-1),
    "layer_norm": lambda y: F.layer_norm(y, [8], B8, B8.flip(0)),
    "layer_norm plain": lambda y: F.layer_norm(y, [5, 8]),
    "rms_norm": lambda y: F.rms_norm(y, [8], B8),
    "group_norm": lambda y: F.group_norm(y, 3, B6, B6.flip(0)),
    "linear": lambda x, weight: F.linear(x, weight("linear"), B4),
    "linear 2": lambda rows, weight: F.linear(rows, weight("linear")),
    "matmul": lambda x, y: x @ y.mT,
    "matmul broadcast": lambda x, rows: x @ rows.T,
    "conv": lambda x, weight: F.conv2d(x, weight("conv"), B4, (2, 1), (1, 2)),
    "conv dilated": lambda x, weight: F.conv2d(x, weight("conv"), None, 1, 2, 2),
    "conv dilated strided": lambda x, weight: F.conv2d(x, weight("conv"), None, 2, 2, 2),
    "conv grouped": lambda x, weight: F.conv2d(x, weight("grouped"), B6, padding=1, groups=3),
    "conv depthwise": lambda x, weight: F.conv2d(x, weight("depthwise"), B12, padding=1, groups=6),
    "conv1d": lambda line, weight: F.conv1d(line, weight("line"), B4, 3),
    "conv_transpose": lambda x, weight: F.conv_transpose2d(x, weight("up", 1), B4, 2, 1, 1),
    "attention": lambda x, keys: attend(x, keys, keys, enable_gqa=True),
    "attention causal": lambda x, y: attend(x, y, x, is_causal=True),
    "attention mask": lambda x, keys, visible: attend(x[:, :3], keys, keys, visible),
    "attention added": lambda x, keys: attend(x[:, :3], keys, keys, PLANE),
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "max_pool1d": lambda line: F.max_pool1d(line, 2),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "adaptive_pool": lambda x: F.adaptive_avg_pool2d(x, (1, 4)),
    "nearest": lambda x: F.interpolate(x, scale_factor=(2, 3)),
    "bilinear": lambda x: F.interpolate(x, (9, 5), mode="bilinear"),
    "bilinear corners": lambda x: F.interpolate(x, (7, 16), mode="bilinear", align_corners=True),
    "grid_sample": lambda x, grid: F.grid_sample(x, grid, align_corners=False),
    "grid_sample border": lambda x, grid: F.grid_sample(x, grid, "bilinear", "border", True),
    "grid_sample reflection": lambda x, grid: F.grid_sample(
        x, grid, "bilinear", "reflection", True
    ),
}

# The cases that the backend refuses, for floats and for each width of quantized value.
_NOT_QUANTIZED = {"expm1", "gelu_tanh", "isnan", "cube", "pow", "topk", "sort"}
_NOT_QUANTIZED |= {"to bool", "from bool", "from int", "eq", "ne", "lt", "le", "gt", "ge"}
REFUSED = {
    None: {"asin", "pad replicate"},
    torch.int8: _NOT_QUANTIZED,
    torch.uint16: _NOT_QUANTIZED
    | {"log", "softplus", "floor", "ceil", "round", "conv dilated strided"},
}

EXACT_CASES = {
    **{
        f"{f.__name__} int": lambda n, m, f=f: f(n, m)
        for f in (torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.lt, torch.ne)
    },
    "eq big": lambda big: big == 2**30 + 1,
    "ge big": lambda big: big >= 2**30 + 1,
    "abs int": lambda n: n.abs(),
    "neg int": lambda n: -n,
    "clamp big": lambda big: big.clamp(2**30 - 1, 2**30 + 1),
    "amax big": lambda big: big.amax(0),
    "amin big": lambda big: big.amin(0),
    "sum int": lambda n: n.sum(1, dtype=torch.int32),
    "cumsum int": lambda n: n.cumsum(1, dtype=torch.int32),
    "where int": lambda mask, n, m: torch.where(mask, n, m),
    "permute int": lambda n: n.permute(3, 1, 0, 2),
    "slice int": lambda n: n[:, 1:3],
    "concat int": lambda n: torch.cat([n, n], 2),
    "expand int": lambda m: m.expand(2, 6, 5, 8),
    "index int": lambda n, signed: n[:, signed],
    "gather int": lambda n, at: n.gather(2, at),
    "index_copy int": lambda n, places: n.index_copy(2, places, n[:, :, :3]),
    "int to bool": lambda big: (big - 2**30).bool(),
    "bool to int": lambda mask: mask.int(),
    "to int64": lambda n: n.long(),
    "and": lambda mask, other_mask: mask & other_mask,
    "or": lambda mask, other_mask: mask | other_mask,
    "xor": lambda mask, other_mask: mask ^ other_mask,
    "not": lambda mask: ~mask,
    "reshape bool": lambda mask: mask.flatten(1),
    "permute bool": lambda mask: mask.permute(3, 1, 0, 2),
    "slice bool": lambda mask: mask[:, 1:3],
    "concat bool": lambda mask: torch.cat([mask, mask], 1),
    "expand bool": lambda other_mask: other_mask.expand(2, 6, 5, 8),
    "index bool": lambda mask, places: mask[:, places],
}


def parameters_for(tensor, dtype):
    """The arguments of quantize_per_tensor that cover the tensor, and zero."""
    low, high, limits = min(tensor.min().item(), 0), max(tensor.max().item(), 0), torch.iinfo(dtype)
    scale = (high - low) / (limits.max - limits.min) or 1.0
    return scale, limits.min + round(-low / scale), limits.min, limits.max, dtype


def rounded(tensor, parameters):
    if not parameters:
        return tensor
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(tensor, *parameters), *parameters)


class Case:
    """With a `dtype`, each float input and the result are quantized to it."""

    def __init__(self, function, dtype=None):
        def parameters(tensor):
            return dtype and tensor.is_floating_point() and parameters_for(tensor, dtype)

        names = inspect.signature(function).parameters
        self.function, self.dtype, self.has_weight = function, dtype, "weight" in names
        self.inputs = [INPUTS[name] for name in names if name in INPUTS]
        self.weights = {}
        self.before, self.after = list(map(parameters, self.inputs)), None
        self.after = parameters(self(*self.inputs))
        self.expected = self(*self.inputs)

    def weight(self, name, axis=0):
        if not self.dtype:
            return W[name]
        if name not in self.weights:
            scales = W[name].transpose(0, axis).flatten(1).abs().amax(1) / 127
            how = scales, torch.zeros(len(scales), dtype=torch.int64), axis, -127, 127, torch.int8
            self.weights[name] = ops.quantize_per_channel(W[name], *how), *how
        return ops.dequantize_per_channel(*self.weights[name])

    def __call__(self, *inputs):
        extra = {"weight": self.weight} if self.has_weight else {}
        return rounded(self.function(*map(rounded, inputs, self.before), **extra), self.after)
