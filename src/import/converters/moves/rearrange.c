/* Operators that move elements in a fixed pattern: into slices and diagonals, flipped or rolled. */
#include "import/formulas/arithmetic.h"
#include "import/graph/registry.h"

static Value *put_slice(Call *c, Value *values, int axis, Size start, Size end, Size step) {
    Builder *b = c->b;
    return build(b, &op_slice_put, IN(arg_tensor(c, "self"), values),
                 ATTRS(A_INT("axis", axis), attr_size(b, "start", start), attr_size(b, "end", end),
                       attr_size(b, "step", step)));
}

static Value *slice_scatter(Call *c) {
    return put_slice(c, arg_as(c, "src", c->dtype), arg_axis(c, "dim", 0, c->declared->rank),
                     arg_size(c, "start", SIZE(0)), arg_size(c, "end", SIZE(INT64_MAX)),
                     arg_size(c, "step", SIZE(1)));
}

static Value *select_scatter(Call *c) {
    Value *x = arg_tensor(c, "self"), *values = arg_as(c, "src", c->dtype);
    int axis = arg_axis(c, "dim", 0, x->rank);
    Size at = arg_size(c, "index", SIZE(0));
    /* A slice would pass over a position that is out of range. */
    if (at.value || at.n < -x->shape[axis] || at.n >= x->shape[axis])
        return build(c->b, &op_index_put, IN(x, values, size_value(c->b, at)),
                     ATTRS(A_INT("axis", axis), A_INT("wrap", true)));
    int64_t start = at.n < 0 ? at.n + x->shape[axis] : at.n;
    return put_slice(c, build_unsqueeze(c->b, values, axis), axis, SIZE(start), SIZE(start + 1),
                     SIZE(1));
}

/* The rows and the columns of one diagonal of x's last two axes. */
static void diagonal_indices(Builder *b, Value *x, int64_t offset, Value *indices[2]) {
    Size starts[] = {size_binary(b, "max", size_binary(b, "sub", SIZE(0), SIZE(offset)), SIZE(0)),
                     SIZE(offset > 0 ? offset : 0)};
    Size rows = size_binary(b, "sub", size_of(b, x, x->rank - 2), starts[0]);
    Size columns = size_binary(b, "sub", size_of(b, x, x->rank - 1), starts[1]);
    Value *steps =
        build_iota(b, size_binary(b, "max", size_binary(b, "min", rows, columns), SIZE(0)));
    for (int i = 0; i < 2; i++)
        indices[i] = build_binary(b, "add", steps, size_value(b, starts[i]));
}

static Value *take_diagonal(Builder *b, Value *matrix, int64_t offset) {
    Value *at[2];
    diagonal_indices(b, matrix, offset, at);
    return build(b, &op_index, IN(matrix, at[0], at[1]), NO_ATTRS);
}

static Value *put_diagonal(Builder *b, Value *x, int64_t offset, Value *values) {
    Value *at[2];
    diagonal_indices(b, x, offset, at);
    return build(b, &op_index_put, IN(x, values, at[0], at[1]), ATTRS(A_INT("axis", x->rank - 2)));
}

/* The permutation of the result's axes that puts `dim1` and `dim2` last. */
static void matrix_axes_last(Call *c, int64_t first_default, int64_t order[MAX_RANK]) {
    int rank = c->declared->rank, count = 0;
    int rows = arg_axis(c, "dim1", first_default, rank);
    int columns = arg_axis(c, "dim2", first_default + 1, rank);
    if (!require(c, rows != columns, "a diagonal needs two different axes"))
        return;
    for (int axis = 0; axis < rank; axis++)
        if (axis != rows && axis != columns)
            order[count++] = axis;
    order[count] = rows;
    order[count + 1] = columns;
}

static Value *diagonal_scatter(Call *c) {
    int64_t order[MAX_RANK] = {0};
    matrix_axes_last(c, 0, order);
    Value *x = build_permute(c->b, arg_tensor(c, "self"), order);
    Value *y = put_diagonal(c->b, x, arg_int(c, "offset", 0), arg_as(c, "src", c->dtype));
    return build_unpermute(c->b, y, order);
}

/* Square matrices of zeros, with the last axis of `x` on one diagonal. */
static Value *embed_diagonal(Builder *b, Value *x, int64_t offset) {
    Size shape[MAX_RANK + 1], distance = size_binary(b, "sub", SIZE(0), SIZE(offset));
    Size side =
        size_binary(b, "add", size_of(b, x, x->rank - 1), offset > 0 ? SIZE(offset) : distance);
    if (b->status)
        return x;
    sizes_of(b, x, shape);
    shape[x->rank - 1] = shape[x->rank] = side;
    return put_diagonal(b, build_expand(b, build_int(b, x->dtype, 0), shape, x->rank + 1), offset,
                        x);
}

static Value *diagonal_matrix(Call *c) {
    int64_t order[MAX_RANK] = {0};
    matrix_axes_last(c, -2, order);
    Value *y = embed_diagonal(c->b, arg_tensor(c, "self"), arg_int(c, "offset", 0));
    return build_unpermute(c->b, y, order);
}

static Value *diag(Call *c) {
    Value *x = arg_tensor(c, "self");
    int64_t offset = arg_int(c, "diagonal", 0);
    return x->rank == 1 ? embed_diagonal(c->b, x, offset) : take_diagonal(c->b, x, offset);
}

static Value *trace(Call *c) {
    return build_reduce(c->b, "sum", take_diagonal(c->b, arg_as(c, "self", c->dtype), 0), 1, false);
}

/* The same view of the elements' numbers says where each value goes. */
static Value *strided_scatter(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *flat = build_vector(b, x);
    Sizes shape = arg_shape(c, "size"), strides = arg_shape(c, "stride");
    Value *places = build_strided(b, build_iota(b, size_of(b, flat, 0)), shape.items, strides.items,
                                  (int)shape.count, arg_size(c, "storage_offset", SIZE(0)));
    Value *y = build(b, &op_index_put, IN(flat, arg_as(c, "src", c->dtype), places), NO_ATTRS);
    return build_reshape_as(b, y, x);
}

static Value *build_flip(Builder *b, Value *x, int axis) {
    Size size = size_of(b, x, axis);
    Value *last = size_value(b, size_binary(b, "sub", size, SIZE(1)));
    return build_take(b, x, axis, build_binary(b, "sub", last, build_iota(b, size)));
}

static Value *flip(Call *c) {
    Value *x = arg_tensor(c, "self");
    Ints axes = arg_axes(c, "dims", x->rank);
    for (size_t i = 0; x->rank && i < axes.count; i++)
        x = build_flip(c->b, x, (int)axes.items[i]);
    return x;
}

static Value *flip_axis(Call *c) {
    return build_flip(c->b, arg_tensor(c, "self"), (int)c->row->option);
}

static Value *rotate(Call *c) {
    Value *x = arg_tensor(c, "self");
    Ints axes = arg_axes(c, "dims", x->rank);
    int from = axes.count ? (int)axes.items[0] : 0, to = axes.count ? (int)axes.items[1] : 1;
    for (int64_t turns = arg_int(c, "k", 1) & 3; turns; turns--)
        x = build_transpose(c->b, build_flip(c->b, x, to), from, to);
    return x;
}

static Value *roll_axis(Builder *b, Value *x, int axis, Size shift) {
    Size size = size_binary(b, "max", size_of(b, x, axis), SIZE(1));
    Size cut = size_binary(b, "remainder", size_binary(b, "sub", SIZE(0), shift), size);
    Value *tail = build_slice(b, x, axis, cut, SIZE(INT64_MAX), SIZE(1));
    Value *head = build_slice(b, x, axis, SIZE(0), cut, SIZE(1));
    return build_concat(b, IN(tail, head), axis);
}

static Value *roll(Call *c) {
    Value *x = arg_tensor(c, "self");
    Sizes shifts = arg_sizes(c, "shifts");
    Ints dims = arg_ints(c, "dims");
    if (!require(c, shifts.count == (dims.count ? dims.count : 1), "each axis needs one shift"))
        return x;
    if (!dims.count)
        return build_reshape_as(c->b, roll_axis(c->b, build_vector(c->b, x), 0, shifts.items[0]),
                                x);
    for (size_t i = 0; ELEMENTS(x) != 0 && i < dims.count; i++)
        x = roll_axis(c->b, x, wrap_axis(c, dims.items[i], x->rank), shifts.items[i]);
    return x;
}

static Value *flat_diagonal(Call *c) {
    return embed_diagonal(c->b, build_vector(c->b, arg_tensor(c, "self")), arg_int(c, "offset", 0));
}

/* Without `dim`, torch.cross takes the first axis of size 3; the option is set for that. */
static Value *cross_product(Call *c) {
    Builder *b = c->b;
    Value *x = arg_as(c, "self", c->dtype), *y = arg_as(c, "other", c->dtype);
    int first = 0;
    while (first < x->rank - 1 && x->shape[first] != 3)
        first++;
    int axis = arg_axis(c, "dim", c->row->option ? first : -1, x->rank);
    Value *ahead = build_binary(b, "mul", x, roll_axis(b, y, axis, SIZE(-1)));
    Value *behind = build_binary(b, "mul", roll_axis(b, x, axis, SIZE(-1)), y);
    return roll_axis(b, build_binary(b, "sub", ahead, behind), axis, SIZE(-1));
}

/* Every so many elements of the whole tensor. With `wrap`, a tall matrix's diagonal starts again.
 */
static Value *fill_diagonal(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Size strides[MAX_RANK] = {0}, step = SIZE(0), end = SIZE(INT64_MAX), width = size_of(b, x, 1);
    strides_of(b, x, strides);
    for (int axis = 0; axis < x->rank; axis++)
        step = size_binary(b, "add", step, strides[axis]);
    if (x->rank == 2 && !arg_bool(c, "wrap", false))
        end = size_binary(b, "mul", width, width);
    Value *y = build(b, &op_slice_put, IN(build_vector(b, x), arg_as(c, "fill_value", x->dtype)),
                     ATTRS(attr_size(b, "start", SIZE(0)), attr_size(b, "end", end),
                           attr_size(b, "step", step)));
    return build_reshape_as(b, y, x);
}

const Converter rearrange_converters[] = {
    {OPS("aten.slice_scatter.default"), slice_scatter, "slice_put"},
    {OPS("aten.select_scatter.default"), select_scatter, "slice_put index_put"},
    {OPS("aten.diagonal_scatter.default"), diagonal_scatter, "index_put"},
    {OPS("aten.as_strided_scatter.default"), strided_scatter, "strided index_put"},
    {OPS("aten.diag_embed.default"), diagonal_matrix, "index_put"},
    {OPS("aten.diag.default"), diag, "index index_put"},
    {OPS("aten.trace.default"), trace, "index reduce"},
    {OPS("aten.flip.default"), flip, "index"},
    {OPS("aten.fliplr.default"), flip_axis, "index", .option = 1},
    {OPS("aten.flipud.default"), flip_axis, "index", .option = 0},
    {OPS("aten.rot90.default"), rotate, "index permute"},
    {OPS("aten.roll.default"), roll, "slice concat"},
    {OPS("aten.diagflat.default"), flat_diagonal, "index_put"},
    {OPS("aten.linalg_cross.default"), cross_product, "slice concat binary"},
    {OPS("aten.cross.default"), cross_product, "slice concat binary", .option = true},
    {OPS("aten.fill_diagonal_.default"), fill_diagonal, "slice_put"},
    {0},
};
