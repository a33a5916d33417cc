/* Python's arithmetic, on bool, int64 and float64 scalars. Constants give a constant. */
#pragma once

#include "import/formulas/arithmetic.h"

Value *number_convert(Builder *b, Value *x, Dtype dtype);
Value *number_unary(Builder *b, const char *kind, Value *x);
Value *number_binary(Builder *b, const char *kind, Value *x, Value *y);

/* Fails now if `condition` is a false constant, and otherwise any run in which it is false. */
void number_check(Builder *b, Value *condition, const char *message);

/* Gives the value of a symbol ("s77"), or of a part of an input ("x.size.0"), or else NULL. */
typedef Value *(*Resolver)(void *user, const char *name);

/* Builds an expression in either of the archive's two forms: sympy's, as in
 * "Mul(Integer(2), Symbol('s77'))", and Python's, as in "L['x'].size()[0] % 2 == 0".
 * NULL if it is not understood, or a name is not resolved. */
Value *number_parse(Builder *b, const char *text, Resolver resolve, void *user);
