/* Reductions, which read their operand where it lies. A line is the elements of one result, and is
 * made of runs along the nearest of the reduced axes. float32 has kernels of its own for the usual
 * layouts, and all else is widened to totals a little at a time. */
#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/lower/lowerings.h"
#include "backends/cpu/lower/reduce/totals.h"
#include "backends/cpu/lower/rows.h"

#include <math.h>

enum {
    WINDOW_STRIP = 64,    /* the channels in a unit of RowKernels.fold_window */
    UNIT_ELEMENTS = 4096, /* a unit has lines enough for about this many */
    /* Fewer lines than this are cut into pieces, for threads to share. */
    FEW_LINES = 16,
    PIECE = 1 << 16,
};

typedef struct Reduce {
    const RowKernels *rows;
    const Totaler *totaler, *squarer; /* the second is NULL unless the terms are squares */
    TotalLoad load;
    TotalStore store;
    Dtype from, to;
    Fold fold;         /* FOLD_COUNT unless the float32 kernels apply */
    RowFunction widen; /* likewise, from 16 bits, and then to fold as this says */
    Fold widened_fold;
    TotalKind kind;
    bool real, mean, position;
    Tiling lines;
    Strided in, out;
    int64_t in_step, out_step; /* between a tile's lines */
    Loop line;
    int64_t strides[MAX_RANK], length, run, stride; /* of a line, and then of a run */
    int64_t pieces;
    Ref partials; /* a total for each piece of each line */
} Reduce;

typedef struct ReduceScratch {
    Total terms[TOTAL_CHUNK], totals[TOTAL_STRIP], positions[TOTAL_STRIP];
    float floats[TOTAL_CHUNK];
} ReduceScratch;

static int64_t run_offset(const Reduce *r, int64_t run) {
    return run ? loop_offset(&r->line, r->line.rank - 1, r->strides, run) : 0;
}

static void load_terms(const Reduce *r, Total *terms, const void *x, int64_t stride,
                       int64_t count) {
    r->load(terms, x, stride, count);
    if (r->squarer)
        r->squarer->merge(terms, terms, count);
}

static void store_tile(const Reduce *r, const Worker *w, const Tile *tile, Total *results) {
    for (int64_t i = 0; r->mean && i < tile->columns; i++)
        results[i].real /= (double)r->length;
    r->store(element_at(w, r->out.at, r->to, tile_offset(&r->lines, tile, r->out.strides)),
             r->out_step, results, tile->columns);
}

/* ---- A line at a time ---- */

static bool fold_bools(TotalKind kind, const uint8_t *x, size_t count) {
    /* They are all false if the first is, and each equals the one before. */
    return kind == TOTAL_MIN ? !memchr(x, 0, count) : x[0] || memcmp(x, x + 1, count - 1) != 0;
}

/* Contiguous elements that need no widening. */
static void fold_in_place(const Reduce *r, Total *total, const void *x, int64_t count) {
    Total part;
    if (r->to == RUSH_BOOL) {
        part.integer = fold_bools(r->kind, x, (size_t)count);
    } else if (r->from == RUSH_F32) {
        part.real = (r->squarer ? r->rows->sum_squares : r->rows->fold_row[r->fold])(x, count);
    } else {
        r->totaler->fold(total, x, count);
        return;
    }
    r->totaler->fold(total, &part, 1);
}

/* The total of the elements from `first` to before `end` of the line at `start`. */
static Total fold_line(const Reduce *r, const Worker *w, int64_t start, int64_t first,
                       int64_t end) {
    ReduceScratch *scratch = w->scratch;
    bool are_totals = !r->squarer && rush_dtype_size(r->from) == sizeof(Total);
    bool direct = r->stride == 1 && (r->fold != FOLD_COUNT || r->to == RUSH_BOOL || are_totals);
    Total total = r->totaler->identity;
    int64_t run = first ? first / r->run : 0, at = first - run * r->run;
    while (first < end) {
        int64_t count = min_int(min_int(end - first, r->run - at), direct ? r->run : TOTAL_CHUNK);
        const void *x =
            element_at(w, r->in.at, r->from, start + run_offset(r, run) + at * r->stride);
        if (direct) {
            fold_in_place(r, &total, x, count);
        } else if (r->widen && r->stride == 1) {
            r->widen(scratch->floats, &x, count);
            Total part = {.real = r->rows->fold_row[r->widened_fold](scratch->floats, count)};
            r->totaler->fold(&total, &part, 1);
        } else {
            load_terms(r, scratch->terms, x, r->stride, count);
            r->totaler->fold(&total, scratch->terms, count);
        }
        first += count;
        at += count;
        if (at == r->run) {
            run++;
            at = 0;
        }
    }
    return total;
}

static bool are_equal(bool real, Total a, Total b) {
    return real ? a.real == b.real || (isnan(a.real) && isnan(b.real)) : a.integer == b.integer;
}

/* Finds the first chunk that has the extreme, and then looks through that. */
static int64_t find_extreme(const Reduce *r, const Worker *w, int64_t start) {
    Total *terms = ((ReduceScratch *)w->scratch)->terms, best = r->totaler->identity;
    int64_t best_first = 0, best_count = 0, best_offset = 0;
    for (int64_t run = 0; run * r->run < r->length; run++) {
        for (int64_t at = 0; at < r->run; at += TOTAL_CHUNK) {
            int64_t first = run * r->run + at, count = min_int(TOTAL_CHUNK, r->run - at);
            Total part = fold_line(r, w, start, first, first + count);
            r->totaler->fold(&part, &best, 1);
            if (first > 0 && are_equal(r->real, part, best))
                continue;
            best = part;
            best_first = first;
            best_count = count;
            best_offset = run_offset(r, run) + at * r->stride;
        }
    }
    r->load(terms, element_at(w, r->in.at, r->from, start + best_offset), r->stride, best_count);
    int64_t at = 0;
    while (at + 1 < best_count && !are_equal(r->real, terms[at], best))
        at++;
    return best_first + at;
}

static void pieces_task(const void *args, const Worker *w) {
    const Reduce *r = args;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&r->lines, i / r->pieces);
        int64_t first = i % r->pieces * PIECE;
        ((Total *)ref_data(w, r->partials))[i] =
            fold_line(r, w, tile_offset(&r->lines, &tile, r->in.strides), first,
                      min_int(first + PIECE, r->length));
    }
}

static void partials_task(const void *args, const Worker *w) {
    const Reduce *r = args;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&r->lines, i);
        Total total = r->totaler->identity;
        r->totaler->fold(&total, (const Total *)ref_data(w, r->partials) + i * r->pieces,
                         r->pieces);
        store_tile(r, w, &tile, &total);
    }
}

static void along_task(const void *args, const Worker *w) {
    const Reduce *r = args;
    Total *results = ((ReduceScratch *)w->scratch)->totals;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&r->lines, i);
        int64_t start = tile_offset(&r->lines, &tile, r->in.strides);
        for (int64_t j = 0; j < tile.columns; j++, start += r->in_step)
            results[j] = r->position ? (Total){.integer = find_extreme(r, w, start)}
                                     : fold_line(r, w, start, 0, r->length);
        store_tile(r, w, &tile, results);
    }
}

/* ---- Lines side by side ---- */

static void across_task(const void *args, const Worker *w) {
    const Reduce *r = args;
    ReduceScratch *s = w->scratch;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&r->lines, i);
        int64_t start = tile_offset(&r->lines, &tile, r->in.strides);
        for (int64_t j = 0; j < tile.columns; j++) {
            s->totals[j] = r->totaler->identity;
            s->positions[j].integer = 0;
        }
        for (int64_t run = 0, position = 0; position < r->length; run++) {
            int64_t offset = start + run_offset(r, run);
            for (int64_t at = 0; at < r->run; at++, position++, offset += r->stride) {
                load_terms(r, s->terms, element_at(w, r->in.at, r->from, offset), r->in_step,
                           tile.columns);
                if (r->position)
                    r->totaler->compete(s->totals, s->positions, s->terms, tile.columns, position);
                else
                    r->totaler->merge(s->totals, s->terms, tile.columns);
            }
        }
        store_tile(r, w, &tile, r->position ? s->positions : s->totals);
    }
}

/* float32, whose lines are contiguous and short, or else whose neighbouring lines are. */
static void floats_task(const void *args, const Worker *w) {
    const Reduce *r = args;
    PixelWindow window = {r->line.shape[0], r->strides[0], r->run, r->stride};
    float divisor = r->mean ? (float)r->length : 1;
    ShortRows rows = {r->fold, r->squarer != NULL, r->length, r->in_step, divisor};
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&r->lines, i);
        const float *x =
            element_at(w, r->in.at, RUSH_F32, tile_offset(&r->lines, &tile, r->in.strides));
        float *to =
            element_at(w, r->out.at, RUSH_F32, tile_offset(&r->lines, &tile, r->out.strides));
        if (r->in_step == 1 && !r->squarer)
            r->rows->fold_window[r->fold](to, x, tile.columns, &window, divisor);
        else
            r->rows->fold_short(to, x, tile.columns, &rows);
    }
}

/* ---- Lowering ---- */

static Reduce reduce_make(const Planner *p, const Node *node, const Value *x, bool squared) {
    static const Fold folds[] = {FOLD_SUM, FOLD_COUNT, FOLD_MAX, FOLD_MIN};
    const TotalKernels *kernels = ISA_SELECT(total_kernels, plan_isa(p));
    Reduce r = {.rows = ISA_SELECT(row_kernels, plan_isa(p)),
                .from = x->dtype,
                .to = node->outputs[0]->dtype,
                .kind = total_kind(node),
                .real = dtype_is_float(node->inputs[0]->dtype),
                .mean = node_is_kind(node, &op_reduce, "mean"),
                .position = strstr(rush_attr_text(node, "kind"), "arg") != NULL};
    r.totaler = &kernels->totalers[r.real][r.kind];
    r.squarer = squared ? &kernels->totalers[r.real][TOTAL_PROD] : NULL;
    r.load = kernels->loads[r.real][r.from];
    r.store = kernels->stores[r.to];
    r.fold = r.from == RUSH_F32 && node->inputs[0]->dtype == RUSH_F32 ? folds[r.kind] : FOLD_COUNT;
    r.widened_fold = folds[r.kind];
    if (dtype_is_half(r.from) && node->inputs[0]->dtype == RUSH_F32 && r.kind != TOTAL_PROD &&
        !squared)
        r.widen = cast_find(plan_isa(p), r.from, RUSH_F32);
    return r;
}

/* Fills in the line, and gives the loop over the lines. Positions count in row-major order. */
static Loop split_axes(Reduce *r, const Value *x, unsigned axes) {
    Loop kept = r->line = loop_over(x->shape, x->rank);
    for (int axis = 0; axis < x->rank; axis++) {
        (axes >> axis & 1 ? kept.shape : r->line.shape)[axis] = 1;
        r->strides[axis] = r->in.strides[axis];
    }
    (r->position ? loop_merge : loop_simplify)(&r->line, (int64_t *[]){r->strides}, 1);
    r->length = ELEMENTS(&r->line);
    r->run = r->line.shape[r->line.rank - 1];
    r->stride = r->strides[r->line.rank - 1];
    loop_simplify(&kept, (int64_t *[]){r->in.strides, r->out.strides}, 2);
    return kept;
}

/* How many lines floats_task should take at a time, or 0 if it cannot. */
static int64_t float_strip(const Reduce *r, int64_t lines) {
    if (r->fold == FOLD_COUNT || r->position || r->out_step != 1 || lines == 1)
        return 0;
    if (r->in_step == 1 && !r->squarer)
        return r->line.rank == 2 ? WINDOW_STRIP : 0;
    bool is_short = r->stride == 1 && r->run == r->length && r->length <= LONGEST_SHORT_ROW;
    return is_short && lines >= FEWEST_SIDE_BY_SIDE ? TOTAL_STRIP : 0;
}

void plan_reduction(Planner *p, const Node *node, const Value *x, bool squared) {
    Reduce r = reduce_make(p, node, x, squared);
    unsigned axes = reduced_axes(node);
    r.in = plan_input(p, x, ANY_STRIDES);
    r.out = on_input_axes(node, axes, plan_output(p, node->outputs[0], ANY_STRIDES));
    Loop kept = split_axes(&r, x, axes);
    bool across = go_side_by_side(&kept, &r.in, &r.out, r.run, r.stride);
    int last = kept.rank - 1;
    r.in_step = r.in.strides[last];
    r.out_step = r.out.strides[last];

    Step step = {r.in_step == 1 && across ? "reduce_across" : "reduce", floats_task,
                 .scratch_bytes = sizeof(ReduceScratch)};
    int64_t strip = float_strip(&r, kept.shape[last]);
    if (!strip) {
        step.task = across ? across_task : along_task;
        strip = across ? TOTAL_STRIP : min_int(TOTAL_STRIP, UNIT_ELEMENTS / (r.length + 1) + 1);
    }
    r.lines = tiling_make(kept, 1, strip);
    step.units = r.lines.count;
    step.cycles = r.length * min_int(strip, kept.shape[last]) / 4 + 50;
    if (step.task == along_task && !r.position && r.length > PIECE && step.units < FEW_LINES) {
        r.pieces = divide_up(r.length, PIECE);
        r.partials = plan_buffer(p, (uint64_t)(step.units * r.pieces) * sizeof(Total));
        plan_join_steps(p, step.name);
        Step first = {NULL, pieces_task, step.units * r.pieces, .cycles = PIECE / 4,
                      .scratch_bytes = step.scratch_bytes};
        plan_step(p, first, &r, sizeof r);
        step.task = partials_task;
        step.cycles = r.pieces;
    }
    plan_step(p, step, &r, sizeof r);
}

bool reduction_can_cast(const Planner *p, const Node *cast) {
    const Node *reader = plan_sole_reader(p, cast->outputs[0]);
    if (cast->op != &op_convert || !reader || plan_lowering(p, reader) != &lowering_reduce)
        return false;
    Dtype from = cast->inputs[0]->dtype, to = cast->outputs[0]->dtype;
    bool real = dtype_is_float(to);
    /* Only such a cast keeps every value. */
    return rush_dtype_size(to) > rush_dtype_size(from) && (real || dtype_min(to) < 0) &&
           !dtype_is_complex(from) && ISA_SELECT(total_kernels, ISA_SCALAR)->loads[real][from];
}

static void lower_reduce(Planner *p, const Node *node) {
    plan_reduction(p, node, node->inputs[0], false);
}

const Lowering lowering_reduce = {.accept = accept_totals, .lower = lower_reduce};
