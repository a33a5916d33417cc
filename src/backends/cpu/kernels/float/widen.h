/* Turns panels of any format into floats. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/float/formats.h"

/* A stretch of the depth of some neighbouring panels. */
typedef struct PanelStretch {
    const void *weights;
    WeightFormat format; /* one that is IN_PANELS */
    int64_t panel_stride, depth, columns;
    const float *gains; /* NULL, or a factor for each column */
} PanelStretch;

typedef struct WidenKernels {
    /* Writes whole panels of `depth` rows, one after another. */
    void (*panels)(float *to, const PanelStretch *from);
} WidenKernels;

ISA_DECLARE(WidenKernels, widen_kernels);
