#include "backends/cpu/kernels/float/elimination.h"

#include "backends/cpu/kernels/vec_doubles.h"

enum { WIDTH = 4 };

INLINE Doubles load_some(const double *from, int64_t count) {
    return count == DOUBLE_LANES ? doubles_load(from)
                                 : (Doubles)vec_load_part((const float *)from, 2 * count);
}

/* Through a copy, since a store of floats may not alias doubles. */
INLINE void store_some(double *to, Doubles x, int64_t count) {
    double lanes[DOUBLE_LANES];
    ints_store(count == DOUBLE_LANES ? to : lanes, (VecInt)x);
    for (int64_t i = 0; count < DOUBLE_LANES && i < DOUBLE_LANES; i++)
        if (i < count)
            to[i] = lanes[i];
}

/* From `column` on: `vectors` of each row, of which the last has `part` lanes. */
INLINE void add_strip(DoubleMatrix to, double factor, DoubleMatrix a, DoubleMatrix b,
                      int64_t column, int vectors, int64_t part) {
    for (int64_t i = 0; i < to.rows; i++) {
        double *row = to.data + i * to.down + column;
        Doubles sums[WIDTH];
        UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] =
            load_some(row + j * DOUBLE_LANES, part);
        for (int64_t k = 0; k < a.columns; k++) {
            double weight = factor * a.data[i * a.down + k * a.across];
            const double *terms = b.data + k * b.down + column;
            UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] +=
                weight * load_some(terms + j * DOUBLE_LANES, part);
        }
        UNROLL for (int64_t j = 0; j < vectors; j++)
            store_some(row + j * DOUBLE_LANES, sums[j], part);
    }
}

static void add_product(const DoubleMatrix *to, double factor, const DoubleMatrix *a,
                        const DoubleMatrix *b) {
    assert(to->across == 1 && b->across == 1 && a->rows == to->rows && a->columns == b->rows);
    const int64_t strip = (int64_t)WIDTH * DOUBLE_LANES, columns = a->columns ? to->columns : 0;
    int64_t c = 0;
    for (; c + strip <= columns; c += strip)
        add_strip(*to, factor, *a, *b, c, WIDTH, DOUBLE_LANES);
    for (; c + DOUBLE_LANES <= columns; c += DOUBLE_LANES)
        add_strip(*to, factor, *a, *b, c, 1, DOUBLE_LANES);
    if (c < columns)
        add_strip(*to, factor, *a, *b, c, 1, columns - c);
}

static void divide(double *x, int64_t count, double divisor) {
    int64_t i = 0;
    for (; i + DOUBLE_LANES <= count; i += DOUBLE_LANES)
        ints_store(x + i, (VecInt)(doubles_load(x + i) / divisor));
    for (; i < count; i++)
        x[i] /= divisor;
}

const EliminationKernels ISA_NAME(elimination_kernels) = {add_product, divide};
