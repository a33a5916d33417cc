/* The 8-bit floats. The core has none: a tensor of them is its bits, as uint8. */
#pragma once

#include "import/archive/schema.h"
#include "ir/builder.h"

typedef struct Float8 Float8;

/* The format of a tensor_meta, or NULL if it has another dtype. */
const Float8 *float8_of(const json_t *meta);
Value *float8_decode(Builder *b, const Float8 *f, Value *codes, Dtype dtype);
Value *float8_encode(Builder *b, const Float8 *f, Value *x);
/* Fails for the tensor_meta of a float8 tensor, which no method can take or give. */
Status float8_check_public(const json_t *meta);
