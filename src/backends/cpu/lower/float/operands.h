/* The floats that a product or a convolution reads and writes, apart from its weights. */
#pragma once

#include "backends/cpu/kernels/float/finish.h"
#include "backends/cpu/plan/plan.h"

static inline Ref ref_plus(Ref ref, int64_t floats) {
    return (Ref){ref.buffer, ref.offset + floats * (int64_t)sizeof(float)};
}

static inline void add_floats(float *restrict to, const float *restrict from, int64_t count) {
    int64_t i = 0;
    for (; i < (count & -8); i++) /* a count that the compiler will vectorize for */
        to[i] += from[i];
    for (; i < count; i++)
        to[i] += from[i];
}

/* A plan_buffer for the floats of a shape. */
Ref plan_floats(Planner *p, const int64_t *shape, int rank);

/* As plan_input, for ROW_MAJOR or UNIT_INNER. A narrow float is converted whole. */
Strided plan_float_input(Planner *p, const Value *value, Storage order);

/* Appends a step that converts neighbouring elements. */
void plan_cast(Planner *p, Ref to, Dtype to_type, Ref from, Dtype from_type, int64_t count);

/* The nodes after a product that its kernel applies. */
typedef struct Epilogue {
    const Value *result, *bias, *residual;
    const Value *shift; /* a second bias, which comes after the gains */
    Finish finish;      /* without its bias and residual */
} Epilogue;

/* Absorbs all that it can after a conv or matmul, whose channels are on `axis`. */
Epilogue absorb_epilogue(Planner *p, const Node *node, int axis);

/* A dense output, and its Finish. */
typedef struct Output {
    Ref at, bias, residual;
    Finish finish;
    const Value *narrow; /* the result, if `at` holds floats that are yet to be rounded to it */
} Output;

/* All of it but the place. */
Output plan_finish(Planner *p, const Epilogue *epilogue, Storage order);
Output plan_fused_output(Planner *p, const Epilogue *epilogue, Storage order);
/* Channels-last, but its pixels may be `stride` apart, as within the result of a concat. */
Output plan_pixel_output(Planner *p, const Epilogue *epilogue, int64_t *stride);
Finish output_finish(const Output *output, const Worker *w);

/* After the step that writes an output: rounds it, if it is narrow. */
void plan_rounding(Planner *p, const Output *output);
