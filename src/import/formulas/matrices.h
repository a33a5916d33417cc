/* Shorthand for the converters of torch.linalg. They compute in float64 or complex128 throughout,
 * and round once. A matrix is the last two axes of a tensor, and the others broadcast. */
#pragma once

#include "import/formulas/complex_numbers.h"
#include "import/formulas/indices.h"

/* The results of one `linalg` node. */
typedef struct Factors {
    Value *of[3];
} Factors;
Factors build_factors(Builder *b, const char *kind, Inputs operands, size_t count);
Value *build_linalg(Builder *b, const char *kind, Inputs operands);
/* Fails the run unless each `info` is 0. */
void build_check_info(Builder *b, Value *info, const char *message);
#define SINGULAR "the matrix is singular"
#define NOT_POSITIVE "the matrix is not positive-definite"

/* Moves the axes of an `arg_axes` to the end, in their given order. */
Value *build_axes_last(Builder *b, Value *x, Ints axes);
Size rows_of(Builder *b, Value *a);
Size columns_of(Builder *b, Value *a);
/* Between vectors and matrices of one column. `build_number` is for a matrix of one element. */
Value *build_column(Builder *b, Value *vector, Dtype dtype);
Value *build_from_column(Builder *b, Value *column);
Value *build_number(Builder *b, Value *matrix);
/* One matrix of this size for each of `like`, all equal to `x`. */
Value *build_batch(Builder *b, Value *x, Value *like, Size rows, Size columns);
Value *build_identity(Builder *b, Dtype dtype, Size rows, Size columns);
Value *build_main_diagonal(Builder *b, Value *a);
Value *build_unit_diagonal(Builder *b, Value *a);
Value *build_product(Builder *b, Value *x, Value *y);
/* u diag(weights) v', where `weights` is a column of real numbers. */
Value *build_recomposed(Builder *b, Value *u, Value *weights, Value *v);

/* Solves a x = y, or a' x = y, from the first two results of `lu`. */
Value *build_lu_solve(Builder *b, Factors lu, Value *y, bool adjoint);
/* Also sets `info`. */
Value *build_inverse(Builder *b, Value *a, Value **info);
/* A vector of float64, in descending order. */
Value *build_singular_values(Builder *b, Value *a);

/* The vector norm of this order, over the axes whose bits are set. */
Value *build_norm(Builder *b, Value *x, double order, unsigned axes, bool keepdim);
/* A matrix of each cell's column, compared with its row plus `diagonal`. */
Value *build_compare_diagonals(Builder *b, const char *kind, Size rows, Size columns,
                               Size diagonal);
/* `x` where that comparison holds, and 0 elsewhere: "le" is tril, and "ge" is triu. */
Value *build_triangle(Builder *b, const char *kind, Value *x, Size diagonal);
