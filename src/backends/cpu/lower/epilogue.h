/* Finds the cheap nodes after a heavy one, for its kernel to apply before it stores.
 *
 *     Stage stage;
 *     while (epilogue_next(p, result, axis, &stage) && kernel_takes(&stage)) {
 *         plan_absorb(p, stage.node);
 *         result = stage.result;
 *         axis = stage.axis;
 *     }
 *     plan_output(p, result, ...);
 *
 * Any value may be quantized: the kernel looks at the `quant` of each. */
#pragma once

#include "backends/cpu/plan/plan.h"

typedef enum StageKind {
    STAGE_BIAS,     /* adds `operand`, a plain f32 constant with one element for each channel */
    STAGE_GAIN,     /* multiplies by such a constant */
    STAGE_RESIDUAL, /* adds `operand`, which has the same shape, and which the plan has */
    STAGE_CLAMP,    /* to [low, high], which may be infinite and are not NaN; NaN passes */
    STAGE_UNARY,    /* `function`, which the kernel calls on finished rows, in place */
    STAGE_CONVERT,  /* between f32 and quantized, or two quantizations */
    STAGE_RESHAPE,  /* the same rows: the channels were the last axis, and still are */
} StageKind;

typedef struct Stage {
    StageKind kind;
    const Node *node;
    const Value *result;
    int axis; /* of the channels in `result` */
    const Value *operand;
    float low, high;
    void (*function)(float *to, const float *from, int64_t count);
} Stage;

/* True if the only reader of the f32 or quantized `value`, whose channels are on `axis`, is a
 * stage. Changes nothing. */
bool epilogue_next(const Planner *p, const Value *value, int axis, Stage *stage);

/* A constant of one element. */
bool is_one_number(const Value *value);
/* True, with its bounds, if a clamp node's are absent or f32 constants of one element. */
bool clamp_bounds(const Node *clamp, float *low, float *high);
