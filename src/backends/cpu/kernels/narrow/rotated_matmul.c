/* Each lane is a column. A group's sums are integers, so floats are met once in 256 products.
 *
 * A few rows wait on memory, and unpack the weights in registers. More rows first unpack a group
 * into L1, for all of their tiles. */
#include "backends/cpu/kernels/narrow/rotated.h"

#include "backends/cpu/kernels/narrow/rotated_weights.h"
#include "backends/cpu/kernels/vec_math.h"

#ifdef __ARM_FEATURE_DOTPROD
#include "backends/cpu/kernels/neon/rotated_bytes.h"
#endif

#include <float.h>

/* ---- Rotating and rounding ---- */

INLINE Vec rotate_lanes(Vec x) {
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
        Vec other = x;
        VecInt signs = {0};
        UNROLL for (int i = 0; i < LANES; i++) {
            other[i] = x[i ^ distance];
            signs[i] = i & distance ? INT32_MIN : 0;
        }
        x = other + (Vec)((VecInt)x ^ signs);
    }
    return x;
}

static void rotate(float *x, int64_t length) {
    assert(length <= ROTATED_GROUP && length % ROTATED_BLOCK == 0);
    for (int64_t size = ROTATED_GROUP; size >= ROTATED_BLOCK; size /= 2) {
        if (!(length & size))
            continue;
        for (int64_t i = 0; i < size; i += LANES)
            vec_store(x + i, rotate_lanes(vec_load(x + i)));
        for (int64_t distance = LANES; distance < size; distance *= 2) {
            float gain = 2 * distance == size ? 1 / sqrtf((float)size) : 1;
            for (int64_t i = 0; i < size / 2; i += LANES) {
                float *at = x + i + (i & -distance);
                Vec a = vec_load(at), b = vec_load(at + distance);
                vec_store(at, (a + b) * gain);
                vec_store(at + distance, (a - b) * gain);
            }
        }
        x += size;
    }
}

/* From the totals of the elements that the low and the high half of a lane meet. */
INLINE int32_t start_for(int zero, int32_t low, int32_t high) {
#ifdef HAS_VEC_DOT
    return -zero * (low + high);
#else
    return (int32_t)((uint32_t)(-zero * high) << 16 | (uint16_t)(-zero * low));
#endif
}

static void round_group(RoundedGroup *to, const float *from, const float *gains, int64_t count) {
    typedef int32_t Quad __attribute__((vector_size(16)));
    typedef int8_t Narrow __attribute__((vector_size(LANES)));
    assert(count > 0 && count <= ROTATED_GROUP);
    float x[ROTATED_GROUP];
    int64_t length = round_up(count, ROTATED_BLOCK);
    for (int64_t i = 0; i < length; i += LANES) {
        int64_t part = min_int(LANES, count - i);
        vec_store(x + i, part > 0 ? vec_load_some(from + i, part) * vec_load_some(gains + i, part)
                                  : (Vec){0});
    }
    rotate(x, length);
    Vec peaks = {0};
    for (int64_t i = 0; i < length; i += LANES)
        peaks = vec_maximum(peaks, vec_abs(vec_load(x + i)));
    bool finite = !vec_any(~(peaks < INFINITY));
    to->scale = finite ? fmaxf(vec_largest(peaks) / INT8_MAX, FLT_MIN) : NAN;
    if (!finite)
        memset(x, 0, sizeof x);
    float inverse = finite ? 1 / to->scale : 0;
    for (int64_t block = 0; block * ROTATED_BLOCK < length; block++) {
        Quad quads[QUADS];
        UNROLL for (int64_t i = 0; i < ROTATED_BLOCK; i += LANES) {
            VecInt whole = vec_to_int(vec_load(x + block * ROTATED_BLOCK + i) * inverse);
            Narrow bytes = __builtin_convertvector(whole, Narrow);
            memcpy(quads + i / 4, &whole, sizeof whole);
            memcpy(to->blocks[block].integers + i, &bytes, sizeof bytes);
        }
        Quad a = quads[0] + quads[1] + quads[2] + quads[3],
             b = quads[4] + quads[5] + quads[6] + quads[7];
        int32_t *starts = to->blocks[block].starts;
        starts[0] = start_for(8, a[0] + a[1] + b[0] + b[1], a[2] + a[3] + b[2] + b[3]);
        starts[1] = start_for(32, a[0] + a[1], a[2] + a[3]);
        starts[2] = start_for(32, b[0] + b[1], b[2] + b[3]);
    }
}

/* ---- Multiplying ---- */

typedef struct Unpacked {
    VecBits quads[QUADS][VECTORS];
    VecInt factors[VECTORS];
} Unpacked;

/* From `unpacked`, or if that is NULL from the group itself. */
INLINE void add_pass(int bits, int rows, VecInt sums[][VECTORS], const RoundedGroup *x,
                     int64_t block, int pass, const uint8_t *group, const Unpacked *unpacked) {
    NarrowDots dots[TILE_ROWS][VECTORS];
    EACH_ROW {
        VecInt start = ints_splat(&x[r].blocks[block].starts[bits == 6 ? 1 + pass : 0]);
        EACH_VECTOR dots[r][v] = (NarrowDots)start;
    }
    const uint8_t *words = group + ROTATED_HEADER_BYTES + block * rotated_block_bytes(bits);
    UNROLL for (int quad = 0; quad < quads_of(bits); quad++) {
        VecBits weights[VECTORS];
        EACH_VECTOR {
            weights[v] =
                unpacked ? unpacked->quads[quad][v] : unpack_quad(bits, words, pass, quad, v);
            VEC_PIN(weights[v]);
        }
        EACH_ROW {
            VecInt four =
                ints_splat(x[r].blocks[block].integers + (bits == 6 ? 16 * pass : 0) + 4 * quad);
            EACH_VECTOR dots[r][v] = dots_add(dots[r][v], weights[v], four);
        }
    }
    EACH_VECTOR {
        VecInt factor =
            unpacked ? unpacked->factors[v] : unpack_factor(bits, group, block, pass, v);
        EACH_ROW sums[r][v] += dots_times(dots[r][v], factor);
    }
}

/* A share of the next group of every stream. They must advance line by line together, or memory
 * sees only one at a time. */
INLINE void fetch_streams(int bits, const uint8_t *group, int64_t step, int64_t share) {
    const int64_t bytes = rotated_bytes(bits, ROTATED_GROUP),
                  each = bytes / (MOST_STREAMS * BLOCKS);
    UNROLL for (int64_t line = 0; line < divide_up(each, 64); line++)
        UNROLL for (int64_t i = 0; i < MOST_STREAMS; i++)
            __builtin_prefetch(group + bytes + i * step + share * each + line * 64);
}

INLINE int64_t stream_bytes(const RotatedProduct *p) {
    return p->apart / ROTATED_PANEL * rotated_bytes(p->bits, p->depth);
}

INLINE void multiply_few(int bits, int rows, const RotatedProduct *p, Vec totals[][VECTORS]) {
    const RoundedGroup *x = p->x;
    int64_t streams = divide_up(p->columns, p->apart), step = stream_bytes(p);
    for (int64_t k = 0; k < p->depth; k += ROTATED_GROUP, x += p->x_stride)
        for (int64_t stream = 0; stream < streams; stream++) {
            const uint8_t *group =
                p->panel + stream * step + k / ROTATED_GROUP * rotated_bytes(bits, ROTATED_GROUP);
            VecInt sums[FEW_ROWS][VECTORS];
            EACH_ROW EACH_VECTOR sums[r][v] = (VecInt){0};
            for (int64_t block = 0, end = rotated_length(p->depth, k) / ROTATED_BLOCK; block < end;
                 block++) {
                fetch_streams(bits, group - stream * step, step, stream * BLOCKS + block);
                UNROLL for (int pass = 0; pass < passes_of(bits); pass++)
                    add_pass(bits, rows, sums, x, block, pass, group, NULL);
            }
            add_sums(rows, totals + stream * FEW_ROWS, sums, x, group);
        }
}

#ifndef __ARM_FEATURE_DOTPROD

INLINE void multiply_many(int bits, const RotatedProduct *p, const uint8_t *group,
                          Vec totals[][VECTORS]) {
    const int rows = TILE_ROWS;
    const RoundedGroup *x = p->x;
    Unpacked unpacked[BLOCKS][2];
    for (int64_t k = 0; k < p->depth;
         k += ROTATED_GROUP, x += p->x_stride, group += rotated_bytes(bits, ROTATED_GROUP)) {
        int64_t blocks = rotated_length(p->depth, k) / ROTATED_BLOCK;
        for (int64_t block = 0; block < blocks; block++) {
            const uint8_t *words = group + ROTATED_HEADER_BYTES + block * rotated_block_bytes(bits);
            fetch_block(bits, group, block);
            UNROLL for (int pass = 0; pass < passes_of(bits); pass++) EACH_VECTOR {
                UNROLL for (int quad = 0; quad < quads_of(bits); quad++) unpacked[block][pass]
                    .quads[quad][v] = unpack_quad(bits, words, pass, quad, v);
                unpacked[block][pass].factors[v] = unpack_factor(bits, group, block, pass, v);
            }
        }
        for (int64_t row = 0; row < p->rows; row += rows) {
            VecInt sums[TILE_ROWS][VECTORS];
            EACH_ROW EACH_VECTOR sums[r][v] = (VecInt){0};
            for (int64_t block = 0; block < blocks; block++) {
                __asm__("" : : "r"(sums) : "memory"); /* no register is free for them */
                UNROLL for (int64_t line = 0;
                            line < divide_up(rows * (int64_t)sizeof *x, 64 * BLOCKS); line++)
                    __builtin_prefetch(
                        (const char *)(row + rows < p->rows ? x + row + rows : x + p->x_stride) +
                        (line * BLOCKS + block) * 64);
                UNROLL for (int pass = 0; pass < passes_of(bits); pass++)
                    add_pass(bits, rows, sums, x + row, block, pass, group, &unpacked[block][pass]);
            }
            add_sums(rows, totals + row, sums, x + row, group);
        }
    }
}

#endif

static void store_totals(const RotatedProduct *p, int64_t column, Vec totals[][VECTORS]) {
    for (int64_t v = 0; v < VECTORS && column < p->columns; v++, column += LANES) {
        int64_t count = min_int(LANES, p->columns - column);
        Vec bias = p->bias ? vec_load_some(p->bias + column, count) : (Vec){0};
        for (int64_t row = 0; row < p->rows; row++)
            vec_store_part(p->y + (p->places ? p->places[row] : row) * p->y_stride + column,
                           totals[row][v] + bias, count);
    }
}

INLINE void multiply_as(int bits, const RotatedProduct *p) {
    Vec totals[MOST_ROTATED_ROWS][VECTORS];
    int64_t streams = divide_up(p->columns, p->apart);
    if (p->rows > FEW_ROWS) {
        for (int64_t i = 0; i < streams; i++) {
            memset(totals, 0, (size_t)round_up(p->rows, TILE_ROWS) * sizeof *totals);
            multiply_many(bits, p, p->panel + i * stream_bytes(p), totals);
            store_totals(p, i * p->apart, totals);
        }
        return;
    }
    memset(totals, 0, sizeof *totals * MOST_STREAMS * FEW_ROWS);
    if (p->rows == 1)
        multiply_few(bits, 1, p, totals);
    else if (p->rows == 2)
        multiply_few(bits, 2, p, totals);
    else
        multiply_few(bits, FEW_ROWS, p, totals);
    for (int64_t i = 0; i < streams; i++)
        store_totals(p, i * p->apart, totals + i * FEW_ROWS);
}

static void multiply(const RotatedProduct *p) {
    assert(p->rows > 0 && p->rows <= MOST_ROTATED_ROWS && p->columns <= MOST_STREAMS * p->apart);
    if (p->bits == 4)
        multiply_as(4, p);
    else if (p->bits == 6)
        multiply_as(6, p);
    else
        multiply_as(8, p);
}

const RotatedKernels ISA_NAME(rotated_kernels) = {rotate, round_group, multiply};
