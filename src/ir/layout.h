/* Constants in blocked layouts: see rush_layout. NULL is the row-major layout. */
#pragma once

#include "base/memory.h"
#include "ir/type.h"

typedef rush_layout Layout;

/* True if `layout` covers every element of the value, with a bounded share of padding. */
bool layout_fits(const Layout *layout, const rush_value *value);
bool layout_equal(const Layout *a, const Layout *b);
size_t layout_bytes(const Layout *layout, const rush_value *value);

/* Writes a constant's elements to `to`, which has layout_bytes. */
Status constant_pack(const rush_value *constant, const Layout *layout, void *to);
/* The constant's own data if it is in `layout` already, or else a copy in `arena`. NULL if memory
 * ran out. */
const void *constant_in_layout(const rush_value *constant, const Layout *layout, Arena *arena);
