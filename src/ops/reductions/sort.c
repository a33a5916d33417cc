/* The first elements in order along an axis. */
#include "ops/kernel.h"

#include <stdlib.h>

static Status sort_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    TRY(check_dtype(x, REALS));
    TRY(check_axis(node, x));
    int axis = node_axis(node);
    set_type_of(out, x);
    TRY(read_sizes(rush_attr_find(node, "count"), 0, 1, &out->shape[axis]));
    REQUIRE(x->shape[axis] == UNKNOWN || out->shape[axis] <= x->shape[axis],
            "axis %d of %s has fewer than %" PRId64 " elements", axis, SHAPE_TEXT(x),
            out->shape[axis]);
    set_type(&out[1], RUSH_I64, out->shape, out->rank);
    return NULL;
}

/* An integer that orders as the element does. */
static int64_t sort_key(const Tensor *x, int64_t index) {
    if (!dtype_is_float(x->dtype))
        return get_int(x, index);
    double value = get_real(x, index), magnitude = fabs(value);
    int64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    return isnan(value) ? INT64_MAX : value < 0 ? -bits : bits;
}

static int compare_ranked(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

void rank_elements(Ranked *order, const Tensor *x, Lines lines, int64_t line, bool descending) {
    for (int64_t i = 0, at = line_start(lines, line); i < lines.length; i++) {
        int64_t key = sort_key(x, at + i * lines.inner);
        order[i] = (Ranked){descending ? ~key : key, i};
    }
    qsort(order, lines.length, sizeof *order, compare_ranked);
}

static Status sort_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *values = e->out[0], *positions = e->out[1];
    Lines from = lines_along(x, node_axis(node)), to = lines_along(values, node_axis(node));
    Ranked *order = ARENA_NEW(e->arena, Ranked, from.length);
    if (!order)
        return out_of_memory();
    for (int64_t line = 0; line < from.outer * from.inner; line++) {
        rank_elements(order, x, from, line, rush_attr_int(node, "descending"));
        int64_t source = line_start(from, line), at = line_start(to, line);
        for (int64_t i = 0; i < to.length; i++, at += to.inner) {
            copy_elements(values, at, x, source + order[i].position * from.inner, 1);
            put_int(positions, at, order[i].position);
        }
    }
    return NULL;
}

const Op op_sort = {
    .name = "sort",
    ARITY(1, 2),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"descending", ATTR_INT}, {"count", ATTR_SIZE}),
    .traits = TRAITS({.traits = TRAIT_PICKS}),
    .infer = sort_infer,
    .reference = sort_reference,
};
