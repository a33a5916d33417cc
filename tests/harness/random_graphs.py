"""Seeded random graphs: faults in layout, fusion and memory planning hide between operators."""

import contextlib
import math
import random

import torch
from torch.utils._pytree import tree_leaves

from recorded_graph import Graph

aten = torch.ops.aten

# Around the widths of vectors and of register tiles.
CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 32, 33, 48, 64]
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 14, 17, 28]
MOST_ELEMENTS = 60_000

ACTIVATIONS = [
    *[(aten.relu.default,)] * 4,
    *((op.default,) for op in (aten.gelu, aten.silu, aten.sigmoid, aten.tanh, aten.hardswish)),
    *((op.default,) for op in (aten.hardsigmoid, aten.neg, aten.abs, aten.sin, aten.elu)),
    (aten.hardtanh.default, 0.0, 6.0),
    (aten.clamp.default, -0.5, None),
    (aten.clamp.default, None, 0.25),
    (aten.leaky_relu.default, 0.1),
    (aten.mul.Tensor, -0.5),
    (aten.add.Tensor, 1),
    (aten.div.Tensor, 3),
    (aten.rsub.Scalar, 1),
    (aten.pow.Tensor_Scalar, 2),
]
BINARY = [aten.add.Tensor] * 3 + [aten.mul.Tensor] * 2
BINARY += [aten.sub.Tensor, aten.maximum.default, aten.minimum.default]


class Unfit(Exception):
    """The step does not suit the tensor that was drawn for it."""


def require(condition):
    if not condition:
        raise Unfit


class Generator(random.Random):
    """Each step takes a float tensor `x`, adds some nodes, and returns a float tensor."""

    def weights_of_steps(self):
        return STEPS

    def new_graph(self):
        return Graph()

    def build(self):
        steps = self.weights_of_steps()
        self.graph = self.new_graph()
        self.call = self.graph.call
        self.exact = []  # outputs that are not floats
        self.pool = [self.graph.input(torch.randn(self.first_shape()))]
        if self.random() < 0.3:
            self.pool.append(self.graph.input(torch.randn(self.related_shape(self.pool[0]))))
        for step in self.choices(list(steps), list(steps.values()), k=self.randint(3, 20)):
            x = self.pool[-1] if self.random() < 0.7 else self.choice(self.pool)
            # PyTorch itself rejects the combinations that make no sense.
            with contextlib.suppress(Unfit, RuntimeError, IndexError):
                result = step(self, x)
                require(0 < result.tensor.numel() <= MOST_ELEMENTS)
                self.pool.append(result)
        read = {id(value) for step in self.graph.steps for value in tree_leaves(step[1])}
        ends = [value for value in self.pool if id(value) not in read or self.random() < 0.08]
        self.graph.outputs = (ends or self.pool[-1:]) + self.exact
        return self.graph

    def first_shape(self):
        rank = self.choice([2, 3, 3, 4, 4, 4, 4, 4, 4, 5])
        while True:
            shape = [self.choice([1, 1, 2, 3]), self.choice(CHANNELS)]
            shape += self.choices(SIZES if rank > 3 else SIZES + CHANNELS, k=rank - 2)
            if math.prod(shape) <= MOST_ELEMENTS / 3:
                return shape

    def related_shape(self, x):
        """One that broadcasts to the shape of `x`."""
        shape = x.shape
        kept = self.choice([range(9), [1], [len(shape) - 1], self.sample(range(5), 3), []])
        shape = [size if axis in kept else 1 for axis, size in enumerate(shape)]
        while shape[:1] == [1] and self.flip():
            del shape[0]
        return shape

    def flip(self):
        return self.random() < 0.5

    def axis(self, x):
        require(x.shape)
        return self.randrange(-len(x.shape), len(x.shape))

    def weight(self, *shape, fan_in=1):
        return self.graph.weight(torch.randn(shape) / math.sqrt(fan_in))

    def bias(self, *shape):
        return self.weight(*shape) if self.random() < 0.7 else None

    def partner(self, x):
        """Something that broadcasts with `x`: an earlier tensor, or a constant."""
        fitting = [
            other
            for other in self.pool
            if len(other.shape) <= len(x.shape)
            and all(a in (1, b) for a, b in zip(other.shape[::-1], x.shape[::-1], strict=False))
        ]
        others = [other for other in fitting if other is not x]
        if fitting and self.random() < 0.65:
            return self.choice(others or fitting)
        return self.weight(*self.related_shape(x))

    # ---- Products ----

    def convolve(self, x, outputs=None, same=False):
        require(3 <= len(x.shape) <= 5)
        channels, spatial = x.shape[1], len(x.shape) - 2
        groups = self.choice([1, 1, 1, channels, 2, 3])
        outputs = outputs or self.choice(CHANNELS if groups == 1 else [1, 1, 2, 5]) * groups
        if channels % groups or outputs % groups:
            groups = 1
        kernel = [self.choice([1, 1, 3, 3, 3, 5] if spatial < 3 else [1, 3])] * spatial
        stride, dilation = [1] * spatial, [self.choice([1, 1, 1, 1, 2])] * spatial
        padding = [size // 2 * dilation[0] for size in kernel]
        if not same and self.random() < 0.3:
            stride = [2] * spatial
        if not same and self.random() < 0.25:
            kernel, stride, padding = (
                self.choices(r, k=spatial) for r in (range(1, 5), (1, 2, 3), (0, 1, 2))
            )
        shape = [channels // groups, *kernel]
        weight = self.weight(outputs, *shape, fan_in=math.prod(shape))
        op = [aten.conv1d, aten.conv2d, aten.conv3d][spatial - 1].default
        return self.call(op, x, weight, self.bias(outputs), stride, padding, dilation, groups)

    def conv_block(self, x, **options):
        x = self.convolve(x, **options)
        x = self.batch_norm(x) if self.flip() else x
        return self.activation(x) if self.flip() else x

    def residual(self, x):
        require(len(x.shape) >= 2)
        if self.random() < 0.3:
            y = self.linear(self.activation(self.linear(x)), x.shape[-1])
        else:
            y = x
            for _ in range(self.randint(0, 2)):
                y = self.conv_block(y, outputs=self.choice([y.shape[1], *CHANNELS[::4]]), same=True)
            y = self.conv_block(y, outputs=x.shape[1], same=True)
        y = self.call(aten.add.Tensor, *self.sample([x, y], 2))
        return self.activation(y) if self.flip() else y

    def conv_transpose(self, x):
        require(len(x.shape) == 4 and x.tensor.numel() < 3000)
        outputs, kernel, stride = self.choice(CHANNELS[:10]), self.randint(1, 4), self.randint(1, 2)
        weight = self.weight(x.shape[1], outputs, kernel, kernel, fan_in=x.shape[1] * kernel)
        padding, extra = [self.randint(0, 1)] * 2, [self.randrange(stride)] * 2
        op = aten.conv_transpose2d.input
        return self.call(op, x, weight, self.bias(outputs), [stride] * 2, padding, extra)

    def linear(self, x, outputs=None):
        require(x.shape and x.shape[-1] < 2000)
        outputs = outputs or self.choice(CHANNELS)
        require(x.tensor.numel() * outputs // x.shape[-1] <= MOST_ELEMENTS)
        weight = self.weight(outputs, x.shape[-1], fan_in=x.shape[-1])
        return self.call(aten.linear.default, x, weight, self.bias(outputs))

    def matmul(self, x):
        require(len(x.shape) >= 2 and x.tensor.numel() * x.shape[-2] // x.shape[-1] < MOST_ELEMENTS)
        other = self.choice([y for y in self.pool if y.shape == x.shape])
        product = self.call(aten.matmul.default, x, self.call(aten.transpose.int, other, -1, -2))
        return self.call(aten.div.Tensor, product, float(x.shape[-1]))

    def attention(self, x):
        require(len(x.shape) == 3 and x.shape[1] <= 64)
        batch, length, _ = x.shape
        heads, width = self.randint(1, 3), self.choice([1, 4, 8, 13, 32])
        projected = [self.linear(x, heads * width) for _ in "qkv"]
        split = [self.call(aten.view.default, y, [batch, length, heads, width]) for y in projected]
        qkv = [self.call(aten.transpose.int, y, 1, 2) for y in split]
        kind = self.choice(["none", "causal", "added", "bool"])
        mask = self.weight(length, length) if kind == "added" else None
        if kind == "bool":
            mask = self.graph.weight(torch.rand(batch, 1, self.choice([1, length]), length) < 0.7)
        op = aten.scaled_dot_product_attention.default
        y = self.call(aten.transpose.int, self.call(op, *qkv, mask, 0.0, kind == "causal"), 1, 2)
        return self.call(aten.reshape.default, y, [batch, length, -1])

    # ---- Elementwise ----

    def activation(self, x):
        op, *arguments = self.choice(ACTIVATIONS)
        return self.call(op, x, *arguments)

    def binary(self, x):
        op = self.choice(BINARY)
        alpha = {"alpha": -2} if op is aten.add.Tensor and self.random() < 0.2 else {}
        return self.call(op, *self.sample([x, self.partner(x)], 2), **alpha)

    def where(self, x):
        condition = self.call(aten.gt.Scalar, self.partner(x), 0.1)
        if self.flip():
            return self.call(aten.masked_fill.Scalar, x, condition, -1.5)
        return self.call(aten.where.self, condition, x, self.partner(x))

    def in_place(self, x):
        def storage(value):
            return value.tensor.untyped_storage().data_ptr()

        require(0 not in x.tensor.stride())
        target = self.slice(x) if self.flip() else x
        other = self.partner(target)
        if self.flip() or storage(other) == storage(x):
            self.call(aten.relu_.default, target)
        else:
            self.call(self.choice([aten.add_.Tensor, aten.copy_.default]), target, other)
        return x

    def state(self, x):
        state = self.weight(*x.shape)
        before = self.call(self.choice(BINARY), x, state) if self.flip() else None
        axis = self.axis(x)
        count = self.randint(1, x.shape[axis])
        part = self.call(aten.slice.Tensor, x, axis, 0, count)
        if self.flip():
            positions = self.graph.weight(torch.randperm(x.shape[axis])[:count])
            self.call(aten.index_copy_.default, state, axis, positions, part)
        else:
            target = self.call(aten.slice.Tensor, state, axis, -count)
            self.call(self.choice([aten.add_.Tensor, aten.copy_.default]), target, part)
        self.pool += [before] if before else []
        return state

    # ---- Along axes ----

    def batch_norm(self, x):
        require(len(x.shape) >= 2)
        scale, shift, mean = (self.weight(x.shape[1]) for _ in range(3))
        variance = self.graph.weight(torch.rand(x.shape[1]) + 0.5)
        op = aten.batch_norm.default
        return self.call(op, x, scale, shift, mean, variance, False, 0.1, 1e-5, False)

    def normalize(self, x):
        require(len(x.shape) >= 2)
        if self.random() < 0.3:
            groups = self.choice([1, 2, 3, x.shape[1]])
            affine = self.weight(x.shape[1]), self.weight(x.shape[1])
            require(x.tensor[0].numel() > 4 * groups)
            return self.call(aten.group_norm.default, x, groups, *affine)
        shape = x.shape[-self.choice([1, 1, 1, 2]) :]
        require(math.prod(shape) > 3)
        return self.call(aten.layer_norm.default, x, shape, self.bias(*shape), self.bias(*shape))

    def softmax(self, x):
        op = self.choice([aten.softmax.int, aten.log_softmax.int, aten.cumsum.default])
        return self.call(op, x, self.axis(x))

    def reduce(self, x):
        require(x.shape)
        if self.random() < 0.15:
            values, positions = self.call(aten.max.dim, x, self.axis(x), self.flip())
            self.exact.append(positions)
            return values
        op = self.choice(
            [aten.mean.dim, aten.sum.dim_IntList, aten.amax.default, aten.amin.default]
        )
        axes = self.sample(range(len(x.shape)), self.randint(1, min(len(x.shape), 2)))
        return self.call(op, x, axes, self.random() < 0.7)

    def window(self, x):
        require(len(x.shape) == 4)
        kernel, stride = self.choices([1, 2, 3, 3], k=2), self.choices([1, 2, 2, 3], k=2)
        window = kernel, stride, [self.randint(0, size // 2) for size in kernel]
        size = [self.randint(1, 2 * size) for size in x.shape[2:]]
        op, *arguments = self.choice(
            [
                (aten.max_pool2d.default, *window, [1, 1], self.flip()),
                (aten.avg_pool2d.default, *window, self.flip(), self.flip()),
                (aten.adaptive_avg_pool2d.default, self.choice([[1, 1], [1, 1], size])),
                (aten.upsample_nearest2d.vec, size, None),
                (aten.upsample_bilinear2d.vec, size, self.flip(), None),
            ]
        )
        return self.call(op, x, *arguments)

    def pad(self, x):
        require(x.shape)
        amounts = self.choices([0, 0, 1, 1, 2, -1], k=2 * self.randint(1, min(len(x.shape), 3)))
        if self.random() < 0.3:
            amounts = [abs(amount) for amount in amounts]
            return self.call(aten.pad.default, x, amounts, self.choice(["reflect", "replicate"]))
        return self.call(aten.pad.default, x, amounts, "constant", self.choice([None, 0.5]))

    def concat(self, x):
        axis = self.axis(x) % len(x.shape)

        def rest(value):
            return len(value.shape), value.shape[:axis], value.shape[axis + 1 :]

        others = self.choices([y for y in self.pool if rest(y) == rest(x)], k=self.randint(1, 2))
        return self.call(aten.cat.default, self.sample([x, *others], len(others) + 1), axis)

    def index(self, x):
        axis = self.axis(x)
        if self.random() < 0.3:
            return self.call(aten.flip.default, x, [axis])
        positions = self.graph.weight(torch.randint(x.shape[axis], (self.randint(1, 9),)))
        return self.call(aten.index_select.default, x, axis, positions)

    # ---- Views ----

    def permute(self, x):
        axes = self.sample(range(len(x.shape)), len(x.shape))
        if len(axes) == 4 and self.flip():
            axes = self.choice([[0, 2, 3, 1], [0, 3, 1, 2]])
        x = self.call(aten.permute.default, x, axes)
        return self.call(aten.clone.default, x) if self.random() < 0.2 else x

    def reshape(self, x):
        shape, axis = x.shape, self.axis(x) % len(x.shape)
        factor = self.choice([f for f in (1, 2, 3, 4, 7) if shape[axis] % f == 0])
        split = [*shape[:axis], factor, -1, *shape[axis + 1 :]]
        merged = [*shape[:axis], -1, *shape[axis + self.randint(2, 3) :]]
        shape = self.choice([split, merged] if len(shape) < 5 else [merged])
        return self.call(aten.reshape.default, x, shape)

    def slice(self, x):
        axis = self.axis(x)
        start = self.randrange(x.shape[axis] // 2 + 1) % x.shape[axis]
        if self.random() < 0.2:
            return self.call(aten.select.int, x, axis, start)
        end = self.choice([self.randint(start + 1, x.shape[axis]), 2**63 - 1])
        return self.call(aten.slice.Tensor, x, axis, start, end, self.choice([1, 1, 1, 2, 3]))

    def split(self, x):
        axis = self.axis(x)
        *first, last = self.call(aten.chunk.default, x, self.randint(2, 3), axis)
        self.pool += first
        return last

    def expand(self, x):
        require(len(x.shape) < 5)
        x = x if 1 in x.shape else self.call(aten.unsqueeze.default, x, self.axis(x))
        shape = [self.randint(1, 4) if size == 1 else -1 for size in x.shape]
        return self.call(aten.expand.default, x, shape)


# How often each step is drawn.
STEPS = {
    Generator.conv_block: 10,
    Generator.residual: 4,
    Generator.conv_transpose: 1,
    Generator.linear: 5,
    Generator.matmul: 2,
    Generator.attention: 4,
    Generator.activation: 6,
    Generator.binary: 10,
    Generator.where: 2,
    Generator.in_place: 4,
    Generator.state: 2,
    Generator.batch_norm: 1,
    Generator.normalize: 3,
    Generator.softmax: 2,
    Generator.reduce: 4,
    Generator.window: 5,
    Generator.pad: 3,
    Generator.concat: 4,
    Generator.index: 1,
    Generator.permute: 5,
    Generator.reshape: 4,
    Generator.slice: 4,
    Generator.split: 1,
    Generator.expand: 1,
}


def _rounding_noise(tensor):
    if tensor.is_floating_point() and tensor.numel():
        tensor += torch.randn_like(tensor) * (tensor != 0) * (5e-7 * tensor.abs().max())


def _is_well_conditioned(graph, calls):
    """False where rounding alone could move an output by much, as it may at a near tie."""
    pairs = zip(
        *(tree_leaves(graph.run(calls, noise)) for noise in (None, _rounding_noise)), strict=True
    )
    return all(
        (plain - noisy).abs().max() <= 2.5e-5 * plain.abs().max() < math.inf
        if plain.is_floating_point()
        else plain.equal(noisy)
        for plain, noisy in pairs
    )


def generate(seed, kind=Generator):
    """A graph, two sets of inputs for it, and options to compile it with."""
    torch.manual_seed(seed)
    generator = kind(seed)
    while True:
        graph = generator.build()
        calls = [[torch.randn(value.shape) for value in graph.inputs] for _ in range(2)]
        if graph.steps and _is_well_conditioned(graph, calls):
            break
    share = generator.choice([0, 0, 0.1, 0.3])
    excluded = [step[3] for step in graph.steps if generator.random() < share]
    exclude = [f"step_{tree_leaves(result)[0]}" for result in excluded]
    return graph, calls, {"exclude": exclude, "threads": generator.choice([1, 1, 1, 2, 3])}
