/* How quantized tensors are stored. Most of their kernels work on INT8_GROUP elements at a time. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

#include <math.h>

enum { INT8_GROUP = 16 };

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

/* A group of pairs of 16-bit elements, each pair side by side in 32 bits. */
typedef struct Cell {
    _Alignas(64) int16_t pairs[INT8_GROUP][2];
} Cell;

/* What makes a stored element, extended with zeros, an int16_t of the same order. */
static inline uint16_t pair_flip_of(rush_dtype dtype) {
    return dtype == RUSH_U16 ? 0x8000 : flip_of(dtype);
}
