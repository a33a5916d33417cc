/* QR factors, with LAPACK's reflectors and so with its signs. */
#include "ops/linalg/matrix.h"

Status linalg_qr(const LinalgProblem *p) {
    matrix_copy(p->out[0], p->in[0]);
    for (int64_t k = 0; k < p->out[1].rows; k++)
        AT(p->out[1], k, 0) = clear_column(p->out[0], k);
    return NULL;
}

/* The option applies the adjoint. */
Status linalg_reflect(const LinalgProblem *p) {
    REQUIRE(p->in[1].rows <= min_int(p->in[0].rows, p->in[0].columns),
            "there are more scales than reflectors");
    matrix_copy(p->out[0], p->in[2]);
    apply_reflectors(p->out[0], p->in[0], p->in[1], p->option);
    return NULL;
}
