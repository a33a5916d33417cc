#include "ops/rules.h"

#include "ir/window.h"

void set_type(Value *out, Dtype dtype, const int64_t *shape, int rank) {
    out->dtype = dtype;
    out->rank = rank;
    for (int axis = 0; axis < rank; axis++)
        out->shape[axis] = shape[axis];
}

void set_type_of(Value *out, const Value *x) {
    set_type(out, real_dtype(x), x->shape, x->rank);
}

Status check_dtype_number(int64_t number, unsigned allowed) {
    REQUIRE(number >= RUSH_F32 && number <= RUSH_C128, "%" PRId64 " is not a dtype", number);
    if (!(allowed >> number & 1))
        return fail(RUSH_UNSUPPORTED, "%s is not supported", rush_dtype_name((Dtype)number));
    return NULL;
}

Status check_dtype(const Value *x, unsigned allowed) {
    return check_dtype_number(real_dtype(x), allowed);
}

Status check_operands(const Node *node, size_t first, size_t end, unsigned allowed) {
    Dtype dtype = real_dtype(node->inputs[first]);
    for (size_t i = first + 1; i < end; i++) {
        const Value *x = node->inputs[i];
        if (x && dtype == RUSH_F32 && dtype_is_half(x->dtype) && input_has(node, i, TRAIT_WEIGHT))
            continue;
        REQUIRE(!x || real_dtype(x) == dtype, "the operands are %s and %s", rush_dtype_name(dtype),
                rush_dtype_name(real_dtype(x)));
    }
    return check_dtype_number(dtype, allowed);
}

Status check_axis(const Node *node, const Value *x) {
    int64_t axis = rush_attr_int(node, "axis");
    REQUIRE(axis >= 0 && axis < x->rank, "%s has no axis %" PRId64, SHAPE_TEXT(x), axis);
    return NULL;
}

Status check_shape(const Value *x, const char *role, const int64_t *shape, int rank) {
    if (!x)
        return NULL;
    bool fits = x->rank == rank;
    for (int axis = 0; fits && axis < rank; axis++)
        fits = sizes_agree(x->shape[axis], shape[axis]);
    REQUIRE(fits, "the %s has shape %s, not %s", role, SHAPE_TEXT(x), shape_text(shape, rank).text);
    return NULL;
}

Status check_broadcasts_to(const Value *x, const int64_t *shape, int rank) {
    bool fits = x->rank <= rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = x->shape[axis] == 1 || sizes_agree(x->shape[axis], shape[rank - x->rank + axis]);
    REQUIRE(fits, "%s does not broadcast to %s", SHAPE_TEXT(x), shape_text(shape, rank).text);
    return NULL;
}

int find_choice(const Node *node, const char *attr, const void *table, size_t count,
                size_t stride) {
    const char *text = rush_attr_text(node, attr);
    for (size_t i = 0; i < count; i++)
        if (strcmp(*(const char *const *)((const char *)table + i * stride), text) == 0)
            return (int)i;
    return -1;
}

Status check_choice(const Node *node, const char *attr, int choice) {
    if (choice < 0)
        return fail(RUSH_UNSUPPORTED, "unknown %s \"%s\"", attr, rush_attr_text(node, attr));
    return NULL;
}

Status read_sizes(const Attr *attr, size_t first, size_t count, int64_t *sizes) {
    REQUIRE(first + count <= attr->count, "`%s` is too short", attr->name);
    for (size_t i = 0; i < count; i++) {
        bool known = attr_known(attr, first + i);
        sizes[i] = known ? attr->ints[first + i] : UNKNOWN;
        REQUIRE(!known || (sizes[i] >= 0 && sizes[i] <= MAX_SIZE),
                "`%s` holds %" PRId64 ", which is not a size", attr->name, sizes[i]);
    }
    return NULL;
}

Status read_shape(const Node *node, Value *out) {
    const Attr *shape = rush_attr_find(node, "shape");
    REQUIRE(shape->count <= MAX_RANK, "a tensor has at most %d axes", MAX_RANK);
    out->rank = (int)shape->count;
    return read_sizes(shape, 0, shape->count, out->shape);
}

Status broadcast_with(Value *out, const int64_t *shape, int rank) {
    int64_t result[MAX_RANK];
    int result_rank = rank > out->rank ? rank : out->rank;
    for (int back = 1; back <= result_rank; back++) {
        int64_t a = back <= out->rank ? out->shape[out->rank - back] : 1;
        int64_t b = back <= rank ? shape[rank - back] : 1;
        REQUIRE(a == 1 || b == 1 || sizes_agree(a, b), "%s and %s do not broadcast",
                SHAPE_TEXT(out), shape_text(shape, rank).text);
        result[result_rank - back] = a == 1 || (a == UNKNOWN && b != 1) ? b : a;
    }
    set_type(out, out->dtype, result, result_rank);
    return NULL;
}

double matrix_multiplies(const Node *node) {
    const Value *x = node->inputs[0];
    return (double)ELEMENTS(node->outputs[0]) * (double)x->shape[x->rank - 1];
}

Status infer_cast(const Node *node, unsigned from, unsigned to, Value *out) {
    const Value *x = node->inputs[0];
    int64_t dtype = rush_attr_int(node, "dtype");
    TRY(check_dtype(x, from));
    TRY(check_dtype_number(dtype, to));
    set_type(out, (Dtype)dtype, x->shape, x->rank);
    return NULL;
}

Status check_image(const Value *x) {
    REQUIRE(x->rank >= 3 && x->rank <= 2 + MAX_WINDOW_RANK,
            "%s is not a batch of channels with one to three axes", SHAPE_TEXT(x));
    return NULL;
}
