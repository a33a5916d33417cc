/* From a quantized product's sums to its output. */
#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/int8/coding.h"

/*     y = clamp(sum * scales[column] + biases[column])       in steps of `first`
 *     y = clamp(y * gain + residual * residual_gain)         in steps of `second`, if `twice`
 * The last is stored, unless an activation or a table follows. Between the two, y is rounded
 * unless `first` is f32. */
typedef struct Rescale {
    const float *scales, *biases; /* both can be read INT8_GROUP past the last column */
    Coding first, second, residual;
    bool twice;
    float gain, residual_gain;
    Activation activation; /* NULL, or a function of y, which is then f32 */
    enum { ACTIVATION_OTHER, ACTIVATION_SILU, ACTIVATION_GELU } activation_kind;
    const float *gains; /* NULL, or a factor on that function for each column, padded likewise */
    Coding activated;   /* how the result is then stored */
    const ByteTable *table; /* NULL, or a function of y, which is then a byte */
} Rescale;

typedef struct RescaleBlock {
    const void *sums; /* can be read INT8_GROUP past each row */
    int64_t sums_stride;
    int64_t rows, columns;
    int64_t column;       /* of the first sum, among all */
    int64_t at, stride;   /* of its element, and between rows, in both of these: */
    const void *residual; /* may be NULL */
    void *output;
    const float *row_scales; /* NULL, or a further factor for each row's sums, `step` apart */
    int64_t step;
} RescaleBlock;

typedef struct RescaleKernels {
    void (*rescale_ints)(const Rescale *rescale, const RescaleBlock *block);
    void (*rescale_floats)(const Rescale *rescale, const RescaleBlock *block);
} RescaleKernels;

ISA_DECLARE(RescaleKernels, rescale_kernels);
