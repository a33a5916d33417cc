#include "import/archive/schema.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

json_t *json_path(const json_t *object, const char *const *keys) {
    json_t *found = json_object_get(object, *keys);
    while (*++keys)
        found = json_object_get(found, *keys);
    return found;
}

Status json_parse(const char *text, size_t length, json_t **json, json_error_t *error) {
    errno = 0; /* jansson blames the text for most failures to allocate */
    *json = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, error);
    return !*json && errno == ENOMEM ? out_of_memory() : NULL;
}

const char *text_of(const json_t *string) {
    return json_is_string(string) ? json_string_value(string) : "";
}

const char *union_tag(const json_t *object, const json_t **payload) {
    void *first = json_object_size(object) == 1 ? json_object_iter((json_t *)object) : NULL;
    *payload = json_object_iter_value(first);
    return first ? json_object_iter_key(first) : "";
}

/* ---- Tensors ---- */

Status dtype_from_code(int64_t code, Dtype *dtype) {
    static const struct {
        Dtype dtype;
        const char *unsupported;
    } codes[] = {
        [1] = {.dtype = RUSH_U8},           [2] = {.dtype = RUSH_I8},
        [3] = {.dtype = RUSH_I16},          [4] = {.dtype = RUSH_I32},
        [5] = {.dtype = RUSH_I64},          [6] = {.dtype = RUSH_F16},
        [7] = {.dtype = RUSH_F32},          [8] = {.dtype = RUSH_F64},
        [9] = {.unsupported = "complex32"}, [10] = {.dtype = RUSH_C64},
        [11] = {.dtype = RUSH_C128},        [12] = {.dtype = RUSH_BOOL},
        [13] = {.dtype = RUSH_BF16},        [28] = {.dtype = RUSH_U16},
        [29] = {.dtype = RUSH_U8},          [30] = {.dtype = RUSH_U8},
        [31] = {.dtype = RUSH_U8},          [32] = {.dtype = RUSH_U8},
        [33] = {.dtype = RUSH_U8},          [34] = {.unsupported = "uint32"},
        [35] = {.unsupported = "uint64"},
    };
    size_t index = (uint64_t)code < COUNT_OF(codes) ? (size_t)code : 0;
    if (codes[index].unsupported)
        return fail(RUSH_UNSUPPORTED, "%s is not supported", codes[index].unsupported);
    if (!codes[index].dtype)
        return fail(RUSH_UNSUPPORTED, "the dtype with code %" PRId64 " is not supported", code);
    *dtype = codes[index].dtype;
    return NULL;
}

bool meta_is_complex(const json_t *meta) {
    int64_t code = json_integer_value(GET(meta, "dtype"));
    return code == 10 || code == 11;
}

Status meta_type(const json_t *meta, Value *type) {
    enum { STRIDED = 7 };
    const json_t *sizes = GET(meta, "sizes");
    *type = (Value){.dtype = RUSH_F32};
    if (!json_is_array(sizes))
        return fail(RUSH_INVALID_FILE, "the archive gives no type for a tensor");
    TRY(dtype_from_code(json_integer_value(GET(meta, "dtype")), &type->dtype));
    if (json_integer_value(GET(meta, "layout")) != STRIDED)
        return fail(RUSH_UNSUPPORTED, "sparse tensors are not supported");
    if (json_array_size(sizes) > MAX_RANK)
        return fail(RUSH_UNSUPPORTED, "a tensor has %zu axes, and the limit is %d",
                    json_array_size(sizes), MAX_RANK);
    int64_t extent = 1;
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        const json_t *fixed = GET(json_array_get(sizes, i), "as_int");
        int64_t size = json_integer_value(fixed);
        if (size < 0 || __builtin_mul_overflow(extent, size ? size : 1, &extent) ||
            extent > MAX_ELEMENTS)
            return fail(RUSH_UNSUPPORTED, "a tensor has a negative size, or over 2^40 elements");
        type->shape[type->rank++] = fixed ? size : UNKNOWN;
    }
    return NULL;
}

int meta_rank(const json_t *meta) {
    return (int)json_array_size(GET(meta, "sizes"));
}

const json_t *meta_size(const json_t *meta, size_t axis) {
    return json_array_get(GET(meta, "sizes"), axis);
}

const json_t *meta_stride(const json_t *meta, size_t axis) {
    return json_array_get(GET(meta, "strides"), axis);
}

const char *size_expression(const json_t *size) {
    return text_of(GET(size, "as_expr", "expr_str"));
}

int64_t size_hint(const json_t *size) {
    const json_t *hint = GET(size, "as_int");
    if (!hint)
        hint = GET(size, "as_expr", "hint", "as_int");
    return json_is_integer(hint) ? json_integer_value(hint) : UNKNOWN;
}

/* A tensor's axes from the innermost, without those of size 1 and with neighbours merged wherever
 * their strides allow. Two tensors hold their elements in the same order if these are equal. */
typedef struct Runs {
    uint64_t count, sizes[MAX_RANK], strides[MAX_RANK];
} Runs;

static Runs runs_of(const json_t *meta) {
    Runs runs = {0};
    size_t rank = json_array_size(GET(meta, "sizes"));
    for (size_t i = rank <= MAX_RANK ? rank : 0; i-- > 0;) {
        uint64_t size = (uint64_t)size_hint(meta_size(meta, i));
        uint64_t stride = (uint64_t)size_hint(meta_stride(meta, i));
        if (size == 1)
            continue;
        if (runs.count && stride == runs.sizes[runs.count - 1] * runs.strides[runs.count - 1]) {
            runs.sizes[runs.count - 1] *= size;
        } else {
            runs.sizes[runs.count] = size;
            runs.strides[runs.count++] = stride;
        }
    }
    return runs;
}

bool meta_same_order(const json_t *a, const json_t *b) {
    Runs of_a = runs_of(a), of_b = runs_of(b);
    return memcmp(&of_a, &of_b, sizeof of_a) == 0;
}

bool meta_dense_axes(const json_t *meta, int rank, int64_t axes[MAX_RANK]) {
    int64_t strides[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        strides[axis] = size_hint(meta_stride(meta, axis));
        int place = axis;
        for (; place > 0 && strides[axes[place - 1]] < strides[axis]; place--)
            axes[place] = axes[place - 1];
        axes[place] = axis;
    }
    uint64_t extent = 1;
    for (int place = rank - 1; place >= 0 && extent; place--) {
        int64_t size = size_hint(meta_size(meta, axes[place]));
        if (size > 1 && (uint64_t)strides[axes[place]] != extent)
            return false;
        extent *= (uint64_t)size;
    }
    return true;
}

/* ---- Arguments ---- */

bool argument_is_list(const json_t *argument) {
    const json_t *payload;
    union_tag(argument, &payload);
    return json_is_array(payload);
}

size_t argument_count(const json_t *argument) {
    const json_t *payload;
    union_tag(argument, &payload);
    return json_is_array(payload) ? json_array_size(payload) : 1;
}

Item argument_item(const json_t *argument, size_t index) {
    /* By the start of the tag, which covers its plural too. */
    static const struct {
        const char *tag;
        ItemKind kind;
        Dtype dtype;
    } tags[] = {
        {"as_none", ITEM_NONE, 0},
        {"as_tensor", ITEM_TENSOR, 0},
        {"as_sym_int", ITEM_SYMBOL, RUSH_I64},
        {"as_sym_bool", ITEM_SYMBOL, RUSH_BOOL},
        {"as_sym_float", ITEM_SYMBOL, RUSH_F64},
        {"as_int", ITEM_NUMBER, RUSH_I64},
        {"as_bool", ITEM_NUMBER, RUSH_BOOL},
        {"as_float", ITEM_NUMBER, RUSH_F64},
        {"as_complex", ITEM_NUMBER, RUSH_C128},
        {"as_scalar_type", ITEM_NUMBER, RUSH_I64},
        {"as_layout", ITEM_NUMBER, RUSH_I64},
        {"as_memory_format", ITEM_NUMBER, RUSH_I64},
        {"as_string", ITEM_TEXT, 0},
        {"as_graph", ITEM_GRAPH, 0},
    };
    if (!argument)
        return (Item){.kind = ITEM_NONE};
    const json_t *json, *inner;
    const char *tag = union_tag(argument, &json);
    if (json_is_array(json))
        json = json_array_get(json, index);
    /* An optional tensor, or a literal in the place of a symbol, is a union within the union. */
    const char *inner_tag = union_tag(json, &inner);
    if (starts_with(inner_tag, "as_") && strcmp(inner_tag, "as_name") != 0)
        tag = inner_tag, json = inner;

    for (size_t i = 0; i < COUNT_OF(tags) && json && !json_is_array(json); i++) {
        if (!starts_with(tag, tags[i].tag))
            continue;
        Item item = {.kind = tags[i].kind, .dtype = tags[i].dtype, .json = json};
        if (item.kind == ITEM_TENSOR || item.kind == ITEM_SYMBOL)
            item.name = text_of(GET(json, item.kind == ITEM_TENSOR ? "name" : "as_name"));
        return item;
    }
    return (Item){.kind = ITEM_OTHER, .json = json};
}

const json_t *node_argument(const json_t *node, size_t position) {
    return GET(json_array_get(GET(node, "inputs"), position), "arg");
}

Item listed_item(const json_t *owner, const char *list, size_t position) {
    return argument_item(json_array_get(GET(owner, list), position), 0);
}

bool next_item(ItemWalk *at) {
    for (const json_t *entry; (entry = json_array_get(at->list, at->position)); at->position++) {
        const json_t *argument = GET(entry, "arg") ? GET(entry, "arg") : entry;
        if (at->index < argument_count(argument)) {
            at->argument = text_of(GET(entry, "name"));
            at->item = argument_item(argument, at->index++);
            return true;
        }
        at->index = 0;
    }
    return false;
}

bool is_long_integer(const json_t *number) {
    const char *text = text_of(number);
    return isdigit((unsigned char)text[*text == '-']);
}

double real_of(const json_t *number) {
    if (!json_is_string(number))
        return json_is_true(number) ? 1 : json_number_value(number);
    const char *text = json_string_value(number);
    if (is_long_integer(number))
        return strtod(text, NULL);
    return strcmp(text, "Infinity") == 0    ? INFINITY
           : strcmp(text, "-Infinity") == 0 ? -INFINITY
                                            : NAN;
}
