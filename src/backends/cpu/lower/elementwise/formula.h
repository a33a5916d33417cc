/* What one elementwise node computes, as row functions. */
#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/lower/elementwise/curve.h"
#include "backends/cpu/plan/lowering.h"
#include "ops/kernel.h"

/* A kernel; or for a kind that has none, a curve, or the operator's own function of doubles or of
 * int64_t. */
typedef struct Operation {
    NamedRow row;
    const FittedCurve *curve;
    bool of_second; /* the curve is a function of that operand */
    rush_function unary;
    const Combiner *binary;
    bool on_integers;
} Operation;

/* Each row takes the running result, which starts as input 0, and then some of the other inputs. */
typedef struct RowFormula {
    Dtype dtype; /* that it computes in */
    int count;
    struct {
        Operation operation;
        size_t first, end;
    } rows[2];
} RowFormula;

static inline Dtype operand_dtype(const Node *node) {
    return node->inputs[node->op == &op_select]->dtype;
}

/* Lowering.prepare: gives a RowFormula. */
Status prepare_formula(Loader *loader, const Node *node, const void **prepared);

/* True if the node divides by integers that might be 0. */
bool has_unknown_divisor(const Node *node);
/* Adds a step that fails the run if one is. */
void plan_divisor_check(Planner *p, const Value *divisor);
