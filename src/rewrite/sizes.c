#include "rewrite/sizes.h"

#include "ops/ops.h"

/* Broadcasts branch, so a trace has a budget of steps. */
enum { MOST_STEPS = 256 };

static SizeSource trace(SizeSource source, int *steps);

static bool equal(SizeSource a, SizeSource b) {
    int group = a.axis >= 0 && b.axis >= 0 ? a.value->size_groups[a.axis] : 0;
    return group ? group == b.value->size_groups[b.axis] : a.value == b.value && a.axis == b.axis;
}

/* Traces a broadcast axis through the first `count` inputs: all that can decide it must agree. */
static SizeSource trace_broadcast(const Node *node, size_t count, SizeSource source, int *steps) {
    SizeSource found = {0};
    for (size_t i = 0; i < count; i++) {
        Value *input = node->inputs[i];
        int axis = input ? source.axis - (source.value->rank - input->rank) : -1;
        if (axis < 0 || input->shape[axis] == 1)
            continue;
        SizeSource next = trace((SizeSource){input, axis}, steps);
        if (found.value && !equal(found, next))
            return source;
        found = next;
    }
    return found.value ? found : source;
}

static SizeSource trace_matmul(const Node *node, SizeSource source, int *steps) {
    Value *a = node->inputs[0], *b = node->inputs[1];
    if (source.axis < source.value->rank - 2)
        return trace_broadcast(node, 2, source, steps);
    if (source.axis == source.value->rank - 2)
        return trace((SizeSource){a, a->rank - 2}, steps);
    return trace((SizeSource){b, b->rank - 1 - (int)rush_attr_int(node, "transpose_b")}, steps);
}

/* Of an `index` with one tensor of indices, whose axes take the place of the one that it indexes.
 */
static SizeSource trace_index(const Node *node, int axis, int *steps) {
    int own = axis - (int)rush_attr_int(node, "axis"), added = node->inputs[1]->rank;
    return trace(own >= 0 && own < added
                     ? (SizeSource){node->inputs[1], own}
                     : (SizeSource){node->inputs[0], own < 0 ? axis : axis - added + 1},
                 steps);
}

static SizeSource trace(SizeSource source, int *steps) {
    const Node *node = source.value->producer;
    int axis = source.axis;
    if (!node || (axis >= 0 && source.value->shape[axis] != UNKNOWN) || (*steps)++ > MOST_STEPS)
        return source;
    if (axis < 0) {
        /* A `size` that can go no further stands for its axis, so that both spellings meet. */
        return node->op == &op_size
                   ? trace((SizeSource){node->inputs[0], (int)rush_attr_int(node, "axis")}, steps)
                   : source;
    }
    if (node->op == &op_reshape || node->op == &op_expand) {
        const Attr *shape = rush_attr_find(node, "shape");
        return attr_known(shape, axis) ? source
                                       : trace((SizeSource){shape->sizes[axis], -1}, steps);
    }
    if (node->op == &op_iota)
        return trace((SizeSource){rush_attr_find(node, "count")->sizes[0], -1}, steps);
    if (node->op == &op_index && node->input_count == 2)
        return trace_index(node, axis, steps);
    if (node->op == &op_permute)
        return trace((SizeSource){node->inputs[0], (int)rush_attr_ints(node, "axes")[axis]}, steps);
    if (node_has(node, TRAIT_KEEPS_SIZES) ||
        (node->op == &op_slice && rush_attr_int(node, "axis") != axis))
        return trace((SizeSource){node->inputs[0], axis}, steps);
    if (node->op == &op_matmul)
        return trace_matmul(node, source, steps);
    if (node->op->flags & OP_ELEMENTWISE)
        return trace_broadcast(node, node->input_count, source, steps);
    return source;
}

SizeSource trace_size(Value *value, int axis) {
    int steps = 0;
    return trace((SizeSource){value, axis}, &steps);
}

bool same_size(Value *a, int a_axis, Value *b, int b_axis) {
    if (a->shape[a_axis] != UNKNOWN || b->shape[b_axis] != UNKNOWN)
        return a->shape[a_axis] == b->shape[b_axis];
    return equal(trace_size(a, a_axis), trace_size(b, b_axis));
}
