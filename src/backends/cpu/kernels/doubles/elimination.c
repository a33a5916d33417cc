#include "backends/cpu/kernels/doubles/elimination.h"

#include "backends/cpu/kernels/vec_doubles.h"

/* DEPTH rows of a strip of `b` stay in L1. */
enum { WIDTH = 4, DEPTH = 96 };

#define EACH_ROW UNROLL for (int64_t r = 0; r < rows; r++)
#define EACH_VECTOR UNROLL for (int64_t j = 0; j < vectors; j++)

/* Of `rows` rows from row `i`, and from `column` on: `vectors` of each, the last of `part` lanes.
 */
INLINE void add_tile(DoubleMatrix to, double factor, DoubleMatrix a, DoubleMatrix b, int64_t i,
                     int rows, int64_t column, int vectors, int64_t part) {
    double *corner = to.data + i * to.down + column;
    Doubles sums[2][WIDTH];
    EACH_ROW EACH_VECTOR sums[r][j] =
        doubles_load_some(corner + r * to.down + j * DOUBLE_LANES, part);
    for (int64_t k = 0; k < a.columns; k++) {
        const double *terms = b.data + k * b.down + column;
        EACH_ROW {
            Doubles weight = factor * doubles_splat(a.data[(i + r) * a.down + k * a.across]);
            EACH_VECTOR sums[r][j] += weight * doubles_load_some(terms + j * DOUBLE_LANES, part);
        }
    }
    EACH_ROW EACH_VECTOR doubles_store_some(corner + r * to.down + j * DOUBLE_LANES, sums[r][j],
                                            part);
}

INLINE void add_strip(DoubleMatrix to, double factor, DoubleMatrix a, DoubleMatrix b,
                      int64_t column, int vectors, int64_t part) {
    int64_t i = 0;
    for (; i + 2 <= to.rows; i += 2)
        add_tile(to, factor, a, b, i, 2, column, vectors, part);
    if (i < to.rows)
        add_tile(to, factor, a, b, i, 1, column, vectors, part);
}

static void add_product(const DoubleMatrix *to, double factor, const DoubleMatrix *a,
                        const DoubleMatrix *b) {
    assert(to->across == 1 && b->across == 1 && a->rows == to->rows && a->columns == b->rows);
    const int64_t strip = (int64_t)WIDTH * DOUBLE_LANES, columns = to->columns;
    for (int64_t k = 0; k < a->columns; k += DEPTH) {
        DoubleMatrix left = *a, right = *b;
        left.data += k * a->across;
        right.data += k * b->down;
        left.columns = min_int(DEPTH, a->columns - k);
        int64_t c = 0;
        for (; c + strip <= columns; c += strip)
            add_strip(*to, factor, left, right, c, WIDTH, DOUBLE_LANES);
        for (; c + DOUBLE_LANES <= columns; c += DOUBLE_LANES)
            add_strip(*to, factor, left, right, c, 1, DOUBLE_LANES);
        if (c < columns)
            add_strip(*to, factor, left, right, c, 1, columns - c);
    }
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

static void reflect_three(const DoubleMatrix *m, const double *tail, double tau) {
    assert(m->across == 1 && m->rows == 3);
    double *x = m->data, *y = x + m->down, *z = y + m->down;
    const Doubles second = doubles_splat(tail[0]), third = doubles_splat(tail[1]);
    const int64_t count = m->columns;
    EACH_DOUBLES(count, {
        Doubles a = doubles_load_some(x + i, left), b = doubles_load_some(y + i, left);
        Doubles c = doubles_load_some(z + i, left);
        Doubles change = -tau * doubles_fma(third, c, doubles_fma(second, b, a));
        doubles_store_some(x + i, a + change, left);
        doubles_store_some(y + i, doubles_fma(second, change, b), left);
        doubles_store_some(z + i, doubles_fma(third, change, c), left);
    });
}

const EliminationKernels ISA_NAME(elimination_kernels) = {add_product, divide, rotate, reflect_rows,
                                                          reflect_three};
