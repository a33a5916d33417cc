/* Operators that move elements in a fixed pattern: into slices, flipped, rolled, padded or
 * shuffled. */
#include "import/graph/converter.h"

static Value *put_slice(Call *c, Value *values, int axis, Size start, Size end, Size step) {
    Builder *b = c->b;
    return build(b, &op_slice_put, IN(arg_tensor(c, "self"), values),
                 ATTRS(A_INT("axis", axis), attr_size(b, "start", start), attr_size(b, "end", end),
                       attr_size(b, "step", step)));
}

static Value *slice_scatter(Call *c) {
    return put_slice(c, arg_operand(c, "src"), arg_axis(c, "dim", 0, c->declared->rank),
                     arg_size(c, "start", SIZE(0)), arg_size(c, "end", SIZE(INT64_MAX)),
                     arg_size(c, "step", SIZE(1)));
}

static Value *select_scatter(Call *c) {
    Value *x = arg_tensor(c, "self"), *values = arg_operand(c, "src");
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

/* The same view of the elements' numbers says where each value goes. */
static Value *strided_scatter(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self"), *flat = build_vector(b, x);
    Sizes shape = arg_shape(c, "size"), strides = arg_shape(c, "stride");
    Value *places = build_strided(b, build_iota(b, size_of(b, flat, 0)), shape.items, strides.items,
                                  (int)shape.count, arg_size(c, "storage_offset", SIZE(0)));
    Value *y = build(b, &op_index_put, IN(flat, arg_operand(c, "src"), places), NO_ATTRS);
    return build_reshape_as(b, y, x);
}

static Value *build_flip(Builder *b, Value *x, int axis) {
    Size size = size_of(b, x, axis);
    Value *last = size_value(b, size_sub(b, size, SIZE(1)));
    return build_take(b, x, axis, build_sub(b, last, build_iota(b, size)));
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
    Size cut = size_binary(b, "remainder", size_sub(b, SIZE(0), shift), size);
    return build_rotated(b, x, axis, cut);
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

/* Without `dim`, torch.cross takes the first axis of size 3; the option is set for that. */
static Value *cross_product(Call *c) {
    Builder *b = c->b;
    Value *x = arg_operand(c, "self"), *y = arg_operand(c, "other");
    int first = 0;
    while (first < x->rank - 1 && x->shape[first] != 3)
        first++;
    int axis = arg_axis(c, "dim", c->row->option ? first : -1, x->rank);
    Value *ahead = build_mul(b, x, roll_axis(b, y, axis, SIZE(-1)));
    Value *behind = build_mul(b, roll_axis(b, x, axis, SIZE(-1)), y);
    return roll_axis(b, build_sub(b, ahead, behind), axis, SIZE(-1));
}

static Value *pad(Call *c) {
    Value *x = arg_tensor(c, "self");
    Sizes amounts = arg_sizes(c, "1"); /* a pair for each axis, from the last */
    const char *mode = arg_text(c, "mode", c->row->kind);
    if (!require(c, amounts.count % 2 == 0 && amounts.count / 2 <= (size_t)x->rank,
                 "it needs two amounts for each padded axis"))
        return x;
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    bool changes = false;
    for (size_t i = 0; i < amounts.count; i++) {
        (i % 2 ? after : before)[x->rank - 1 - (int)(i / 2)] = amounts.items[i];
        changes = changes || amounts.items[i].value || amounts.items[i].n;
    }
    Value *value = arg_optional(c, "value", x->dtype);
    if (value && value->data && !memcmp(value->data, (double[2]){0}, rush_dtype_size(x->dtype)))
        value = NULL;
    return changes ? build_pad(c->b, mode, x, value, before, after) : x;
}

/* Reorders the last five axes. */
static Value *permute_last(Builder *b, Value *x, const int order[5]) {
    int64_t axes[MAX_RANK];
    for (int axis = 0, first = x->rank - 5; axis < x->rank; axis++)
        axes[axis] = axis < first ? axis : first + order[axis - first];
    return build_permute(b, x, axes);
}

static Value *pixel_shuffle(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Size factor = arg_size(c, "1", SIZE(1));
    int channels = x->rank - 3;
    x = build_unflatten(b, build_unflatten(b, x, channels, factor), channels, factor);
    x = permute_last(b, x, (int[]){0, 3, 1, 4, 2});
    x = build_flatten(b, x, channels + 3, channels + 4);
    return build_flatten(b, x, channels + 1, channels + 2);
}

static Value *pixel_unshuffle(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    Size factor = arg_size(c, "1", SIZE(1));
    int channels = x->rank - 3;
    x = build_unflatten(b, build_unflatten(b, x, channels + 2, factor), channels + 1, factor);
    return build_flatten(b, permute_last(b, x, (int[]){0, 2, 4, 1, 3}), channels, channels + 2);
}

static Value *channel_shuffle(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    if (ELEMENTS(x) == 0)
        return x;
    Size width = size_div(b, size_of(b, x, 1), arg_size(c, "groups", SIZE(1)));
    return build_flatten(b, build_transpose(b, build_unflatten(b, x, 1, width), 1, 2), 1, 2);
}

const Converter rearrange_converters[] = {
    {OPS("aten.slice_scatter.default"), slice_scatter, "slice_put"},
    {OPS("aten.select_scatter.default"), select_scatter, "slice_put index_put"},
    {OPS("aten.as_strided_scatter.default"), strided_scatter, "strided index_put"},
    {OPS("aten.flip.default"), flip, "index"},
    {OPS("aten.fliplr.default"), flip_axis, "index", .option = 1},
    {OPS("aten.flipud.default"), flip_axis, "index", .option = 0},
    {OPS("aten.rot90.default"), rotate, "index permute"},
    {OPS("aten.roll.default"), roll, "slice concat"},
    {OPS("aten.linalg_cross.default"), cross_product, "slice concat binary"},
    {OPS("aten.cross.default"), cross_product, "slice concat binary", .option = true},
    {OPS("aten.pad.default", "aten.constant_pad_nd.default"), pad, "pad", "constant"},
    {OPS("aten.reflection_pad1d.default", "aten.reflection_pad2d.default",
         "aten.reflection_pad3d.default"),
     pad, "pad", "reflect"},
    {OPS("aten.replication_pad1d.default", "aten.replication_pad2d.default",
         "aten.replication_pad3d.default"),
     pad, "pad", "replicate"},
    {OPS("aten._pad_circular.default"), pad, "pad", "circular"},
    {OPS("aten.pixel_shuffle.default"), pixel_shuffle, "reshape permute"},
    {OPS("aten.pixel_unshuffle.default"), pixel_unshuffle, "reshape permute"},
    {OPS("aten.channel_shuffle.default", "aten.native_channel_shuffle.default"), channel_shuffle,
     "reshape permute"},
    {0},
};
