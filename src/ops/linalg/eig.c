/* The eigenvalues of any square matrix, by way of its Schur form. Each step replaces `a` with a
 * similar matrix, and keeps the change of basis in `z`, which has no rows if it is not wanted. A
 * real matrix stays real until the end, so its eigenvalues are exactly real, or exact conjugates.
 */
#include "ops/linalg/matrix.h"

#include <float.h>

/* Beside a normalized matrix this is nothing, and its square is still a number. */
#define TINY 1e-150

/* The weight of row `k`, without the diagonal, in the columns from `first` to `last`. */
static double row_weight(Matrix a, int64_t k, int64_t first, int64_t last) {
    double sum = 0;
    for (int64_t j = first; j <= last; j++)
        sum += j == k ? 0 : magnitude(AT(a, k, j));
    return sum;
}

/* Moves aside each row or column that shows an eigenvalue already, and evens out the weights of the
 * others. Rounding then disturbs triangular and badly scaled matrices far less. */
static void balance(Matrix a, Matrix z) {
    int64_t first = 0, last = a.rows - 1;
    bool changed = true;
    for (int64_t pass = 0; changed && pass < a.rows + 100; pass++) {
        changed = false;
        for (int64_t k = last; k >= first; k = min_int(k - 1, last)) {
            double row = row_weight(a, k, first, last);
            double column = row_weight(transposed(a), k, first, last);
            if (row == 0 || column == 0) {
                int64_t place = row == 0 ? last-- : first++;
                swap_rows(a, k, place);
                swap_columns(a, k, place);
                swap_columns(z, k, place);
                changed = true;
                continue;
            }
            double own = magnitude(AT(a, k, k));
            double factor = exp2(trunc((log2(row + own) - log2(column + own)) / 2));
            if (factor == 1)
                continue;
            matrix_divide(block(a, k, 0, 1, a.columns), factor);
            matrix_divide(column_from(a, 0, k), 1 / factor);
            matrix_divide(column_from(z, 0, k), 1 / factor);
            changed = true;
        }
    }
}

/* The change of basis, on the few rows from `k`, that takes `x` to a multiple of the first. */
static void turn(Matrix a, Matrix z, int64_t k, Complex *x, int64_t count) {
    Matrix v = {x, count, 1, 1, 1};
    Complex tau = make_reflector(v);
    int64_t from = max_int(k - 1, 0);
    reflect_columns(block(a, k, from, count, a.columns - from), v, conj(tau));
    reflect_rows(block(a, 0, k, min_int(k + count + 1, a.rows), count), v, tau);
    reflect_rows(block(z, 0, k, z.rows, count), v, tau);
}

/* The eigenvalues of the two rows and columns from `k`. The first is the nearer to the upper
 * corner, or of a conjugate pair the one with the positive imaginary part. */
typedef struct Pair {
    Complex first, second;
    Complex lead; /* of `first` over the lower corner */
    bool conjugates;
} Pair;

static Pair pair_at(Matrix a, int64_t k, bool real) {
    Complex lower = AT(a, k + 1, k + 1), gap = (AT(a, k, k) - lower) / 2;
    Complex coupling = times(AT(a, k, k + 1), AT(a, k + 1, k));
    Complex root = csqrt(times(gap, gap) + coupling);
    Complex lead = creal(times(conj(gap), root)) < 0 ? gap - root : gap + root;
    if (real && cimag(root) != 0)
        return (Pair){lower + lead, conj(lower + lead), lead, true};
    return (Pair){lower + lead, lead == 0 ? lower : lower - over(coupling, lead), lead, false};
}

/* Francis's step, with two shifts at once. Now and then odd shifts break a cycle. */
static void chase_bulge(Matrix a, Matrix z, int64_t first, int64_t last, bool real, bool odd) {
    Pair pair = pair_at(a, last - 1, real);
    Complex shifts[] = {pair.conjugates ? pair.first : pair.second, pair.second};
    for (int i = 0; odd && i < 2; i++)
        shifts[i] = AT(a, last, last) +
                    (magnitude(AT(a, last, last - 1)) + magnitude(AT(a, last - 1, last - 2))) *
                        complex_of(0.75, i ? -0.66 : 0.66);
    Matrix h = corner(a, first, first);
    Complex gaps[] = {AT(h, 0, 0) - shifts[0], AT(h, 0, 0) - shifts[1]};
    Complex x[] = {times(gaps[0], gaps[1]) + times(AT(h, 0, 1), AT(h, 1, 0)),
                   times(AT(h, 1, 0), gaps[0] + (AT(h, 1, 1) - shifts[1])),
                   times(AT(h, 1, 0), AT(h, 2, 1))};
    turn(a, z, first, x, 3);
    for (int64_t k = first + 1; k < last; k++) {
        int64_t count = min_int(3, last - k + 1);
        for (int64_t i = 0; i < count; i++)
            x[i] = AT(a, k + i, k - 1);
        turn(a, z, k, x, count);
        for (int64_t i = 1; i < count; i++)
            AT(a, k + i, k - 1) = 0;
    }
}

/* Leaves blocks of one or two rows on the diagonal of a Hessenberg matrix. */
static Status split_into_blocks(Matrix a, Matrix z, bool real) {
    for (int64_t last = a.rows - 1, steps = 1; last > 0; steps++) {
        REQUIRE(steps < 300 + 30 * a.rows, "the iteration does not converge");
        double least = steps < 40 ? TINY : DBL_EPSILON;
        int64_t first = last;
        for (; first > 0; first--) {
            double near = magnitude(AT(a, first - 1, first - 1)) + magnitude(AT(a, first, first));
            if (magnitude(AT(a, first, first - 1)) <= fmax(least, DBL_EPSILON * near)) {
                AT(a, first, first - 1) = 0;
                break;
            }
        }
        if (last - first >= 2) {
            chase_bulge(a, z, first, last, real, steps % 10 == 0);
        } else {
            last = first - 1;
            steps = 0;
        }
    }
    return NULL;
}

static void triangularize_blocks(Matrix a, Matrix z, bool real) {
    for (int64_t k = 0; k + 1 < a.rows; k++) {
        if (AT(a, k + 1, k) == 0)
            continue;
        Pair pair = pair_at(a, k, real);
        turn(a, z, k, (Complex[]){pair.lead, AT(a, k + 1, k)}, 2);
        AT(a, k, k) = pair.first;
        AT(a, k + 1, k) = 0;
        AT(a, k + 1, k + 1) = pair.second;
    }
}

/* The eigenvector of a triangle for its last eigenvalue. One that repeats is moved a little. */
static void substitute(Matrix t, Matrix x) {
    int64_t k = x.rows - 1;
    double least = fmax(DBL_EPSILON * magnitude(AT(t, k, k)), TINY);
    for (int64_t i = 0; i <= k; i++)
        AT(x, i, 0) = i == k;
    for (int64_t i = k; i >= 0; i--) {
        Complex gap = AT(t, i, i) - AT(t, k, k);
        if (i < k)
            AT(x, i, 0) = over(AT(x, i, 0), magnitude(gap) < least ? least : gap);
        if (magnitude(AT(x, i, 0)) > 1e100)
            matrix_divide(x, magnitude(AT(x, i, 0)));
        matrix_add_product(block(x, 0, 0, i, 1), -1, block(t, 0, i, i, 1), block(x, i, 0, 1, 1));
    }
}

/* Gives a vector the length 1, and makes its largest element real and positive. */
static void normalize_vector(Matrix v, bool real) {
    int64_t largest = 0;
    for (int64_t i = 1; i < v.rows; i++)
        largest = cabs(AT(v, i, 0)) > cabs(AT(v, largest, 0)) ? i : largest;
    matrix_divide(v, AT(v, largest, 0));
    for (int64_t i = 0; i < v.rows; i++)
        if (real || i == largest)
            AT(v, i, 0) = creal(AT(v, i, 0));
    matrix_divide(v, vector_length(v));
}

static bool is_real(Matrix a) {
    for (int64_t j = 0; j < a.columns; j++)
        for (int64_t i = 0; i < a.rows; i++)
            if (cimag(AT(a, i, j)) != 0)
                return false;
    return true;
}

Status linalg_eig_by(const LinalgProblem *p, RealSplitter split, const void *user) {
    Matrix a = p->in[0], vectors = p->out[1], z = p->out[2];
    bool real = is_real(a);
    double scale, balanced_scale;
    TRY(matrix_normalize(a, &scale));
    matrix_set_identity(z);
    balance(a, z);
    TRY(matrix_normalize(a, &balanced_scale));
    if (real && split) {
        TRY(split(a, z, user));
    } else {
        reduce_to_hessenberg(a, z);
        TRY(split_into_blocks(a, z, real));
    }
    triangularize_blocks(a, z, real);
    for (int64_t k = 0; k < a.rows; k++)
        AT(p->out[0], k, 0) = AT(a, k, k) * balanced_scale * scale;
    for (int64_t k = 0; k < vectors.rows; k++) {
        Matrix v = column_from(vectors, 0, k), x = block(p->out[3], 0, 0, k + 1, 1);
        if (real && k > 0 && cimag(AT(a, k, k)) < 0) {
            matrix_copy(v, column_from(vectors, 0, k - 1));
            matrix_conjugate(v);
            continue;
        }
        substitute(a, x);
        matrix_add_product(v, 1, block(z, 0, 0, z.rows, k + 1), x);
        normalize_vector(v, real && cimag(AT(a, k, k)) == 0);
    }
    return NULL;
}

Status linalg_eig(const LinalgProblem *p) {
    return linalg_eig_by(p, NULL, NULL);
}
