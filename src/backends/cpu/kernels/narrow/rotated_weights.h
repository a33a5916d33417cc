/* How the kernels of rotated.h read their weights. Each lane is a column. */
#pragma once

#include "backends/cpu/kernels/narrow/dots.h"
#include "backends/cpu/kernels/narrow/rotated.h"

enum {
    VECTORS = ROTATED_PANEL / LANES,
    QUADS = ROTATED_BLOCK / 4,
    BLOCKS = ROTATED_GROUP / ROTATED_BLOCK,
    FEW_ROWS = FEW_ROTATED_ROWS,
    TILE_ROWS = VECTORS == 1 ? 12 : 6,
    PREFETCH_BYTES = 2048, /* the processor's own prefetcher stops at each page */
};

#define EACH_VECTOR UNROLL for (int64_t v = 0; v < VECTORS; v++)
#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)

/* A block is multiplied in passes, each short enough for 16 bits: 16 products of 8 and 127, or 8 of
 * 32 and 127. With 6 bits a pass is half of the quads. With 8 it is half of each weight. */
INLINE int passes_of(int bits) {
    return bits == 4 ? 1 : 2;
}

INLINE int quads_of(int bits) {
    return bits == 6 ? QUADS / 2 : QUADS;
}

INLINE VecBits word_at(const uint8_t *words, int64_t index, int64_t v) {
    return (VecBits)ints_load(words + 4 * (index * ROTATED_PANEL + v * LANES));
}

INLINE VecBits unpack_quad(int bits, const uint8_t *block, int pass, int quad, int64_t v) {
    VecBits low =
        word_at(block, (pass * quads_of(bits) + quad) / 2, v) >> quad % 2 * 4 & 0x0f0f0f0f;
    if (bits != 6)
        return low;
    VecBits high = word_at(block, 4 + pass, v);
    return low | ((quad < 2 ? high << (4 - 2 * quad) : high >> (2 * quad - 4)) & 0x30303030);
}

INLINE VecInt unpack_factor(int bits, const uint8_t *group, int64_t block, int pass, int64_t v) {
    VecInt code = (VecInt)(word_at(group + ROTATED_SCALE_BYTES, 0, v) >> (int)block * 4 & 15);
    return dots_factor((code - ((code < 8) & 15)) * (bits == 8 && pass ? 16 : 1));
}

INLINE Vec group_scales(const uint8_t *group, int64_t v) {
    return vec_load_bf16((const uint16_t *)group + v * LANES);
}

INLINE void add_sums(int rows, Vec totals[][VECTORS], VecInt sums[][VECTORS], const RoundedGroup *x,
                     const uint8_t *group) {
    EACH_VECTOR EACH_ROW totals[r][v] = vec_fma(vec_from_int(sums[r][v]) * group_scales(group, v),
                                                vec_splat(x[r].scale), totals[r][v]);
}

INLINE void fetch_block(int bits, const uint8_t *group, int64_t block) {
    /* A line more than a block, which over a group covers its header. */
    UNROLL for (int64_t line = 0; line <= bits; line++)
        __builtin_prefetch(group + PREFETCH_BYTES + block * rotated_block_bytes(bits) + 64 * line +
                           (line == bits) * 32);
}
