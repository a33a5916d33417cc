/* The AMX instructions, and the one way in which the kernels use the eight tiles: a block of up to
 * 32 rows by 32 columns of sums, in quarters. */
#pragma once

#include "backends/cpu/kernels/isa.h"

/* gcc 12's intrinsics do not declare all the memory that they touch. Tiles are constants. */
#ifndef TILE_LOAD
#define TILE_CONFIGURE(config) __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory")
#define TILE_RELEASE() __asm__ volatile("tilerelease")
#define TILE_LOAD(tile, from, stride)                                                              \
    __asm__ volatile("tileloadd (%1,%2,1), %%tmm%c0"                                               \
                     :                                                                             \
                     : "n"(tile), "r"(from), "r"((int64_t)(stride))                                \
                     : "memory")
#define TILE_STORE(tile, to, stride)                                                               \
    __asm__ volatile("tilestored %%tmm%c0, (%1,%2,1)"                                              \
                     :                                                                             \
                     : "n"(tile), "r"(to), "r"((int64_t)(stride))                                  \
                     : "memory")
#define TILE_DOT(instruction, sums, rows, weights)                                                 \
    __asm__ volatile(#instruction " %%tmm%c2, %%tmm%c1, %%tmm%c0"                                  \
                     :                                                                             \
                     : "n"(sums), "n"(rows), "n"(weights))
#endif

enum { TILE_HEIGHT = 16, TILE_BYTES = 64, BLOCK_HEIGHT = 2 * TILE_HEIGHT };
enum { TOP_LEFT, TOP_RIGHT, BOTTOM_LEFT, BOTTOM_RIGHT, TOP, BOTTOM, LEFT, RIGHT };

/* For blocks of `rows` rows, and steps of `groups` groups of four bytes along the depth. Every call
 * of a kernel does this, since other libraries in the process have configurations of their own. */
INLINE void tiles_configure(int64_t rows, int64_t groups) {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {.palette = 1};
    const int64_t top = rows < TILE_HEIGHT ? rows : TILE_HEIGHT;
    const int64_t bottom = rows > top ? rows - top : 1; /* then unused */
    const int64_t heights[] = {top, top, bottom, bottom, top, bottom, groups, groups};
    UNROLL for (int tile = TOP_LEFT; tile <= RIGHT; tile++) {
        config.rows[tile] = (uint8_t)heights[tile];
        config.row_bytes[tile] = tile == TOP || tile == BOTTOM ? 4 * groups : TILE_BYTES;
    }
    TILE_CONFIGURE(&config);
}

/* Which quarters of a block exist, besides the top left one. */
typedef struct Quarters {
    bool bottom, right;
} Quarters;

/* Loads or stores the sums, whose rows are `stride` bytes apart. */
#define EACH_QUARTER(move, quarters, at, stride)                                                   \
    do {                                                                                           \
        move(TOP_LEFT, (char *)(at), stride);                                                      \
        if ((quarters).right)                                                                      \
            move(TOP_RIGHT, (char *)(at) + TILE_BYTES, stride);                                    \
        if ((quarters).bottom)                                                                     \
            move(BOTTOM_LEFT, (char *)(at) + TILE_HEIGHT * (stride), stride);                      \
        if ((quarters).bottom && (quarters).right)                                                 \
            move(BOTTOM_RIGHT, (char *)(at) + TILE_HEIGHT * (stride) + TILE_BYTES, stride);        \
    } while (0)

/* One step along the depth. Tiles are not renamed, so each is loaded just before its first use. */
#define MULTIPLY_QUARTERS(instruction, quarters, x, x_stride, left, right_weights)                 \
    do {                                                                                           \
        TILE_LOAD(TOP, x, x_stride);                                                               \
        TILE_LOAD(LEFT, left, TILE_BYTES);                                                         \
        TILE_DOT(instruction, TOP_LEFT, TOP, LEFT);                                                \
        if ((quarters).right) {                                                                    \
            TILE_LOAD(RIGHT, right_weights, TILE_BYTES);                                           \
            TILE_DOT(instruction, TOP_RIGHT, TOP, RIGHT);                                          \
        }                                                                                          \
        if ((quarters).bottom) {                                                                   \
            TILE_LOAD(BOTTOM, (const char *)(x) + TILE_HEIGHT * (x_stride), x_stride);             \
            TILE_DOT(instruction, BOTTOM_LEFT, BOTTOM, LEFT);                                      \
        }                                                                                          \
        if ((quarters).bottom && (quarters).right)                                                 \
            TILE_DOT(instruction, BOTTOM_RIGHT, BOTTOM, RIGHT);                                    \
    } while (0)
