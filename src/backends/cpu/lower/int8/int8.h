/* What the lowerings of quantized nodes share. A node that they decline is offered again in f32,
 * between conversions. */
#pragma once

#include "backends/cpu/kernels/int8/elementwise.h"
#include "backends/cpu/kernels/int8/product.h"
#include "backends/cpu/kernels/int8/rescale.h"
#include "backends/cpu/lower/float/conv.h"

/* True of f32, and of 8 or 16 bits under one scale. */
bool has_coding(const Value *value);
/* True of 8 bits under one scale. */
bool has_byte_coding(const Value *value);
Coding coding_of(const Value *value);
/* For Lowering.accept: true if the first `count` operands and the result have codings. */
bool accept_codings(const Node *node, size_t count, Reason *reason);
/* The same of the first operand, if the others are f32. */
bool accept_coded_input(const Node *node, Reason *reason);

/* Absorbs the clamps and the quantization that follow `value`, for as long as one rounding gives
 * what they would. Narrows `coding`, which is the value's, to match, and returns the last value. */
const Value *absorb_rounding(Planner *p, const Value *value, Coding *coding);
/* Narrows `coding` to real bounds as well. */
void coding_clamp(Coding *coding, float low, float high);

/* A function of a stored byte, in the type of its result. */
typedef union Entries {
    ByteTable bytes;
    uint16_t words[256];
    float floats[256];
} Entries;

/* The bytes for which a table has no entry, since a NaN would be rounded on the way to it. */
typedef struct Gaps {
    bool any, at[256];
} Gaps;

/* The one 8-bit value that an elementwise node depends on, or NULL. */
const Value *table_argument(const Node *node);
/* Absorbs as many nodes as one table of `x` can stand for, and returns the last value. They include
 * `first`, the node that is being lowered. If that is NULL, they are all that reads `x` and end in
 * bytes with no gaps, or else there are none. */
const Value *absorb_table(Planner *p, const Value *x, const Node *first, Entries *result,
                          Gaps *gaps);

/* The order that needs no copy of `x`. */
Storage plan_order_of(Planner *p, const Value *x);
/* The elements in a unit of elementwise work. */
enum { UNIT_ELEMENTS = 64 };
/* Adds the step that converts dense elements from `map.a` to `map.y`. */
void plan_recoding(Planner *p, Map map, Ref to, Ref from, int64_t elements);

/* Where a product's sums go, and how. */
typedef struct Int8Output {
    Rescale rescale;
    Ref at, residual;
    Dtype dtype; /* of what is stored */
} Int8Output;

/* Absorbs all that it can after a conv or matmul, whose channels are on `axis`. */
Int8Output plan_int8_output(Planner *p, const Node *node, int axis, Storage order);

/* False if it is the rows of a product's output that they share out. */
static inline bool threads_share_columns(int64_t rows, int64_t columns) {
    return columns > 4 * rows;
}

typedef struct ProductWeights {
    Int8Weights plain;
    const Cell *winograd; /* NULL, unless these are used instead */
} ProductWeights;

/* The parts of Lowering that conv and matmul share. They prepare a ProductWeights. */
bool int8_product_accept(const Node *node, Reason *reason);
bool int8_product_layout(const Node *node, size_t input, Layout *layout);
Status int8_product_prepare(Loader *loader, const Node *node, const void **prepared);

/* Integers whose scale and zero point are found at run time: one of each, or one for each row. */
typedef struct DynamicRows {
    Ref integers, scales, zero_points;
    Dtype dtype;
    int64_t step; /* from one row's parameters to the next's: 0 or 1 */
} DynamicRows;

/* The operands of a dequantize node. Adds the step that checks its zero points. */
DynamicRows plan_dynamic_rows(Planner *p, const Node *dequantize);
/* A matmul of 8-bit weights. `x` is {0}, or stands for its first operand. */
void plan_int8_matmul(Planner *p, const Node *node, DynamicRows x);

/* False of any size that is unknown, but for the batch. */
bool int8_winograd_pays(const Processor *processor, const Node *node);
/* NULL if memory runs out. */
const Cell *int8_winograd_weights(Loader *loader, const Node *conv, const Int8Weights *weights);
void int8_winograd_lower(Planner *p, const Node *conv, const Cell *weights);
