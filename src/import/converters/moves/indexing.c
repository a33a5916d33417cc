/* Operators that read or write where a tensor of indices or a mask says. */
#include "import/converters/reductions/search.h"
#include "import/graph/nodes.h"

#include <math.h>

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

static Value *build_nonzero(Builder *b, Value *x) {
    return build(b, &op_nonzero, IN(x), NO_ATTRS);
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
typedef struct Indexing {
    Value *indices[MAX_RANK];
    int count, axis;
    int64_t order[MAX_RANK]; /* the permutation that makes them adjacent */
} Indexing;

/* The `_unsafe_masked` forms may be given any index where their mask is false. */
static Value *held_in_range(Builder *b, Value *index, Size size) {
    Value *end = size_value(b, size);
    return build(b, &op_clamp, IN(index, build_unary(b, "neg", end), build_by(b, "sub", end, 1)),
                 NO_ATTRS);
}

static Indexing read_indices(Call *c, Value *x) {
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

    Indexing result = {0};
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
    Indexing at = read_indices(c, x);
    Value *inputs[1 + MAX_RANK] = {build_permute(c->b, x, at.order)};
    memcpy(inputs + 1, at.indices, sizeof at.indices);
    return build(c->b, &op_index, (Inputs){inputs, 1 + at.count},
                 ATTRS(A_INT("axis", at.axis), A_INT("wrap", true)));
}

static Value *masked_index(Call *c) {
    Value *mask = arg_as(c, "mask", RUSH_BOOL), *fill = arg_as(c, "fill", c->dtype);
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
    Indexing at = read_indices(c, x);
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
    if (arg_given(c, "alpha") && !arg_equals(c, "alpha", 1))
        values = build_binary(b, "mul", values, arg_as(c, "alpha", x->dtype));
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
    return as_declared_rank(c, build(c->b, &op_gather, IN(x, build_with_axis(c->b, indices)),
                                     ATTRS(A_INT("axis", arg_axis(c, "dim", 0, x->rank)))));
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

static Value *build_scatter(Builder *b, const char *kind, Value *x, int axis, Value *indices,
                            Value *values) {
    return build(b, &op_scatter, IN(x, indices, values),
                 ATTRS(A_INT("axis", axis), A_TEXT("kind", kind)));
}

/* Any of PyTorch's reductions, by any of its names. */
static Value *scatter_reduce(Builder *b, const char *name, bool with_self, Value *x, int axis,
                             Value *indices, Value *values) {
    static const char *const synonyms[][2] = {
        {"add", "sum"}, {"mean", "sum"}, {"multiply", "prod"}, {"amax", "max"}, {"amin", "min"}};
    const char *kind = name;
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(name, synonyms[i][0]) == 0)
            kind = synonyms[i][1];
    Value *y = x;
    if (!with_self) {
        /* An extreme may start from any of its own values. */
        bool adds = strcmp(kind, "sum") == 0, multiplies = strcmp(kind, "prod") == 0;
        Value *start = adds || multiplies ? build_filled(b, values, multiplies) : values;
        y = build_scatter(b, "set", y, axis, indices, start);
    }
    y = build_scatter(b, kind, y, axis, indices, values);
    if (strcmp(name, "mean") != 0)
        return y;
    Value *counts = build_scatter(b, "sum", build_filled(b, x, with_self), axis, indices,
                                  build_filled(b, values, 1));
    return build_binary(b, dtype_is_float(x->dtype) ? "div" : "div_floor", y,
                        build_by(b, "max", counts, 1));
}

static Value *scatter_into_self(Call *c, const char *name, Value *indices, Value *values) {
    Value *x = build_with_axis(c->b, arg_tensor(c, "self"));
    if (ELEMENTS(indices) != 0)
        x = scatter_reduce(c->b, arg_text(c, "reduce", name), arg_bool(c, "include_self", true), x,
                           arg_axis(c, "dim", 0, x->rank), indices, values);
    return as_declared_rank(c, x);
}

static Value *scatter(Call *c) {
    Value *indices = build_with_axis(c->b, arg_as(c, "index", RUSH_I64));
    Value *values = arg_as(c, arg_given(c, "value") ? "value" : "src", c->dtype);
    if (values->rank == 0)
        values = build_expand_as(c->b, values, indices);
    return scatter_into_self(c, c->row->kind, indices, values);
}

/* A vector of indices, repeated over the other axes of `values`. */
static Value *spread_along(Builder *b, Value *indices, int axis, Value *values) {
    return build_expand_as(b, build_along(b, indices, axis, values->rank), values);
}

static Value *index_reduce(Call *c) {
    Value *values = build_with_axis(c->b, arg_as(c, "source", c->dtype));
    Value *indices = build_vector(c->b, arg_as(c, "index", RUSH_I64));
    int axis = arg_axis(c, "dim", 0, values->rank);
    return scatter_into_self(c, "", spread_along(c->b, indices, axis, values), values);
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

/* `self` and `mask` as vectors, after they are broadcast together. Returns a tensor of that shape.
 */
static Value *flatten_with_mask(Call *c, Value **x, Value **mask) {
    Value *self = arg_tensor(c, "self"), *given = arg_as(c, "mask", RUSH_BOOL);
    Value *both = build_where(c->b, given, self, self);
    *x = build_vector(c->b, build_expand_as(c->b, self, both));
    *mask = build_vector(c->b, build_expand_as(c->b, given, both));
    return both;
}

static Value *masked_select(Call *c) {
    Value *x, *mask;
    flatten_with_mask(c, &x, &mask);
    return build_take(c->b, x, 0, build_squeeze(c->b, build_nonzero(c->b, mask), 1));
}

/* The n-th place under the mask takes element n of the source, once a spare one stands before it
 * for the other places to read. */
static Value *masked_scatter(Call *c) {
    Builder *b = c->b;
    Value *x, *mask, *both = flatten_with_mask(c, &x, &mask);
    Value *ones = build_convert(b, mask, RUSH_I64);
    Value *numbers = build_binary(b, "mul", build_scan(b, "sum", ones, 0), ones);
    Value *spare = build_vector(b, build_int(b, x->dtype, 0));
    Value *source =
        build(b, &op_concat, IN(spare, build_vector(b, arg_as(c, "source", x->dtype))), NO_ATTRS);
    return build_reshape_as(b, build_where(b, mask, build_take(b, source, 0, numbers), x), both);
}

/* `self` and the axis to repeat along: without `dim`, that of all its elements. */
static Value *repeated_self(Call *c, int *axis) {
    Value *x = arg_tensor(c, "self");
    x = arg_given(c, "dim") ? build_with_axis(c->b, x) : build_vector(c->b, x);
    *axis = arg_axis(c, "dim", 0, x->rank);
    return x;
}

static Value *repeat_each(Call *c) {
    int axis;
    Value *x = repeated_self(c, &axis);
    x = build_unsqueeze(c->b, x, axis + 1);
    Size shape[MAX_RANK + 1];
    sizes_of(c->b, x, shape);
    shape[axis + 1] = arg_size(c, "repeats", SIZE(1));
    return build_flatten(c->b, build_expand(c->b, x, shape, x->rank), axis, axis + 1);
}

/* For each position below `count`, how many of `marks` are not past it. None may be above count. */
static Value *count_marks(Builder *b, Value *marks, Size count) {
    Value *steps =
        build_tally(b, marks, build_int(b, RUSH_I64, 1), size_binary(b, "add", count, SIZE(1)));
    return build_slice(b, build_scan(b, "sum", steps, 0), 0, SIZE(0), count, SIZE(1));
}

static Value *repeat_by_counts(Call *c) {
    Builder *b = c->b;
    Value *counts = build_vector(b, arg_as(c, "repeats", RUSH_I64)), *x = NULL;
    int axis = 0;
    if (arg_given(c, "self")) {
        x = repeated_self(c, &axis);
        Size length = size_of(b, x, axis);
        counts = build_expand(b, counts, &length, 1);
    }
    build_check(b, build_by(b, "ge", counts, 0), "a count of repeats is negative");
    Value *sum = build_reduce(b, "sum", counts, 1, false);
    Size total = arg_size(c, "output_size", size_from(b, sum));
    build_check(b, build_binary(b, "eq", sum, size_value(b, total)),
                "the repeats do not add up to output_size");
    Value *sources = count_marks(b, build_scan(b, "sum", counts, 0), total);
    return x ? build_take(b, x, axis, sources) : build_convert(b, sources, c->dtype);
}

static Value *one_hot(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", RUSH_I64);
    Size classes = arg_size(c, "num_classes", SIZE(-1));
    if (!classes.value && classes.n == -1)
        classes.value = build_by(b, "add", build_reduce(b, "max", x, ~0U, false), 1);
    /* Looking each class up checks its range. */
    Value *all = build_iota(b, classes), *checked = build_take(b, all, 0, x);
    return build_convert(b, build_binary(b, "eq", build_unsqueeze(b, checked, x->rank), all),
                         c->dtype);
}

/* The other results serve the backward pass alone. With the option, a negative `padding_idx` counts
 * from the end; without, it means none. */
static Value *embedding_bag(Call *c) {
    static const char *const modes[] = {"sum", "mean", "amax"};
    Builder *b = c->b;
    Value *indices = build_vector(b, arg_as(c, "indices", RUSH_I64));
    Value *offsets = arg_as(c, "offsets", RUSH_I64);
    Dtype dtype = working_dtype(c->dtype);
    uint64_t mode = arg_int(c, "mode", 0);
    if (mode >= COUNT_OF(modes))
        return refuse(c, "the mode is unknown");
    Value *rows = build_convert(b, build_take(b, arg_tensor(c, "weight"), 0, indices), dtype);
    Value *factors = arg_optional(c, "per_sample_weights", dtype);
    if (factors)
        rows = build_binary(b, "mul", rows, build_along(b, build_vector(b, factors), 0, 2));

    /* Padding, and whatever follows a last offset, goes to one more bag, which is dropped. */
    Size count = size_binary(b, "sub", size_of(b, offsets, 0),
                             SIZE(arg_bool(c, "include_last_offset", false)));
    int64_t padding = arg_int(c, "padding_idx", -1);
    if (padding < 0 && c->row->option && arg_given(c, "padding_idx"))
        padding += arg_tensor(c, "weight")->shape[0];
    Value *length = size_value(b, size_of(b, indices, 0));
    if (arg_bool(c, "include_last_offset", false)) {
        /* It ought to be the number of indices. Where it is less, only PyTorch's fast kernel for
         * sums and means heeds it, and that one divides by the wrong count. */
        if (padding >= 0 || mode == 2 || c->dtype == RUSH_F64)
            offsets = build_slice(b, offsets, 0, SIZE(0), count, SIZE(1));
        else if (mode == 1)
            build_check(b, build_binary(b, "eq", build_pick(b, offsets, 0, SIZE(-1)), length),
                        "the last offset is not the number of indices");
    }
    Value *bags = build_by(b, "sub", count_marks(b, offsets, size_of(b, indices, 0)), 1);
    if (padding >= 0)
        bags =
            build_where(b, build_by(b, "eq", indices, (double)padding), size_value(b, count), bags);
    Size shape[] = {size_binary(b, "add", count, SIZE(1)), size_of(b, rows, 1)};
    Value *y =
        scatter_reduce(b, modes[mode], false, build_expand(b, build_int(b, dtype, 0), shape, 2), 0,
                       spread_along(b, bags, 0, rows), rows);
    return build_convert(b, build_slice(b, y, 0, SIZE(0), count, SIZE(1)), c->dtype);
}

/* The offsets of the segments along the last of their axes, from 0 on if lengths are given. */
static Value *segment_offsets(Call *c) {
    if (arg_given(c, "offsets"))
        return arg_as(c, "offsets", RUSH_I64);
    Value *lengths = arg_as(c, "lengths", RUSH_I64);
    int last = wrap_axis(c, -1, lengths->rank);
    return build_pad_axis(c->b, build_scan(c->b, "sum", lengths, last), last, SIZE(1), SIZE(0));
}

/* What lies before the first segment or after the last goes to two more, which are dropped. */
static Value *segment_reduce(Call *c) {
    static const struct {
        const char *name, *kind;
        double start;
    } reductions[] = {{"sum", "sum", 0},          {"mean", "sum", 0},
                      {"prod", "prod", 1},        {"max", "max", -INFINITY},
                      {"amax", "max", -INFINITY}, {"min", "min", INFINITY},
                      {"amin", "min", INFINITY}};
    Builder *b = c->b;
    const char *name = arg_text(c, "reduce", "");
    size_t which = COUNT_OF(reductions) - 1;
    while (which && strcmp(reductions[which].name, name) != 0)
        which--;
    Value *x = arg_as(c, "data", working_dtype(c->dtype)), *offsets = segment_offsets(c);
    int axis = arg_axis(c, "axis", 0, x->rank);
    Size shape[MAX_RANK] = {0};
    sizes_of(b, x, shape);
    Value *numbers = build_expand(b, build_iota(b, size_of(b, x, axis)), shape, axis + 1);
    Value *segments = build_search(b, offsets, numbers, true);
    while (segments->rank < x->rank && !b->status)
        segments = build_unsqueeze(b, segments, segments->rank);
    segments = build_expand_as(b, segments, x);
    shape[axis] = size_binary(b, "add", size_of(b, offsets, axis), SIZE(1));
    Value *y = build_expand(b, arg_scalar(c, "initial", x->dtype, reductions[which].start), shape,
                            x->rank);
    y = build_scatter(b, reductions[which].kind, y, axis, segments, x);
    if (strcmp(name, "mean") == 0) {
        Value *counts =
            build_scatter(b, "sum", build_filled(b, y, 0), axis, segments, build_filled(b, x, 1));
        y = build_binary(b, "div", y, build_by(b, "max", counts, arg_given(c, "initial")));
    }
    return build_convert(b, build_slice(b, y, axis, SIZE(1), SIZE(-1), SIZE(1)), c->dtype);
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
    {OPS("aten.scatter.src", "aten.scatter.value", "aten.scatter.reduce",
         "aten.scatter.value_reduce", "aten.scatter_reduce.two"),
     scatter, "scatter", "set"},
    {OPS("aten.scatter_add.default"), scatter, "scatter", "sum"},
    {OPS("aten.index_reduce.default"), index_reduce, "scatter"},
    {OPS("aten.nonzero.default", "aten.argwhere.default"), nonzero, "nonzero"},
    {OPS("aten.nonzero_numpy.default"), nonzero_columns, "nonzero", "self"},
    {OPS("aten.where.default"), nonzero_columns, "nonzero", "condition"},
    {OPS("aten.masked_select.default"), masked_select, "nonzero index"},
    {OPS("aten.masked_scatter.default"), masked_scatter, "scan index select"},
    {OPS("aten.repeat_interleave.self_int"), repeat_each, "expand reshape"},
    {OPS("aten.repeat_interleave.Tensor", "aten.repeat_interleave.self_Tensor"), repeat_by_counts,
     "scan index_put index"},
    {OPS("aten.one_hot.default"), one_hot, "iota binary convert"},
    {OPS("aten.embedding_bag.default", "aten.embedding_bag.padding_idx"), embedding_bag,
     "index scan scatter", .option = true},
    {OPS("aten._embedding_bag.default", "aten._embedding_bag_forward_only.default"), embedding_bag,
     "index scan scatter"},
    {OPS("aten.put.default"), put, "index_put"},
    {OPS("aten._unsafe_masked_index.default"), masked_index, "clamp index select"},
    {OPS("aten.segment_reduce.default"), segment_reduce, "binary reduce scatter"},
    {0},
};
