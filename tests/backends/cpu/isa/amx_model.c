#include "amx_model.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TILES = 8, MAX_ROWS = 16, MAX_BYTES = 64 };

typedef struct Tile {
    int rows, bytes; /* both 0 unless it is configured */
    union {
        uint8_t u8[MAX_BYTES];
        int8_t i8[MAX_BYTES];
        uint16_t bf16[MAX_BYTES / 2];
        uint32_t u32[MAX_BYTES / 4];
        float f32[MAX_BYTES / 4];
    } row[MAX_ROWS];
} Tile;

static _Thread_local Tile tiles[TILES];

static void require(bool holds, const char *rule) {
    if (!holds) {
        fprintf(stderr, "AMX would fault: %s\n", rule);
        abort();
    }
}

void model_tilerelease(void) {
    memset(tiles, 0, sizeof tiles);
}

/* Byte 0 is the palette. Row lengths are words from byte 16, and row counts are bytes from 48. */
void model_ldtilecfg(const void *config) {
    const uint8_t *byte = config;
    require(byte[0] == 1, "the palette is 1");
    for (int i = 1; i < 16; i++)
        require(byte[i] == 0, "the start row and the reserved bytes are 0");
    model_tilerelease();
    for (int i = 0; i < 16; i++) {
        int bytes = byte[16 + 2 * i] | byte[17 + 2 * i] << 8, rows = byte[48 + i];
        require(bytes <= MAX_BYTES && rows <= MAX_ROWS, "a tile is at most 16 rows of 64 bytes");
        require(!bytes == !rows && (i < TILES || !rows), "an unused tile has no size");
        if (i < TILES)
            tiles[i] = (Tile){.rows = rows, .bytes = bytes};
    }
}

static Tile *configured(int index) {
    require(index < TILES && tiles[index].rows, "the tile is configured on this thread");
    require(tiles[index].bytes % 4 == 0, "rows are whole double words");
    return &tiles[index];
}

void model_tileloadd(int tile, const void *from, int64_t stride) {
    Tile *t = configured(tile);
    for (int r = 0; r < t->rows; r++)
        memcpy(&t->row[r], (const char *)from + r * stride, (size_t)t->bytes);
}

void model_tilestored(int tile, void *to, int64_t stride) {
    const Tile *t = configured(tile);
    for (int r = 0; r < t->rows; r++)
        memcpy((char *)to + r * stride, &t->row[r], (size_t)t->bytes);
}

static void require_product(const Tile *c, const Tile *a, const Tile *b) {
    require(c != a && c != b && a != b, "a product's tiles are distinct");
    require(c->rows == a->rows && c->bytes == b->bytes && a->bytes == 4 * b->rows,
            "a product's shapes agree");
}

void model_tdpbusd(int sums, int rows, int weights) {
    Tile *c = configured(sums);
    const Tile *a = configured(rows), *b = configured(weights);
    require_product(c, a, b);
    for (int m = 0; m < c->rows; m++)
        for (int n = 0; n < c->bytes / 4; n++) {
            int32_t sum = 0;
            for (int k = 0; k < b->rows; k++)
                for (int i = 0; i < 4; i++)
                    sum += a->row[m].u8[4 * k + i] * b->row[k].i8[4 * n + i];
            c->row[m].u32[n] += (uint32_t)sum;
        }
}

static float flushed(float x) {
    return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x;
}

static float widened(uint16_t bf16) {
    uint32_t bits = (uint32_t)bf16 << 16;
    float x;
    memcpy(&x, &bits, sizeof x);
    return flushed(x);
}

/* The even and the odd terms are summed apart. A product of two bf16 is exact in a float. */
void model_tdpbf16ps(int sums, int rows, int weights) {
    Tile *c = configured(sums);
    const Tile *a = configured(rows), *b = configured(weights);
    require_product(c, a, b);
    for (int m = 0; m < c->rows; m++)
        for (int n = 0; n < c->bytes / 4; n++) {
            float parts[2] = {0};
            for (int k = 0; k < b->rows; k++)
                for (int i = 0; i < 2; i++)
                    parts[i] = flushed(parts[i] + widened(a->row[m].bf16[2 * k + i]) *
                                                      widened(b->row[k].bf16[2 * n + i]));
            c->row[m].f32[n] = flushed(flushed(c->row[m].f32[n]) + flushed(parts[0] + parts[1]));
        }
}

uint16_t model_to_bf16(float x) {
    uint32_t bits;
    x = flushed(x);
    memcpy(&bits, &x, sizeof bits);
    return (uint16_t)(isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
