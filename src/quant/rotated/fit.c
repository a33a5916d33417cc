/* Rounds a matrix, a strip of rows at a time. */
#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/narrow/fitting.h"
#include "backends/cpu/kernels/narrow/rotated.h"
#include "quant/rotated/covariance.h"

enum { GROUP = ROTATED_GROUP, STRIP = 6 * ROTATED_PANEL };

void read_weights(const WeightPlan *plan, const FloatMatrices *w, int64_t matrix, int64_t row,
                  float *to, void *room) {
    size_t size = rush_dtype_size(w->dtype);
    int64_t first = matrix * w->columns * w->depth + row * (w->transposed ? 1 : w->depth);
    const void *from = (const char *)w->data + (size_t)first * size;
    if (w->transposed) {
        view_copy(room, &(View){.strides = {1}}, from, &(View){.strides = {w->columns}}, &w->depth,
                  1, size);
        from = room;
    }
    cast_find(plan->isa, w->dtype, RUSH_F32)(to, &from, w->depth);
}

typedef struct MatrixFit {
    const WeightPlan *plan;
    const PlannedMatrix *matrix;
    float *inverses; /* of the gains */
    int64_t stride;  /* of a strip's rows */
    float *rooms;    /* for each thread: a strip, a group of its targets, and a row */
} MatrixFit;

static int64_t room_floats(const MatrixFit *f) {
    return STRIP * (f->stride + GROUP) + f->stride;
}

static void load_strip(const MatrixFit *f, float *strip, int64_t matrix, int64_t first,
                       int64_t rows) {
    const FloatMatrices *w = &f->matrix->weights;
    for (int64_t i = 0; i < rows; i++) {
        float *restrict row = strip + i * f->stride;
        int64_t filled = first + i < w->columns ? w->depth : 0;
        if (filled)
            read_weights(f->plan, w, matrix, first + i, row, strip + STRIP * (f->stride + GROUP));
        memset(row + filled, 0, (size_t)(f->stride - filled) * sizeof *row);
        for (int64_t k = 0; k < filled; k++)
            row[k] *= f->inverses[k];
        for (int64_t k = 0; k < filled; k += GROUP)
            ISA_SELECT(rotated_kernels, f->plan->isa)->rotate(row + k, rotated_length(w->depth, k));
    }
}

/* The later groups of the strip hold their errors. */
static void find_targets(const MatrixFit *f, float *targets, const float *strip, int64_t rows,
                         int64_t group) {
    const Covariance *c = f->matrix->family->covariance;
    int64_t length = group_length(c->depth, group);
    for (int64_t i = 0; i < rows; i++)
        memcpy(targets + i * GROUP, strip + i * f->stride + group * GROUP,
               (size_t)length * sizeof *strip);
    for (int64_t later = group + 1; later < c->groups; later++)
        multiply_tiles(f->plan->isa, (TileProduct){targets, strip + later * GROUP,
                                                   covariance_tile(c, later, group), rows, length,
                                                   group_length(c->depth, later), GROUP, f->stride,
                                                   c->side, false, true});
}

static void fit_strip(void *user, size_t index, int thread) {
    const MatrixFit *f = user;
    const PlannedMatrix *m = f->matrix;
    const FloatMatrices *w = &m->weights;
    const Covariance *c = m->stacked ? NULL : m->family->covariance;
    int64_t strips = divide_up(w->columns, STRIP), padded = round_up(w->columns, ROTATED_PANEL);
    int64_t matrix = (int64_t)index / strips, first = (int64_t)index % strips * STRIP;
    int64_t rows = min_int(STRIP, padded - first), panel_bytes = rotated_bytes(m->bits, w->depth);
    float *strip = f->rooms + thread * room_floats(f), *targets = strip + STRIP * f->stride;
    uint8_t *codes = m->codes + (matrix * padded + first) / ROTATED_PANEL * panel_bytes;
    load_strip(f, strip, matrix, first, rows);
    for (int64_t group = divide_up(w->depth, GROUP) - 1; group >= 0; group--) {
        if (c)
            find_targets(f, targets, strip, rows, group);
        for (int64_t row = 0; row < rows; row += ROTATED_PANEL) {
            float *weights = strip + row * f->stride + group * GROUP;
            ISA_SELECT(fitting_kernels, f->plan->isa)
                ->fit(&(GroupFit){codes + row / ROTATED_PANEL * panel_bytes +
                                      rotated_bytes(m->bits, group * GROUP),
                                  m->bits, group_length(w->depth, group), weights,
                                  c ? targets + row * GROUP : weights, f->stride,
                                  c ? GROUP : f->stride,
                                  c ? covariance_tile(c, group, group) : NULL, c ? c->side : 0});
        }
    }
}

static Status fit_matrices(MatrixFit *f, const Family *family, Arena *arena) {
    if (!f->inverses || !f->rooms)
        return out_of_memory();
    for (int64_t k = 0; k < family->depth; k++)
        f->inverses[k] = family->gains[k] != 0 ? 1 / family->gains[k] : 0;
    for (size_t i = 0; i < family->matrix_count; i++) {
        PlannedMatrix *m = family->matrices[i];
        const FloatMatrices *w = &m->weights;
        int64_t panels = w->count * divide_up(w->columns, ROTATED_PANEL);
        if (!(m->codes = arena_data(arena, (size_t)(panels * rotated_bytes(m->bits, w->depth)))))
            return out_of_memory();
        f->matrix = m;
        pool_run(f->plan->pool, (size_t)(w->count * divide_up(w->columns, STRIP)), fit_strip, f);
        page_out_weights(f->plan, w);
    }
    return NULL;
}

Status fit_family(const WeightPlan *plan, const Family *family, Arena *arena) {
    Arena temporary = {0};
    /* Rows that lay a power of two apart would share their places in the cache. */
    MatrixFit f = {plan, .stride = round_up(family->depth, ROTATED_BLOCK) + ROTATED_PANEL};
    f.inverses = ARENA_NEW(&temporary, float, (size_t)family->depth);
    f.rooms = arena_data(&temporary,
                         (size_t)(room_floats(&f) * pool_threads(plan->pool)) * sizeof(float));
    Status status = fit_matrices(&f, family, arena);
    arena_release(&temporary);
    return status;
}
