#include "backends/cpu/kernels/doubles/elimination.h"

#include "backends/cpu/kernels/vec_doubles.h"

enum { WIDTH = 4 };

/* From `column` on: `vectors` of each row, of which the last has `part` lanes. */
INLINE void add_strip(DoubleMatrix to, double factor, DoubleMatrix a, DoubleMatrix b,
                      int64_t column, int vectors, int64_t part) {
    for (int64_t i = 0; i < to.rows; i++) {
        double *row = to.data + i * to.down + column;
        Doubles sums[WIDTH];
        UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] =
            doubles_load_some(row + j * DOUBLE_LANES, part);
        for (int64_t k = 0; k < a.columns; k++) {
            double weight = factor * a.data[i * a.down + k * a.across];
            const double *terms = b.data + k * b.down + column;
            UNROLL for (int64_t j = 0; j < vectors; j++) sums[j] +=
                weight * doubles_load_some(terms + j * DOUBLE_LANES, part);
        }
        UNROLL for (int64_t j = 0; j < vectors; j++)
            doubles_store_some(row + j * DOUBLE_LANES, sums[j], part);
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

static void rotate(double *x, double *y, int64_t count, double c, double s) {
    assert(x != y);
    const Doubles cosine = doubles_splat(c);
    EACH_DOUBLES(count, {
        Doubles a = doubles_load_some(x + i, left), b = doubles_load_some(y + i, left);
        doubles_store_some(x + i, doubles_fma(cosine, a, s * b), left);
        doubles_store_some(y + i, doubles_fma(cosine, b, -s * a), left);
    });
}

#define EACH_ROW UNROLL for (int64_t r = 0; r < rows; r++)

/* Several rows at a time, so that no sum waits for its last term. */
INLINE void reflect_some_rows(double *m, int64_t down, int rows, const double *v, int64_t count,
                              double tau) {
    Doubles sums[WIDTH] = {0};
    EACH_DOUBLES(count, EACH_ROW sums[r] = doubles_fma(doubles_load_some(m + r * down + i, left),
                                                       doubles_load_some(v + i, left), sums[r]));
    EACH_ROW sums[r] = doubles_splat(-tau * doubles_sum(sums[r]));
    EACH_DOUBLES(count, {
        Doubles part = doubles_load_some(v + i, left);
        EACH_ROW doubles_store_some(
            m + r * down + i, doubles_fma(sums[r], part, doubles_load_some(m + r * down + i, left)),
            left);
    });
}

static void reflect_rows(const DoubleMatrix *m, const double *v, double tau) {
    assert(m->across == 1);
    int64_t row = 0;
    for (; row + WIDTH <= m->rows; row += WIDTH)
        reflect_some_rows(m->data + row * m->down, m->down, WIDTH, v, m->columns, tau);
    for (; row < m->rows; row++)
        reflect_some_rows(m->data + row * m->down, m->down, 1, v, m->columns, tau);
}

const EliminationKernels ISA_NAME(elimination_kernels) = {add_product, divide, rotate,
                                                          reflect_rows};
