/* The 8-bit floats. The core has none: a tensor of them is its bits, as uint8. */
#ifndef RUSH_IMPORT_MATH_FLOAT8_H
#define RUSH_IMPORT_MATH_FLOAT8_H

#include "import/converter.h"

typedef struct Float8 Float8;

/* The format of a tensor_meta, or NULL if it has another dtype. */
const Float8 *float8_of(const struct json_t *meta);
/* The argument cast to `dtype`, where it is float8, or where the result is and `dtype` holds its
 * bits. NULL otherwise. */
Value *float8_cast(Call *c, const char *name, Dtype dtype);
/* `x` in the result's dtype, float8 or not. */
Value *as_result_dtype(Call *c, Value *x);

#endif
