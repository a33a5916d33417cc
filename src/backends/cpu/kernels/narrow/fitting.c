/* Each lane is a row of the panel. */
#include "backends/cpu/kernels/narrow/fitting.h"

#include "backends/cpu/kernels/elementwise/halves.h"
#include "backends/cpu/kernels/vec_doubles.h"

enum { BLOCK = ROTATED_BLOCK, MULTIPLIERS = 16, TRIED = 4 /* at once */ };

#define EACH_TRIED UNROLL for (int c = 0; c < TRIED; c++)

typedef struct BlockFit {
    const Vec *weights, *targets;
    const float *feedback; /* from the block's own corner */
    int64_t stride;
    Vec least, most; /* of a code, less its zero */
} BlockFit;

/* Rounds the block on TRIED grids. `codes` are those of the first. */
static void try_steps(const BlockFit *b, const Vec *steps, Vec *losses, Vec *codes) {
    Vec errors[BLOCK][TRIED], inverses[TRIED], sums[TRIED] = {0};
    EACH_TRIED inverses[c] = vec_select(steps[c] == 0, steps[c], 1 / steps[c]);
    for (int j = BLOCK - 1; j >= 0; j--) {
        Vec targets[TRIED];
        EACH_TRIED targets[c] = b->targets[j];
        for (int i = BLOCK - 1; b->feedback && i > j; i--) {
            Vec share = vec_splat(b->feedback[i * b->stride + j]);
            EACH_TRIED targets[c] = vec_fma(errors[i][c], share, targets[c]);
        }
        EACH_TRIED {
            Vec code = vec_round(vec_clamp(targets[c] * inverses[c], b->least, b->most));
            Vec rounded = code * steps[c], miss = targets[c] - rounded;
            errors[j][c] = b->weights[j] - rounded;
            sums[c] = vec_fma(miss, miss, sums[c]);
            if (c == 0)
                codes[j] = code;
        }
    }
    EACH_TRIED losses[c] = sums[c];
}

/* Gives the best multiplier's own code, and leaves the multiplier in `step`. */
static VecInt fit_block(const BlockFit *b, Vec *step, Vec *codes) {
    Vec least = vec_splat(INFINITY), best = {0}, steps[TRIED], losses[TRIED];
    *step = vec_splat((float)rotated_multiplier(0));
    for (unsigned first = 0; first < MULTIPLIERS; first += TRIED) {
        EACH_TRIED steps[c] = vec_splat((float)rotated_multiplier(first + c));
        try_steps(b, steps, losses, codes);
        EACH_TRIED {
            VecInt wins = losses[c] < least;
            least = vec_select(wins, losses[c], least);
            best = vec_select(wins, vec_splat((float)(first + c)), best);
            *step = vec_select(wins, steps[c], *step);
        }
    }
    EACH_TRIED steps[c] = *step;
    try_steps(b, steps, losses, codes);
    return vec_to_int(best);
}

static void pack_block(uint8_t *to, const Vec *codes, int64_t bits) {
    VecBits words[8] = {0};
    for (int k = 0; k < BLOCK; k++) {
        VecBits code = (VecBits)(vec_to_int(codes[k]) + rotated_zero(bits));
        int quad = k / 4, byte = k % 4 * 8;
        words[quad / 2] |= (code & 15) << (byte + quad % 2 * 4);
        if (bits == 6)
            words[4 + quad / 4] |= code >> 4 << (byte + quad % 4 * 2);
        else
            words[4 + quad / 2] |= code >> 4 << (byte + quad % 2 * 4);
    }
    for (int64_t i = 0; i < bits; i++)
        ints_store(to + i * 4 * ROTATED_PANEL, (VecInt)words[i]);
}

static void load_columns(Vec *to, const float *from, int64_t stride, int64_t length) {
    for (int64_t k = 0; k < length; k += LANES) {
        UNROLL for (int i = 0; i < LANES; i++) to[k + i] = vec_load(from + i * stride + k);
        vec_transpose(to + k);
    }
}

/* It works in units of the group's scale, so that no square overflows. */
static void fit_rows(const GroupFit *g, int64_t row) {
    Vec weights[ROTATED_GROUP], targets[ROTATED_GROUP], peak = {0};
    load_columns(weights, g->weights + row * g->weights_stride, g->weights_stride, g->length);
    load_columns(targets, g->targets + row * g->targets_stride, g->targets_stride, g->length);
    for (int64_t k = 0; k < g->length; k++)
        peak = vec_max(vec_abs(targets[k]), peak);
    /* The largest multiplier reaches the peak from either side, but 4 bits do better to clip. */
    float zero = (float)rotated_zero(g->bits), most = (float)((1 << g->bits) - 1) - zero;
    Vec scale = vec_round_bf16(peak / (15 * (g->bits == 4 ? zero : most)));
    scale = vec_select(scale < 0x1p-120F, (Vec){0}, scale);
    Vec inverse = vec_select(scale == 0, scale, 1 / scale);
    for (int64_t k = 0; k < g->length; k++) {
        weights[k] *= inverse;
        targets[k] *= inverse;
    }
    VecBits multipliers = {0};
    for (int64_t first = g->length - BLOCK; first >= 0; first -= BLOCK) {
        const float *feedback = g->feedback ? g->feedback + first * g->feedback_stride : NULL;
        BlockFit b = {weights + first,    targets + first,  feedback ? feedback + first : NULL,
                      g->feedback_stride, vec_splat(-zero), vec_splat(most)};
        Vec step, codes[BLOCK];
        multipliers |= (VecBits)fit_block(&b, &step, codes) << (int)(first / BLOCK * 4);
        pack_block(g->to + ROTATED_HEADER_BYTES + first / BLOCK * rotated_block_bytes(g->bits) +
                       4 * row,
                   codes, g->bits);
        for (int i = 0; i < BLOCK; i++)
            weights[first + i] -= codes[i] * step;
        for (int64_t j = 0; feedback && j < first; j += 8) {
            Vec sums[8];
            UNROLL for (int c = 0; c < 8; c++) sums[c] = targets[j + c];
            for (int64_t i = 0; i < BLOCK; i++) {
                UNROLL for (int c = 0; c < 8; c++) sums[c] =
                    vec_fma(weights[first + i], vec_splat(feedback[i * g->feedback_stride + j + c]),
                            sums[c]);
            }
            UNROLL for (int c = 0; c < 8; c++) targets[j + c] = sums[c];
        }
    }
    vec_store_bf16((uint16_t *)g->to + row, scale);
    ints_store(g->to + ROTATED_SCALE_BYTES + 4 * row, (VecInt)multipliers);
    for (int64_t k = 0; g->feedback && k < g->length; k += LANES) {
        UNROLL for (int i = 0; i < LANES; i++) weights[k + i] *= scale;
        vec_transpose(weights + k);
        UNROLL for (int i = 0; i < LANES; i++)
            vec_store(g->weights + (row + i) * g->weights_stride + k, weights[k + i]);
    }
}

static void fit(const GroupFit *group) {
    assert(group->length <= ROTATED_GROUP && group->length % BLOCK == 0);
    for (int64_t row = 0; row < ROTATED_PANEL; row += LANES)
        fit_rows(group, row);
}

static void add_scaled(float *to, const float *from, float factor, int64_t count) {
    assert(are_apart(to, from, count * 4));
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t part = min_int(LANES, count - i);
        vec_store_part(
            to + i,
            vec_fma(vec_load_some(from + i, part), vec_splat(factor), vec_load_some(to + i, part)),
            part);
    }
}

static void add_squares(double *sums, float *peaks, const float *x, int64_t count) {
    assert(count >= 0);
    EACH_DOUBLES(count, {
        Doubles wide = doubles_from_half(vec_load_part(x + i, left), 0);
        doubles_store_some(sums + i, wide * wide + doubles_load_some(sums + i, left), left);
    });
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t part = min_int(LANES, count - i);
        vec_store_part(peaks + i,
                       vec_max(vec_abs(vec_load_some(x + i, part)), vec_load_some(peaks + i, part)),
                       part);
    }
}

const FittingKernels ISA_NAME(fitting_kernels) = {fit, add_scaled, add_squares};
