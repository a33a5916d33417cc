/* Reductions, along contiguous rows or across them. */
#include "backends/cpu/lower/rows.h"
#include "ops/element.h"

#include <math.h>

/* The channels in one unit of work across rows, and the elements that are widened at a time. */
enum { STRIP = 64, CHUNK = 1024 };

typedef struct Reduce {
    Rows rows;
    const RowKernels *kernels;
    Dtype integers;
    Fold fold;
    bool mean, position;
    Dtype dtype;
    PixelWindow window; /* across rows: what is reduced */
    Tiling strips;
} Reduce;

/* ---- Along rows ---- */

/* NaN beats everything, and the first of equals wins. */
static int64_t find_float(const Reduce *r, const float *x) {
    float best = (float)r->kernels->fold_row[r->fold](x, r->rows.length);
    int64_t at = 0;
    while (at + 1 < r->rows.length && x[at] != best && !isnan(x[at]))
        at++;
    return at;
}

static void reduce_floats(const Reduce *r, void *to, const float *x) {
    if (r->position)
        *(int64_t *)to = find_float(r, x);
    else
        *(float *)to = (float)(r->kernels->fold_row[r->fold](x, r->rows.length) /
                               (r->mean ? (double)r->rows.length : 1));
}

static void reduce_bools(const Reduce *r, void *to, const uint8_t *x) {
    size_t length = (size_t)r->rows.length;
    /* A row is all false if its first is, and each equals the one before. */
    *(uint8_t *)to = r->fold == FOLD_MIN ? !memchr(x, 0, length)
                                         : length && (x[0] || memcmp(x, x + 1, length - 1) != 0);
}

static void reduce_integers(const Reduce *r, void *to, const char *x, size_t size) {
    int64_t buffer[CHUNK], result = 0, best = 0;
    for (int64_t start = 0; start < r->rows.length; start += CHUNK, x += CHUNK * size) {
        int64_t count = min_int(CHUNK, r->rows.length - start);
        const int64_t *wide = r->integers == RUSH_I64 ? (const int64_t *)x : buffer;
        for (int64_t i = 0; wide == buffer && i < count; i++)
            buffer[i] = load_int(x, r->integers, i);
        for (int64_t i = 0; i < count; i++) {
            if (r->fold == FOLD_SUM) {
                result = (int64_t)((uint64_t)result + (uint64_t)wide[i]);
            } else if (start + i == 0 ||
                       (r->fold == FOLD_MAX ? wide[i] > result : wide[i] < result)) {
                result = wide[i];
                best = start + i;
            }
        }
    }
    if (!r->position)
        store_int(to, r->integers, 0, result);
    else
        *(int64_t *)to = r->position ? best : result;
}

static void along_task(const void *args, const Worker *w) {
    const Reduce *r = args;
    const Rows *rows = &r->rows;
    size_t size = rush_dtype_size(r->dtype);
    for (int64_t row = w->first; row < w->end; row++) {
        const void *x = rows_at(rows, &rows->in, w, row, size);
        void *to = rows_at(rows, &rows->out, w, row, r->position ? sizeof(int64_t) : size);
        if (r->dtype == RUSH_F32)
            reduce_floats(r, to, x);
        else if (r->dtype == RUSH_BOOL)
            reduce_bools(r, to, x);
        else
            reduce_integers(r, to, x, size);
    }
}

/* ---- Across rows, where an axis that stays is the contiguous one ---- */

static void across_task(const void *args, const Worker *w) {
    const Reduce *r = args;
    const Tiling *t = &r->strips;
    const float *x = ref_data(w, r->rows.in.at);
    float *to = ref_data(w, r->rows.out.at);
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(t, i);
        r->kernels->fold_window[r->fold](to + tile_offset(t, &tile, r->rows.out.strides),
                                         x + tile_offset(t, &tile, r->rows.in.strides),
                                         tile.columns, &r->window,
                                         r->mean ? (float)r->rows.length : 1);
    }
}

static bool find_window(const Value *x, unsigned axes, Strided in, PixelWindow *window) {
    Loop loop = loop_over(x->shape, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        if (!(axes >> axis & 1))
            loop.shape[axis] = 1;
    loop_simplify(&loop, (int64_t *[]){in.strides}, 1);
    *window = (PixelWindow){loop.shape[0], in.strides[0], loop.shape[1], in.strides[1]};
    return loop.rank == 2;
}

/* ---- Lowering ---- */

static bool is_kind(const Node *node, const char *kind) {
    return node_is_kind(node, &op_reduce, kind);
}

static bool accept_reduce(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    bool has_kernel = dtype == RUSH_F32 || (dtype_is_integer(dtype) && !is_kind(node, "mean"));
    if (dtype == RUSH_BOOL)
        has_kernel = !is_kind(node, "mean") && !is_kind(node, "argmax") && !is_kind(node, "argmin");
    else if (is_kind(node, "prod"))
        has_kernel = false;
    return has_kernel || decline(reason, "no kernel for %s of %s", rush_attr_text(node, "kind"),
                                 rush_dtype_name(dtype));
}

static void lower_reduce(Planner *p, const Node *node) {
    const Value *x = node->inputs[0];
    const char *kind = rush_attr_text(node, "kind");
    Reduce r = {
        .kernels = ISA_SELECT(row_kernels, plan_isa(p)),
        .integers = x->dtype,
        .fold = strstr(kind, "max")   ? FOLD_MAX
                : strstr(kind, "min") ? FOLD_MIN
                                      : FOLD_SUM,
        .mean = is_kind(node, "mean"),
        .position = strstr(kind, "arg") != NULL,
        .dtype = x->dtype,
    };
    if (is_kind(node, "prod")) /* of bools */
        r.fold = FOLD_MIN;

    unsigned axes = reduced_axes(node);
    Strided in = plan_input(p, x, ANY_STRIDES);
    Strided out = on_input_axes(node, axes, plan_output(p, node->outputs[0], ANY_STRIDES));
    r.rows = rows_make(x, axes, in, out, 0.25);
    int last = r.rows.loop.rank - 1;
    if (x->dtype == RUSH_F32 && !r.position && r.rows.count > 1 && r.rows.in.strides[last] == 1 &&
        r.rows.out.strides[last] == 1 && find_window(x, axes, in, &r.window)) {
        r.strips = tiling_make(r.rows.loop, 1, STRIP);
        Step step = {"reduce_across", across_task, r.strips.count,
                     .cycles = r.rows.length * STRIP / 4};
        plan_step(p, step, &r, sizeof r);
        return;
    }
    r.rows = rows_make(x, axes, plan_input_rows(p, x, axes), out, 0.25);
    plan_step(p, rows_step("reduce", along_task, &r.rows), &r, sizeof r);
}

const Lowering lowering_reduce = {.accept = accept_reduce, .lower = lower_reduce};
