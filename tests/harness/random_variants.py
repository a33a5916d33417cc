"""Random graphs that write through views, and ones whose sizes are dynamic."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from aliasing_calls import ALIASING_CALLS
from random_graphs import STEPS, Generator, aten, require
from recorded_graph import Graph, Value


class Writing(Generator):
    """Mostly takes what may be views, and writes to either side."""

    operators = tuple(ALIASING_CALLS)

    def weights_of_steps(self):
        return STEPS | {Writing.alias: 60, Generator.in_place: 25, Generator.permute: 10}

    def alias(self, x):
        require(2 <= len(x.shape) <= 5 and 0 not in x.tensor.stride())
        op = self.choice(self.operators)
        result = self.choice(tree_leaves(self.call(op, *ALIASING_CALLS[op](x))))
        if self.flip():
            self.call(aten.add_.Tensor, self.choice([x, result]), 1)
        return result


# The first and last sizes of the input at export, which no other axis has.
EXAMPLE = 11, 19


def resized(shape, sizes):
    """The shape of an input, with other values for its dynamic sizes."""
    return [dict(zip(EXAMPLE, sizes, strict=True)).get(size, size) for size in shape]


class GraphOfAnySize(Graph):
    """Rejects a step that does not work at other sizes too."""

    def __init__(self):
        super().__init__()
        self._others = {sizes: {} for sizes in [(10, 18), (1, 18), (10, 1)]}

    def input(self, tensor):
        value = super().input(tensor)
        for sizes, tensors in self._others.items():
            tensors[value] = torch.zeros(resized(value.shape, sizes))
        return value

    def call(self, op, *args, **kwargs):
        def elsewhere(tensors):
            given = tree_map_only(Value, lambda v: tensors.get(v, v.tensor.clone()), args)
            return tree_leaves(op(*given, **kwargs))

        made = list(map(elsewhere, self._others.values()))
        require(len(set(map(len, made))) == 1)
        result = super().call(op, *args, **kwargs)
        for tensors, leaves in zip(self._others.values(), made, strict=True):
            tensors.update(zip(tree_leaves(result), leaves, strict=False))
        return result


class Dynamic(Writing):
    # Export cannot trace the first two, and the others' arguments hold the example's strides.
    operators = tuple(
        op
        for op in ALIASING_CALLS
        if op.overloadpacket
        not in (aten.lift_fresh, aten.data, aten._reshape_alias, aten.as_strided)
    )

    def weights_of_steps(self):
        return STEPS | {Writing.alias: 20, Dynamic.merge: 15, Dynamic.squeeze: 6}

    def new_graph(self):
        return GraphOfAnySize()

    def first_shape(self):
        return [EXAMPLE[0], *self.choices([1, 2, 4], k=self.randint(0, 2)), EXAMPLE[1]]

    def merge(self, x):
        """What copies at most sizes, but not at all."""
        op = self.choice([aten.contiguous.default, aten.ravel.default, aten.flatten.using_ints])
        y = self.choice([self.permute, self.slice])(x)
        y = self.call(op, y, *([self.axis(y)] if op is aten.flatten.using_ints else []))
        require(0 not in x.tensor.stride())
        self.call(aten.mul_.Tensor, self.choice([x, y]), 2)
        return y

    def squeeze(self, x):
        return self.call(aten.squeeze.dim, x, self.axis(x))
