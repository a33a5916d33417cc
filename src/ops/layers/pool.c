/* pool and adaptive_pool. */
#include "ops/layers/sliding.h"

enum { MAX, AVERAGE };
static const char *const pool_kinds[] = {"max", "avg"};

static Status check_pool(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    int kind = CHOICE(node, "kind", pool_kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(check_dtype(x, NUMBERS));
    TRY(check_image(x));
    REQUIRE(shape_elements(x->shape + 2, x->rank - 2), "%s has nothing to pool", SHAPE_TEXT(x));
    REQUIRE(kind == MAX || node->output_count == 1, "an average has no positions");
    set_type_of(out, x);
    return NULL;
}

static void infer_positions(const Node *node, Value *out) {
    if (node->output_count > 1)
        set_type(&out[1], RUSH_I64, out->shape, out->rank);
}

/* Pools the same taps of every channel. As in PyTorch, the first maximum wins, but the last NaN. */
static void pool_taps(const Node *node, const Evaluation *e, int64_t step, const int64_t *taps,
                      int64_t count, int64_t divisor) {
    const Tensor *x = e->in[0], *y = e->out[0];
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    bool average = CHOICE(node, "kind", pool_kinds) == AVERAGE, real = dtype_is_float(y->dtype);
    const Combiner *divide = combiner_named("div_trunc");
    for (int64_t plane = 0; plane < to.outer * to.length; plane++) {
        int64_t base = plane * from.inner, at = plane * to.inner + step, best = -1;
        double sum = 0;
        uint64_t exact_sum = 0;
        for (int64_t i = 0; i < count; i++) {
            if (taps[i] < 0)
                continue;
            double value = get_real(x, base + taps[i]);
            sum += value;
            exact_sum += real ? 0 : get_int(x, base + taps[i]);
            if (!average &&
                (best < 0 || isnan(value) || compare_elements(x, base + taps[i], base + best) > 0))
                best = taps[i];
        }
        if (best >= 0)
            copy_elements(y, at, x, base + best, 1);
        else if (real)
            put_real(y, at, average ? sum / (double)divisor : -INFINITY);
        else if (average)
            put_int(y, at, divisor ? divide->integer((int64_t)exact_sum, divisor) : 0);
        else
            put_int(y, at, dtype_min(y->dtype));
        if (node->output_count > 1)
            put_int(e->out[1], at, best);
    }
}

static Status pool_infer(const Node *node, Value *out) {
    TRY(check_pool(node, out));
    TRY(check_list(node, "kernel", 1));
    TRY(check_list(node, "stride", 1));
    TRY(check_list(node, "dilation", 1));
    TRY(check_list(node, "padding", 0));
    Window w = window_between(node, node->inputs[0]->shape, out->shape);
    REQUIRE(shape_elements(w.kernel, w.rank) <= INT32_MAX, "the kernel is too large");
    for (int axis = 0; axis < w.rank; axis++)
        REQUIRE(2 * w.before[axis] <= window_span(&w, axis), "the padding is over half the window");
    TRY(count_steps(&w, rush_attr_int(node, "ceil"), out->shape + 2));
    infer_positions(node, out);
    return NULL;
}

static Status pool_reference(const Node *node, const Evaluation *e) {
    Window w = window_between(node, e->in[0]->shape, e->out[0]->shape);
    int64_t area = shape_elements(w.kernel, w.rank), divisor = rush_attr_int(node, "divisor");
    int64_t least_counted = rush_attr_int(node, "count_padding") ? IN_PADDING : 0;
    int64_t *taps = ARENA_NEW(e->arena, int64_t, area);
    if (!taps)
        return out_of_memory();
    for (int64_t step = 0, steps = shape_elements(w.steps, w.rank); step < steps; step++) {
        find_taps(&w, step, taps);
        int64_t counted = 0;
        for (int64_t i = 0; i < area; i++)
            counted += taps[i] >= least_counted;
        pool_taps(node, e, step, taps, area, divisor ? divisor : counted);
    }
    return NULL;
}

const Op op_pool = {
    .name = "pool",
    .flags = OP_CHANNELS_LAST,
    INPUTS(1, 1),
    OUTPUTS(1, 2),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"kernel", ATTR_INTS}, {"stride", ATTR_INTS},
                        {"dilation", ATTR_INTS}, {"padding", ATTR_INTS}, {"ceil", ATTR_INT},
                        {"count_padding", ATTR_INT}, {"divisor", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_LIGHT}, {TRAIT_PICKS, .kinds = "max"}),
    .infer = pool_infer,
    .reference = pool_reference,
};

static Status adaptive_pool_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    TRY(check_pool(node, out));
    TRY(read_sizes(rush_attr_find(node, "size"), 0, x->rank - 2, out->shape + 2));
    for (int axis = 2; axis < x->rank; axis++)
        REQUIRE(x->shape[axis] <= INT32_MAX && out->shape[axis] <= INT32_MAX, "axis %d is too long",
                axis);
    infer_positions(node, out);
    return NULL;
}

static Status adaptive_pool_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->out[0];
    int rank = x->rank - 2;
    const int64_t *sizes = x->shape + 2, *steps = y->shape + 2;
    int64_t *taps = ARENA_NEW(e->arena, int64_t, shape_elements(sizes, rank));
    if (!taps)
        return out_of_memory();
    for (int64_t step = 0, count = shape_elements(steps, rank); step < count; step++) {
        View window = view_row_major(sizes, rank);
        int64_t kernel[MAX_WINDOW_RANK], rest = step;
        for (int axis = rank - 1; axis >= 0; rest /= steps[axis--]) {
            int64_t i = rest % steps[axis], first = i * sizes[axis] / steps[axis];
            kernel[axis] = ((i + 1) * sizes[axis] + steps[axis] - 1) / steps[axis] - first;
            window.offset += first * window.strides[axis];
        }
        Cursor cursor = cursor_over(window, kernel, rank);
        int64_t area = shape_elements(kernel, rank);
        for (int64_t i = 0; i < area; i++)
            taps[i] = cursor_next(&cursor);
        pool_taps(node, e, step, taps, area, area);
    }
    return NULL;
}

const Op op_adaptive_pool = {
    .name = "adaptive_pool",
    .flags = OP_CHANNELS_LAST,
    INPUTS(1, 1),
    OUTPUTS(1, 2),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"size", ATTR_SIZES}),
    .traits = TRAITS({.traits = TRAIT_LIGHT}, {TRAIT_PICKS, .kinds = "max"}),
    .infer = adaptive_pool_infer,
    .reference = adaptive_pool_reference,
};
