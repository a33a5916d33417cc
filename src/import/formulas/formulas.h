/* Formulas that converters of several families share. */
#ifndef RUSH_IMPORT_FORMULAS_FORMULAS_H
#define RUSH_IMPORT_FORMULAS_FORMULAS_H

#include "import/formulas/arithmetic.h"

/* The vector norm of this order, over the axes whose bits are set. */
Value *build_norm(Builder *b, Value *x, double order, unsigned axes, bool keepdim);
/* Of sides that are not negative. */
Value *build_hypotenuse(Builder *b, Value *x, Value *y);
Value *build_random(Builder *b, const char *kind, Dtype dtype, const Size *shape, size_t rank);
/* A matrix of each cell's column, compared with its row plus `diagonal`. */
Value *build_compare_diagonals(Builder *b, const char *kind, Size rows, Size columns,
                               Size diagonal);
/* `x` where that comparison holds, and 0 elsewhere: "le" is tril, and "ge" is triu. */
Value *build_triangle(Builder *b, const char *kind, Value *x, Size diagonal);

#endif
