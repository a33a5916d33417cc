/* With the covariance as L D L', errors e in a row of weights cost the sum over j of
 * D[j] (e[j] + the sum over i > j of L[i][j] e[i])^2. So each weight, from the last to the first,
 * is rounded towards what cancels its term. */
#include "quant/rotated/covariance.h"

#include "backends/cpu/kernels/float/gemm.h"
#include "backends/cpu/kernels/narrow/fitting.h"
#include "backends/cpu/kernels/narrow/rotated.h"
#include "backends/cpu/lower/float/product.h"

#include <math.h>

enum { GROUP = ROTATED_GROUP, PENDING = ROTATED_GROUP };

void multiply_tiles(Isa isa, TileProduct p) {
    GemmShape shape = {.rows = {1, {p.rows}, {p.a_stride}},
                       .format = F32_STRIDED,
                       .depth_stride = p.transposes_b ? 1 : p.b_stride,
                       .column_stride = p.transposes_b ? p.b_stride : 1,
                       .c_stride = p.c_stride,
                       .block_rows = GROUP,
                       .block_depth = GROUP,
                       .block_columns = GROUP};
    gemm_set_depth(&shape, p.depth);
    _Alignas(MEMORY_ALIGNMENT) float panel[2 * PANEL * GROUP];
    ISA_SELECT(gemm_kernels, isa)
        ->multiply(&(Gemm){
            &shape, 0, p.rows, p.columns, p.a, p.b, p.c, {.residual = p.adds ? p.c : NULL}, panel});
}

/* ---- Counting ---- */

static Covariance sized(int64_t depth) {
    return (Covariance){
        .depth = depth, .groups = divide_up(depth, GROUP), .side = group_length(depth, 0)};
}

static size_t tile_floats(const Covariance *c) {
    return (size_t)(c->groups * (c->groups + 1) / 2 * c->side * c->side);
}

static size_t pending_floats(const Covariance *c) {
    return (size_t)(c->groups * c->side * PENDING);
}

size_t covariance_bytes(int64_t depth) {
    Covariance c = sized(depth);
    return (tile_floats(&c) + pending_floats(&c)) * sizeof(float);
}

Covariance *covariance_create(const WeightPlan *plan, Arena *arena, int64_t depth) {
    Covariance c = sized(depth);
    c.plan = plan;
    c.tiles = ARENA_NEW(arena, float, tile_floats(&c));
    c.pending = ARENA_NEW(arena, float, pending_floats(&c));
    return c.tiles && c.pending ? arena_copy(arena, &c, sizeof c) : NULL;
}

/* The longest rows of tiles go first. */
static void count_tiles(void *user, size_t index, int thread) {
    (void)thread;
    const Covariance *c = user;
    int64_t down = c->groups - 1 - (int64_t)index;
    for (int64_t across = 0; across <= down; across++)
        multiply_tiles(c->plan->isa,
                       (TileProduct){covariance_tile(c, down, across),
                                     c->pending + down * GROUP * PENDING,
                                     c->pending + across * GROUP * PENDING,
                                     group_length(c->depth, down), group_length(c->depth, across),
                                     c->pending_rows, c->side, PENDING, PENDING, true, true});
}

static void count_pending(Covariance *c) {
    if (c->pending_rows)
        pool_run(c->plan->pool, (size_t)c->groups, count_tiles, c);
    c->rows += c->pending_rows;
    c->pending_rows = 0;
}

void covariance_add(Covariance *c, const float *rows, int64_t count) {
    while (count > 0) {
        int64_t shape[] = {min_int(count, PENDING - c->pending_rows), c->depth};
        View from = view_row_major(shape, 2), to = {.strides = {1, PENDING}};
        view_copy(c->pending + c->pending_rows, &to, rows, &from, shape, 2, sizeof *rows);
        rows += shape[0] * c->depth;
        count -= shape[0];
        if ((c->pending_rows += shape[0]) == PENDING)
            count_pending(c);
    }
}

/* ---- Factoring ---- */

typedef struct TileFactoring {
    const Covariance *c;
    const float *gains;
    double unit;    /* the gains are multiplied by it */
    int64_t across; /* the column of tiles that is being eliminated */
    float *inverse; /* of its top one */
    float *rooms;   /* a tile for each thread */
} TileFactoring;

static float *diagonal(const Covariance *c, int64_t k) {
    return covariance_tile(c, k / GROUP, k / GROUP) + k % GROUP * (c->side + 1);
}

static void transpose_tile(float *to, const float *from, int64_t side) {
    View straight = {.strides = {side, 1}}, crossed = {.strides = {1, side}};
    view_copy(to, &straight, from, &crossed, (int64_t[]){side, side}, 2, sizeof *to);
}

/* Multiplies each row by the gains of a group, rotates it, and transposes the tile. */
static void rotate_rows(const TileFactoring *f, float *to, float *from, int64_t group) {
    const Covariance *c = f->c;
    float gains[GROUP] = {0};
    for (int64_t k = 0; k < min_int(GROUP, c->depth - group * GROUP); k++)
        gains[k] = (float)(f->gains[group * GROUP + k] * f->unit);
    for (float *row = from; row < from + c->side * c->side; row += c->side) {
        for (int64_t k = 0; k < c->side; k++)
            row[k] *= gains[k];
        ISA_SELECT(rotated_kernels, c->plan->isa)->rotate(row, group_length(c->depth, group));
    }
    transpose_tile(to, from, c->side);
}

static void rotate_tiles(void *user, size_t index, int thread) {
    const TileFactoring *f = user;
    float *room = f->rooms + thread * f->c->side * f->c->side;
    int64_t down = f->c->groups - 1 - (int64_t)index;
    for (int64_t across = 0; across <= down; across++) {
        rotate_rows(f, room, covariance_tile(f->c, down, across), across);
        rotate_rows(f, covariance_tile(f->c, down, across), room, down);
    }
}

/* Cholesky's factor of the top tile, and its inverse. False if a pivot is not positive. */
static bool factor_top(const TileFactoring *f) {
    const Covariance *c = f->c;
    const FittingKernels *kernels = ISA_SELECT(fitting_kernels, c->plan->isa);
    int64_t side = c->side, length = group_length(c->depth, f->across);
    float *top = covariance_tile(c, f->across, f->across), *upper = f->rooms;
    memcpy(upper, top, (size_t)(side * side) * sizeof *top);
    memset(f->inverse, 0, (size_t)(side * side) * sizeof *top);
    for (int64_t j = 0; j < length; j++) {
        float *row = upper + j * side, *inverse = f->inverse + j * side;
        if (!(row[j] > 0 && isfinite(row[j])))
            return false;
        float factor = 1 / sqrtf(row[j]);
        inverse[j] = 1;
        for (int64_t k = 0; k < length; k++) {
            row[k] = k < j ? 0 : row[k] * factor;
            inverse[k] *= factor;
        }
        for (int64_t i = j + 1; i < length; i++) {
            kernels->add_scaled(upper + i * side + i, row + i, -row[i], length - i);
            kernels->add_scaled(f->inverse + i * side, inverse, -row[i], j + 1);
        }
    }
    transpose_tile(top, upper, side);
    return true;
}

static void solve_tile(void *user, size_t index, int thread) {
    const TileFactoring *f = user;
    int64_t side = f->c->side, down = f->across + 1 + (int64_t)index;
    float *tile = covariance_tile(f->c, down, f->across), *room = f->rooms + thread * side * side;
    memcpy(room, tile, (size_t)(side * side) * sizeof *tile);
    multiply_tiles(f->c->plan->isa,
                   (TileProduct){tile, room, f->inverse, group_length(f->c->depth, down), side,
                                 side, side, side, side, true, false});
}

static void update_tiles(void *user, size_t index, int thread) {
    const TileFactoring *f = user;
    const Covariance *c = f->c;
    int64_t side = c->side, down = c->groups - 1 - (int64_t)index;
    const float *tile = covariance_tile(c, down, f->across);
    float *negated = f->rooms + thread * side * side;
    for (int64_t i = 0; i < side * side; i++)
        negated[i] = -tile[i];
    for (int64_t k = f->across + 1; k <= down; k++)
        multiply_tiles(c->plan->isa,
                       (TileProduct){covariance_tile(c, down, k), negated,
                                     covariance_tile(c, k, f->across), group_length(c->depth, down),
                                     group_length(c->depth, k), side, side, side, side, true,
                                     true});
}

/* Makes the diagonal of a finished column of tiles 1, and gives the sum of its part of D. */
static double normalize_column(const TileFactoring *f) {
    const Covariance *c = f->c;
    float factors[GROUP] = {0};
    double sum = 0;
    for (int64_t k = 0; k < group_length(c->depth, f->across); k++) {
        float root = *diagonal(c, f->across * GROUP + k);
        sum += (double)root * root;
        factors[k] = 1 / root;
    }
    for (int64_t down = f->across; down < c->groups; down++) {
        float *tile = covariance_tile(c, down, f->across);
        for (int64_t i = 0; i < c->side; i++)
            for (int64_t k = 0; k < c->side; k++)
                tile[i * c->side + k] *= factors[k];
    }
    return sum;
}

static bool factor_tiles(TileFactoring *f, double *pivots) {
    for (f->across = 0; f->across < f->c->groups; f->across++) {
        if (!factor_top(f))
            return false;
        size_t below = (size_t)(f->c->groups - 1 - f->across);
        pool_run(f->c->plan->pool, below, solve_tile, f);
        pool_run(f->c->plan->pool, below, update_tiles, f);
        *pivots += normalize_column(f);
    }
    return true;
}

/* Other inputs are not tied together quite as the samples are, so the diagonal is raised: by a
 * share of itself that is larger for few samples, and by a share of its median. */
static Status factor(Family *family, Arena *arena, bool *usable) {
    Covariance *c = family->covariance;
    int64_t depth = c->depth, padded = round_up(depth, ROTATED_BLOCK);
    size_t tile = (size_t)(c->side * c->side);
    double *energies = ARENA_NEW(arena, double, 2 * (size_t)depth);
    TileFactoring f = {c, family->gains, .inverse = ARENA_NEW(arena, float, tile),
                       ARENA_NEW(arena, float, tile *(size_t)pool_threads(c->plan->pool))};
    if (!energies || !f.inverse || !f.rooms)
        return out_of_memory();
    for (int64_t k = 0; k < depth; k++)
        energies[k] = *diagonal(c, k);
    TRY(learn_gains(family, energies, c->rows, usable));
    if (!*usable)
        return NULL;
    double damping = 0.3 + 0.5 * (double)depth / (double)c->rows, largest = 0, trace = 0,
           pivots = 0;
    for (int64_t k = 0; k < depth; k++) {
        *diagonal(c, k) = (float)(energies[k] * (1 + damping));
        energies[k] *= (double)family->gains[k] * family->gains[k];
        largest = fmax(largest, energies[k]);
    }
    f.unit = 1 / sqrt(largest);
    pool_run(c->plan->pool, (size_t)c->groups, rotate_tiles, &f);
    double floor = 0.1 * positive_median(energies, depth, energies + depth) / largest + 1e-5;
    for (int64_t k = 0; k < padded; k++)
        trace += *diagonal(c, k) += (float)floor;
    *usable = factor_tiles(&f, &pivots);
    c->share_left = pivots / trace;
    return NULL;
}

Status covariance_factor(Family *family) {
    count_pending(family->covariance);
    Arena arena = {0};
    bool usable = false;
    Status status = family->covariance->rows ? factor(family, &arena, &usable) : NULL;
    arena_release(&arena);
    if (!usable)
        family->covariance = NULL;
    return status;
}
