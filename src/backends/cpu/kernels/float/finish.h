/* The last operations of a float product or convolution, which it applies before it stores. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_FUNCTIONS = 3 }; /* an activation, with a rounding to 16 bits on either side */

/* What is done to a result before it is stored, in the order of the fields. Any may be absent. */
typedef struct Finish {
    const float
        *gains; /* for each column; only with 16-bit weights, which take them as they are widened */
    const float *bias;     /* for each column */
    const float *residual; /* laid out as the output is */
    bool clamps;
    float low, high;
    void (*functions[MAX_FUNCTIONS])(float *to, const float *from, int64_t count);
} Finish;

/* The finish of the part of an output that begins at `offset`, in `column`. */
static inline Finish finish_from(Finish finish, int64_t offset, int64_t column) {
    finish.gains = finish.gains ? finish.gains + column : NULL;
    finish.bias = finish.bias ? finish.bias + column : NULL;
    finish.residual = finish.residual ? finish.residual + offset : NULL;
    return finish;
}

/* Applies the functions to neighbours that are stored, as many at a time as stay in L1. */
static inline void finish_functions(const Finish *finish, float *x, int64_t count) {
    enum { PIECE = 2048 };
    for (; count > 0; count -= PIECE, x += PIECE)
        for (int i = 0; i < MAX_FUNCTIONS && finish->functions[i]; i++)
            finish->functions[i](x, x, count < PIECE ? count : PIECE);
}
