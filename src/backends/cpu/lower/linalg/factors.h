/* The kinds of `linalg` that `cpu` runs, on one real matrix of each operand. */
#pragma once

#include "backends/cpu/lower/linalg/matrices.h"

void factor_lu(const Factoring *f);
/* The pivots must be in range. */
void factor_swap(const Factoring *f);
void factor_cholesky(const Factoring *f);
void factor_solve(const Factoring *f);
void factor_qr(const Factoring *f);
void factor_reflect(const Factoring *f);
void factor_exp(const Factoring *f);

/* What these two read must be finite. Their values are NaN if the iteration does not converge. */
void factor_eigh(const Factoring *f);
void factor_svd(const Factoring *f);

/* In doubles, for those two, for the exponential, and for the first result of the reflectors. */
int64_t spectrum_scratch(DoubleMatrix a);
int64_t exp_scratch(DoubleMatrix a);
int64_t reflector_scratch(DoubleMatrix x);
