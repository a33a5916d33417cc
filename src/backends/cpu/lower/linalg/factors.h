/* The kinds of `linalg` that `cpu` runs, on one real matrix of each operand. */
#pragma once

#include "backends/cpu/kernels/float/elimination.h"

/* All are row-major. The results, and the scratch, start with anything in them. */
typedef struct Factoring {
    const EliminationKernels *kernels;
    DoubleMatrix in[3], out[3];
    double *scratch; /* a row of the first result, or for `exp` all of it */
    bool option;     /* as in the reference kernels: the reverse order, or the upper triangle */
} Factoring;

void factor_lu(const Factoring *f);
/* The pivots must be in range. */
void factor_swap(const Factoring *f);
void factor_cholesky(const Factoring *f);
void factor_solve(const Factoring *f);
void factor_qr(const Factoring *f);
void factor_reflect(const Factoring *f);
void factor_exp(const Factoring *f);
