/* The weights of rotated_matmul and rotated_index, which docs/core-operators.md defines.
 *
 * A row of weights is cut into groups, and those into blocks. A group has been rotated, so that its
 * elements are of like size, and has a bfloat16 scale. A block has a small multiplier. The rows of
 * a panel lie together, so that a kernel reads one stream. */
#pragma once

#include "base/counts.h"
#include "ir/graph.h"

/* Their operands, after `x` or the indices. */
enum { ROTATED_WEIGHTS = 1, ROTATED_GAINS, ROTATED_BIAS, ROTATED_EXPERTS };

enum {
    ROTATED_PANEL = 16,
    ROTATED_BLOCK = 32,
    ROTATED_GROUP = 8 * ROTATED_BLOCK,
    /* A group begins with each row's scale, and then a word of 4-bit multipliers for each. */
    ROTATED_SCALE_BYTES = 2 * ROTATED_PANEL,
    ROTATED_HEADER_BYTES = ROTATED_SCALE_BYTES + 4 * ROTATED_PANEL,
};

/* A block is `bits` words of each row, with those of a panel side by side. */
static inline int64_t rotated_block_bytes(int64_t bits) {
    return bits * 4 * ROTATED_PANEL;
}

/* Of the first `depth` elements of a panel. */
static inline int64_t rotated_bytes(int64_t bits, int64_t depth) {
    return divide_up(depth, ROTATED_GROUP) * ROTATED_HEADER_BYTES +
           divide_up(depth, ROTATED_BLOCK) * rotated_block_bytes(bits);
}

/* Of the group from `first` on, with its padding. */
static inline int64_t rotated_length(int64_t depth, int64_t first) {
    return min_int(ROTATED_GROUP, round_up(depth - first, ROTATED_BLOCK));
}

/* The code that stands for 0. Eight bits are two halves, from each of which 8 is taken. */
static inline int rotated_zero(int64_t bits) {
    return bits == 8 ? 136 : 1 << (bits - 1);
}

/* From -15 to -8, or from 8 to 15. */
static inline int rotated_multiplier(unsigned code) {
    return code < 8 ? (int)code - 15 : (int)code;
}

/* Hadamard's transform, of each power of two that `length` is made of, from the largest on. It is
 * its own inverse. */
void rotate_group(float *x, int64_t length);
/* One row of a panel, rotated back but without the gains. `to` has room for the padding. */
void rotated_unpack_row(float *to, const uint8_t *panel, int64_t row, int64_t bits, int64_t depth);
/* The same row as it is stored: a code for each weight, and a scale for each block. */
void rotated_unpack_codes(uint8_t *codes, float *scales, const uint8_t *panel, int64_t row,
                          int64_t bits, int64_t depth);
Status rotated_check_experts(const int64_t *experts, int64_t count, int64_t matrices);
