#include "ir/type.h"

#include <inttypes.h>
#include <stdio.h>

static const struct {
    const char *name;
    size_t size;
    int64_t min, max;
} dtypes[] = {
    [RUSH_F32] = {"float32", 4, 0, 0},
    [RUSH_F64] = {"float64", 8, 0, 0},
    [RUSH_F16] = {"float16", 2, 0, 0},
    [RUSH_BF16] = {"bfloat16", 2, 0, 0},
    [RUSH_BOOL] = {"bool", 1, 0, 1},
    [RUSH_I8] = {"int8", 1, INT8_MIN, INT8_MAX},
    [RUSH_U8] = {"uint8", 1, 0, UINT8_MAX},
    [RUSH_I16] = {"int16", 2, INT16_MIN, INT16_MAX},
    [RUSH_U16] = {"uint16", 2, 0, UINT16_MAX},
    [RUSH_I32] = {"int32", 4, INT32_MIN, INT32_MAX},
    [RUSH_I64] = {"int64", 8, INT64_MIN, INT64_MAX},
    [RUSH_C64] = {"complex64", 8, 0, 0},
    [RUSH_C128] = {"complex128", 16, 0, 0},
};

const char *rush_dtype_name(rush_dtype dtype) {
    return (size_t)dtype < COUNT_OF(dtypes) ? dtypes[dtype].name : NULL;
}

size_t rush_dtype_size(rush_dtype dtype) {
    return (size_t)dtype < COUNT_OF(dtypes) ? dtypes[dtype].size : 0;
}

bool dtype_is_float(Dtype dtype) {
    return dtype >= RUSH_F32 && dtype <= RUSH_BF16;
}

bool dtype_is_integer(Dtype dtype) {
    return dtype >= RUSH_I8 && dtype <= RUSH_I64;
}

bool dtype_is_complex(Dtype dtype) {
    return dtype == RUSH_C64 || dtype == RUSH_C128;
}

Dtype dtype_part(Dtype dtype) {
    return dtype == RUSH_C64 ? RUSH_F32 : dtype == RUSH_C128 ? RUSH_F64 : dtype;
}

Dtype dtype_complex(Dtype dtype) {
    return dtype_part(dtype) == RUSH_F64 ? RUSH_C128 : RUSH_C64;
}

int64_t dtype_min(Dtype dtype) {
    return dtypes[dtype].min;
}

int64_t dtype_max(Dtype dtype) {
    return dtypes[dtype].max;
}

int64_t shape_elements(const int64_t *shape, int rank) {
    int64_t count = 1;
    bool unknown = false;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == 0)
            return 0;
        if (shape[axis] < 0)
            unknown = true;
        else if (__builtin_mul_overflow(count, shape[axis], &count) || count > MAX_ELEMENTS)
            count = MAX_ELEMENTS + 1;
    }
    return unknown ? UNKNOWN : count;
}

bool shape_known(const int64_t *shape, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] == UNKNOWN)
            return false;
    return true;
}

bool shape_equal(const int64_t *a, int a_rank, const int64_t *b, int b_rank) {
    return a_rank == b_rank && (a_rank == 0 || memcmp(a, b, a_rank * sizeof *a) == 0);
}

ShapeText shape_text(const int64_t *shape, int rank) {
    ShapeText result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < rank && axis < MAX_RANK; axis++) {
        char *end = result.text + length;
        size_t room = sizeof result.text - length;
        const char *comma = axis ? ", " : "";
        length += shape[axis] == UNKNOWN ? snprintf(end, room, "%s?", comma)
                                         : snprintf(end, room, "%s%" PRId64, comma, shape[axis]);
    }
    result.text[length] = ']';
    return result;
}

View view_row_major(const int64_t *shape, int rank) {
    View view = {0};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        view.strides[axis] = stride;
        stride *= shape[axis];
    }
    return view;
}

/* A constant `size` lets the compiler turn each memcpy into one move. */
static inline __attribute__((always_inline)) void copy_run(char *to, int64_t to_stride,
                                                           const char *from, int64_t from_stride,
                                                           int64_t count, int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride * size, from + i * from_stride * size, size);
}

static void copy_axes(char *to, const int64_t *to_strides, const char *from,
                      const int64_t *from_strides, const int64_t *shape, int rank, int64_t size) {
    if (rank > 1) {
        for (int64_t i = 0; i < shape[0]; i++)
            copy_axes(to + i * to_strides[0] * size, to_strides + 1,
                      from + i * from_strides[0] * size, from_strides + 1, shape + 1, rank - 1,
                      size);
    } else if (rank == 0 || (to_strides[0] == 1 && from_strides[0] == 1)) {
        memcpy(to, from, (rank ? shape[0] : 1) * size);
    } else if (size == 1) {
        copy_run(to, to_strides[0], from, from_strides[0], shape[0], 1);
    } else if (size == 4) {
        copy_run(to, to_strides[0], from, from_strides[0], shape[0], 4);
    } else {
        copy_run(to, to_strides[0], from, from_strides[0], shape[0], size);
    }
}

void view_copy(void *to, const View *to_view, const void *from, const View *from_view,
               const int64_t *shape, int rank, size_t element_size) {
    if (shape_elements(shape, rank) == 0)
        return;
    /* Axes that are contiguous on both sides merge, for longer inner runs. */
    int64_t sizes[MAX_RANK], to_strides[MAX_RANK], from_strides[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == 1)
            continue;
        if (count && to_strides[count - 1] == to_view->strides[axis] * shape[axis] &&
            from_strides[count - 1] == from_view->strides[axis] * shape[axis])
            sizes[count - 1] *= shape[axis];
        else
            sizes[count++] = shape[axis];
        to_strides[count - 1] = to_view->strides[axis];
        from_strides[count - 1] = from_view->strides[axis];
    }
    int64_t size = (int64_t)element_size;
    copy_axes((char *)to + to_view->offset * size, to_strides,
              (const char *)from + from_view->offset * size, from_strides, sizes, count, size);
}

bool quant_equal(const Quant *a, const Quant *b) {
    if (!a || !b || a == b)
        return a == b;
    if (a->count != b->count || a->min != b->min || a->max != b->max ||
        (a->count > 1 && memcmp(a->block, b->block, sizeof a->block) != 0))
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (a->scales[i] != b->scales[i] || a->zero_points[i] != b->zero_points[i])
            return false;
    return true;
}

int64_t quant_block_count(const int64_t *block, const int64_t *shape, int rank) {
    int64_t counts[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        if (block[axis] == 0 || shape[axis] == UNKNOWN)
            counts[axis] = block[axis] == 0 ? 1 : UNKNOWN;
        else
            counts[axis] = shape[axis] / block[axis] + (shape[axis] % block[axis] != 0);
    }
    return shape_elements(counts, rank);
}
