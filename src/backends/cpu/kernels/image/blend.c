#include "backends/cpu/kernels/image/blend.h"

#include "backends/cpu/kernels/vec_math.h"

enum { STRIP = 4, STRIP_FLOATS = STRIP * LANES, VEC_BYTES = 4 * LANES };

/* `vectors` of one output, with `part` lanes each. Its taps are `count` from `first`. */
INLINE void blend_strip(float *to, const float *x, const Blend *b, int64_t first, int64_t count,
                        int vectors, int64_t part) {
    Vec sums[STRIP];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_splat(-0.0F); /* which adds nothing */
    _Pragma("GCC unroll 2") for (int64_t t = first; t < first + count; t++) {
        const float *from = x + b->offsets[t];
        Vec weight = vec_splat(b->weights[t].real);
        UNROLL for (int64_t v = 0; v < vectors; v++) sums[v] =
            vec_fma(part == LANES ? vec_load(from + v * LANES) : vec_load_part(from, part), weight,
                    sums[v]);
    }
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        if (part == LANES)
            vec_store(to + v * LANES, sums[v]);
        else
            vec_store_part(to, sums[v], part);
    }
}

/* `even` is the number of taps that every output has, or 0 if that is not known. */
INLINE void blend_pixels(float *to, const float *x, int64_t channels, Blend b, int even) {
    for (int64_t i = 0; i < b.outputs; i++, to += channels) {
        int64_t first = b.starts[i], count = even ? even : b.starts[i + 1] - first, c = 0;
        for (; c + STRIP_FLOATS <= channels; c += STRIP_FLOATS)
            blend_strip(to + c, x + c, &b, first, count, STRIP, LANES);
        for (; c + LANES <= channels; c += LANES)
            blend_strip(to + c, x + c, &b, first, count, 1, LANES);
        if (c < channels)
            blend_strip(to + c, x + c, &b, first, count, 1, (channels - c) % LANES);
    }
}

static void pixels(float *to, const float *x, int64_t channels, const Blend *b) {
    assert(channels >= 0 && b->fewest <= b->most);
    if (b->fewest == 1 && b->most == 1)
        blend_pixels(to, x, channels, *b, 1);
    else if (b->fewest == 2 && b->most == 2)
        blend_pixels(to, x, channels, *b, 2);
    else
        blend_pixels(to, x, channels, *b, 0);
}

/* Not inlined, since it is long and has four callers. */
__attribute__((noinline)) static void transpose_square(Vec *square) {
    Vec rows[LANES];
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = square[i];
    vec_transpose(rows);
    UNROLL for (int i = 0; i < LANES; i++) square[i] = rows[i];
}

static void bundle(const Bundle *u, const Blend *b) {
    assert(u->count > 0 && u->count <= LANES && is_aligned(u->scratch));
    Vec *columns = u->scratch;
    for (int64_t at = 0; at < u->length; at += LANES) {
        int64_t part = min_int(LANES, u->length - at);
        for (int i = 0; i < LANES; i++)
            columns[at + i] = vec_load_some((const float *)u->lines[i] + at, part);
        transpose_square(columns + at);
    }
    const int64_t *starts = b->starts, *offsets = b->offsets;
    const BlendWeight *weights = b->weights;
    Vec square[LANES] = {0};
    for (int64_t at = 0; at < b->outputs; at += LANES) {
        int64_t part = min_int(LANES, b->outputs - at);
        for (int64_t i = 0, t = starts[at]; i < part; i++) {
            Vec sum = vec_splat(-0.0F);
            for (int64_t end = starts[at + i + 1]; t < end; t++)
                sum = vec_fma(columns[offsets[t]], vec_splat(weights[t].real), sum);
            square[i] = sum;
        }
        transpose_square(square);
        float *to = (float *)u->to + at;
        for (int64_t i = 0; i < u->count; i++, to += b->outputs) {
            if (part == LANES)
                vec_store(to, square[i]);
            else
                vec_store_part(to, square[i], part);
        }
    }
}

/* ---- Bytes, four to a lane ---- */

INLINE VecBits load_bytes(const uint8_t *from, int64_t count) {
    if (count >= VEC_BYTES)
        return (VecBits)ints_load(from);
    VecBits some = {0};
    memcpy(&some, from, (size_t)count);
    return some;
}

INLINE void store_bytes(uint8_t *to, VecBits bytes, int64_t count) {
    if (count >= VEC_BYTES) {
        ints_store(to, (VecInt)bytes);
        return;
    }
    VecBits some = bytes;
    memcpy(to, &some, (size_t)count);
}

INLINE VecBits round_to_byte(VecBits sum, int bits) {
    VecInt whole = (VecInt)(sum + (1U << bits >> 1)) >> bits;
    return (VecBits)((whole & ~(whole >> 31)) | (UINT8_MAX - whole) >> 31) & UINT8_MAX;
}

static void byte_pixels(uint8_t *to, const uint8_t *x, int64_t channels, const Blend *b) {
    assert(channels >= 0 && b->bits >= 0 && b->bits < 31);
    for (int64_t i = 0; i < b->outputs; i++, to += channels)
        for (int64_t next = 0; next < channels; next += VEC_BYTES) {
            /* The last vector overlaps the one before it. */
            int64_t c = max_int(min_int(next, channels - VEC_BYTES), 0);
            VecBits sums[4] = {0}, result = {0};
            for (int64_t t = b->starts[i]; t < b->starts[i + 1]; t++) {
                VecBits bytes = load_bytes(x + b->offsets[t] + c, channels);
                UNROLL for (int k = 0; k < 4; k++) sums[k] +=
                    (bytes >> 8 * k & UINT8_MAX) * (uint32_t)b->weights[t].fixed;
            }
            UNROLL for (int k = 0; k < 4; k++) result |= round_to_byte(sums[k], b->bits) << 8 * k;
            store_bytes(to + c, result, channels);
        }
}

static void byte_bundle(const Bundle *u, const Blend *b) {
    assert(u->count > 0 && u->count <= LANES && is_aligned(u->scratch));
    VecBits *columns = u->scratch;
    Vec square[LANES];
    for (int64_t at = 0; at < u->length; at += VEC_BYTES) {
        for (int i = 0; i < LANES; i++)
            square[i] = (Vec)load_bytes((const uint8_t *)u->lines[i] + at, u->length - at);
        transpose_square(square);
        for (int64_t i = 0; i < LANES; i++)
            UNROLL for (int k = 0; k < 4; k++) columns[at + 4 * i + k] =
                (VecBits)square[i] >> 8 * k & UINT8_MAX;
    }
    const int64_t *starts = b->starts, *offsets = b->offsets;
    const BlendWeight *weights = b->weights;
    for (int64_t at = 0; at < b->outputs; at += VEC_BYTES) {
        int64_t part = min_int(VEC_BYTES, b->outputs - at);
        memset(square, 0, sizeof square);
        for (int64_t i = 0, t = starts[at]; i < part; i++) {
            VecBits sum = {0};
            for (int64_t end = starts[at + i + 1]; t < end; t++)
                sum += columns[offsets[t]] * (uint32_t)weights[t].fixed;
            square[i / 4] =
                (Vec)((VecBits)square[i / 4] | round_to_byte(sum, b->bits) << (int)(i % 4 * 8));
        }
        transpose_square(square);
        for (int64_t i = 0; i < u->count; i++)
            store_bytes((uint8_t *)u->to + i * b->outputs + at, (VecBits)square[i], part);
    }
}

const BlendKernels ISA_NAME(blend_kernels) = {LANES, pixels, bundle, byte_pixels, byte_bundle};
