/* Elementwise operators on quantized rows, and conversions between codings. */
#pragma once

#include "backends/cpu/kernels/int8/coding.h"

typedef enum MapOp { MAP_COPY, MAP_ADD, MAP_SUB, MAP_MUL } MapOp;

/* y = a op b, on real values, with the roundings that PyTorch makes. */
typedef struct Map {
    MapOp op;
    Coding a, b, y;
} Map;

typedef struct Int8ElementwiseKernels {
    void (*look_up)(uint8_t *y, const uint8_t *x, int64_t count, const ByteTable *table);
    void (*map)(const Map *map, void *y, const void *a, const void *b, int64_t count);
    /* The bounds are as stored, like the elements. */
    void (*clamp)(uint8_t *y, const uint8_t *x, int64_t count, uint8_t flip, uint8_t low,
                  uint8_t high);
} Int8ElementwiseKernels;

ISA_DECLARE(Int8ElementwiseKernels, int8_elementwise_kernels);
