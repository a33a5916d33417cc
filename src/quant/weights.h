/* The products that have weights, and those weights as integers. */
#pragma once

#include "ir/builder.h"
#include "quant/statistics.h"

/* Whether it is a float32 constant, and has elements, all finite. */
bool is_finite_f32(const Value *value);
/* A constant of at most 32-bit floats, if it has elements and all are finite, as float32; or NULL.
 * A 16-bit one is copied into `arena`. */
const Value *finite_floats(Builder *b, Arena *arena, const Value *value);
/* What a linear node gives for other float32 operands, in the type of its own result. */
Value *build_linear_like(Builder *b, const Node *node, Value *x, Value *weights);
/* Whether it is a conv or matmul of an activation and constant float32 weights, whose first axis
 * is then the output's channels. */
bool has_weights(const Node *node);
/* The axis of such a node's input, and of its output, that holds the channels. */
int channel_axis(const Node *node);

/* For a backend that counts a bias in steps of its 32-bit sums; {0} for any other. */
typedef struct WeightLimits {
    const float *bias;
    float input_scale;
} WeightLimits;

/* int8 from -127 to 127, with a scale for each index of `axis`, which is 0 or 1. */
Value *quantize_weights(Builder *b, const Value *weights, int axis, WeightLimits limits);

/* The same for the rows of any matrix that finite_floats takes; NULL for another. */
Value *quantize_rows(Builder *b, const Value *matrix);

/* The bias that gives each output channel its old mean, now that the node's weights are `reals`
 * rounded. */
Value *correct_bias(Builder *b, const Node *node, const Value *reals, const Statistics *input);
