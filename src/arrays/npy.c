#include "arrays/npy.h"

#include "ir/type.h"
#include "ops/element.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = sizeof MAGIC - 1, HEADER_ALIGNMENT = 64 };

typedef struct NpyFormat {
    const char *code;
    Dtype dtype;  /* the nearest that a model can have */
    size_t width; /* of one number in the file; a complex element has two */
} Format;

/* The first row for a dtype is the one that stores it unchanged. */
static const Format formats[] = {
    {"f4", RUSH_F32, 4}, {"f8", RUSH_F64, 8},   {"f2", RUSH_F16, 2}, {"b1", RUSH_BOOL, 1},
    {"i1", RUSH_I8, 1},  {"u1", RUSH_U8, 1},    {"i2", RUSH_I16, 2}, {"u2", RUSH_U16, 2},
    {"i4", RUSH_I32, 4}, {"i8", RUSH_I64, 8},   {"c8", RUSH_C64, 4}, {"u4", RUSH_I64, 4},
    {"u8", RUSH_I64, 8}, {"c16", RUSH_C128, 8},
};

static Status damaged(void) {
    return fail(RUSH_INVALID_FILE, "its .npy header is damaged");
}

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " ");
}

/* Where the key's value starts in the text of a Python dict; "" if it is absent. */
static const char *find_value(const char *dict, const char *key) {
    const char *at = strstr(dict, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? skip_spaces(at + 1) : "";
}

static Status parse_type(const char *at, NpyHeader *header) {
    if (*at == '[')
        return fail(RUSH_INVALID_FILE, "it is a structured array; save each field by itself");
    if ((*at != '\'' && *at != '"') || !at[1])
        return damaged();
    header->big_endian = at[1] == '>';
    const char *code = at + 2;
    size_t length = strcspn(code, "'\"");
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strlen(formats[i].code) == length && strncmp(code, formats[i].code, length) == 0) {
            header->format = &formats[i];
            return NULL;
        }
    if (*code == 'O')
        return fail(RUSH_INVALID_FILE, "it holds pickled Python objects, such as a dict or lists "
                                       "of unequal length; save arrays of numbers");
    return fail(RUSH_INVALID_FILE,
                "its NumPy type, %.*s, is not supported; save it as float32 or "
                "as integers",
                (int)length, code);
}

static Status parse_shape(const char *at, Tensor *tensor) {
    if (*at != '(')
        return damaged();
    int64_t extent = 1; /* an empty array is bounded too, since its strides multiply the rest */
    for (at = skip_spaces(at + 1); *at != ')'; at += strspn(at, "L, ")) {
        if (!isdigit((unsigned char)*at))
            return damaged();
        if (tensor->rank == MAX_RANK)
            return fail(RUSH_UNSUPPORTED, "it has more than %d axes", MAX_RANK);
        char *end;
        int64_t size = tensor->shape[tensor->rank++] = strtoll(at, &end, 10);
        if (__builtin_mul_overflow(extent, size ? size : 1, &extent) || extent > MAX_ELEMENTS)
            return fail(RUSH_UNSUPPORTED, "its shape is past the limit of 2^40 elements");
        at = end;
    }
    return NULL;
}

Status npy_read_header(Bytes *bytes, Arena *arena, NpyHeader *header, Tensor *tensor) {
    *tensor = (Tensor){.size = sizeof *tensor};
    if (!is_npy(*bytes) || bytes->count < MAGIC_BYTES + 6)
        return damaged();
    int version = bytes->data[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return fail(RUSH_UNSUPPORTED, "it has .npy format %d, and only 1 to 3 are known", version);
    size_t length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes, length = 0;
    memcpy(&length, bytes->data + MAGIC_BYTES + 2, length_bytes);
    if (length > bytes->count - start)
        return fail(RUSH_INVALID_FILE, "it is cut short, within its header");
    char *dict = ARENA_NEW(arena, char, length + 1);
    if (!dict)
        return out_of_memory();
    memcpy(dict, bytes->data + start, length);
    *bytes = (Bytes){bytes->data + start + length, bytes->count - start - length};
    header->fortran_order = *find_value(dict, "fortran_order") == 'T';
    TRY(parse_type(find_value(dict, "descr"), header));
    tensor->dtype = header->format->dtype;
    header->element_bytes = header->format->width * (dtype_is_complex(tensor->dtype) ? 2 : 1);
    return parse_shape(find_value(dict, "shape"), tensor);
}

static Status decode_numbers(const NpyHeader *header, const uint8_t *from, size_t count, void *to) {
    const Format *format = header->format;
    size_t to_width = rush_dtype_size(dtype_part(format->dtype));
    if (format->dtype == RUSH_F32 && !header->big_endian) {
        memcpy(to, from, count * to_width);
        return NULL;
    }
    for (size_t i = 0; i < count; i++, from += format->width) {
        union {
            uint8_t bytes[8];
            int64_t integer;
        } number = {0};
        for (size_t j = 0; j < format->width; j++)
            number.bytes[j] = from[header->big_endian ? format->width - 1 - j : j];
        if (format->code[0] == 'u' && number.integer < 0)
            return fail(RUSH_INVALID_ARGUMENT, "it holds %" PRIu64 ", which does not fit int64",
                        (uint64_t)number.integer);
        if (format->dtype == RUSH_BOOL)
            number.integer = number.integer != 0;
        memcpy((char *)to + i * to_width, number.bytes, to_width);
    }
    return NULL;
}

static Status fortran_to_row_major(Tensor *tensor, Arena *arena) {
    void *data = arena_data(arena, BYTES(tensor));
    if (!data)
        return out_of_memory();
    View to = view_row_major(tensor->shape, tensor->rank), from = {.strides = {1}};
    for (int axis = 1; axis < tensor->rank; axis++)
        from.strides[axis] = from.strides[axis - 1] * tensor->shape[axis - 1];
    view_copy(data, &to, tensor->data, &from, tensor->shape, tensor->rank,
              rush_dtype_size(tensor->dtype));
    tensor->data = data;
    return NULL;
}

bool is_npy(Bytes bytes) {
    return bytes.count >= MAGIC_BYTES && memcmp(bytes.data, MAGIC, MAGIC_BYTES) == 0;
}

Status npy_read_elements(Bytes bytes, const NpyHeader *header, Arena *arena, Tensor *tensor) {
    size_t count = (size_t)ELEMENTS(tensor) * (dtype_is_complex(tensor->dtype) ? 2 : 1);
    if (count > bytes.count / header->format->width)
        return fail(RUSH_INVALID_FILE, "it is cut short: %zu bytes are too few for shape %s",
                    bytes.count, SHAPE_TEXT(tensor));
    tensor->data = arena_data(arena, BYTES(tensor));
    if (!tensor->data)
        return out_of_memory();
    TRY(decode_numbers(header, bytes.data, count, tensor->data));
    return header->fortran_order && count ? fortran_to_row_major(tensor, arena) : NULL;
}

Status npy_decode(Bytes bytes, Arena *arena, Tensor *tensor) {
    NpyHeader header = {0};
    TRY(npy_read_header(&bytes, arena, &header, tensor));
    return npy_read_elements(bytes, &header, arena, tensor);
}

void npy_encode(const Tensor *tensor, Text *bytes) {
    const Format *format = formats;
    while (format->dtype != (tensor->dtype == RUSH_BF16 ? RUSH_F32 : tensor->dtype))
        format++;

    /* Room for any shape, so that the header's length is known before it is written. */
    enum { START = MAGIC_BYTES + 4, END = 6 * HEADER_ALIGNMENT, LENGTH = END - START };
    size_t end = bytes->length + END;
    text_add(bytes, MAGIC "%c%c%c%c", 1, 0, LENGTH % 256, LENGTH / 256);
    text_add(bytes, "{'descr': '<%s', 'fortran_order': False, 'shape': (", format->code);
    for (int axis = 0; axis < tensor->rank; axis++)
        text_add(bytes, "%" PRId64 ", ", tensor->shape[axis]);
    text_add(bytes, "%-*s\n", (int)(end - bytes->length - 1), ")}");

    if (tensor->dtype != RUSH_BF16) {
        text_add_bytes(bytes, tensor->data, BYTES(tensor));
        return;
    }
    for (int64_t i = 0, count = ELEMENTS(tensor); i < count; i++) {
        float number = (float)load_real(tensor->data, RUSH_BF16, i);
        text_add_bytes(bytes, &number, sizeof number);
    }
}
