#include "backends/cpu/kernels/int8/wide.h"

#include "backends/cpu/kernels/int8/group.h"

/* ---- Float activations ---- */

enum { PAIR = PARTS < 2 ? 1 : 2 }; /* two vectors, if a group has two */

/* A pair of vectors of columns. A lone row keeps four sums of each, so as not to wait on one. */
INLINE void multiply_float_rows(const float *x, const Int8Rows *a, const int8_t *w, float *sums,
                                const int rows) {
    const int64_t depth = a->depth, stride = a->stride;
    Vec parts[INT8_ROWS][PAIR];
    UNROLL for (int i = 0; i < PAIR * INT8_ROWS; i++) parts[i / PAIR][i % PAIR] = (Vec){0};
    for (int64_t k = 0; k < depth; k += 4, w += INT8_QUAD_BYTES) {
        __builtin_prefetch(w + INT8_PREFETCH_BYTES);
        UNROLL for (int j = 0; j < 4; j++) {
            if (k + j == depth)
                break;
            Vec weights[PAIR];
            UNROLL for (int h = 0; h < PAIR; h++) {
                VecBits quads;
                memcpy(&quads, w + h * sizeof quads, sizeof quads);
                weights[h] = vec_from_int((VecInt)(quads << (24 - 8 * j)) >> 24);
            }
            UNROLL for (int i = 0; i < PAIR * rows; i++) {
                Vec *part = &parts[rows == 1 ? j : i / PAIR][i % PAIR];
                *part = vec_fma(vec_splat(x[i / PAIR * stride + k + j]), weights[i % PAIR], *part);
            }
        }
    }
    UNROLL for (int i = 0; i < PAIR * rows; i++) {
        Vec sum = parts[i / PAIR][i % PAIR];
        if (rows == 1)
            sum += parts[1][i] + (parts[2][i] + parts[3][i]);
        vec_store(sums + i / PAIR * INT8_SUMS_STRIDE + i % PAIR * LANES, sum);
    }
}

static void multiply_floats(const Int8Rows *a, const Int8Weights *weights, int64_t first,
                            int64_t count, float *sums) {
    assert(int8_rows_fit(a, weights) && int8_span_fits(weights, first, count));
    for (int64_t column = 0; column < count * INT8_PANEL; column += PAIR * LANES) {
        const int8_t *w = weights->data + column % INT8_PANEL * 4 +
                          (first + column / INT8_PANEL) * weights->quads * INT8_QUAD_BYTES;
        for (int64_t r = 0; r < a->count;) {
            const float *x = (const float *)a->first + r * a->stride;
            float *to = sums + r * INT8_SUMS_STRIDE + column;
            if (a->count - r >= INT8_ROWS) {
                multiply_float_rows(x, a, w, to, INT8_ROWS);
                r += INT8_ROWS;
            } else {
                multiply_float_rows(x, a, w, to, 1);
                r++;
            }
        }
    }
}

/* ---- 16-bit activations ---- */

static void split_words(uint8_t *restrict low, uint8_t *restrict high, const uint16_t *restrict x,
                        int64_t count) {
    assert(are_apart(low, high, count));
    int64_t i = 0;
    for (; i + INT8_GROUP <= count; i += INT8_GROUP)
        for (int k = 0; k < INT8_GROUP; k++)
            low[i + k] = (uint8_t)x[i + k], high[i + k] = (uint8_t)(x[i + k] >> 8);
    for (; i < count; i++)
        low[i] = (uint8_t)x[i], high[i] = (uint8_t)(x[i] >> 8);
}

/* A double holds the whole sum, so that it is rounded only once. */
static void join_sums(void *low, const int32_t *high, int64_t rows, int64_t columns) {
    assert(columns <= INT8_SPAN);
    typedef double Doubles __attribute__((vector_size(8 * LANES)));
    for (int64_t row = 0; row < rows * INT8_SUMS_STRIDE; row += INT8_SUMS_STRIDE)
        for (int64_t at = row; at < row + columns; at += LANES) {
            Doubles sum = __builtin_convertvector(ints_load(high + at), Doubles) * 256 +
                          __builtin_convertvector(ints_load((int32_t *)low + at), Doubles);
            ints_store((int32_t *)low + at, (VecInt) __builtin_convertvector(sum, Vec));
        }
}

const WideProductKernels ISA_NAME(wide_product_kernels) = {multiply_floats, join_sums, split_words};
