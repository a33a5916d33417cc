/* Exact 8-bit products by dot.h: INT8_ROWS rows times as many columns as the registers hold. */
#include "backends/cpu/kernels/int8/byte_tile.h"

#ifdef KERNELS_DOTPROD
#include "backends/cpu/kernels/neon/ordered.h"
#endif

#if defined KERNELS_AVXVNNI || defined KERNELS_NEON
enum { WIDEST = 2 }; /* vectors: the first has 16 registers, and the second two for each Dots */
#else
enum { WIDEST = 4 };
#endif

/* What follows a row's last activation meets weights of zero. */
static void encode(Int8Encoder *encoder, const Int8Rows *rows, void *memory) {
    assert(int8_rows_fit(rows, encoder->weights) && is_aligned(memory));
    ByteTile *tile = memory;
    tile->ahead = &encoder->ahead;
    if (!rows->lasting || rows->flip != DOT_FLIP) {
        encode_rows(encoder, rows, memory);
        return;
    }
    start_tile(tile, encoder->weights, rows);
    tile->first = rows->first;
    tile->stride = rows->stride;
}

/* Some columns of the weights, and where their sums go. */
typedef struct Strip {
    const ByteTile *tile;
    const Int8Weights *weights;
    int64_t column;
    int32_t *sums;
    uintptr_t ahead_step; /* for each quad of INT8_ROWS rows */
} Strip;

#define EACH_ROW UNROLL for (int64_t r = 0; r < rows; r++)
#define EACH_VECTOR UNROLL for (int64_t v = 0; v < vecs; v++)

INLINE void multiply_block(const Strip *s, int64_t row, const int rows, const int vecs) {
    const int64_t stride = s->tile->stride, across = panel_bytes(s->weights);
    const uint8_t *x = s->tile->first + row * stride;
    const int8_t *w = column_weights(s->weights, s->column);
    const int32_t *totals = (const int32_t *)s->weights->facts + s->column;

    Dots dots[INT8_ROWS][WIDEST];
    if (s->tile->uniform)
        EACH_ROW EACH_VECTOR dots[r][v] = dots_of(zero_point_part(s->tile, 0, totals + v * LANES));
    else
        EACH_ROW EACH_VECTOR dots[r][v] =
            dots_of(zero_point_part(s->tile, row + r, totals + v * LANES));

    /* Narrower tiles lose more to the extra instruction than it gains them. */
    const bool fetches = LANES == 16 && rows == INT8_ROWS;
    uintptr_t ahead = s->tile->ahead->at;
    const uintptr_t step = fetches && ahead < s->tile->ahead->end ? s->ahead_step : 0;
    const int8_t *end = w + across;
#ifdef HAS_ORDERED_LOOPS
    const LaneTile lanes = lane_tile(rows, vecs, WIDEST);
    const void *lines[INT8_ROWS];
    EACH_ROW lines[r] = x + r * stride;
    const int64_t whole = s->weights->quads / LANES * (int64_t)sizeof(VecInt);
    for (int64_t done = 0; done != whole; done += sizeof(VecInt), w += LANES * INT8_QUAD_BYTES) {
        __builtin_prefetch(w + INT8_PREFETCH_BYTES); /* the core fetches the lines between */
        add_four_quads(lanes, (VecInt *)dots, lines, done, w);
    }
    x += whole;
#endif
    while (w != end) {
        if (fetches)
            __builtin_prefetch((const void *)ahead, 0, 2);
        ahead += step;
        VecInt weights[WIDEST];
        EACH_VECTOR {
            const int8_t *from = w + v * LANES / INT8_PANEL * across + v * LANES % INT8_PANEL * 4;
            if (v * LANES % INT8_PANEL == 0)
                __builtin_prefetch(from + INT8_PREFETCH_BYTES);
            weights[v] = ints_load(from);
        }
        EACH_ROW EACH_VECTOR dots[r][v] = dots_add(dots[r][v], x + r * stride, weights[v]);
        x += 4, w += INT8_QUAD_BYTES;
    }
    s->tile->ahead->at = ahead;

    int32_t *sums = s->sums + row * INT8_SUMS_STRIDE;
    EACH_ROW EACH_VECTOR ints_store(sums + r * INT8_SUMS_STRIDE + v * LANES,
                                    dots_total(dots[r][v]));
}

/* The strip's weights stay in L1 while the rows pass. Returns its width. */
INLINE int64_t multiply_strip(const Strip *s, const int vecs) {
    int64_t row = 0;
    for (; row + INT8_ROWS <= s->tile->rows; row += INT8_ROWS)
        multiply_block(s, row, INT8_ROWS, vecs);
    const int64_t rest = s->tile->rows - row;
    UNROLL for (int rows = 1; rows < INT8_ROWS; rows++) {
        if (rest == rows)
            multiply_block(s, row, rows, vecs);
    }
    return vecs * LANES;
}

static void multiply(const void *memory, const Int8Weights *weights, int64_t first, int64_t count,
                     int32_t *sums) {
    assert(int8_span_fits(weights, first, count) && is_aligned(sums));
    const ByteTile *tile = memory;
    const int64_t step =
        min_int(1 + (int64_t)(tile->ahead->pace * (INT8_ROWS * WIDEST * LANES)), LINE);
    for (int64_t done = 0, width = count * INT8_PANEL; done < width;) {
        Strip s = {tile, weights, first * INT8_PANEL + done, sums + done, (uintptr_t)step};
        if (WIDEST * LANES <= INT8_PANEL || width - done >= WIDEST * LANES)
            done += multiply_strip(&s, WIDEST);
        else
            done += width - done >= 2 * LANES ? multiply_strip(&s, 2) : multiply_strip(&s, 1);
    }
}

const Int8ProductKernels ISA_NAME(int8_product_kernels) = {
    .facts = DERIVED_COLUMN_TOTALS,
    .facts_bytes = facts_bytes,
    .survey = survey,
    .tile_bytes = tile_bytes,
    .encode = encode,
    .multiply = multiply,
    .rows = LANES == 16 ? 2 * INT8_ROWS : INT8_ROWS, /* or L2 cannot supply the weights */
};
