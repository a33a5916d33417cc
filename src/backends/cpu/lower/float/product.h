/* What the lowerings of f32 convolutions and matmuls share. */
#pragma once

#include "backends/cpu/kernels/float/gemm.h"
#include "backends/cpu/lower/float/operands.h"
#include "backends/cpu/plan/lowering.h"

/* Weights that were prepared for the program, or else lie in a buffer. */
typedef struct Weights {
    const void *prepared;
    Ref at;
} Weights;

static inline const void *weights_data(const Weights *weights, const Worker *w) {
    return weights->prepared ? weights->prepared : ref_data(w, weights->at);
}

/* Lowering.layout and Lowering.prepare, for a second operand that is [columns, depth]. Nothing is
 * prepared if the file holds it row-major, as it does a tied embedding: it is read where it lies.
 */
bool layout_matrix(const Node *node, size_t input, Layout *layout);
Status prepare_matrix(Loader *loader, const Node *node, const void **prepared);
/* The format of that operand, given what was prepared. */
WeightFormat matrix_format(const Node *node, const void *prepared);

/* ---- Matrix products ---- */

/* Merges it with the last axis where it can. */
void axes_append(Axes *axes, int64_t size, int64_t stride);

/* Gives `shape` one run of this length. */
void gemm_set_depth(GemmShape *shape, int64_t depth);
/* Sizes the blocks of an otherwise complete shape for the caches. */
void gemm_choose_blocks(GemmShape *shape, const Processor *processor);

/* True if the value comes from a ReLU, so that many of its elements may be zero. */
bool is_rectified(const Value *value);
/* Of the constant float weights that multiply such values. It reads them all. */
bool weights_are_finite(const Graph *graph);

/* A batch of products of one shape, which plan_product completes with its blocks. */
typedef struct Product {
    GemmShape shape;
    int64_t rows, columns;
    Ref a;
    bool rectified; /* see is_rectified */
    Weights b;
    Output output;
    Axes a_batch, b_batch;     /* both count the same products */
    int64_t c_step, bias_step; /* from one product to the next */
} Product;

/* What plan_product multiplies panels with, or NULL if that is done in f32. */
static inline const GemmShortcut *bf16_product(const Planner *p) {
    return plan_precision(p) == RUSH_BF16 ? ISA_SELECT(gemm_bf16, plan_isa(p)) : NULL;
}

/* True if plan_product would use a GemmShortcut. */
bool has_shortcut(const Planner *p, Product product);
void plan_product(Planner *p, const char *name, const Product *product);
