/* Weighted sums of lines and of pixels, which is what resizing is made of. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* For bytes, weights are integers in which 2^bits stands for 1. */
typedef union BlendWeight {
    float real;
    int32_t fixed;
} BlendWeight;

/* Output i is made of the taps from starts[i] up to starts[i + 1]. With none it is 0. */
typedef struct Blend {
    int64_t outputs;
    const int64_t *starts, *offsets;
    const BlendWeight *weights;
    int64_t fewest, most; /* taps of one output */
    int bits;
} Blend;

enum { MAX_BUNDLE = 16 };

/* Lines that are blended along their length together, one in each lane. */
typedef struct Bundle {
    const void *lines[MAX_BUNDLE]; /* all `lanes` of them must be readable */
    int64_t count, length;         /* of the lines that are wanted, and of each in elements */
    void *to;                      /* `count` dense lines */
    void *scratch;                 /* bundle_scratch_bytes, aligned */
} Bundle;

static inline size_t bundle_scratch_bytes(int64_t length) {
    return (size_t)(length + 4L * MAX_BUNDLE) * MAX_BUNDLE * sizeof(float);
}

typedef struct BlendKernels {
    int64_t lanes;
    /* Each output is `channels` neighbours, and so is each tap. A whole line is such a pixel. */
    void (*pixels)(float *to, const float *x, int64_t channels, const Blend *blend);
    /* Each output and each tap is one element of a line. */
    void (*bundle)(const Bundle *bundle, const Blend *blend);
    /* The same on uint8, rounded and clamped. */
    void (*byte_pixels)(uint8_t *to, const uint8_t *x, int64_t channels, const Blend *blend);
    void (*byte_bundle)(const Bundle *bundle, const Blend *blend);
} BlendKernels;

ISA_DECLARE(BlendKernels, blend_kernels);
