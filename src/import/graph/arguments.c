/* Reads a call's arguments, for its converter. */
#include "import/graph/converter.h"

#include "import/formulas/float8.h"
#include "ops/element.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

const json_t *arg_json(const Call *c, const char *name) {
    const json_t *inputs = GET(c->node, "inputs"), *input;
    if (*name >= '0' && *name <= '9')
        return node_argument(c->node, (size_t)(*name - '0'));
    size_t i;
    json_array_foreach(inputs, i, input) {
        if (strcmp(text_of(GET(input, "name")), name) == 0)
            return GET(input, "arg");
    }
    return NULL;
}

Item arg_item(const Call *c, const char *name) {
    return argument_item(arg_json(c, name), 0);
}

Binding *arg_binding(Call *c, const char *name) {
    return scope_find(c->scope, arg_item(c, name).name);
}

const json_t *arg_meta(const Call *c, const char *name) {
    return scope_meta(c->scope, arg_item(c, name).name);
}

bool arg_given(const Call *c, const char *name) {
    return argument_is_list(arg_json(c, name)) || arg_item(c, name).kind != ITEM_NONE;
}

bool arg_is_number(const Call *c, const char *name) {
    return arg_item(c, name).dtype != 0;
}

bool arg_equals(Call *c, const char *name, double number) {
    if (!arg_given(c, name) || !arg_is_number(c, name))
        return false;
    const Value *x = arg_tensor(c, name);
    Dtype part = dtype_part(x->dtype);
    return x->data && load_real(x->data, part, 0) == number &&
           (part == x->dtype || load_real(x->data, part, 1) == 0);
}

bool arg_differs(Call *c, const char *name, double number) {
    return arg_given(c, name) && !arg_equals(c, name, number);
}

/* ---- Tensors ---- */

/* Beside integers, PyTorch wraps one of up to 64 bits around. Python's own arithmetic does not. */
static Value *long_integer_as(Call *c, Item item, Dtype dtype) {
    if (!dtype_is_integer(dtype))
        return build_real(c->b, dtype, real_of(item.json));
    const char *digits = text_of(item.json);
    errno = 0;
    uint64_t bits = strtoull(digits, NULL, 10);
    require(c, !errno && *digits != '-' && starts_with(c->b->origin->op, "aten."),
            "the integer %s does not fit in int64", digits);
    return build_int(c->b, dtype, (int64_t)bits);
}

Value *arg_tensor(Call *c, const char *name) {
    require(c, arg_given(c, name), "its argument `%s` is missing", name);
    if (arg_is_number(c, name) && is_long_integer(arg_item(c, name).json)) {
        const Binding *first = scope_peek(c->scope, arg_item(c, "0").name);
        bool compares = c->dtype == RUSH_BOOL && first && !arg_is_number(c, "0");
        bool wraps = dtype_is_integer(compares ? first->view->dtype : c->dtype);
        return long_integer_as(c, arg_item(c, name), wraps ? RUSH_I64 : RUSH_F64);
    }
    return scope_value(c->scope, arg_item(c, name));
}

Value *float8_cast(Call *c, const char *name, Dtype dtype) {
    const Float8 *from = float8_of(arg_meta(c, name));
    const Float8 *to = dtype == RUSH_U8 && c->result_count ? float8_of(result_meta(c, 0)) : NULL;
    if (!from && !to)
        return NULL;
    Value *x = arg_tensor(c, name);
    if (from == to)
        return x;
    x = from ? float8_decode(c->b, from, x, to ? RUSH_F32 : dtype) : x;
    return to ? float8_encode(c->b, to, x) : x;
}

Value *arg_as(Call *c, const char *name, Dtype dtype) {
    Value *recoded = float8_cast(c, name, dtype);
    if (recoded)
        return recoded;
    Item item = arg_item(c, name);
    if (item.kind == ITEM_NUMBER && is_long_integer(item.json))
        return long_integer_as(c, item, dtype);
    /* A literal is made in its final type, so that later steps see a constant. */
    if (item.kind == ITEM_NUMBER && !dtype_is_complex(item.dtype))
        return item.dtype == RUSH_I64 ? build_int(c->b, dtype, json_integer_value(item.json))
                                      : build_real(c->b, dtype, real_of(item.json));
    return build_convert(c->b, arg_tensor(c, name), dtype);
}

Value *arg_operand(Call *c, const char *name) {
    return arg_as(c, name, c->dtype);
}

Value *arg_working(Call *c, const char *name) {
    return arg_as(c, name, working_dtype(c->dtype));
}

Value *arg_measured(Call *c, const char *name) {
    Dtype dtype = working_dtype(c->dtype);
    return arg_as(c, name,
                  dtype_is_complex(arg_tensor(c, name)->dtype) ? dtype_complex(dtype) : dtype);
}

Value *arg_wide(Call *c, const char *name) {
    return arg_as(c, name, widest_dtype(arg_tensor(c, name)->dtype));
}

Value *arg_matrix(Call *c, const char *name) {
    Value *a = arg_wide(c, name);
    return a->rank >= 2 ? a : refuse(c, "an operand of shape %s is no matrix", SHAPE_TEXT(a));
}

Value *arg_scalar(Call *c, const char *name, Dtype dtype, double fallback) {
    return arg_given(c, name) ? arg_as(c, name, dtype) : build_real(c->b, dtype, fallback);
}

Value *arg_optional(Call *c, const char *name, Dtype dtype) {
    if (!arg_given(c, name))
        return NULL;
    return dtype ? arg_as(c, name, dtype) : arg_tensor(c, name);
}

/* Room for the items of a list. `count` is 0 if it is not given, or anything has failed. */
static void *list_room(Call *c, const char *name, size_t element_size, size_t *count) {
    *count = arg_given(c, name) && !c->b->status ? argument_count(arg_json(c, name)) : 0;
    void *items = arena_array(c->b->arena, *count > MAX_RANK ? *count : MAX_RANK, element_size);
    if (items)
        return items;
    builder_fail(c->b, out_of_memory());
    *count = 0;
    return memset(c->spare, 0, sizeof c->spare);
}

Inputs arg_tensors(Call *c, const char *name) {
    size_t count;
    Value **values = list_room(c, name, sizeof(Value *), &count);
    for (size_t i = 0; i < count; i++) {
        Item item = argument_item(arg_json(c, name), i);
        values[i] = item.kind == ITEM_NONE ? NULL : scope_value(c->scope, item);
    }
    return (Inputs){values, c->b->status ? 0 : count};
}

Value **arg_parts(Call *c, const char *name, Dtype dtype, size_t *count) {
    Inputs list = arg_tensors(c, name);
    Value **parts = (Value **)list.values;
    for (size_t i = 0; i < list.count && require(c, parts[i], "its list holds None"); i++)
        parts[i] = dtype ? build_convert(c->b, parts[i], dtype) : parts[i];
    *count = c->b->status ? 0 : list.count;
    return parts;
}

/* ---- Numbers ---- */

/* The constant scalar behind an item that is not a literal, or NULL. */
static const Value *known_number(Call *c, const char *name, Item item) {
    const Value *value = scope_value(c->scope, item);
    bool known = value->data && ELEMENTS(value) == 1 && !dtype_is_complex(value->dtype);
    return require(c, known, "its argument `%s` must be known before the model runs", name) ? value
                                                                                            : NULL;
}

static double item_real(Call *c, const char *name, Item item, double fallback) {
    if (item.kind == ITEM_NONE)
        return fallback;
    if (item.kind == ITEM_NUMBER && !dtype_is_complex(item.dtype))
        return real_of(item.json);
    const Value *value = known_number(c, name, item);
    return value ? load_real(value->data, value->dtype, 0) : fallback;
}

static int64_t item_int(Call *c, const char *name, Item item, int64_t fallback) {
    if (item.kind == ITEM_NONE)
        return fallback;
    /* As Python clamps the bounds of a slice. */
    if (item.kind == ITEM_NUMBER && is_long_integer(item.json))
        return real_of(item.json) < 0 ? INT64_MIN : INT64_MAX;
    if (item.kind == ITEM_NUMBER && item.dtype == RUSH_I64)
        return json_integer_value(item.json);
    if (item.kind == ITEM_NUMBER && item.dtype == RUSH_BOOL)
        return json_is_true(item.json);
    const Value *value = known_number(c, name, item);
    return value ? load_int(value->data, value->dtype, 0) : fallback;
}

static Size item_size(Call *c, const char *name, Item item, Size fallback) {
    if (!item.name)
        return item.kind == ITEM_NONE ? fallback : SIZE(item_int(c, name, item, 0));
    Value *value = build_reshape(c->b, scope_value(c->scope, item), NULL, 0);
    Size size = size_from(c->b, value);
    return c->b->status ? fallback : size;
}

int64_t arg_int(Call *c, const char *name, int64_t fallback) {
    return item_int(c, name, arg_item(c, name), fallback);
}

double arg_real(Call *c, const char *name, double fallback) {
    return item_real(c, name, arg_item(c, name), fallback);
}

bool arg_bool(Call *c, const char *name, bool fallback) {
    return arg_int(c, name, fallback) != 0;
}

const char *arg_text(Call *c, const char *name, const char *fallback) {
    Item item = arg_item(c, name);
    return item.kind == ITEM_TEXT ? text_of(item.json) : fallback;
}

Dtype arg_dtype(Call *c, const char *name, Dtype fallback) {
    Status status = arg_given(c, name) ? dtype_from_code(arg_int(c, name, 0), &fallback) : NULL;
    if (status)
        builder_fail(c->b, status);
    return fallback;
}

Size arg_size(Call *c, const char *name, Size fallback) {
    return item_size(c, name, arg_item(c, name), fallback);
}

Ints arg_ints(Call *c, const char *name) {
    Ints list;
    list.items = list_room(c, name, sizeof *list.items, &list.count);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = item_int(c, name, argument_item(arg_json(c, name), i), 0);
    return list;
}

Reals arg_reals(Call *c, const char *name) {
    Reals list;
    list.items = list_room(c, name, sizeof *list.items, &list.count);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = item_real(c, name, argument_item(arg_json(c, name), i), 0);
    return list;
}

Sizes arg_sizes(Call *c, const char *name) {
    Sizes list;
    list.items = list_room(c, name, sizeof *list.items, &list.count);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = item_size(c, name, argument_item(arg_json(c, name), i), SIZE(0));
    return list;
}

Sizes arg_shape(Call *c, const char *name) {
    Sizes shape = arg_sizes(c, name);
    if (!require(c, shape.count <= MAX_RANK, "`%s` has more than %d axes", name, MAX_RANK))
        shape.count = 0;
    return shape;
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

/* ---- Axes ---- */

int wrap_axis(Call *c, int64_t axis, int rank) {
    int count = rank > 0 ? rank : 1;
    if (!require(c, axis >= -count && axis < count,
                 "axis %" PRId64 " is out of range for a tensor of rank %d", axis, rank))
        return 0;
    return (int)(axis < 0 ? axis + count : axis);
}

int arg_axis(Call *c, const char *name, int64_t fallback, int rank) {
    return wrap_axis(c, arg_int(c, name, fallback), rank);
}

Ints arg_axes(Call *c, const char *name, int rank) {
    Ints axes = arg_ints(c, name);
    uint64_t seen = 0;
    for (size_t i = 0; i < axes.count; i++) {
        int axis = wrap_axis(c, axes.items[i], rank);
        require(c, !(seen >> axis & 1), "axis %d appears twice in `%s`", axis, name);
        seen |= (uint64_t)1 << axis;
        axes.items[i] = axis;
    }
    if (c->b->status) {
        memset(axes.items, 0, axes.count * sizeof *axes.items);
        axes.count = 0;
    }
    return axes;
}

unsigned arg_reduced_axes(Call *c, const Value *x) {
    Ints dims = arg_axes(c, "dim", x->rank);
    unsigned axes = dims.count ? 0 : ~0U;
    for (size_t i = 0; i < dims.count; i++)
        axes |= 1U << dims.items[i];
    return axes;
}

Value *arg_along_dim(Call *c, int *axis) {
    Value *x = arg_tensor(c, "self");
    x = arg_given(c, "dim") ? build_with_axis(c->b, x) : build_vector(c->b, x);
    *axis = arg_axis(c, "dim", 0, x->rank);
    return x;
}

Ints arg_per_axis(Call *c, const char *name, int count, int64_t fallback) {
    Ints list = arg_ints(c, name);
    require(c, list.count <= 1 || list.count == (size_t)count, "`%s` needs 1 or %d entries", name,
            count);
    if (list.count == 0)
        list.items[0] = fallback;
    for (int i = 0; i < count; i++) {
        list.items[i] = list.items[list.count > 1 ? i : 0];
        if (!require(c, list.items[i] >= 0 && list.items[i] <= INT32_MAX, "`%s` is out of range",
                     name))
            list.items[i] = 1;
    }
    return (Ints){list.items, (size_t)count};
}
