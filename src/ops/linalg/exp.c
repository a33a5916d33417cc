/* The exponential of a matrix: Taylor's series of a small enough fraction, squared back up. */
#include "ops/linalg/matrix.h"

/* For a norm below 1, the next term is under 1e-17. */
enum { TERMS = 18 };

Status linalg_exp(const LinalgProblem *p) {
    Matrix a = p->in[0], y = p->out[0], next = p->out[1], zeros = p->out[2];
    if (a.rows == 1) {
        AT(y, 0, 0) = cexp(AT(a, 0, 0));
        return NULL;
    }
    double norm = vector_length(a);
    if (!isfinite(norm)) {
        matrix_divide(y, NAN);
        return NULL;
    }
    int halvings = norm < 1 ? 0 : ilogb(norm) + 1;
    matrix_set_identity(y);
    for (int term = TERMS; term > 0; term--) {
        matrix_set_identity(next);
        matrix_add_product(next, ldexp(1.0 / term, -halvings), a, y);
        matrix_copy(y, next);
    }
    for (; halvings > 0; halvings--) {
        matrix_copy(next, zeros);
        matrix_add_product(next, 1, y, y);
        matrix_copy(y, next);
    }
    return NULL;
}
