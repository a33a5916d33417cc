/* Products with one row or one column, for which a tile would be mostly empty. */
#pragma once

#include "backends/cpu/kernels/float/gemm.h"

typedef struct ThinKernels {
    /* Needs F32_PANELS and one run. Columns are best taken THIN_COLUMNS at a time. */
    void (*one_row)(const Gemm *gemm);
    /* Needs F32_STRIDED and gemm_can_dot. */
    void (*one_column)(const Gemm *gemm);
} ThinKernels;

enum { THIN_COLUMNS = 8 * PANEL };

ISA_DECLARE(ThinKernels, thin_kernels);
