/* The inner loops of the matrix product, for the kernels that are built on it. */
#pragma once

#include "backends/cpu/kernels/float/finish.h"
#include "backends/cpu/kernels/float/lanes.h"
#include "backends/cpu/kernels/float/widen.h"

#ifdef __aarch64__
#include "backends/cpu/kernels/neon/ordered.h"
#endif

/* A tile of sums fills the registers that a row of the panel and a broadcast leave free. */
#if LANES == 16 /* rows are limited by the registers for their addresses, so tiles are wide */
#define TILE_ROWS 8
#elif LANES == 4 && !defined __aarch64__ && !defined __wasm__
#define TILE_ROWS 3
#else
#define TILE_ROWS 6
#endif
enum { SWEEP_COLUMNS = LANES == 16 ? 2 * PANEL : PANEL };

/* Some rows times one panel or two, over a stretch of their depth. */
typedef struct Sweep {
    const float *const *rows;
    int64_t row_count, columns; /* at most SWEEP_COLUMNS */
    const int64_t *run_offsets; /* from the run in which the stretch begins */
    int64_t run_length, skip;   /* it begins `skip` into that run */
    int64_t depth;
    const float *panel;
    int64_t panel_stride; /* to the second panel, if the columns reach it */
    float *c;
    int64_t c_stride;
    bool resumes;                /* the sums are added to `c`, which has the bias already */
    Finish finish;               /* its functions are left to the caller */
    uintptr_t ahead, ahead_step; /* where to prefetch meanwhile: see sweep_pace */
    uintptr_t ahead_stride;      /* from there to the second panel */
} Sweep;

void ISA_NAME(gemm_sweep)(const Sweep *sweep);

/* The stretch where it lies, if it is of floats, or else widened into `room`. */
static inline const float *floats_of(const PanelStretch *stretch, float *room,
                                     int64_t *panel_stride) {
    bool in_place = stretch->format == F32_PANELS;
    *panel_stride = in_place ? stretch->panel_stride : stretch->depth * PANEL;
    if (!in_place)
        ISA_NAME(widen_kernels).panels(room, stretch);
    return in_place ? stretch->weights : room;
}

/* The ahead_step that spreads the prefetching of `weights` evenly over a sweep, as far as it can.
 */
static inline uintptr_t sweep_pace(int64_t row_count, int64_t depth, int64_t weights,
                                   WeightFormat format) {
    int64_t prefetches = max_int(divide_up(row_count, TILE_ROWS) * (depth / 4), 1);
    return min_int(divide_up(weights * weight_formats[format].size, prefetches), MEMORY_ALIGNMENT);
}

/* Adds the residual to a sum, clamps it, and stores `count` lanes at to[at]. */
INLINE void finish_store(const Finish *finish, float *to, int64_t at, Vec sum, int64_t count) {
    if (finish->residual)
        sum += load_lanes(finish->residual + at, count);
    if (finish->clamps)
        sum = vec_clamp(sum, vec_splat(finish->low), vec_splat(finish->high));
    store_lanes(to + at, sum, count);
}

/* Applies the functions to rows that are stored. */
static inline void finish_rows(const Finish *finish, float *c, int64_t stride, int64_t rows,
                               int64_t columns) {
    if (!finish->functions[0])
        return;
    if (stride == columns)
        finish_functions(finish, c, rows * columns);
    else
        for (int64_t row = 0; row < rows; row++)
            finish_functions(finish, c + row * stride, columns);
}
