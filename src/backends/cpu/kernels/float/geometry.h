/* The sizes of a convolution. */
#pragma once

#include <stdint.h>

/* Every convolution is given three spatial axes, by putting axes of size 1 in front. */
enum { DEPTH, HEIGHT, WIDTH, SPATIAL };

typedef struct Conv {
    int64_t batch, groups, inputs, outputs; /* channels, over all groups */
    int64_t in[SPATIAL], out[SPATIAL], kernel[SPATIAL];
    int64_t stride[SPATIAL], dilation[SPATIAL], before[SPATIAL];
} Conv;

static inline int64_t volume(const int64_t sizes[SPATIAL]) {
    return sizes[DEPTH] * sizes[HEIGHT] * sizes[WIDTH];
}

/* Through the whole batch. */
static inline int64_t output_rows(const Conv *conv) {
    return conv->batch * conv->out[DEPTH] * conv->out[HEIGHT];
}
