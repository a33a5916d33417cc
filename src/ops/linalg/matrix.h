/* The matrices that the kinds of `linalg` work on. One kernel serves real and complex numbers: its
 * arithmetic keeps an imaginary part of 0 exact. */
#pragma once

#include "ops/complex.h"

/* A view. A vector is a matrix of one column. */
typedef struct Matrix {
    Complex *data;
    int64_t rows, columns, down, across;
} Matrix;
#define AT(m, row, column) ((m).data[(row) * (m).down + (column) * (m).across])

static inline Matrix block(Matrix m, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    return (Matrix){rows && columns ? &AT(m, row, column) : m.data, rows, columns, m.down,
                    m.across};
}

/* From one element to the last row and column. */
static inline Matrix corner(Matrix m, int64_t row, int64_t column) {
    return block(m, row, column, m.rows - row, m.columns - column);
}

/* From one element to the foot of its column. */
static inline Matrix column_from(Matrix m, int64_t row, int64_t column) {
    return block(m, row, column, m.rows - row, 1);
}

static inline Matrix transposed(Matrix m) {
    return (Matrix){m.data, m.columns, m.rows, m.across, m.down};
}

static inline Complex over(Complex a, Complex b) {
    if (cimag(b) != 0)
        return a / b;
    return complex_of(creal(a) / creal(b), cimag(a) == 0 ? 0 : cimag(a) / creal(b));
}

/* The measure by which LAPACK chooses pivots. */
static inline double magnitude(Complex z) {
    return fabs(creal(z)) + fabs(cimag(z));
}

void matrix_copy(Matrix to, Matrix from);
void matrix_conjugate(Matrix m);
void matrix_divide(Matrix m, Complex divisor);
void matrix_set_identity(Matrix m);
/* Makes the upper triangle mirror the lower. */
void matrix_mirror(Matrix m, bool hermitian);
/* to += factor * a b */
void matrix_add_product(Matrix to, double factor, Matrix a, Matrix b);
void swap_rows(Matrix m, int64_t row, int64_t other);
void swap_columns(Matrix m, int64_t column, int64_t other);
/* The row of a vector's first largest element, by `magnitude`. */
int64_t largest_row(Matrix vector);
/* The root of the sum of the squares of all elements. */
double vector_length(Matrix vector);
/* Divides by a power of two, so that no square overflows. Fails if an element is not finite. */
Status matrix_normalize(Matrix m, double *divisor);

/* Householder reflectors, as LAPACK has them: H = I - tau v v', where v starts with a 1 that is not
 * stored. This finds the one whose adjoint clears `x` below its first element. It leaves v there,
 * and the real result in that element, and returns tau. */
Complex make_reflector(Matrix x);
/* m = H m, and m = m H. */
void reflect_columns(Matrix m, Matrix v, Complex tau);
void reflect_rows(Matrix m, Matrix v, Complex tau);
/* One step of a QR factorization: makes the reflector of a column from its diagonal on, and applies
 * it to the columns after. Returns tau. */
Complex clear_column(Matrix a, int64_t k);
/* m = Q m or Q' m, where Q is the product of the reflectors under the diagonal of `packed`. */
void apply_reflectors(Matrix m, Matrix packed, Matrix taus, bool adjoint);
/* a = Q' a Q and z = z Q, which leaves zeros below a real subdiagonal. `z` may have no rows. */
void reduce_to_hessenberg(Matrix a, Matrix z);

/* One matrix of each operand, which a kernel may change. `out` holds the results, and after them
 * the kernel's scratch; all start as zeros. */
typedef struct LinalgProblem {
    Matrix in[3], out[5];
    bool option;
} LinalgProblem;

Status linalg_lu(const LinalgProblem *p);
Status linalg_swap(const LinalgProblem *p);
Status linalg_cholesky(const LinalgProblem *p);
Status linalg_solve(const LinalgProblem *p);
Status linalg_ldl(const LinalgProblem *p);
Status linalg_ldl_solve(const LinalgProblem *p);
Status linalg_qr(const LinalgProblem *p);
Status linalg_reflect(const LinalgProblem *p);
Status linalg_svd(const LinalgProblem *p);
Status linalg_eigh(const LinalgProblem *p);
Status linalg_eig(const LinalgProblem *p);
/* Changes the basis until a real `a` has only blocks of one or two rows on its diagonal. If `z` has
 * no rows, nothing else of `a` counts. */
typedef Status (*RealSplitter)(Matrix a, Matrix z, const void *user);
/* linalg_eig, which leaves the longest part of a real matrix's work to `split`. */
Status linalg_eig_by(const LinalgProblem *p, RealSplitter split, const void *user);
Status linalg_exp(const LinalgProblem *p);
