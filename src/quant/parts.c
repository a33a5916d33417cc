#include "quant/parts.h"

#include "ops/element.h"
#include "ops/ops.h"

#include <inttypes.h>
#include <math.h>

/* A constant scales unlike things where one element is this many times the next. */
#define UNLIKE 16

/* The positions along an axis at which one part ends and the next begins, in order. */
typedef struct Seams {
    int64_t size; /* of the axis */
    int count, steps_left;
    int64_t at[MOST_JOINED];
} Seams;

static void add_seam(Seams *s, int64_t at) {
    int i = 0;
    while (i < s->count && s->at[i] < at)
        i++;
    if (at <= 0 || at >= s->size || s->count == MOST_JOINED || (i < s->count && s->at[i] == at))
        return;
    memmove(s->at + i + 1, s->at + i, (size_t)(s->count++ - i) * sizeof *s->at);
    s->at[i] = at;
}

static void find_seams(Seams *s, const Value *value, int axis, int64_t offset);

static void find_in_factors(Seams *s, const Value *constant, int axis, int64_t offset) {
    if (ELEMENTS(constant) != constant->shape[axis] || constant->layout ||
        !dtype_is_float(constant->dtype))
        return;
    for (int64_t i = 1; i < constant->shape[axis]; i++) {
        double ratio = fabs(load_real(constant->data, constant->dtype, i) /
                            load_real(constant->data, constant->dtype, i - 1));
        if (ratio > UNLIKE || ratio * UNLIKE < 1)
            add_seam(s, offset + i);
    }
}

/* Operands are matched from their last axes. */
static void find_in_operands(Seams *s, const Node *node, int axis, int64_t offset) {
    const Value *y = node->outputs[0];
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        int own = x ? axis - (y->rank - x->rank) : -1;
        if (own < 0 || x->shape[own] != y->shape[axis])
            continue;
        if (x->data && node_is_kind(node, &op_binary, "mul"))
            find_in_factors(s, x, own, offset);
        find_seams(s, x, own, offset);
    }
}

static void find_in_concat(Seams *s, const Node *node, int axis, int64_t offset) {
    bool along = rush_attr_int(node, "axis") == axis;
    for (size_t i = 0; i < node->input_count && node->inputs[i]->shape[axis] != UNKNOWN; i++) {
        find_seams(s, node->inputs[i], axis, offset);
        offset += along ? node->inputs[i]->shape[axis] : 0;
        add_seam(s, offset);
    }
}

/* The operand's axis of the same size, with as many elements before it or after it. */
static void find_in_reshape(Seams *s, const Node *node, int axis, int64_t offset) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    int64_t before = shape_elements(y->shape, axis);
    int64_t after = shape_elements(y->shape + axis + 1, y->rank - axis - 1);
    for (int i = 0; i < x->rank; i++) {
        bool same_before =
            shape_elements(x->shape, i) == before && (before != UNKNOWN || i == axis);
        bool same_after =
            after != UNKNOWN && shape_elements(x->shape + i + 1, x->rank - i - 1) == after;
        if (x->shape[i] == y->shape[axis] && (same_before || same_after)) {
            find_seams(s, x, i, offset);
            return;
        }
    }
}

/* Where a slice of known bounds and step 1 starts; UNKNOWN for any other. */
static int64_t start_of(const Node *node, int64_t size) {
    const Attr *start = rush_attr_find(node, "start"), *step = rush_attr_find(node, "step");
    if (size == UNKNOWN || !attr_known(start, 0) || !attr_known(step, 0) || step->ints[0] != 1)
        return UNKNOWN;
    return start->ints[0] < -size ? 0 : start->ints[0] + (start->ints[0] < 0 ? size : 0);
}

static void find_in_slice(Seams *s, const Node *node, int axis, int64_t offset) {
    const Value *x = node->inputs[0], *put = node->op == &op_slice ? NULL : node->inputs[1];
    bool along = rush_attr_int(node, "axis") == axis;
    int64_t start = along ? start_of(node, x->shape[axis]) : 0;
    if (start == UNKNOWN || start > MAX_ELEMENTS)
        return;
    find_seams(s, x, axis, put ? offset : offset - start);
    if (put && put->rank == x->rank && put->shape[axis] != UNKNOWN) {
        add_seam(s, offset + start);
        add_seam(s, offset + start + put->shape[axis]);
        find_seams(s, put, axis, offset + start);
    }
}

/* `offset` is where the value's own axis begins on the one that the seams are of. */
static void find_seams(Seams *s, const Value *value, int axis, int64_t offset) {
    const Node *node = value->producer;
    if (!node || s->steps_left-- <= 0)
        return;
    const Op *op = node->op;
    if (op->flags & OP_ELEMENTWISE || op == &op_expand) {
        find_in_operands(s, node, axis, offset);
    } else if (op == &op_concat) {
        find_in_concat(s, node, axis, offset);
    } else if (op == &op_reshape) {
        find_in_reshape(s, node, axis, offset);
    } else if (op == &op_slice || op == &op_slice_put) {
        find_in_slice(s, node, axis, offset);
    } else if (op == &op_permute) {
        find_seams(s, node->inputs[0], (int)rush_attr_ints(node, "axes")[axis], offset);
    } else if (op == &op_gather || op == &op_index) {
        /* Choosing rows keeps the parts of each. */
        const Value *x = node->inputs[0];
        int64_t first = rush_attr_int(node, "axis"), end = first + (int64_t)node->input_count - 1;
        int own = axis < first ? axis : axis - (value->rank - x->rank);
        if (axis < first || own >= end)
            find_seams(s, x, own, offset);
    }
}

Parts parts_of(const Value *value) {
    enum { MOST_STEPS = 256 }; /* a head is shallower than this, and a whole model is not */
    Parts parts = {.count = 1};
    for (int axis = 0; axis < value->rank; axis++) {
        Seams s = {.size = value->shape[axis], .steps_left = MOST_STEPS};
        find_seams(&s, value, axis, 0);
        for (int i = 0; s.count && s.count < MOST_JOINED && i <= s.count; i++)
            parts.items[parts.count++] =
                (Part){axis, i ? s.at[i - 1] : 0, i < s.count ? s.at[i] : s.size};
    }
    return parts;
}

const char *part_name(Arena *arena, const char *whole, Part part) {
    static const char others[] = ":, :, :, :, :, :, :, :, :, :, :, ";
    _Static_assert(sizeof others > 3 * (size_t)(MAX_RANK - 1), "one for each axis but the last");
    return part.end ? arena_format(arena, "%s[%.*s%" PRId64 ":%" PRId64 "]", whole, 3 * part.axis,
                                   others, part.start, part.end)
                    : whole;
}
