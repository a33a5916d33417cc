/* Operators that read or write the elements that indices choose. */
#include "ops/complex.h"

static Status index_out_of_range(int64_t index, int axis, int64_t size) {
    return fail(RUSH_INVALID_ARGUMENT,
                "index %" PRId64 " is out of range for axis %d, of size %" PRId64, index, axis,
                size);
}

static int indexed_axis(const Node *node, size_t input) {
    return node_axis(node) + (int)input - __builtin_ctz(node->op->index_inputs);
}

bool index_bounds(const Node *node, size_t input, int64_t *least, int64_t *end) {
    if (input >= node->input_count || input >= 32 || !(node->op->index_inputs >> input & 1))
        return false;
    const Attr *wrap = rush_attr_find(node, "wrap");
    *end = node->inputs[0]->shape[indexed_axis(node, input)];
    *least = wrap && wrap->ints[0] ? -*end : 0;
    return true;
}

Status index_check(const Node *node, size_t input, const Tensor *indices) {
    int64_t least, end;
    if (!index_bounds(node, input, &least, &end))
        return NULL;
    for (int64_t i = 0, count = ELEMENTS(indices); i < count; i++)
        if (get_int(indices, i) < least || get_int(indices, i) >= end)
            return index_out_of_range(get_int(indices, i), indexed_axis(node, input), end);
    return NULL;
}

/* The shape that the indices, which are the inputs from `first` on, select from input 0. */
static Status indexed_shape(const Node *node, size_t first, Value *out) {
    const Value *x = node->inputs[0];
    TRY(check_axis(node, x));
    TRY(check_operands(node, first, node->input_count, INDICES));
    int axis = node_axis(node), count = (int)(node->input_count - first);
    REQUIRE(axis + count <= x->rank, "too many indices for %s", SHAPE_TEXT(x));
    Value chosen = {0};
    for (size_t i = first; i < node->input_count; i++)
        TRY(broadcast_with(&chosen, node->inputs[i]->shape, node->inputs[i]->rank));
    REQUIRE(x->rank - count + chosen.rank <= MAX_RANK, "a tensor has at most %d axes", MAX_RANK);
    set_type(out, real_dtype(x), x->shape, axis);
    for (int i = 0; i < chosen.rank; i++)
        out->shape[out->rank++] = chosen.shape[i];
    for (int i = axis + count; i < x->rank; i++)
        out->shape[out->rank++] = x->shape[i];
    REQUIRE(ELEMENTS(&chosen) <= MAX_ELEMENTS && ELEMENTS(out) <= MAX_ELEMENTS,
            "the indices select too many elements");
    return NULL;
}

/* Input 0 as [outer, lines.length, inner], and which of those lines the indices choose. */
typedef struct Selection {
    Tensor type;
    Lines lines;
    int64_t count, *chosen;
} Selection;

static Status select_lines(const Node *node, const Evaluation *e, size_t first, Selection *s) {
    const Tensor *x = e->in[0];
    Value type = {0};
    TRY(indexed_shape(node, first, &type));
    int axis = node_axis(node), count = (int)(node->input_count - first);
    Tensor indices = {.rank = type.rank - x->rank + count};
    memcpy(indices.shape, type.shape + axis, indices.rank * sizeof *indices.shape);
    s->type = value_tensor(&type, NULL);
    s->lines = (Lines){shape_elements(x->shape, axis), shape_elements(x->shape + axis, count),
                       shape_elements(x->shape + axis + count, x->rank - axis - count)};
    s->count = ELEMENTS(&indices);
    s->chosen = ARENA_NEW(e->arena, int64_t, s->count);
    if (!s->chosen)
        return out_of_memory();
    for (size_t input = first; input < node->input_count; input++, axis++) {
        int64_t size = x->shape[axis], least = rush_attr_int(node, "wrap") ? -size : 0;
        Cursor cursor = cursor_broadcast(e->in[input], &indices);
        for (int64_t i = 0; i < s->count; i++) {
            int64_t index = get_int(e->in[input], cursor_next(&cursor));
            if (index < least || index >= size)
                return index_out_of_range(index, axis, size);
            s->chosen[i] = s->chosen[i] * size + (index < 0 ? index + size : index);
        }
    }
    return NULL;
}

/* Where in input 0 the run of `inner` elements with this number begins. */
static int64_t selected_run(const Selection *s, int64_t run) {
    return (run / s->count * s->lines.length + s->chosen[run % s->count]) * s->lines.inner;
}

static Status index_infer(const Node *node, Value *out) {
    return indexed_shape(node, 1, out);
}

static Status index_reference(const Node *node, const Evaluation *e) {
    Selection s;
    TRY(select_lines(node, e, 1, &s));
    int64_t inner = s.lines.inner;
    for (int64_t run = 0, count = ELEMENTS(&s.type); run * inner < count; run++)
        copy_elements(e->out[0], run * inner, e->in[0], selected_run(&s, run), inner);
    return NULL;
}

const Op op_index = {
    .name = "index",
    INPUTS(2, 1 + MAX_RANK),
    OUTPUTS(1, 1),
    .index_inputs = ~1U,
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"wrap", ATTR_INT}),
    .traits =
        TRAITS({TRAIT_PICKS | TRAIT_CARRIES_MASK | TRAIT_LIGHT | TRAIT_LOOKS_UP, .inputs = 1 << 0}),
    .infer = index_infer,
    .reference = index_reference,
};

static Status index_put_infer(const Node *node, Value *out) {
    TRY(check_operands(node, 0, 2, rush_attr_int(node, "accumulate") ? REALS : ANY_DTYPE));
    TRY(indexed_shape(node, 2, out));
    TRY(check_broadcasts_to(node->inputs[1], out->shape, out->rank));
    set_type_of(out, node->inputs[0]);
    return NULL;
}

static Status index_put_reference(const Node *node, const Evaluation *e) {
    const Tensor *values = e->in[1], *y = e->out[0];
    Selection s;
    TRY(select_lines(node, e, 2, &s));
    start_from_input(e);
    const Combiner *add = rush_attr_int(node, "accumulate") ? combiner_named("add") : NULL;
    int64_t inner = s.lines.inner, count = ELEMENTS(&s.type);
    bool whole_runs = !add && ELEMENTS(values) == count;
    Cursor cursor = cursor_broadcast(values, &s.type);
    for (int64_t run = 0; run * inner < count; run++) {
        int64_t at = selected_run(&s, run);
        if (whole_runs)
            copy_elements(y, at, values, run * inner, inner);
        else if (add)
            for (int64_t i = at; i < at + inner; i++)
                combine(add, y, i, y, i, values, cursor_next(&cursor));
        else
            for (int64_t i = at; i < at + inner; i++)
                copy_elements(y, i, values, cursor_next(&cursor), 1);
    }
    return NULL;
}

const Op op_index_put = {
    .name = "index_put",
    .flags = OP_OVERWRITES,
    INPUTS(3, 2 + MAX_RANK),
    OUTPUTS(1, 1),
    .index_inputs = ~3U,
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"wrap", ATTR_INT}, {"accumulate", ATTR_INT}),
    .traits = TRAITS({TRAIT_PICKS | TRAIT_LIGHT, 1 << 0 | 1 << 1, .without = "accumulate"}),
    .infer = index_put_infer,
    .reference = index_put_reference,
};

/* On every axis but `except`, the indices of a gather or scatter are no longer than `x`. */
static Status check_covered(const Value *indices, const Value *x, int except) {
    bool fits = indices->rank == x->rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits =
            axis == except || x->shape[axis] == UNKNOWN || indices->shape[axis] <= x->shape[axis];
    REQUIRE(fits, "indices of shape %s do not fit %s", SHAPE_TEXT(indices), SHAPE_TEXT(x));
    return NULL;
}

static Status gather_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *indices = node->inputs[1];
    TRY(check_axis(node, x));
    TRY(check_dtype(indices, INDICES));
    set_type(out, real_dtype(x), indices->shape, indices->rank);
    return check_covered(indices, x, node_axis(node));
}

/* Checks the indices. Index i then names the element at cursor_next(lines) + i * stride. */
static Status start_lines(const Node *node, const Evaluation *e, Cursor *lines, int64_t *stride) {
    const Tensor *x = e->in[0], *indices = e->in[1];
    int axis = node_axis(node);
    View view = view_row_major(x->shape, x->rank);
    *stride = view.strides[axis];
    view.strides[axis] = 0;
    *lines = cursor_over(view, indices->shape, indices->rank);
    return index_check(node, 1, indices);
}

static Status gather_reference(const Node *node, const Evaluation *e) {
    Cursor lines;
    int64_t stride;
    TRY(start_lines(node, e, &lines, &stride));
    for (int64_t i = 0, count = ELEMENTS(e->in[1]); i < count; i++)
        copy_elements(e->out[0], i, e->in[0], cursor_next(&lines) + get_int(e->in[1], i) * stride,
                      1);
    return NULL;
}

const Op op_gather = {
    .name = "gather",
    ARITY(2, 1),
    .index_inputs = 1U << 1,
    .attrs = ATTR_SPECS({"axis", ATTR_INT}),
    .traits = TRAITS({TRAIT_PICKS | TRAIT_LIGHT | TRAIT_LOOKS_UP, .inputs = 1 << 0}),
    .infer = gather_infer,
    .reference = gather_reference,
};

enum { SET, SUM, PROD };
static const char *const scatter_kinds[] = {"set", "sum", "prod", "max", "min"};

static Status scatter_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *values = node->inputs[2];
    int kind = CHOICE(node, "kind", scatter_kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(gather_infer(node, out));
    TRY(check_dtype(x, kind == SET || kind == PROD ? ANY_DTYPE : REALS));
    TRY(check_dtype(values, 1U << real_dtype(x)));
    set_type_of(out, x);
    return check_covered(node->inputs[1], values, -1);
}

static Status scatter_reference(const Node *node, const Evaluation *e) {
    const Tensor *indices = e->in[1], *values = e->in[2], *y = e->out[0];
    Cursor lines;
    int64_t stride;
    TRY(start_lines(node, e, &lines, &stride));
    start_from_input(e);
    const Combiner *f = combiner_named(rush_attr_text(node, "kind"));
    Cursor source =
        cursor_over(view_row_major(values->shape, values->rank), indices->shape, indices->rank);
    for (int64_t i = 0, count = ELEMENTS(indices); i < count; i++) {
        int64_t at = cursor_next(&lines) + get_int(indices, i) * stride;
        if (f && dtype_is_complex(y->dtype))
            put_complex(y, at,
                        times(get_complex(y, at), get_complex(values, cursor_next(&source))));
        else if (f)
            combine(f, y, at, y, at, values, cursor_next(&source));
        else
            copy_elements(y, at, values, cursor_next(&source), 1);
    }
    return NULL;
}

const Op op_scatter = {
    .name = "scatter",
    .flags = OP_OVERWRITES,
    ARITY(3, 1),
    .index_inputs = 1U << 1,
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"kind", ATTR_TEXT}),
    .traits = TRAITS({TRAIT_ANY_WIDTH, .kinds = "max min"}, {TRAIT_WRAPS, .kinds = "sum"}),
    .infer = scatter_infer,
    .reference = scatter_reference,
};

static Status slice_put_infer(const Node *node, Value *out) {
    TRY(check_operands(node, 0, 2, ANY_DTYPE));
    TRY(slice_shape(node, node->inputs[0], out));
    TRY(check_broadcasts_to(node->inputs[1], out->shape, out->rank));
    set_type_of(out, node->inputs[0]);
    return NULL;
}

static Status slice_put_reference(const Node *node, const Evaluation *e) {
    const Tensor *values = e->in[1], *y = e->out[0];
    Value part = {0};
    TRY(slice_shape(node, node->inputs[0], &part));
    start_from_input(e);
    View whole = view_row_major(y->shape, y->rank), to = slice_view(node, y->shape, &whole);
    View dense = view_row_major(values->shape, values->rank);
    View from = view_broadcast(&dense, values->shape, values->rank, y->rank);
    view_copy(y->data, &to, values->data, &from, part.shape, part.rank, rush_dtype_size(y->dtype));
    return NULL;
}

const Op op_slice_put = {
    .name = "slice_put",
    .flags = OP_OVERWRITES,
    ARITY(2, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"start", ATTR_SIZE}, {"end", ATTR_SIZE},
                        {"step", ATTR_SIZE}),
    .traits = TRAITS({.traits = TRAIT_PICKS | TRAIT_CARRIES_MASK | TRAIT_LIGHT}),
    .infer = slice_put_infer,
    .reference = slice_put_reference,
};
