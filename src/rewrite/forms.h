/* Other forms of a node that give the same result. They know no hardware: a backend's pattern table
 * asks for them, and its validator judges them. See rush_pattern. */
#pragma once

#include "ops/build.h"

typedef struct Attempt {
    Builder *builder;
    const Node *node;
    int64_t (*rescale)(int64_t sum, float input, float weight, float output); /* may be NULL */
    int variant;        /* from 0; a form with no more of them does not apply */
    const char *reason; /* the answer, where a form applies but is not equal */
} Attempt;

/* A constant from -127 to 127, with a scale for each index of `axis`. Neither array is copied. */
Value *build_int8_weights(Builder *b, const int64_t *shape, int rank, int axis,
                          const int8_t *integers, const float *scales);

/* Each builds the form and gives what replaces the node's one output, or gives NULL. */
Value *as_reinterpret(Attempt *attempt);
Value *as_depthwise(Attempt *attempt);
Value *as_wider(Attempt *attempt);
