/* Products with a few rows or one column, for which a tile would be mostly empty. */
#pragma once

#include "backends/cpu/kernels/float/gemm.h"

typedef struct ThinKernels {
    /* Needs panels and one run. Columns are best taken THIN_COLUMNS at a time. */
    void (*few_rows)(const Gemm *gemm);
    /* Needs F32_STRIDED and gemm_can_dot. */
    void (*one_column)(const Gemm *gemm);
} ThinKernels;

enum { THIN_COLUMNS = 8 * PANEL };

/* Tiles do better with a second row, unless they would have to widen the weights first. */
static inline bool has_few_rows(const GemmShape *shape, int64_t rows) {
    return gemm_in_panels(shape) && shape->run_count == 1 &&
           rows <= (shape->format == F32_PANELS ? 1 : 2);
}

ISA_DECLARE(ThinKernels, thin_kernels);
