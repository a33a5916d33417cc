/* Matrix products of float64, int32 and int64, whose weights are not packed ahead of time. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

enum { PLAIN_DEPTH = 128 }; /* of a panel that stays in L1 */

/* to += a @ panel. Strides are in elements, and integers wrap around. */
typedef struct PanelProduct {
    void *to;
    const void *a;
    const void *panel; /* `depth` rows of `panel_bytes` */
    int64_t to_stride, a_stride;
    int64_t rows, columns, depth;
} PanelProduct;

typedef struct PlainProduct {
    void (*multiply)(const PanelProduct *product);
    /* *to += a . b */
    void (*dot)(void *to, const void *a, const void *b, int64_t depth);
} PlainProduct;

typedef struct PlainProductKernels {
    int64_t panel_bytes;
    PlainProduct f64, i32, i64;
    /* Makes each four rows of an int32 panel one row of quads, of their low bytes. `to` may be
     * `from`. This and the next are NULL without byte dot products. */
    void (*make_quads)(void *to, const void *from, int64_t depth);
    /* As i32.multiply, of int8 and a panel of quads. It reads up to 3 bytes past a row of `a`. */
    void (*multiply_bytes)(const PanelProduct *product);
} PlainProductKernels;

ISA_DECLARE(PlainProductKernels, plain_product_kernels);
