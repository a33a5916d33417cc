/* Reads a float image at the points of a grid. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* A kind's value is the number of its taps along each axis. */
typedef enum GridKind { GRID_NEAREST = 1, GRID_LINEAR = 2, GRID_CUBIC = 4 } GridKind;
typedef enum GridPadding { GRID_ZEROS, GRID_BORDER, GRID_REFLECTION } GridPadding;

typedef struct GridShape {
    GridKind kind;
    GridPadding padding;
    bool aligned;
    int rank;         /* 1 to 3 */
    int64_t sizes[3]; /* from the innermost axis, as in a grid. Their product is 1 to INT32_MAX */
    int64_t channels, points; /* of one image */
    bool channels_last;       /* both the image and the result, which are otherwise row-major */
} GridShape;

typedef struct GridKernels {
    /* The points from `first` up to `end` of one image. The pointers are to its whole arrays. */
    void (*sample)(const GridShape *shape, float *to, const float *x, const float *grid,
                   int64_t first, int64_t end);
} GridKernels;

ISA_DECLARE(GridKernels, grid_kernels);
