#include "import/formulas/arithmetic.h"

#include "ops/element.h"

/* bool, integer, float, complex */
static int category(Dtype dtype) {
    return dtype_is_complex(dtype) ? 3 : dtype_is_float(dtype) ? 2 : dtype != RUSH_BOOL;
}

/* Within a category, a tensor with axes outranks one without, which outranks a Python number. */
static int standing(Call *c, const char *name, const Value *x) {
    return arg_is_number(c, name) ? 0 : 1 + (x->rank > 0);
}

Dtype common_dtype(Call *c, const char *first, const char *second) {
    const Value *x = arg_tensor(c, first), *y = arg_tensor(c, second);
    int x_standing = standing(c, first, x), y_standing = standing(c, second, y);
    int order = category(x->dtype) - category(y->dtype);
    if (!order)
        order = x_standing - y_standing;
    if (!order)
        order = (int)rush_dtype_size(x->dtype) - (int)rush_dtype_size(y->dtype);
    if (!order && x->dtype != y->dtype) /* neither of the two holds the other */
        return dtype_is_float(x->dtype)         ? RUSH_F32
               : rush_dtype_size(x->dtype) == 1 ? RUSH_I16
                                                : RUSH_I32;
    Dtype dtype = order >= 0 ? x->dtype : y->dtype;
    bool from_number = (order >= 0 ? x_standing : y_standing) == 0;
    Dtype other = order >= 0 ? y->dtype : x->dtype;
    int lead = order >= 0 ? x_standing - y_standing : y_standing - x_standing;
    /* A float gives a complex number its precision, if it stands higher, or as high and is wider.
     */
    if (dtype_is_complex(dtype) && dtype_is_float(other) &&
        (lead < 0 || (lead == 0 && other == RUSH_F64)))
        return dtype_complex(other);
    if (from_number && dtype == RUSH_C128)
        return RUSH_C64;
    if (from_number && dtype == RUSH_F64) /* a Python float takes the default dtype */
        return dtype_is_float(c->dtype) ? c->dtype : RUSH_F32;
    return dtype;
}

Dtype working_dtype(Dtype dtype) {
    return dtype == RUSH_F16 || dtype == RUSH_BF16 ? RUSH_F32 : dtype;
}

Dtype widest_dtype(Dtype dtype) {
    return dtype_is_complex(dtype) ? RUSH_C128 : RUSH_F64;
}

Value *arg_measured(Call *c, const char *name) {
    Dtype dtype = working_dtype(c->dtype);
    return arg_as(c, name,
                  dtype_is_complex(arg_tensor(c, name)->dtype) ? dtype_complex(dtype) : dtype);
}

unsigned arg_reduced_axes(Call *c, const Value *x) {
    Ints dims = arg_axes(c, "dim", x->rank);
    unsigned axes = dims.count ? 0 : ~0U;
    for (size_t i = 0; i < dims.count; i++)
        axes |= 1U << dims.items[i];
    return axes;
}

Sizes arg_result_shape(Call *c) {
    Sizes shape = arg_shape(c, "size");
    if (!arg_given(c, "size") && arg_given(c, "self") && !c->b->status) {
        Value *like = arg_tensor(c, "self");
        sizes_of(c->b, like, shape.items);
        shape.count = like->rank;
    }
    return shape;
}

bool arg_equals(Call *c, const char *name, double number) {
    if (!arg_given(c, name) || !arg_is_number(c, name))
        return false;
    const Value *x = arg_tensor(c, name);
    Dtype part = dtype_part(x->dtype);
    return x->data && load_real(x->data, part, 0) == number &&
           (part == x->dtype || load_real(x->data, part, 1) == 0);
}

Value *arg_scalar(Call *c, const char *name, Dtype dtype, double fallback) {
    return arg_given(c, name) ? arg_as(c, name, dtype) : build_real(c->b, dtype, fallback);
}

Value *build_by(Builder *b, const char *kind, Value *x, double number) {
    return build_binary(b, kind, x, build_real(b, x->dtype, number));
}

Value *build_where(Builder *b, Value *condition, Value *x, Value *y) {
    return build(b, &op_select, IN(condition, x, y), NO_ATTRS);
}

Value *build_masked(Builder *b, Value *x, Value *condition, double number) {
    return build_where(b, condition, build_real(b, x->dtype, number), x);
}

Value *build_filled(Builder *b, Value *like, double number) {
    return build_expand_as(b, build_real(b, like->dtype, number), like);
}

Value *build_vector(Builder *b, Value *x) {
    return x->rank == 1 ? x : build_reshape(b, x, &SIZE(-1), 1);
}

Value *build_with_axis(Builder *b, Value *x) {
    return x->rank ? x : build_vector(b, x);
}

Value *as_declared_rank(Call *c, Value *y) {
    return c->declared->rank ? y : build_reshape(c->b, y, NULL, 0);
}

Value *build_reduce(Builder *b, const char *kind, Value *x, unsigned axes, bool keepdim) {
    int64_t list[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (axes >> axis & 1)
            list[count++] = axis;
    return build(
        b, &op_reduce, IN(x),
        ATTRS(A_TEXT("kind", kind), A_INTS("axes", list, count), A_INT("keepdim", keepdim)));
}

Value *build_scan(Builder *b, const char *kind, Value *x, int axis) {
    return build(b, &op_scan, IN(x), ATTRS(A_TEXT("kind", kind), A_INT("axis", axis)));
}

Value *build_sort(Builder *b, Value *x, int axis, bool descending, Size count, Value **positions) {
    Value *sorted[2];
    build_outputs(
        b, &op_sort, IN(x),
        ATTRS(A_INT("axis", axis), A_INT("descending", descending), attr_size(b, "count", count)),
        sorted, 2);
    *positions = sorted[1];
    return sorted[0];
}

Value *build_take(Builder *b, Value *x, int axis, Value *indices) {
    return build(b, &op_index, IN(x, indices), ATTRS(A_INT("axis", axis)));
}

Value *build_sign_bit(Builder *b, Value *x) {
    size_t size = rush_dtype_size(x->dtype);
    Dtype bits = size == 8 ? RUSH_I64 : size == 4 ? RUSH_I32 : RUSH_I16;
    return build_by(b, "lt", build_bits_as(b, x, bits), 0);
}

Value *build_unpermute(Builder *b, Value *x, const int64_t order[MAX_RANK]) {
    int64_t inverse[MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++)
        inverse[order[axis]] = axis;
    return build_permute(b, x, inverse);
}

Value *build_tally(Builder *b, Value *bins, Value *amounts, Size count) {
    Value *zeros = build_expand(b, build_int(b, amounts->dtype, 0), &count, 1);
    return build(b, &op_index_put, IN(zeros, amounts, bins), ATTRS(A_INT("accumulate", true)));
}
