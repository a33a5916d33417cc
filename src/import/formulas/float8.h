/* The 8-bit floats. The core has none: a tensor of them is its bits, as uint8. */
#ifndef RUSH_IMPORT_FORMULAS_FLOAT8_H
#define RUSH_IMPORT_FORMULAS_FLOAT8_H

#include "import/graph/converter.h"

/* The argument cast to `dtype`, where it is float8, or where the result is and `dtype` holds its
 * bits. NULL otherwise. */
Value *float8_cast(Call *c, const char *name, Dtype dtype);
/* `x` in the result's dtype, float8 or not. */
Value *as_result_dtype(Call *c, Value *x);

/* Refuses a call with a float8 operand or result, unless its converter will not take the bits for
 * numbers. */
void float8_check_call(Call *c);
/* Fails for the tensor_meta of a float8 tensor, which no method can take or give. */
Status float8_check_public(const struct json_t *meta);

#endif
