/* Operators that move elements and compute nothing. */
#include "lowering.h"

/* Vela's published limit for U55 and U65: no axis is too long, and nor is the product of all but
 * any two, unless only the last three are above 1. */
static bool can_transpose(const Lowerer *l, Shape shape) {
    bool three = shape_product(shape, 0, shape.rank - 3) == 1, fits = true;
    for (int i = 0; i < shape.rank; i++) {
        fits &= shape.sizes[i] <= MAX_AXIS;
        for (int k = 0; k < i && !three; k++)
            fits &= shape_volume(shape) / shape.sizes[i] / shape.sizes[k] <= MAX_AXIS;
    }
    return fits || l->u85;
}

static TosaTensor transpose_halves(Lowerer *l, TosaTensor x, rush_order axes) {
    int longest = 0;
    for (int i = 1; i < x.shape.rank; i++)
        longest = x.shape.sizes[i] > x.shape.sizes[longest] ? i : longest;
    int64_t size = x.shape.sizes[longest];
    TosaTensor first = transpose(l, slice_axis(l, x, longest, 0, size / 2), axes);
    TosaTensor second = transpose(l, slice_axis(l, x, longest, size / 2, size - size / 2), axes);
    return concat(l, IN(first, second), stored_axis(axes, longest));
}

TosaTensor transpose(Lowerer *l, TosaTensor x, rush_order axes) {
    Shape shape = x.shape;
    char list[2 * TOSA_MAX_RANK + 1] = "";
    bool moves = false;
    for (int i = 0, last = -1; i < shape.rank; i++) {
        shape.sizes[i] = x.shape.sizes[axes.axes[i]];
        list[2 * i] = (char)('0' + axes.axes[i]);
        list[2 * i + 1] = ',';
        if (shape.sizes[i] > 1) {
            moves |= axes.axes[i] < last;
            last = axes.axes[i];
        }
    }
    if (moves && !can_transpose(l, x.shape))
        return transpose_halves(l, x, axes);
    return moves ? tosa_operator_with(l->t, TRANSPOSE, x.type, shape, IN(x), "perms:[%s]", list)
                 : reshaped(x, shape);
}

TosaTensor slice_axis(Lowerer *l, TosaTensor x, int axis, int64_t start, int64_t count) {
    if (!require(l->t, count > 0, "it reads nothing of its operand") ||
        count == x.shape.sizes[axis])
        return x;
    Shape starts = {0}, shape = x.shape;
    starts.sizes[axis] = start;
    shape.sizes[axis] = count;
    TosaTensor first = tosa_sizes(l->t, starts.sizes, shape.rank);
    TosaTensor sizes = tosa_sizes(l->t, shape.sizes, shape.rank);
    return tosa_operator(l->t, SLICE, x.type, shape, IN(x, first, sizes));
}

/* `amounts` holds one before and one after each axis. Those below zero crop. */
static TosaTensor pad(Lowerer *l, TosaTensor x, int64_t *amounts, int64_t value) {
    Shape shape = x.shape;
    bool grows = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t *before = &amounts[2 * axis], *after = before + 1;
        shape.sizes[axis] += *before + *after;
        int64_t start = *before < 0 ? -*before : 0, cut = *after < 0 ? -*after : 0;
        x = slice_axis(l, x, axis, start, x.shape.sizes[axis] - start - cut);
        *before += start;
        *after += cut;
        grows |= *before || *after;
    }
    if (!grows)
        return x;
    TosaTensor padding = tosa_sizes(l->t, amounts, 2 * shape.rank);
    return tosa_operator(l->t, PAD, x.type, shape,
                         IN(x, padding, tosa_scalar(l->t, x.type, 1, value)));
}

TosaTensor pad_axis(Lowerer *l, TosaTensor x, int axis, int64_t before, int64_t after,
                    int64_t value) {
    int64_t amounts[2 * TOSA_MAX_RANK] = {0};
    amounts[2 * axis] = before;
    amounts[2 * axis + 1] = after;
    return pad(l, x, amounts, value);
}

TosaTensor concat(Lowerer *l, TosaTensors parts, int axis) {
    TosaTensor first = parts.items[0];
    if (parts.count == 1)
        return first;
    for (size_t i = 1; i < parts.count; i++)
        first.shape.sizes[axis] += parts.items[i].shape.sizes[axis];
    return tosa_operator_with(l->t, CONCAT, first.type, first.shape, parts, "axis:%d", axis);
}

/* Vela tiles one axis at a time. */
TosaTensor broadcast(Lowerer *l, TosaTensor x, Shape shape) {
    for (int axis = shape.rank; axis-- > 0;) {
        if (x.shape.sizes[axis] == shape.sizes[axis])
            continue;
        Shape copies = {shape.rank, {1, 1, 1, 1, 1, 1}}, tiled = x.shape;
        copies.sizes[axis] = tiled.sizes[axis] = shape.sizes[axis];
        x = tosa_operator(l->t, TILE, x.type, tiled,
                          IN(x, tosa_sizes(l->t, copies.sizes, shape.rank)));
    }
    return x;
}

TosaTensor isolate_axis(TosaTensor x, int axis) {
    return reshaped(x, SHAPE(shape_product(x.shape, 0, axis), x.shape.sizes[axis], 1,
                             shape_product(x.shape, axis + 1, x.shape.rank)));
}

/* Each run of neighbours is one slice. */
TosaTensor pick(Lowerer *l, TosaTensor x, int axis, Picker picker) {
    TosaTensor runs[TOSA_MAX_LIST];
    size_t count = 0;
    for (int64_t at = 0, length; at < picker.count; at += length) {
        if (!require(l->t, count < TOSA_MAX_LIST, "it would take more than %d slices",
                     TOSA_MAX_LIST))
            return x;
        int64_t start = picker.source(&picker, at), size = x.shape.sizes[axis];
        if (!require(l->t, start >= 0 && start < size, "an index is out of range"))
            return x;
        length = 1;
        while (at + length < picker.count && start + length < size &&
               picker.source(&picker, at + length) == start + length)
            length++;
        runs[count++] = slice_axis(l, x, axis, start, length);
    }
    return concat(l, (TosaTensors){runs, count}, axis);
}

/* permute, reshape and reinterpret: the host's orders leave them nothing to do. */
TosaTensor lower_same_bytes(Lowerer *l, const rush_node *node) {
    return fetch(l, node->inputs[0], operand_order(l, node, 0));
}

static int64_t slice_bound(const rush_node *node, const char *name) {
    int64_t size = node->inputs[0]->shape[rush_attr_int(node, "axis")];
    int64_t bound = rush_attr_int(node, name);
    return bound < -size ? 0 : bound < 0 ? bound + size : bound < size ? bound : size;
}

TosaTensor lower_slice(Lowerer *l, const rush_node *node) {
    rush_order order = operand_order(l, node, 0);
    TosaTensor x = fetch(l, node->inputs[0], order);
    int axis = stored_axis(order, rush_attr_int(node, "axis"));
    int64_t start = slice_bound(node, "start"), step = rush_attr_int(node, "step");
    int64_t count = node->outputs[0]->shape[order.axes[axis]];
    if (step == 1 || count == 1)
        return slice_axis(l, x, axis, start, count);
    /* The first of each row, once there are `count` rows of `step`. */
    x = pad_axis(l, x, axis, -start, start + count * step - x.shape.sizes[axis], 0);
    x = isolate_axis(x, axis);
    x.shape.sizes[1] = count;
    x.shape.sizes[2] = step;
    return slice_axis(l, x, 2, 0, 1);
}

TosaTensor lower_slice_put(Lowerer *l, const rush_node *node) {
    REQUIRE(rush_attr_int(node, "step") == 1, "it writes only slices with a step of 1");
    NpuGrid grid = grid_of(node->outputs[0]);
    int axis = (int)rush_attr_int(node, "axis");
    int64_t start = slice_bound(node, "start"), end = slice_bound(node, "end");
    REQUIRE(start < end, "it writes nothing");
    Shape written = stored_shape(node->outputs[0], row_major());
    int64_t rest = written.sizes[axis] - end;
    REQUIRE(start || rest, "it reads nothing of its operand");
    written.sizes[axis] = end - start;

    TosaTensor x = operand_on(l, node, 0, grid), parts[3];
    size_t count = 0;
    if (start)
        parts[count++] = slice_axis(l, x, axis, 0, start);
    parts[count++] = broadcast(l, aligned(l, node, 1, operand_on(l, node, 1, grid)), written);
    if (rest)
        parts[count++] = slice_axis(l, x, axis, end, rest);
    return concat(l, (TosaTensors){parts, count}, axis);
}

TosaTensor lower_expand(Lowerer *l, const rush_node *node) {
    TosaTensor x = aligned(l, node, 0, fetch(l, node->inputs[0], operand_order(l, node, 0)));
    return broadcast(l, x, stored_shape(node->outputs[0], result_order(l, node)));
}

TosaTensor lower_concat(Lowerer *l, const rush_node *node) {
    REQUIRE(node->input_count <= TOSA_MAX_LIST, "it joins at most %d tensors", TOSA_MAX_LIST);
    TosaTensor parts[TOSA_MAX_LIST];
    for (size_t i = 0; i < node->input_count; i++)
        parts[i] = operand_on(l, node, i, grid_of(node->outputs[0]));
    return concat(l, (TosaTensors){parts, node->input_count},
                  stored_axis(result_order(l, node), rush_attr_int(node, "axis")));
}

static int64_t padding_source(const Picker *picker, int64_t position) {
    const rush_node *node = picker->node;
    const char *mode = rush_attr_text(node, "mode");
    int64_t last = node->inputs[0]->shape[picker->axis] - 1;
    int64_t at = position - rush_attr_ints(node, "before")[picker->axis];
    if (at >= 0 && at <= last)
        return at;
    if (strcmp(mode, "reflect") == 0)
        return at < 0 ? -at : 2 * last - at;
    if (strcmp(mode, "replicate") == 0)
        return at < 0 ? 0 : last;
    return at < 0 ? at + last + 1 : at - last - 1;
}

TosaTensor lower_pad(Lowerer *l, const rush_node *node) {
    const rush_value *result = node->outputs[0], *value = node->inputs[1];
    REQUIRE(!value || value->data, "it pads only with a constant");
    const char *mode = rush_attr_text(node, "mode");
    bool fills = strcmp(mode, "constant") == 0;
    NpuGrid grid = grid_of(result);
    rush_order order = result_order(l, node);
    TosaTensor x = operand_on(l, node, 0, grid);
    int64_t amounts[2 * TOSA_MAX_RANK] = {0};
    for (int i = 0; i < result->rank; i++) {
        int axis = order.axes[i];
        int64_t before = amounts[2 * i] = rush_attr_ints(node, "before")[axis];
        int64_t after = amounts[2 * i + 1] = rush_attr_ints(node, "after")[axis];
        REQUIRE((before >= 0 && after >= 0) || strcmp(mode, "circular") != 0,
                "it cannot crop while it pads in a circle");
        if (!fills && (before || after))
            x = pick(l, x, i, (Picker){padding_source, node, axis, result->shape[axis]});
    }
    return fills ? pad(l, x, amounts, grid_round(grid, value ? real_at(value, 0) : 0)) : x;
}

static int64_t index_source(const Picker *picker, int64_t position) {
    const rush_node *node = picker->node;
    int64_t index = integer_at(node->inputs[1]->data, RUSH_I64, position);
    return index < 0 && rush_attr_int(node, "wrap") ? index + node->inputs[0]->shape[picker->axis]
                                                    : index;
}

TosaTensor lower_index(Lowerer *l, const rush_node *node) {
    REQUIRE(node->input_count == 2, "it indexes only one axis");
    if (!node->inputs[1]->data || (l->u85 && ELEMENTS(node->inputs[1]) > TOSA_MAX_LIST))
        return lower_lookup(l, node);
    int axis = (int)rush_attr_int(node, "axis");
    return pick(l, operand_on(l, node, 0, grid_of(node->outputs[0])), axis,
                (Picker){index_source, node, axis, ELEMENTS(node->inputs[1])});
}
