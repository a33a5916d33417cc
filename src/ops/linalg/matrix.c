#include "ops/linalg/matrix.h"

#include "ops/linalg/band.h"

#define EACH(m)                                                                                    \
    for (int64_t j = 0; (m).rows && j < (m).columns; j++)                                          \
        for (int64_t i = 0; i < (m).rows; i++)

void matrix_copy(Matrix to, Matrix from) {
    EACH(to) AT(to, i, j) = AT(from, i, j);
}

void matrix_conjugate(Matrix m) {
    EACH(m) AT(m, i, j) = conj(AT(m, i, j));
}

void matrix_divide(Matrix m, Complex divisor) {
    EACH(m) AT(m, i, j) = over(AT(m, i, j), divisor);
}

void matrix_set_identity(Matrix m) {
    EACH(m) AT(m, i, j) = i == j;
}

void matrix_mirror(Matrix m, bool hermitian) {
    for (int64_t j = 0; j < m.columns; j++) {
        for (int64_t i = 0; i < j; i++)
            AT(m, i, j) = hermitian ? conj(AT(m, j, i)) : AT(m, j, i);
        if (hermitian)
            AT(m, j, j) = creal(AT(m, j, j));
    }
}

void matrix_add_product(Matrix to, double factor, Matrix a, Matrix b) {
    for (int64_t j = 0; to.rows && j < to.columns; j++) {
        for (int64_t k = 0; k < a.columns; k++) {
            Complex weight = factor * AT(b, k, j);
            for (int64_t i = 0; i < to.rows; i++)
                AT(to, i, j) += times(AT(a, i, k), weight);
        }
    }
}

void swap_rows(Matrix m, int64_t row, int64_t other) {
    for (int64_t j = 0; j < m.columns; j++) {
        Complex kept = AT(m, row, j);
        AT(m, row, j) = AT(m, other, j);
        AT(m, other, j) = kept;
    }
}

void swap_columns(Matrix m, int64_t column, int64_t other) {
    swap_rows(transposed(m), column, other);
}

int64_t largest_row(Matrix vector) {
    int64_t best = 0;
    for (int64_t i = 1; i < vector.rows; i++)
        if (magnitude(AT(vector, i, 0)) > magnitude(AT(vector, best, 0)))
            best = i;
    return best;
}

double vector_length(Matrix vector) {
    double scale = 0, sum = 0;
    EACH(vector) scale = fmax(scale, magnitude(AT(vector, i, j)));
    if (scale == 0 || isinf(scale))
        scale = 1;
    EACH(vector) {
        Complex z = AT(vector, i, j) / scale;
        sum += creal(z) * creal(z) + cimag(z) * cimag(z);
    }
    return sqrt(sum) * scale;
}

Status matrix_normalize(Matrix m, double *divisor) {
    double largest = 0;
    EACH(m) {
        double real = fabs(creal(AT(m, i, j))), imaginary = fabs(cimag(AT(m, i, j)));
        REQUIRE(isfinite(real) && isfinite(imaginary), "the matrix holds a NaN or an infinity");
        largest = fmax(largest, fmax(real, imaginary));
    }
    *divisor = largest > 0 ? exp2(logb(largest)) : 1;
    matrix_divide(m, *divisor);
    return NULL;
}

Complex make_reflector(Matrix x) {
    Complex first = AT(x, 0, 0);
    double rest = vector_length(corner(x, 1, 0));
    if (rest == 0 && cimag(first) == 0)
        return 0;
    if (magnitude(first) + rest < BAND_FAINT) {
        matrix_divide(x, 1 / BAND_LIFT);
        Complex tau = make_reflector(x);
        AT(x, 0, 0) /= BAND_LIFT;
        return tau;
    }
    double result = -copysign(hypot(cabs(first), rest), creal(first));
    matrix_divide(corner(x, 1, 0), first - result);
    AT(x, 0, 0) = result;
    return over(result - first, result);
}

void reflect_columns(Matrix m, Matrix v, Complex tau) {
    for (int64_t j = 0; tau != 0 && j < m.columns; j++) {
        Complex sum = AT(m, 0, j);
        for (int64_t i = 1; i < m.rows; i++)
            sum += times(conj(AT(v, i, 0)), AT(m, i, j));
        sum = times(sum, tau);
        AT(m, 0, j) -= sum;
        for (int64_t i = 1; i < m.rows; i++)
            AT(m, i, j) -= times(AT(v, i, 0), sum);
    }
}

void reflect_rows(Matrix m, Matrix v, Complex tau) {
    enum { BAND = 32 }; /* rows at a time, since it is the columns that are contiguous */
    for (int64_t first = 0; tau != 0 && first < m.rows; first += BAND) {
        Matrix band = block(m, first, 0, min_int(BAND, m.rows - first), m.columns);
        Complex sums[BAND];
        for (int64_t i = 0; i < band.rows; i++)
            sums[i] = AT(band, i, 0);
        for (int64_t j = 1; j < band.columns; j++)
            for (int64_t i = 0; i < band.rows; i++)
                sums[i] += times(AT(v, j, 0), AT(band, i, j));
        for (int64_t i = 0; i < band.rows; i++) {
            sums[i] = times(sums[i], tau);
            AT(band, i, 0) -= sums[i];
        }
        for (int64_t j = 1; j < band.columns; j++)
            for (int64_t i = 0; i < band.rows; i++)
                AT(band, i, j) -= times(conj(AT(v, j, 0)), sums[i]);
    }
}

Complex clear_column(Matrix a, int64_t k) {
    Complex tau = make_reflector(column_from(a, k, k));
    reflect_columns(corner(a, k, k + 1), column_from(a, k, k), conj(tau));
    return tau;
}

void apply_reflectors(Matrix m, Matrix packed, Matrix taus, bool adjoint) {
    for (int64_t step = 0; step < taus.rows; step++) {
        int64_t k = adjoint ? step : taus.rows - 1 - step;
        Complex tau = AT(taus, k, 0);
        reflect_columns(corner(m, k, 0), column_from(packed, k, k), adjoint ? conj(tau) : tau);
    }
}

void reduce_to_hessenberg(Matrix a, Matrix z) {
    for (int64_t k = 1; k < a.rows; k++) {
        Matrix v = column_from(a, k, k - 1);
        Complex tau = make_reflector(v);
        reflect_columns(corner(a, k, k), v, conj(tau));
        reflect_rows(corner(a, 0, k), v, tau);
        reflect_rows(corner(z, 0, k), v, tau);
        for (int64_t i = 1; i < v.rows; i++)
            AT(v, i, 0) = 0;
    }
}
