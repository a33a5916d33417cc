/* The last operations of a float product or convolution, which it applies before it stores. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What is done to a result before it is stored, in the order of the fields. Any may be absent. */
typedef struct Finish {
    const float *bias;     /* for each column */
    const float *residual; /* laid out as the output is */
    bool clamps;
    float low, high;
    void (*function)(float *to, const float *from, int64_t count);
} Finish;

/* The finish of the part of an output that begins at `offset`, in `column`. */
static inline Finish finish_from(Finish finish, int64_t offset, int64_t column) {
    finish.bias = finish.bias ? finish.bias + column : NULL;
    finish.residual = finish.residual ? finish.residual + offset : NULL;
    return finish;
}
