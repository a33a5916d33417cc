/* Many rows times narrow weights, by sdot or smmla. A group is first unpacked into signed bytes.
 *
 * A 4-bit weight less its zero, times its block's factor, still fits one. So a group's 256 terms
 * are one plain product, with the same sums. With wider weights the sums run on from block to block
 * too, and after each they count as many times as its factor is above the next one's. */
#pragma once

#include "backends/cpu/kernels/narrow/rotated_weights.h"
#include "backends/cpu/kernels/neon/ordered.h"

/* A block, or with 8 bits one half of each of its weights. */
typedef struct ByteBlock {
    VecInt quads[QUADS][VECTORS];
    VecInt factors[2][VECTORS]; /* for the sums of an even row, and of an odd one */
} ByteBlock;

typedef VecInt TileSums[TILE_ROWS][VECTORS];

#ifdef KERNELS_I8MM

/* The rows go in pairs. A pair's first sums are those of two columns of each vector, for both rows,
 * and its second sums those of the other two. This goes between that order and the plain one. */
INLINE void trade_halves(VecInt *first, VecInt *second) {
    int64x2_t a = (int64x2_t)*first, b = (int64x2_t)*second;
    *first = (VecInt)vzip1q_s64(a, b);
    *second = (VecInt)vzip2q_s64(a, b);
}

/* To two quads of each of two columns. */
INLINE void arrange_quads(VecInt *first, VecInt *second) {
    VecInt low = vzip1q_s32(*first, *second);
    *second = vzip2q_s32(*first, *second);
    *first = low;
}

INLINE void add_block(LaneTile lanes, TileSums sums, const RoundedGroup *x, int64_t block,
                      const ByteBlock *weights) {
    (void)lanes;
    enum { PAIRS = TILE_ROWS / 2 };
    UNROLL for (int64_t quad = 0; quad < QUADS; quad += 2) {
        VecInt rows[PAIRS];
        UNROLL for (int64_t i = 0; i < PAIRS; i++) {
            rows[i] = load_in_order(x[2 * i].blocks[block].integers + 4 * quad);
            VecInt lower = load_in_order(x[2 * i + 1].blocks[block].integers + 4 * quad);
            trade_halves(&rows[i], &lower);
        }
        UNROLL for (int odd = 0; odd < 2; odd++) EACH_VECTOR {
            VecInt columns = load_in_order(&weights->quads[quad + odd][v]);
            UNROLL for (int i = 0; i < PAIRS; i++) sums[2 * i + odd][v] =
                add_square(sums[2 * i + odd][v], rows[i], columns);
        }
    }
}

#else

#define trade_halves(first, second) (void)0
#define arrange_quads(first, second) (void)0

INLINE void add_block(LaneTile lanes, TileSums sums, const RoundedGroup *x, int64_t block,
                      const ByteBlock *weights) {
    const void *rows[TILE_ROWS];
    UNROLL for (int r = 0; r < TILE_ROWS; r++) rows[r] = x[r].blocks[block].integers;
    UNROLL for (int64_t half = 0; half < 2; half++)
        add_four_quads(lanes, (VecInt *)sums, rows, 16 * half, weights->quads[4 * half]);
}

#endif

INLINE void unpack_bytes(int bits, ByteBlock *to, const uint8_t *group, int64_t block, int half) {
    const uint8_t *words = group + ROTATED_HEADER_BYTES + block * rotated_block_bytes(bits);
    EACH_VECTOR {
        VecInt factor = unpack_factor(bits, group, block, half, v);
        int8x16_t spread = (int8x16_t)((VecBits)(factor & 255) * 0x01010101);
        UNROLL for (int quad = 0; quad < QUADS; quad += 2) {
            VecInt pair[2];
            UNROLL for (int i = 0; i < 2; i++) {
                int at = half * QUADS + quad + i;
                int8x16_t stored = (int8x16_t)unpack_quad(bits, words, at / quads_of(bits),
                                                          at % quads_of(bits), v);
                pair[i] = (VecInt)(bits == 4   ? (stored - 8) * spread
                                   : bits == 6 ? stored - 32
                                               : stored - 8);
            }
            arrange_quads(&pair[0], &pair[1]);
            to->quads[quad][v] = pair[0];
            to->quads[quad + 1][v] = pair[1];
        }
        to->factors[0][v] = to->factors[1][v] = factor;
        trade_halves(&to->factors[0][v], &to->factors[1][v]);
    }
}

/* Each of these two has the registers to itself. They give a tile's sums over a group. */
static __attribute__((noinline)) void sum_plainly(TileSums to, const RoundedGroup *x,
                                                  const ByteBlock *weights, int64_t count) {
    const int rows = TILE_ROWS;
    const LaneTile lanes = lane_tile(rows, VECTORS, VECTORS);
    TileSums sums = {0};
    for (int64_t block = 0; block < count; block++)
        add_block(lanes, sums, x, block, &weights[block]);
    EACH_ROW EACH_VECTOR to[r][v] = sums[r][v];
}

static __attribute__((noinline)) void sum_by_factors(TileSums to, const RoundedGroup *x,
                                                     const ByteBlock *weights, int64_t count,
                                                     bool in_halves) {
    const int rows = TILE_ROWS;
    memset(to, 0, sizeof(TileSums));
    const LaneTile lanes = lane_tile(rows, VECTORS, VECTORS);
    TileSums sums = {0};
    for (int64_t i = 0; i < count; i++) {
        add_block(lanes, sums, x, i >> in_halves, &weights[i]);
        EACH_VECTOR {
            VecBits factors[2], totals[TILE_ROWS];
            UNROLL for (int odd = 0; odd < 2; odd++) factors[odd] =
                (VecBits)load_in_order(&weights[i].factors[odd][v]);
            EACH_ROW totals[r] = (VecBits)load_in_order(&to[r][v]);
            EACH_ROW __asm__ volatile("mla %0.4s, %1.4s, %2.4s"
                                      : "+w"(totals[r])
                                      : "w"(sums[r][v]), "w"(factors[r % 2]));
            EACH_ROW *(volatile VecInt *)&to[r][v] = (VecInt)totals[r];
        }
    }
}

INLINE void multiply_many(int bits, const RotatedProduct *p, const uint8_t *group,
                          Vec totals[][VECTORS]) {
    const int halves = bits == 8 ? 2 : 1;
    const RoundedGroup *x = p->x;
    ByteBlock weights[2 * BLOCKS];
    for (int64_t k = 0; k < p->depth;
         k += ROTATED_GROUP, x += p->x_stride, group += rotated_bytes(bits, ROTATED_GROUP)) {
        int64_t blocks = rotated_length(p->depth, k) / ROTATED_BLOCK;
        for (int64_t block = 0; block < blocks; block++) {
            fetch_block(bits, group, block);
            UNROLL for (int half = 0; half < halves; half++)
                unpack_bytes(bits, &weights[block * halves + half], group, block, half);
        }
        for (int64_t i = 0; bits != 4 && i + 1 < blocks * halves; i++)
            UNROLL for (int odd = 0; odd < 2; odd++) EACH_VECTOR weights[i].factors[odd][v] -=
                weights[i + 1].factors[odd][v];
        for (int64_t row = 0; row < p->rows; row += TILE_ROWS) {
            TileSums sums;
            if (bits == 4)
                sum_plainly(sums, x + row, weights, blocks);
            else
                sum_by_factors(sums, x + row, weights, blocks * halves, bits == 8);
            UNROLL for (int r = 0; r < TILE_ROWS; r += 2)
                EACH_VECTOR trade_halves(&sums[r][v], &sums[r + 1][v]);
            add_sums(TILE_ROWS, totals + row, sums, x + row, group);
        }
    }
}
