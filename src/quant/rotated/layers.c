#include "quant/rotated/layers.h"

#include "ops/rotated.h"
#include "passes/block_weights.h"

/* ---- Finding ---- */

static bool is_stack(const Value *value) {
    return value->data && value->rank >= 3 && ELEMENTS(value) > 0;
}

/* The stack that `picked` is, or is taken from along the first axis; or NULL. */
static const Value *stack_of(const Value *picked) {
    const Node *node = picked->producer;
    if (!node)
        return is_stack(picked) ? picked : NULL;
    bool picks = node->op == &op_index
                     ? node->input_count == 2
                     : node->op == &op_slice && rush_attr_find(node, "start")->sizes;
    return picks && !rush_attr_int(node, "axis") && is_stack(node->inputs[0]) &&
                   node->inputs[0]->rank == 3
               ? node->inputs[0]
               : NULL;
}

/* A 16-bit stack may be widened after it has been picked from. */
static bool keeps_order(const Value *value) {
    return produced_by(value, &op_reshape) ||
           (produced_by(value, &op_convert) && value->dtype == RUSH_F32);
}

static bool same_matrices(const Value *a, const Value *b) {
    return a->rank >= 2 && b->rank >= 2 && a->shape[a->rank - 1] == b->shape[b->rank - 1] &&
           a->shape[a->rank - 2] == b->shape[b->rank - 2];
}

/* How many elements follow one step of `axis` once it is permuted, if the other axes stay in order;
 * or else 0. */
static int64_t elements_after(const Value *value, const int64_t *axes, int axis) {
    int64_t count = 0, latest = -1;
    for (int i = 0; i < value->rank; i++) {
        int64_t from = axes ? axes[i] : i;
        if (from == axis) {
            count = 1;
        } else if (value->shape[from] != 1) {
            if (from < latest || (count && value->shape[from] == UNKNOWN))
                return 0;
            latest = from;
            count *= value->shape[from];
        }
    }
    return count;
}

static bool is_depth_last(const Layer *layer) {
    return layer->x == layer->node->inputs[1] || rush_attr_int(layer->node, "transpose_b");
}

/* The columns of one or more matrices, end to end. */
static int64_t width_of(const Layer *layer) {
    return layer->operand->shape[layer->operand->rank - 1 - is_depth_last(layer)];
}

/* `ordered` holds the matrices as they are stored, and `axes`, if any, permute it. */
static bool find_orientation(Layer *layer, const Value *stack, const Value *ordered,
                             const int64_t *axes) {
    const Value *operand = layer->operand;
    bool last = is_depth_last(layer);
    int64_t width = width_of(layer);
    for (int transposed = 0; transposed < 2; transposed++) {
        int64_t depth = stack->shape[stack->rank - 1 - transposed];
        int64_t columns = stack->shape[stack->rank - 2 + transposed];
        layer->weights =
            (FloatMatrices){stack->data, stack->dtype, ELEMENTS(stack) / depth / columns,
                            columns,     depth,        transposed};
        if (operand->shape[operand->rank - 2 + last] == depth && width > 0 &&
            width % columns == 0 &&
            elements_after(ordered, axes, ordered->rank - 1 - transposed) == (last ? 1 : width))
            return !produced_by(layer->picked, &op_slice) || ELEMENTS(operand) == columns * depth;
    }
    return false;
}

static bool find_stack(const Node *node, size_t side, Layer *layer) {
    const Value *value = node->inputs[side];
    *layer = (Layer){node, .x = node->inputs[!side], .expand = produced_by(value, &op_expand)};
    if (layer->expand && !same_matrices(value, layer->expand->inputs[0]))
        return false;
    layer->operand = value = layer->expand ? layer->expand->inputs[0] : value;
    const Node *permute = NULL;
    for (; keeps_order(value) || (!permute && produced_by(value, &op_permute));
         value = value->producer->inputs[0])
        permute = value->producer->op == &op_permute ? value->producer : permute;
    const Value *stack = stack_of(layer->picked = value),
                *ordered = permute ? permute->inputs[0] : value;
    int unknown = 0;
    for (int axis = 0; axis < layer->operand->rank - 2; axis++)
        unknown += layer->operand->shape[axis] == UNKNOWN;
    return stack && same_matrices(ordered, stack) && unknown <= 1 &&
           node->outputs[0]->rank < MAX_RANK &&
           find_orientation(layer, stack, ordered,
                            permute ? rush_attr_ints(permute, "axes") : NULL);
}

bool find_layer(const Node *node, Layer *layer) {
    const Value *matrix = matrix_of(node);
    if (matrix && matrix->data)
        *layer =
            (Layer){node,
                    {matrix->data, matrix->dtype, 1, matrix->shape[0], matrix->shape[1], false},
                    .x = node->op == &op_matmul ? node->inputs[0] : NULL};
    else if (node->op != &op_matmul || !(find_stack(node, 1, layer) || find_stack(node, 0, layer)))
        return false;
    Dtype dtype = layer->weights.dtype;
    return dtype_is_float(dtype) && dtype != RUSH_F64 && layer->weights.depth >= ROTATED_BLOCK;
}

/* ---- Building ---- */

/* The number of each matrix of the operand, in order. */
static Value *build_choices(Builder *b, const Layer *layer) {
    const Node *node = layer->picked->producer;
    int64_t count = layer->weights.count;
    if (!node) {
        int64_t *all = ARENA_NEW(b->arena, int64_t, (size_t)count);
        for (int64_t i = 0; all && i < count; i++)
            all[i] = i;
        return build_constant(b, RUSH_I64, &count, 1, all);
    }
    bool slices = node->op == &op_slice;
    const Attr *start = slices ? rush_attr_find(node, "start") : NULL;
    Value *choices = slices ? size_value(b, (Size){start->ints[0], start->sizes[0]})
                            : build_convert(b, node->inputs[1], RUSH_I64);
    if (!slices && !rush_attr_int(node, "wrap"))
        return choices;
    Value *negative = build_binary(b, "lt", choices, build_int(b, RUSH_I64, 0));
    Value *wrapped = build_binary(b, "add", choices, build_int(b, RUSH_I64, count));
    return build(b, &op_select, IN(negative, wrapped, choices), NO_ATTRS);
}

/* Each row of `x` is repeated for each matrix that it meets: [batch..., row, joined, depth]. */
static Value *build_with_stack(Builder *b, const Layer *layer, Attrs attrs, Value *codes,
                               Value *gains) {
    const Node *node = layer->node;
    const Value *operand = layer->operand;
    bool on_left = layer->x == node->inputs[1];
    int rank = node->outputs[0]->rank, batch = operand->rank - 2;
    int64_t joined = width_of(layer) / layer->weights.columns;
    Size shape[MAX_RANK];
    for (int axis = 0; axis < rank - 2; axis++) {
        int own = axis - (rank - 2 - batch);
        shape[axis] = SIZE(own < 0 ? 1 : operand->shape[own] == UNKNOWN ? -1 : operand->shape[own]);
    }
    shape[rank - 2] = SIZE(1);
    shape[rank - 1] = SIZE(joined);
    Value *choices = build_reshape(b, build_choices(b, layer), shape, rank);
    if (layer->expand) {
        const Attr *target = rush_attr_find(layer->expand, "shape");
        for (int axis = 0, own = (int)target->count - rank; axis < rank - 2; axis++, own++)
            shape[axis] =
                own < 0 ? SIZE(1)
                        : (Size){target->ints[own], target->sizes ? target->sizes[own] : NULL};
        choices = build_expand(b, choices, shape, rank);
    }

    Value *x = build_convert(b, layer->x, RUSH_F32);
    if (on_left && !rush_attr_int(node, "transpose_b"))
        x = build_transpose(b, x, x->rank - 2, x->rank - 1);
    for (int axis = layer->x->rank; axis < rank; axis++)
        x = build_unsqueeze(b, x, 0);
    for (int axis = 0; !b->status && axis < rank - 1; axis++)
        shape[axis] = size_of(b, choices->shape[axis] == 1 ? x : choices, axis);
    shape[rank] = SIZE(layer->weights.depth);
    x = build_expand(b, build_unsqueeze(b, x, rank - 1), shape, rank + 1);
    choices = build_expand(b, choices, shape, rank);

    Value *y = build(b, &op_rotated_matmul, IN(x, codes, gains, NULL, choices), attrs);
    shape[rank - 1] = SIZE(joined * layer->weights.columns);
    y = build_reshape(b, y, shape, rank);
    y = on_left ? build_transpose(b, y, rank - 2, rank - 1) : y;
    Value *bias = node->inputs[2];
    return bias ? build_binary(b, "add", y, build_convert(b, bias, RUSH_F32)) : y;
}

Value *build_rotated_layer(Builder *b, const Layer *layer, int64_t bits, Value *codes,
                           Value *gains) {
    const Node *node = layer->node;
    const FloatMatrices *w = &layer->weights;
    Attrs attrs = ATTRS(A_INT("bits", bits), A_INT("columns", w->columns), A_INT("depth", w->depth),
                        layer->x ? A_INT("matrices", w->count) : *rush_attr_find(node, "wrap"));
    if (!layer->x)
        return build(b, &op_rotated_index, IN(node->inputs[1], codes, gains), attrs);
    if (layer->picked)
        return build_with_stack(b, layer, attrs, codes, gains);
    Value *bias = node->inputs[2] ? build_convert(b, node->inputs[2], RUSH_F32) : NULL;
    Value *x = build_convert(b, layer->x, RUSH_F32);
    return build(b, &op_rotated_matmul, IN(x, codes, gains, bias, NULL), attrs);
}
