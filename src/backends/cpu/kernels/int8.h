/* The quantized kernels that are written once for all instruction sets. Most work on INT8_GROUP
 * elements at a time. */
#ifndef RUSH_BACKENDS_CPU_KERNELS_INT8_H
#define RUSH_BACKENDS_CPU_KERNELS_INT8_H

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/int8_product.h"
#include "backends/cpu/kernels/rows.h"

#include <math.h>

enum {
    INT8_GROUP = 16,
    INT8_FLOAT_TERMS = 512, /* a float holds the sum of this many products of 255 * 128 exactly */
};

/* What makes a stored byte unsigned and keeps its order, by exclusive or. */
static inline uint8_t flip_of(rush_dtype dtype) {
    return dtype == RUSH_I8 ? 0x80 : 0;
}

/* How real numbers are stored: in f32, with a scale of 1, or as integers with one scale. */
typedef struct Coding {
    rush_dtype dtype;
    int32_t zero_point;
    float scale;
    float low, high; /* what is stored is clamped to these, in steps from the zero point */
    bool *met_nan;   /* set if one is rounded: see plan_nan_flag. May be NULL */
} Coding;
#define FLOAT_CODING ((Coding){RUSH_F32, 0, 1, -INFINITY, INFINITY, NULL})

/* A function of a stored byte. */
typedef struct ByteTable {
    uint8_t entries[256];
    /* For byte shuffles: in each half, an entry's exclusive or with the one 16 before it. */
    uint8_t changes[256];
} ByteTable;

/* ---- From a product's sums to its output ---- */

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

/* ---- Depthwise convolution ----
 *
 * It multiplies pairs: the 16-bit elements of an upper and a lower row, side by side in 32 bits. A
 * cell is the pairs of one pixel's group of channels. */

enum { DEPTHWISE_PIXELS = 7 }; /* a row is fastest in multiples of this */

typedef struct Cell {
    _Alignas(64) int16_t pairs[INT8_GROUP][2];
} Cell;

/* What makes a stored element, extended with zeros, an int16_t of the same order. */
static inline uint16_t pair_flip_of(rush_dtype dtype) {
    return dtype == RUSH_U16 ? 0x8000 : flip_of(dtype);
}

typedef struct RowPair {
    const uint8_t *rows[2];
    int64_t steps[2]; /* from one pixel to the next, in bytes */
    rush_dtype dtype;
    int64_t pixels, groups;
    int64_t pitch; /* from one group's cells to the next's */
} RowPair;

/* One output row of some groups of channels. */
typedef struct DepthwiseRow {
    const Cell *cells;
    const int32_t *offsets; /* for each tap, the cell that the first output reads */
    const Cell *weights; /* for each group, the int32_t that its sums start from, then its taps */
    int64_t taps, stride, pixels, groups, pitch;
    int32_t *sums; /* [pixels][groups][INT8_GROUP] */
} DepthwiseRow;

/* ---- Elementwise ---- */

typedef enum MapOp { MAP_COPY, MAP_ADD, MAP_SUB, MAP_MUL } MapOp;

/* y = a op b, on real values, with the roundings that PyTorch makes. */
typedef struct Map {
    MapOp op;
    Coding a, b, y;
} Map;

typedef struct Int8Kernels {
    void (*rescale_ints)(const Rescale *rescale, const RescaleBlock *block);
    void (*rescale_floats)(const Rescale *rescale, const RescaleBlock *block);
    /* As Int8ProductKernels.multiply, for rows of floats. */
    void (*multiply_floats)(const Int8Rows *x, const Int8Weights *weights, int64_t first,
                            int64_t count, float *sums);
    /* low = 256 * high + low, as floats. Both have rows of INT8_SUMS_STRIDE. */
    void (*join_sums)(void *low, const int32_t *high, int64_t rows, int64_t columns);
    void (*split_words)(uint8_t *low, uint8_t *high, const uint16_t *x, int64_t count);
    /* Reads into the slack after each row. */
    void (*pair_rows)(Cell *to, const RowPair *from);
    void (*depthwise)(const DepthwiseRow *row);
    void (*look_up)(uint8_t *y, const uint8_t *x, int64_t count, const ByteTable *table);
    void (*map)(const Map *map, void *y, const void *a, const void *b, int64_t count);
    /* The bounds are as stored, like the elements. */
    void (*clamp)(uint8_t *y, const uint8_t *x, int64_t count, uint8_t flip, uint8_t low,
                  uint8_t high);
    /* Both read into the slack after `x`. */
    void (*max_pool)(void *y, const void *x, int64_t channels, const Window *window,
                     rush_dtype dtype);
    void (*average_pool)(void *y, const void *x, int64_t channels, const Window *window,
                         const Map *codings, float divisor);
} Int8Kernels;

ISA_DECLARE(Int8Kernels, int8_kernels);

#endif
