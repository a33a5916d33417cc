/* Multiplies the tiles of int8_tile.h. 12 registers accumulate, 2 hold weights, and 2 are for the
 * work. */
#include "backends/cpu/kernels/avx2/int8_tile.h"

/* A constant that is loaded where it is used, since no register is free to hold it. */
INLINE Bits reloaded(const volatile int32_t *quad) {
    Bits x;
    __asm__ volatile("vbroadcastss %1, %0" : "=x"(x) : "m"(*quad));
    return x;
}
static const volatile int32_t word_ones = 0x00010001, top_bits = (int32_t)0x80808080;

enum { STRIDE = INT8_SUMS_STRIDE / LANES };
typedef Bits Lanes[INT8_ROWS][2];

/* Where a quad of each of a tile's rows is. Two pointers and a stride address all six. */
typedef struct Quads {
    const uint8_t *first, *fourth;
    int64_t row_bytes;
} Quads;

INLINE Quads quads_from(const uint8_t *x, int64_t row_bytes) {
    Quads q = {x, x + 3 * row_bytes, row_bytes};
    __asm__("" : "+r"(q.first), "+r"(q.fourth)); /* or the compiler keeps a pointer to each row */
    return q;
}

INLINE Bits quad_of(Quads q, const int64_t row, int64_t offset) {
    return (Bits)ints_splat((row < 3 ? q.first : q.fourth) + row % 3 * q.row_bytes + offset);
}

/* Adds the products of quad `k` to the lanes, or starts them with those. */
INLINE void multiply_quad(Lanes lanes, Quads x, const int8_t *panel, int64_t k, const int rows,
                          const ByteForm form, const bool start) {
    __builtin_prefetch(panel + k * INT8_QUAD_BYTES + INT8_PREFETCH_BYTES);
    Bits w[2], raise = form == SIGNED ? reloaded(&top_bits) : (Bits){0};
    EACH_HALF {
        w[h] = load(panel + k * INT8_QUAD_BYTES + h * CHUNK) ^ raise;
        PIN(w[h]);
    }
    EACH_ROW(rows) {
        Bits quad = quad_of(x, r, 4 * k), pairs[2];
        EACH_HALF {
            pairs[h] = form == SIGNED ? _mm256_maddubs_epi16(w[h], quad)
                                      : _mm256_maddubs_epi16(quad, w[h]);
            PIN(pairs[h]);
        }
        EACH_HALF {
            lanes[r][h] = start ? pairs[h] : _mm256_add_epi16(lanes[r][h], pairs[h]);
            PIN(lanes[r][h]);
        }
    }
}

/* The 32-bit sums live in memory. They start from the centre's, unless that is NULL. */
INLINE void widen_lanes(Lanes lanes, bool first, const VecInt *centre, VecInt *sums,
                        const int rows) {
    Bits ones = reloaded(&word_ones);
#define WIDE(r, h) (VecInt) _mm256_madd_epi16(lanes[r][h], ones)
    if (!first) {
        EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] += WIDE(r, h);
    } else if (centre) {
        EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] = centre[h] + WIDE(r, h);
    } else {
        EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] = WIDE(r, h);
    }
}

/* A run goes `step` quads at a time, which divides both it and the depth. */
INLINE void multiply_bytes(const EncodedTile *tile, const uint8_t *x, const int8_t *panel,
                           int64_t quads, const VecInt *centre, VecInt *sums, const int rows,
                           const ByteForm form, const int step) {
    const int64_t row_bytes = tile->row_bytes, plane = tile->plane, run = tile->method.run;
    const uint8_t *const last = x + 4 * quads;
    for (bool first = true; x < last; first = false) {
        const uint8_t *end = last - x < 4 * run ? last : x + 4 * run;
        Lanes lanes;
        if (form == SIGNED) {
            Quads starts = quads_from(x + plane, row_bytes);
            EACH_ROW(rows) lanes[r][0] = quad_of(starts, r, 0);
            if (end - x > CHUNK)
                EACH_ROW(rows)
            lanes[r][0] = _mm256_add_epi16(lanes[r][0], quad_of(starts, r, CHUNK));
            EACH_ROW(rows) lanes[r][1] = lanes[r][0];
        } else {
            Quads q = quads_from(x, row_bytes);
            UNROLL for (int k = 0; k < step; k++)
                multiply_quad(lanes, q, panel, k, rows, form, k == 0);
            x += 4 * step, panel += step * INT8_QUAD_BYTES;
        }
        for (; x < end; x += 4 * step, panel += step * INT8_QUAD_BYTES) {
            __asm__("" : "+r"(x), "+r"(panel)); /* or each run works out its own end anew */
            Quads q = quads_from(x, row_bytes);
            UNROLL for (int k = 0; k < step; k++)
                multiply_quad(lanes, q, panel, k, rows, form, false);
        }
        widen_lanes(lanes, first, centre, sums, rows);
    }
}

/* With a run of 1, the 32-bit sums are what stays in the registers. */
INLINE void multiply_pairs(const EncodedTile *tile, const uint8_t *x, const int8_t *panel,
                           int64_t quads, VecInt *sums, const int rows, const ByteForm form) {
    static const Bits ones = {0x0001000100010001, 0x0001000100010001, 0x0001000100010001,
                              0x0001000100010001};
    const int64_t row_bytes = tile->row_bytes;
    Lanes lanes;
    EACH_ROW(rows)
    EACH_HALF lanes[r][h] =
        form == SIGNED ? (Bits)ints_splat(x + r * row_bytes + tile->plane) : (Bits){0};
    for (const uint8_t *end = x + 4 * quads; x < end; x += 4, panel += INT8_QUAD_BYTES) {
        __builtin_prefetch(panel + INT8_PREFETCH_BYTES);
        Quads q = quads_from(x, row_bytes);
        Bits w[2], raise = form == SIGNED ? reloaded(&top_bits) : (Bits){0};
        EACH_HALF {
            w[h] = load(panel + h * CHUNK) ^ raise;
            PIN(w[h]);
        }
        EACH_ROW(rows) {
            Bits quad = quad_of(q, r, 0), pairs[2];
            EACH_HALF {
                pairs[h] = form == SIGNED ? _mm256_maddubs_epi16(w[h], quad)
                                          : _mm256_maddubs_epi16(quad, w[h]);
                __asm__ volatile("vpmaddwd %1, %0, %0" : "+x"(pairs[h]) : "m"(ones));
            }
            EACH_HALF {
                lanes[r][h] = _mm256_add_epi32(lanes[r][h], pairs[h]);
                PIN(lanes[r][h]);
            }
        }
    }
    EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] = (VecInt)lanes[r][h];
}

INLINE void multiply_widened(const EncodedTile *tile, const uint8_t *x, const int8_t *panel,
                             int64_t quads, VecInt *sums, const int rows) {
    const int64_t row_bytes = tile->row_bytes;
    Lanes lanes;
    EACH_ROW(rows) EACH_HALF lanes[r][h] = (Bits){0};
    for (const uint8_t *end = x + 8 * quads; x < end; x += 8, panel += INT8_QUAD_BYTES) {
        __builtin_prefetch(panel + INT8_PREFETCH_BYTES);
        Quads q = quads_from(x, row_bytes);
        UNROLL for (int64_t odd = 0; odd < 2; odd++) {
            Bits w[2];
            EACH_HALF {
                w[h] = load(panel + h * CHUNK);
                w[h] = _mm256_srai_epi16(odd ? w[h] : _mm256_slli_epi16(w[h], 8), 8);
                PIN(w[h]);
            }
            EACH_ROW(rows) {
                Bits pair = quad_of(q, r, 4 * odd), products[2];
                EACH_HALF {
                    products[h] = _mm256_madd_epi16(pair, w[h]);
                    PIN(products[h]);
                }
                EACH_HALF {
                    lanes[r][h] = _mm256_add_epi32(lanes[r][h], products[h]);
                    PIN(lanes[r][h]);
                }
            }
            __asm__ volatile("" ::: "memory"); /* the second pass loads the weights again */
        }
    }
    EACH_ROW(rows) EACH_HALF sums[r * STRIDE + h] = (VecInt)lanes[r][h];
}

static void add_strays(const EncodedTile *tile, const int8_t *panels, int64_t quads, int64_t count,
                       VecInt *sums) {
    const Stray *stray =
        (const Stray *)((const uint8_t *)(tile + 1) + tile->rows * tile->row_bytes);
    for (const Stray *end = stray + tile->stray_count; stray < end; stray++) {
        uint32_t position = (uint32_t)stray->position;
        Bits pick = _mm256_set1_epi32(1 << position % 4 * 8);
        Bits value = _mm256_set1_epi16(stray->value);
        const int8_t *w = panels + position / 4 * INT8_QUAD_BYTES;
        VecInt *to = sums + STRIDE * stray->row;
        for (int64_t p = 0; p < count; p++, w += quads * INT8_QUAD_BYTES, to += 2)
            EACH_HALF to[h] +=
                (VecInt)_mm256_madd_epi16(_mm256_maddubs_epi16(pick, load(w + h * CHUNK)), value);
    }
}

/* `rows` rows from row `first` on, times `count` panels. */
INLINE void multiply_rows(const EncodedTile *tile, int64_t first, const int8_t *panel,
                          int64_t quads, int64_t count, const VecInt *centre, VecInt *sums,
                          const int rows) {
    const uint8_t *x = (const uint8_t *)(tile + 1) + first * tile->row_bytes;
    const ByteForm form = tile->method.form;
    const bool paired = rows == INT8_ROWS && quads % 2 == 0;
    sums += first * STRIDE;
#define EACH_PANEL for (int64_t p = 0; p < count; p++, panel += quads * INT8_QUAD_BYTES, sums += 2)
    if (form == WIDENED)
        EACH_PANEL multiply_widened(tile, x, panel, quads, sums, rows);
    else if (tile->method.run == 1 && form == SIGNED)
        EACH_PANEL multiply_pairs(tile, x, panel, quads, sums, rows, SIGNED);
    else if (tile->method.run == 1)
        EACH_PANEL multiply_pairs(tile, x, panel, quads, sums, rows, UNSIGNED);
    else if (tile->centre && paired)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, centre + 2 * p, sums, rows, SIGNED, 2);
    else if (form == SIGNED && paired)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, NULL, sums, rows, SIGNED, 2);
    else if (form == SIGNED)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, tile->centre ? centre + 2 * p : NULL, sums,
                                  rows, SIGNED, 1);
    else if (paired)
        EACH_PANEL multiply_bytes(tile, x, panel, quads, NULL, sums, rows, UNSIGNED, 2);
    else
        EACH_PANEL multiply_bytes(tile, x, panel, quads, NULL, sums, rows, UNSIGNED, 1);
}

static void multiply_centre(const EncodedTile *tile, const int8_t *panel, int64_t quads,
                            int64_t count, VecInt *sums) {
    const EncodedTile row = {.method.run = 8, .plane = tile->plane};
    const uint8_t *x = tile->centre + tile->plane;
    for (int64_t p = 0; p < count; p++, panel += quads * INT8_QUAD_BYTES, sums += 2) {
        if (quads % 2)
            multiply_bytes(&row, x, panel, quads, NULL, sums, 1, SIGNED, 1);
        else
            multiply_bytes(&row, x, panel, quads, NULL, sums, 1, SIGNED, 2);
        EACH_HALF sums[h] *= 16;
    }
}

void int8_multiply_avx2(const void *memory, const Int8Weights *weights, int64_t first,
                        int64_t count, int32_t *sums) {
    assert(int8_span_fits(weights, first, count) && is_aligned(sums));
    const EncodedTile *tile = memory;
    const int64_t quads = weights->quads, rest = tile->rows % INT8_ROWS, whole = tile->rows - rest;
    const int8_t *panels = weights->data + first * quads * INT8_QUAD_BYTES;
    VecInt centre[INT8_SPAN / LANES];
    if (tile->centre)
        multiply_centre(tile, panels, quads, count, centre);
    for (int64_t row = 0; row < whole; row += INT8_ROWS)
        multiply_rows(tile, row, panels, quads, count, centre, (VecInt *)sums, INT8_ROWS);
    UNROLL for (int rows = 1; rows < INT8_ROWS; rows++) {
        if (rest == rows)
            multiply_rows(tile, whole, panels, quads, count, centre, (VecInt *)sums, rows);
    }
    add_strays(tile, panels, quads, count, (VecInt *)sums);
}
