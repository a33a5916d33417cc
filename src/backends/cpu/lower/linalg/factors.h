/* The kinds of `linalg` that `cpu` runs, on one real matrix of each operand. */
#pragma once

#include "backends/cpu/lower/linalg/matrices.h"

void factor_lu(const Factoring *f);
/* The pivots must be in range. */
void factor_swap(const Factoring *f);
void factor_cholesky(const Factoring *f);
void factor_solve(const Factoring *f);
void factor_ldl(const Factoring *f);
/* The pivots must be in range, and the negative ones in pairs. */
void factor_solve_ldl(const Factoring *f);
void factor_qr(const Factoring *f);
void factor_reflect(const Factoring *f);
void factor_exp(const Factoring *f);

/* What these read must be finite. The first value is NaN if the iteration does not converge. */
void factor_eig(const Factoring *f); /* its elements are complex, and counted as such */
void factor_eigh(const Factoring *f);
void factor_svd(const Factoring *f);

/* x = inverse(a) x, of which only one triangle counts. */
void solve_triangle(const Factoring *f, DoubleMatrix a, DoubleMatrix x, bool upper);

/* In doubles. The last is for the first result of the reflectors. */
int64_t eig_scratch(DoubleMatrix a);
int64_t ldl_scratch(DoubleMatrix a);
int64_t spectrum_scratch(DoubleMatrix a);
int64_t exp_scratch(DoubleMatrix a);
int64_t reflector_scratch(DoubleMatrix x);
