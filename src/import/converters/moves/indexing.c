/* Operators that read or write where a tensor of indices or a mask says. */
#include "import/graph/converter.h"

static Value *embedding(Call *c) {
    return build_take(c->b, arg_tensor(c, "weight"), 0, arg_as(c, "indices", RUSH_I64));
}

static Value *index_select(Call *c) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self"));
    Value *indices = build_vector(c->b, arg_as(c, "index", RUSH_I64));
    return as_declared_rank(c, build_take(c->b, x, arg_axis(c, "dim", 0, x->rank), indices));
}

static Value *take(Call *c) {
    Value *x = build_vector(c->b, arg_tensor(c, "self"));
    return build(c->b, &op_index, IN(x, arg_as(c, "index", RUSH_I64)), ATTRS(A_INT("wrap", true)));
}

static Value *put(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *values = build_vector(b, arg_as(c, "source", x->dtype));
    Value *y =
        build(b, &op_index_put,
              IN(build_vector(b, x), values, build_vector(b, arg_as(c, "index", RUSH_I64))),
              ATTRS(A_INT("wrap", true), A_INT("accumulate", arg_bool(c, "accumulate", false))));
    return build_reshape_as(b, y, x);
}

static bool is_mask(const Value *index) {
    return index->dtype == RUSH_BOOL || index->dtype == RUSH_U8;
}

/* Fails, now or in the run, unless a mask has the sizes of the axes that it stands for. */
static void check_mask(Call *c, Value *mask, Value *x, int first) {
    const char *message = "a mask does not have the shape of what it indexes";
    require(c, mask->rank > 0 && first + mask->rank <= x->rank, "%s", message);
    for (int axis = 0; axis < mask->rank; axis++) {
        Size given = size_of(c->b, mask, axis), needed = size_of(c->b, x, first + axis);
        if (given.value || needed.value)
            build_check(c->b,
                        build_binary(c->b, "eq", size_value(c->b, given), size_value(c->b, needed)),
                        message);
        else
            require(c, given.n == needed.n, "%s", message);
    }
}

/* NumPy's advanced indexing, brought to the core's form: integer indices on adjacent axes. */
typedef struct AdjacentIndices {
    Value *indices[MAX_RANK];
    int count, axis;
    int64_t order[MAX_RANK]; /* the permutation that makes them adjacent */
} AdjacentIndices;

/* The `_unsafe_masked` forms may be given any index where their mask is false. */
static Value *held_in_range(Builder *b, Value *index, Size size) {
    Value *end = size_value(b, size);
    return build(b, &op_clamp, IN(index, build_neg(b, end), build_by(b, "sub", end, 1)), NO_ATTRS);
}

static AdjacentIndices read_indices(Call *c, Value *x) {
    Inputs given = arg_tensors(c, "indices");
    Value *by_axis[MAX_RANK] = {0};
    int next = 0;
    for (size_t i = 0; i < given.count && require(c, next < x->rank, "too many indices"); i++) {
        Value *index = given.values[i];
        if (!index || !is_mask(index)) {
            by_axis[next++] = index ? build_convert(c->b, index, RUSH_I64) : NULL;
            continue;
        }
        check_mask(c, index, x, next);
        Value *found = build_nonzero(c->b, index);
        for (int axis = 0; axis < index->rank && !c->b->status; axis++)
            by_axis[next++] = build_pick(c->b, found, 1, SIZE(axis));
    }

    AdjacentIndices result = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        if (!by_axis[axis])
            continue;
        if (arg_given(c, "mask"))
            by_axis[axis] = held_in_range(c->b, by_axis[axis], size_of(c->b, x, axis));
        result.order[result.count] = axis;
        result.indices[result.count++] = by_axis[axis];
    }
    bool adjacent =
        !result.count || result.order[result.count - 1] - result.order[0] < result.count;
    result.axis = adjacent ? (int)result.order[0] : 0;
    for (int axis = 0, placed = result.count; axis < x->rank; axis++) {
        if (adjacent)
            result.order[axis] = axis;
        else if (!by_axis[axis])
            result.order[placed++] = axis;
    }
    return result;
}

static Value *advanced_index(Call *c) {
    Value *x = arg_tensor(c, "self");
    AdjacentIndices at = read_indices(c, x);
    Value *inputs[1 + MAX_RANK] = {build_permute(c->b, x, at.order)};
    memcpy(inputs + 1, at.indices, sizeof at.indices);
    return build(c->b, &op_index, (Inputs){inputs, 1 + at.count},
                 ATTRS(A_INT("axis", at.axis), A_INT("wrap", true)));
}

static Value *masked_index(Call *c) {
    Value *mask = arg_as(c, "mask", RUSH_BOOL), *fill = arg_operand(c, "fill");
    if (ELEMENTS(arg_tensor(c, "self")) == 0) {
        Size shape[MAX_RANK];
        declared_sizes(c, 0, shape);
        return build_expand(c->b, fill, shape, c->declared->rank);
    }
    return build_where(c->b, mask, advanced_index(c), fill);
}

/* x[mask] = number needs no list of positions, whose length would depend on the data. NULL if the
 * call is of another form. */
static Value *fill_under_mask(Call *c, Value *x, Value *values) {
    Inputs given = arg_tensors(c, "indices");
    if (!given.count || given.count > MAX_RANK || ELEMENTS(values) != 1 ||
        arg_bool(c, "accumulate", false))
        return NULL;
    int first = (int)given.count - 1;
    Value *mask = given.values[first];
    for (int i = 0; i < first; i++)
        if (given.values[i])
            return NULL;
    if (!mask || !is_mask(mask))
        return NULL;
    check_mask(c, mask, x, first);
    while (!c->b->status && first + mask->rank < x->rank)
        mask = build_unsqueeze(c->b, mask, mask->rank);
    return build_where(c->b, build_convert(c->b, mask, RUSH_BOOL),
                       build_reshape(c->b, values, NULL, 0), x);
}

static Value *advanced_put(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *values = arg_as(c, "values", x->dtype);
    bool is_masked = arg_given(c, "mask");
    if (is_masked && ELEMENTS(x) == 0)
        return x;
    if (is_masked)
        values = build_where(b, arg_as(c, "mask", RUSH_BOOL), values, build_int(b, x->dtype, 0));
    Value *filled = is_masked ? NULL : fill_under_mask(c, x, values);
    if (filled)
        return filled;
    AdjacentIndices at = read_indices(c, x);
    int index_rank = 0;
    for (int i = 0; i < at.count; i++)
        index_rank = at.indices[i]->rank > index_rank ? at.indices[i]->rank : index_rank;
    /* The values may have more axes than their place, if those in front have size 1. */
    while (values->rank > x->rank - at.count + index_rank)
        values = build_squeeze(b, values, 0);
    Value *inputs[2 + MAX_RANK] = {build_permute(b, x, at.order), values};
    memcpy(inputs + 2, at.indices, sizeof at.indices);
    Value *y = build(b, &op_index_put, (Inputs){inputs, 2 + at.count},
                     ATTRS(A_INT("axis", at.axis), A_INT("wrap", true),
                           A_INT("accumulate", arg_bool(c, "accumulate", is_masked))));
    return build_unpermute(b, y, at.order);
}

/* The row's kind names the values, and its option adds them. Only index_fill wraps. */
static Value *put_along(Call *c) {
    Builder *b = c->b;
    Value *x = build_with_axis(b, arg_tensor(c, "self")),
          *values = arg_as(c, c->row->kind, x->dtype);
    if (arg_differs(c, "alpha", 1))
        values = build_mul(b, values, arg_as(c, "alpha", x->dtype));
    Value *y =
        build(b, &op_index_put, IN(x, values, build_vector(b, arg_as(c, "index", RUSH_I64))),
              ATTRS(A_INT("axis", arg_axis(c, "dim", 0, x->rank)),
                    A_INT("wrap", arg_given(c, "value")), A_INT("accumulate", c->row->option)));
    return as_declared_rank(c, y);
}

static Value *gather(Call *c) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self")),
          *indices = arg_as(c, "index", RUSH_I64);
    if (ELEMENTS(indices) == 0) /* PyTorch then asks nothing of their shape */
        return build_expand_as(c->b, build_int(c->b, x->dtype, 0), indices);
    return as_declared_rank(
        c, build_gather(c->b, x, arg_axis(c, "dim", 0, x->rank), build_with_axis(c->b, indices)));
}

/* A gather whose operands broadcast on the other axes. */
static Value *take_along(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *indices = arg_as(c, "indices", RUSH_I64);
    if (!arg_given(c, "dim") || !x->rank)
        return as_declared_rank(c, build_take(b, build_vector(b, x), 0, build_vector(b, indices)));
    int along = arg_axis(c, "dim", 0, x->rank);
    Value *inputs[1 + MAX_RANK] = {x};
    for (int axis = 0; axis < x->rank; axis++)
        inputs[1 + axis] = axis == along
                               ? indices
                               : build_along(b, build_iota(b, size_of(b, x, axis)), axis, x->rank);
    return build(b, &op_index, (Inputs){inputs, 1 + x->rank}, ATTRS(A_INT("wrap", true)));
}

static Value *nonzero(Call *c) {
    return build_nonzero(c->b, arg_tensor(c, "self"));
}

/* One result for each axis. The row's kind names the argument. */
static Value *nonzero_columns(Call *c) {
    Value *found = build_nonzero(c->b, build_with_axis(c->b, arg_tensor(c, c->row->kind)));
    for (size_t i = 1; i < c->result_count; i++)
        give(c, i, build_pick(c->b, found, 1, SIZE((int64_t)i)));
    return build_pick(c->b, found, 1, SIZE(0));
}

static Value *masked_select(Call *c) {
    Value *x = arg_tensor(c, "self"), *mask = arg_as(c, "mask", RUSH_BOOL);
    Value *both = build_where(c->b, mask, x, x);
    x = build_vector(c->b, build_expand_as(c->b, x, both));
    mask = build_vector(c->b, build_expand_as(c->b, mask, both));
    return build_take(c->b, x, 0, build_squeeze(c->b, build_nonzero(c->b, mask), 1));
}

/* The length of the last axis of `x`, if the mask only repeats along that; or else 1. */
static int64_t masked_width(const Value *x, const Value *mask) {
    if (mask->producer && mask->producer->op == &op_expand)
        mask = mask->producer->inputs[0];
    bool repeats = x->rank && mask->rank && mask->shape[mask->rank - 1] == 1;
    return repeats && x->shape[x->rank - 1] > 1 ? x->shape[x->rank - 1] : 1;
}

/* The n-th row under the mask takes the n-th of the source. The other rows read one too, so a
 * source that may be empty gets a spare. A row is one element, unless whole ones are masked, as an
 * image's tokens are. */
static Value *masked_scatter(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *mask = arg_as(c, "mask", RUSH_BOOL);
    Value *both = build_where(b, mask, x, x);
    Size width = SIZE(masked_width(both, mask));
    mask = build_expand_as(b, mask, both);
    if (width.n > 1)
        mask = build_head(b, mask, both->rank - 1, SIZE(1));
    mask = build_vector(b, mask);
    bool few = ELEMENTS(mask) != UNKNOWN && ELEMENTS(mask) <= INT32_MAX;
    Value *numbers = build_scan(b, "sum", build_convert(b, mask, few ? RUSH_I32 : RUSH_I64), 0);

    Value *source = build_vector(b, arg_as(c, "source", x->dtype));
    Size rows = size_div(b, size_of(b, source, 0), width);
    source = build_head(b, source, 0, size_mul(b, rows, width));
    if (ELEMENTS(source) > 0)
        numbers = build_by(b, "max", build_by(b, "sub", numbers, 1), 0);
    else
        source = build_concat(b, IN(build_zeros(b, x->dtype, &width, 1), source), 0);
    numbers = build_convert(b, numbers, RUSH_I64);
    Value *taken = build_take(b, build_unflatten(b, source, 0, width), 0, numbers);
    x = build_unflatten(b, build_vector(b, build_expand_as(b, x, both)), 0, width);
    return build_reshape_as(b, build_where(b, build_unsqueeze(b, mask, 1), taken, x), both);
}

static Value *one_hot(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", RUSH_I64);
    Size classes = arg_size(c, "num_classes", SIZE(-1));
    if (!classes.value && classes.n == -1)
        classes.value = build_by(b, "add", build_reduce(b, "max", x, ~0U, false), 1);
    Value *places = build_unsqueeze(b, x, x->rank);
    Value *zeros = build_expand_axis(b, build_filled(b, places, 0), x->rank, classes);
    return as_result(c,
                     build_scatter(b, "set", zeros, x->rank, places, build_filled(b, places, 1)));
}

const Converter indexing_converters[] = {
    {OPS("aten.embedding.default"), embedding, "index"},
    {OPS("aten.index_select.default"), index_select, "index"},
    {OPS("aten.index.Tensor", "aten._unsafe_index.Tensor"), advanced_index, "index"},
    {OPS("aten.take.default"), take, "index"},
    {OPS("aten.index_put.default", "aten._unsafe_index_put.default",
         "aten._unsafe_masked_index_put_accumulate.default"),
     advanced_put, "index_put"},
    {OPS("aten.index_copy.default"), put_along, "index_put", "source"},
    {OPS("aten.index_add.default"), put_along, "index_put", "source", true},
    {OPS("aten.index_fill.int_Scalar", "aten.index_fill.int_Tensor"), put_along, "index_put",
     "value"},
    {OPS("aten.gather.default"), gather, "gather"},
    {OPS("aten.take_along_dim.default"), take_along, "gather"},
    {OPS("aten.nonzero.default", "aten.argwhere.default"), nonzero, "nonzero"},
    {OPS("aten.nonzero_numpy.default"), nonzero_columns, "nonzero", "self"},
    {OPS("aten.where.default"), nonzero_columns, "nonzero", "condition"},
    {OPS("aten.masked_select.default"), masked_select, "nonzero index"},
    {OPS("aten.masked_scatter.default"), masked_scatter, "scan index select"},
    {OPS("aten.one_hot.default"), one_hot, "scatter"},
    {OPS("aten.put.default"), put, "index_put"},
    {OPS("aten._unsafe_masked_index.default"), masked_index, "clamp index select"},
    {0},
};
