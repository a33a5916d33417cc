/* What `attention` shares with `cache_attention`. */
#pragma once

#include "ops/kernel.h"

/* Checks the shapes, and the mask's type. The mask may be NULL. */
Status attention_shape(const Value *q, const Value *k, const Value *v, const Value *mask,
                       Value *out);
