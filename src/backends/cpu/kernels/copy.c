#include "backends/cpu/kernels/copy.h"

#include "backends/cpu/kernels/vec_doubles.h"
#include "backends/cpu/kernels/vec_math.h"

/* A constant `size` makes each memcpy one move. */
INLINE void copy_each(char *to, const int64_t *to_strides, const char *from,
                      const int64_t *from_strides, int64_t rows, int64_t columns, int64_t size) {
    int64_t to_step = to_strides[1] * size, from_step = from_strides[1] * size;
    for (int64_t row = 0; row < rows; row++) {
        char *target = to + row * to_strides[0] * size;
        const char *source = from + row * from_strides[0] * size;
        for (int64_t i = 0; i < columns; i++)
            memcpy(target + i * to_step, source + i * from_step, (size_t)size);
    }
}

/* Each row is one element, repeated. The last vector overlaps the one before it. */
static void fill(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t rows,
                 int64_t columns, int64_t size) {
    typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vec))));
    int64_t last = columns * size - (int64_t)sizeof(Vec);
    for (int64_t row = 0; row < rows; row++, to += to_stride * size, from += from_stride * size) {
        VecInt pattern;
        if (size == 2) {
            uint16_t half;
            memcpy(&half, from, sizeof half);
            pattern = (VecInt)((VecBits){0} + half * 0x10001U);
        } else if (size == 4) {
            pattern = ints_splat(from);
        } else {
            uint64_t pair;
            memcpy(&pair, from, sizeof pair);
            pattern = (VecInt)((Pairs){0} + pair);
        }
        for (int64_t i = 0; i < last; i += sizeof pattern)
            ints_store(to + i, pattern);
        ints_store(to + last, pattern);
    }
}

/* For rows of at least a vector. memcpy would take longer to start than to copy a short one, and
 * uses string instructions for the longer, which some processors run slowly. */
static void copy_rows(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                      int64_t rows, int64_t bytes) {
    int64_t last = bytes - (int64_t)sizeof(Vec);
    for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride) {
        _Pragma("GCC unroll 2") for (int64_t i = 0; i < last; i += sizeof(Vec)) {
            Vec x = (Vec)ints_load(from + i);
            VEC_PIN(x); /* or the compiler calls memcpy after all */
            ints_store(to + i, (VecInt)x);
        }
        ints_store(to + last, ints_load(from + last));
    }
}

/* As the real parts of complex numbers are. Nothing after a row's last element is read. */
static void copy_every_other_word(float *to, int64_t to_stride, const float *from,
                                  int64_t from_stride, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride) {
        int64_t i = 0;
        for (; i + LANES < columns; i += LANES)
            vec_store(to + i, __builtin_shufflevector(vec_load(from + 2 * i),
                                                      vec_load(from + 2 * i + LANES), EVEN_LANES));
        for (; i < columns; i++)
            memcpy(to + i, from + 2 * i, sizeof *to);
    }
}

/* The last square on each side overlaps the one before it. */
static void transpose_words(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                            int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r += LANES) {
        int64_t row = r + LANES > rows ? rows - LANES : r;
        for (int64_t c = 0; c < columns; c += LANES) {
            int64_t column = c + LANES > columns ? columns - LANES : c;
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] =
                vec_load(from + (column + i) * from_stride + row);
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++)
                vec_store(to + (row + i) * to_stride + column, square[i]);
        }
    }
}

static void copy(void *to, const int64_t *to_strides, const void *from, const int64_t *from_strides,
                 int64_t rows, int64_t columns, size_t size) {
    assert(rows >= 0 && columns >= 0);
    assert(size == 1 || size == 2 || size == 4 || size == 8 || size == 16);
    int64_t bytes = (int64_t)size;
    bool words = size == 4 && to_strides[1] == 1 && columns >= LANES;
    bool dense = to_strides[1] == 1 && from_strides[1] == 1;
    if (dense && columns * bytes >= (int64_t)sizeof(Vec)) {
        copy_rows(to, to_strides[0] * bytes, from, from_strides[0] * bytes, rows, columns * bytes);
    } else if (dense && columns >= 4) {
        for (int64_t row = 0; row < rows; row++)
            memcpy((char *)to + row * to_strides[0] * bytes,
                   (const char *)from + row * from_strides[0] * bytes, (size_t)columns * size);
    } else if (size == 1 && to_strides[1] == 1 && from_strides[1] == 0) {
        for (int64_t row = 0; row < rows; row++)
            memset((char *)to + row * to_strides[0], ((const uint8_t *)from)[row * from_strides[0]],
                   (size_t)columns);
    } else if (size <= 8 && to_strides[1] == 1 && from_strides[1] == 0 &&
               columns * bytes >= (int64_t)sizeof(Vec)) {
        fill(to, to_strides[0], from, from_strides[0], rows, columns, bytes);
    } else if (words && from_strides[1] == 2) {
        copy_every_other_word(to, to_strides[0], from, from_strides[0], rows, columns);
    } else if (words && from_strides[0] == 1 && rows >= LANES) {
        transpose_words(to, to_strides[0], from, from_strides[1], rows, columns);
    } else {
        /* The longer side is the inner loop, as in an image's three channels. */
        bool swap = columns < LANES && rows > columns;
        int64_t to_steps[] = {to_strides[swap], to_strides[!swap]};
        int64_t from_steps[] = {from_strides[swap], from_strides[!swap]};
        int64_t outer = swap ? columns : rows, inner = swap ? rows : columns;
        if (size == 1)
            copy_each(to, to_steps, from, from_steps, outer, inner, 1);
        else if (size == 2)
            copy_each(to, to_steps, from, from_steps, outer, inner, 2);
        else if (size == 4)
            copy_each(to, to_steps, from, from_steps, outer, inner, 4);
        else if (size == 8)
            copy_each(to, to_steps, from, from_steps, outer, inner, 8);
        else
            copy_each(to, to_steps, from, from_steps, outer, inner, 16);
    }
}

const CopyKernels ISA_NAME(copy_kernels) = {copy};
