/* The eigenvalues of any square matrix. A real one is brought to its Schur form in real numbers,
 * and the operator's own code does the rest. The basis is kept as rows, which reflections follow.
 */
#include "backends/cpu/lower/linalg/factors.h"
#include "ops/linalg/matrix.h"

#include <float.h>

/* A smaller matrix gains nothing from vectors. */
enum { FEWEST_REAL_ROWS = 12 };

typedef struct Schur {
    const Factoring *f;
    DoubleMatrix h, basis; /* the second has no columns unless it is wanted */
} Schur;

int64_t eig_scratch(DoubleMatrix a) {
    return a.rows * (8 * a.rows + 4);
}

static void make_hessenberg(const Schur *s) {
    int64_t n = s->h.rows;
    double *v = s->f->scratch + n;
    for (int64_t k = 1; k < n; k++) {
        DoubleMatrix column = submatrix(s->h, k, k - 1, n - k, 1), later = trailing(s->h, 0, k);
        double tau = make_real_reflector(column);
        v[0] = 1;
        for (int64_t i = 1; i < column.rows; i++) {
            v[i] = *entry(column, i, 0);
            *entry(column, i, 0) = 0;
        }
        DoubleMatrix tail = {v + 1, n - k - 1, 1, 1, 1};
        reflect(s->f, trailing(s->h, k, k), tail, tau);
        s->f->kernels->reflect_rows(&later, v, tau);
        reflect(s->f, trailing(s->basis, k, 0), tail, tau);
    }
}

static void reflect_few(const Schur *s, DoubleMatrix m, double *tail, double tau) {
    if (m.rows == 3)
        s->f->kernels->reflect_three(&m, tail, tau);
    else
        reflect(s->f, m, (DoubleMatrix){tail, 1, 1, 1, 1}, tau);
}

/* The change of basis, on two or three rows from `k`, that takes `x` to a multiple of the first.
 * Only the rows and columns from `first` to `last` count. */
static void turn_rows(const Schur *s, int64_t k, double x[3], int64_t first, int64_t last) {
    int64_t count = min_int(3, last - k + 1), from = max_int(k - 1, first);
    double tau = make_real_reflector((DoubleMatrix){x, count, 1, 1, 1});
    int64_t top = s->basis.columns ? 0 : first, end = s->basis.columns ? s->h.rows : last + 1;
    reflect_few(s, submatrix(s->h, k, from, count, end - from), x + 1, tau);
    reflect_few(s, submatrix(s->basis, k, 0, count, s->basis.columns), x + 1, tau);
    const double second = x[1], third = count == 3 ? x[2] : 0;
    for (int64_t i = top, bottom = min_int(k + 3, last); i <= bottom; i++) {
        double *row = entry(s->h, i, k);
        double change = tau * (row[0] + second * row[1] + third * row[count - 1]);
        row[0] -= change;
        row[1] -= second * change;
        row[count - 1] -= third * change;
    }
}

/* Francis's step. Its two shifts are `centre`, plus and minus the root of minus `spread`. */
static void sweep(const Schur *s, int64_t first, int64_t last, bool odd) {
    DoubleMatrix h = trailing(s->h, first, first), end = trailing(s->h, last - 1, last - 1);
    double lower = *entry(end, 1, 1), gap = (*end.data - lower) / 2;
    double coupling = *entry(end, 0, 1) * *entry(end, 1, 0), square = gap * gap + coupling;
    double lead = square < 0 ? 0 : gap + copysign(sqrt(square), gap);
    double centre = square < 0 ? lower + gap : lead == 0 ? lower : lower - coupling / lead;
    double spread = square < 0 ? -square : 0;
    if (odd) {
        double size = fabs(*entry(end, 1, 0)) + fabs(*entry(end, 0, -1));
        centre = lower + 0.75 * size;
        spread = 0.4375 * size * size;
    }
    double own = *h.data - centre, below = *entry(h, 1, 0);
    double x[] = {own * own + spread + *entry(h, 0, 1) * below,
                  below * (own + (*entry(h, 1, 1) - centre)), below * *entry(h, 2, 1)};
    turn_rows(s, first, x, first, last);
    for (int64_t k = first + 1; k < last; k++) {
        int64_t count = min_int(3, last - k + 1);
        for (int64_t i = 0; i < count; i++)
            x[i] = *entry(s->h, k + i, k - 1);
        turn_rows(s, k, x, first, last);
        for (int64_t i = 1; i < count; i++)
            *entry(s->h, k + i, k - 1) = 0;
    }
}

static Status split_real(Matrix a, Matrix z, const void *user) {
    const Factoring *f = user;
    int64_t n = a.rows;
    double *h = f->scratch + 2 * n;
    Schur s = {f, {h, n, n, n, 1}, {h + n * n, n, z.rows, n, 1}};
    for (int64_t i = 0; i < n * n; i++)
        h[i] = creal(AT(a, i / n, i % n));
    for (int64_t i = 0; i < n * z.rows; i++)
        s.basis.data[i] = creal(z.data[i]);
    make_hessenberg(&s);
    for (int64_t last = n - 1, steps = 1; last > 0; steps++) {
        REQUIRE(steps < 300 + 30 * n, "the iteration does not converge");
        int64_t first = last;
        for (; first > 0; first--) {
            double *below = entry(s.h, first, first - 1), near = fabs(below[-n]) + fabs(below[1]);
            if (fabs(*below) <= fmax(steps < 40 ? 1e-150 : DBL_EPSILON, DBL_EPSILON * near)) {
                *below = 0;
                break;
            }
        }
        if (last - first >= 2) {
            sweep(&s, first, last, steps % 10 == 0);
        } else {
            last = first - 1;
            steps = 0;
        }
    }
    for (int64_t i = 0; i < n * n; i++)
        AT(a, i / n, i % n) = h[i];
    for (int64_t i = 0; i < n * z.rows; i++)
        z.data[i] = s.basis.data[i];
    return NULL;
}

static Matrix complex_view(DoubleMatrix m) {
    return (Matrix){(Complex *)m.data, m.rows, m.columns, m.down, 1};
}

void factor_eig(const Factoring *f) {
    int64_t n = f->in[0].rows, rows = f->option ? n : 0;
    Complex *room = (Complex *)(f->scratch + 2 * n * (n + 1));
    Matrix a = {room, n, n, 1, n}, z = {room + n * n, rows, n, 1, n};
    Matrix vectors = {room + 2 * n * n, rows, n, 1, n}, spare = {room + 3 * n * n, n, 1, 1, n};
    memset(vectors.data, 0, (size_t)(rows * n) * sizeof(Complex));
    matrix_copy(a, complex_view(f->in[0]));
    LinalgProblem problem = {{a}, {complex_view(f->out[0]), vectors, z, spare}, false};
    Status status = linalg_eig_by(&problem, n < FEWEST_REAL_ROWS ? NULL : split_real, f);
    matrix_copy(complex_view(f->out[1]), vectors);
    if (status)
        *f->out[0].data = NAN;
    rush_status_free(status);
}
