/* Operators that slide a window over one to three axes: convolution and pooling. */
#include "ir/window.h"
#include "ops/kernel.h"

enum { IN_PADDING = -1, PAST_PADDING = -2 };

Status check_image(const Value *x) {
    REQUIRE(x->rank >= 3 && x->rank <= 2 + MAX_WINDOW_RANK,
            "%s is not a batch of channels with one to three axes", SHAPE_TEXT(x));
    return NULL;
}

/* With entries of 32 bits, the arithmetic of windows cannot overflow. */
static Status check_list(const Node *node, const char *name, int64_t least) {
    const Attr *list = rush_attr_find(node, name);
    REQUIRE(list->count == (size_t)node->inputs[0]->rank - 2, "`%s` has %zu entries for %s", name,
            list->count, SHAPE_TEXT(node->inputs[0]));
    for (size_t i = 0; i < list->count; i++)
        REQUIRE(list->ints[i] >= least && list->ints[i] <= INT32_MAX, "`%s` cannot hold %" PRId64,
                name, list->ints[i]);
    return NULL;
}

static Status count_steps(const Window *w, bool round_up, int64_t *steps) {
    for (int axis = 0; axis < w->rank; axis++) {
        steps[axis] = UNKNOWN;
        if (w->sizes[axis] == UNKNOWN || w->kernel[axis] == UNKNOWN)
            continue;
        int64_t stride = w->stride[axis], reach = w->sizes[axis] + w->before[axis];
        int64_t room = reach + w->after[axis] - window_span(w, axis) + (round_up ? stride - 1 : 0);
        REQUIRE(room >= 0, "a window of %" PRId64 " does not fit a padded size of %" PRId64,
                window_span(w, axis), reach + w->after[axis]);
        steps[axis] = room / stride + 1;
        /* A window that is there by rounding up must not begin in the padding. */
        if (round_up && (steps[axis] - 1) * stride >= reach)
            steps[axis]--;
    }
    return NULL;
}

/* For each element of the kernel at one step, the offset that it covers in a channel. */
static void find_taps(const Window *w, int64_t step, int64_t *taps) {
    int64_t origin[MAX_WINDOW_RANK];
    for (int axis = w->rank - 1; axis >= 0; step /= w->steps[axis--])
        origin[axis] = step % w->steps[axis] * w->stride[axis] - w->before[axis];
    int64_t count = 1;
    taps[0] = 0;
    /* Each axis multiplies the list; going backwards lets it grow in place. */
    for (int axis = 0; axis < w->rank; count *= w->kernel[axis++]) {
        int64_t size = w->sizes[axis];
        for (int64_t i = count - 1; i >= 0; i--) {
            int64_t outer = taps[i];
            for (int64_t j = 0; j < w->kernel[axis]; j++) {
                int64_t at = origin[axis] + j * w->dilation[axis];
                int64_t *tap = &taps[i * w->kernel[axis] + j];
                if (outer == PAST_PADDING || at >= size + max_int(w->after[axis], 0))
                    *tap = PAST_PADDING;
                else
                    *tap = outer < 0 || at < 0 || at >= size ? IN_PADDING : outer * size + at;
            }
        }
    }
}

static Status check_conv(const Node *node, bool transposed, Value *out) {
    const Value *x = node->inputs[0], *weight = node->inputs[1];
    int64_t groups = rush_attr_int(node, "groups");
    TRY(check_operands(node, 0, 3, NUMBERS));
    TRY(check_image(x));
    TRY(check_list(node, "stride", 1));
    TRY(check_list(node, "dilation", 1));
    TRY(check_list(node, "before", 0));
    TRY(check_list(node, "after", transposed ? INT32_MIN : 0));
    REQUIRE(groups > 0 && groups <= INT32_MAX, "there cannot be %" PRId64 " groups", groups);
    bool fits = weight->rank == x->rank;
    for (int axis = 2; fits && axis < x->rank; axis++)
        fits = weight->shape[axis] != 0 && weight->shape[axis] <= INT32_MAX;
    int64_t whole = weight->shape[0];
    int64_t grouped = shape_elements((int64_t[]){weight->shape[1], groups}, 2);
    REQUIRE(fits && (whole == UNKNOWN || whole % groups == 0) &&
                sizes_agree(x->shape[1], transposed ? whole : grouped),
            "a weight of %s in %" PRId64 " groups does not fit %s", SHAPE_TEXT(weight), groups,
            SHAPE_TEXT(x));
    set_type_of(out, x);
    out->shape[1] = transposed ? grouped : whole;
    return check_shape(node->inputs[2], "bias", &out->shape[1], 1);
}

static Status conv_infer(const Node *node, Value *out) {
    TRY(check_conv(node, false, out));
    Window w = window_between(node, node->inputs[0]->shape, out->shape);
    return count_steps(&w, false, out->shape + 2);
}

/* A double cannot hold these sums, which wrap around. Each product links one step of the window
 * with one of its taps, and a transposed convolution adds it in the other direction. */
static Status convolve_integers(const Node *node, const Evaluation *e, bool transposed) {
    const Tensor *x = e->in[0], *weight = e->in[1], *bias = e->in[2], *y = e->out[0];
    const Tensor *covered = transposed ? y : x, *stepped = transposed ? x : y;
    Window w = window_between(node, covered->shape, stepped->shape);
    Lines image = lines_along(covered, 1), steps = lines_along(stepped, 1), to = lines_along(y, 1);
    int64_t area = shape_elements(w.kernel, w.rank), depth = weight->shape[1];
    int64_t in_group = steps.length / rush_attr_int(node, "groups");
    int64_t *taps = ARENA_NEW(e->arena, int64_t, area);
    uint64_t *sums = ARENA_NEW(e->arena, uint64_t, ELEMENTS(y));
    if (!taps || !sums)
        return out_of_memory();
    for (int64_t step = 0; step < steps.inner; step++) {
        find_taps(&w, step, taps);
        for (int64_t plane = 0; plane < steps.outer * steps.length; plane++) {
            for (int64_t i = 0; i < depth * area; i++) {
                if (taps[i % area] < 0)
                    continue;
                int64_t at = plane * steps.inner + step;
                int64_t tap = (plane / in_group * depth + i / area) * image.inner + taps[i % area];
                sums[transposed ? tap : at] +=
                    (uint64_t)get_int(x, transposed ? at : tap) *
                    (uint64_t)get_int(weight, plane % steps.length * depth * area + i);
            }
        }
    }
    for (int64_t i = 0, count = ELEMENTS(y); i < count; i++)
        put_int(y, i, (int64_t)(sums[i] + (bias ? get_int(bias, i / to.inner % to.length) : 0)));
    return NULL;
}

static Status conv_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *bias = e->in[2], *y = e->out[0];
    if (!dtype_is_float(y->dtype))
        return convolve_integers(node, e, false);
    Window w = window_between(node, x->shape, y->shape);
    int64_t groups = rush_attr_int(node, "groups"), area = shape_elements(w.kernel, w.rank);
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    int64_t channels = from.length / groups, filters = to.length / groups, depth = channels * area;
    double *weight = widen(e->arena, e->in[1]), *patch = ARENA_NEW(e->arena, double, depth);
    int64_t *taps = ARENA_NEW(e->arena, int64_t, area);
    if (!weight || !patch || !taps)
        return out_of_memory();
    for (int64_t step = 0; step < to.inner; step++) {
        find_taps(&w, step, taps);
        /* The groups of every image, one after another. */
        for (int64_t group = 0; group < to.outer * groups; group++) {
            for (int64_t c = 0; c < channels; c++)
                for (int64_t i = 0, plane = (group * channels + c) * from.inner; i < area; i++)
                    patch[c * area + i] = taps[i] < 0 ? 0 : get_real(x, plane + taps[i]);
            for (int64_t f = 0, filter = group % groups * filters; f < filters; f++, filter++)
                put_real(y, (group * filters + f) * to.inner + step,
                         dot_product(patch, weight + filter * depth, depth) +
                             (bias ? get_real(bias, filter) : 0));
        }
    }
    return NULL;
}

static const AttrSpec conv_attrs[] = {{"stride", ATTR_INTS}, {"dilation", ATTR_INTS},
                                      {"before", ATTR_INTS}, {"after", ATTR_INTS},
                                      {"groups", ATTR_INT},  {0}};

/* Each element on the side that steps meets one slice of the weights. */
static double conv_multiplies(const Node *node) {
    const Value *weights = node->inputs[1];
    return (double)ELEMENTS(node->op == &op_conv ? node->outputs[0] : node->inputs[0]) *
           (double)shape_elements(weights->shape + 1, weights->rank - 1);
}

const Op op_conv = {
    .name = "conv",
    .flags = OP_HEAVY | OP_CHANNELS_LAST,
    ARITY(3, 1),
    .optional_inputs = 1 << 2,
    .attrs = conv_attrs,
    .traits = TRAITS({TRAIT_BIAS, .inputs = 1 << 2}),
    .infer = conv_infer,
    .reference = conv_reference,
    .multiplies = conv_multiplies,
};

static Status conv_transpose_infer(const Node *node, Value *out) {
    TRY(check_conv(node, true, out));
    Window w = window_between(node, out->shape, node->inputs[0]->shape);
    for (int axis = 0; axis < w.rank; axis++) {
        int64_t *size = &out->shape[axis + 2];
        *size = UNKNOWN;
        if (w.steps[axis] == UNKNOWN || w.kernel[axis] == UNKNOWN)
            continue;
        REQUIRE(w.steps[axis] <= MAX_ELEMENTS / w.stride[axis], "the result is too large");
        *size = (w.steps[axis] - 1) * w.stride[axis] + window_span(&w, axis) - w.before[axis] -
                w.after[axis];
        REQUIRE(*size >= 0, "the padding is larger than the result");
    }
    return NULL;
}

static Status conv_transpose_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *bias = e->in[2], *y = e->out[0];
    if (!dtype_is_float(y->dtype))
        return convolve_integers(node, e, true);
    Window w = window_between(node, y->shape, x->shape);
    int64_t groups = rush_attr_int(node, "groups"), area = shape_elements(w.kernel, w.rank);
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    int64_t channels = from.length / groups, filters = to.length / groups;
    double *weight = widen(e->arena, e->in[1]), *sums = ARENA_NEW(e->arena, double, ELEMENTS(y));
    int64_t *taps = ARENA_NEW(e->arena, int64_t, area);
    if (!weight || !sums || !taps)
        return out_of_memory();
    for (int64_t step = 0; step < from.inner; step++) {
        find_taps(&w, step, taps);
        for (int64_t plane = 0; plane < from.outer * from.length; plane++) {
            double value = get_real(x, plane * from.inner + step);
            const double *filter = weight + plane % from.length * filters * area;
            double *sum = sums + plane / channels * filters * to.inner;
            for (int64_t f = 0; f < filters; f++)
                for (int64_t i = 0; i < area; i++)
                    if (taps[i] >= 0)
                        sum[f * to.inner + taps[i]] += value * filter[f * area + i];
        }
    }
    for (int64_t i = 0, count = ELEMENTS(y); i < count; i++)
        put_real(y, i, sums[i] + (bias ? get_real(bias, i / to.inner % to.length) : 0));
    return NULL;
}

const Op op_conv_transpose = {
    .name = "conv_transpose",
    .flags = OP_HEAVY | OP_CHANNELS_LAST,
    ARITY(3, 1),
    .optional_inputs = 1 << 2,
    .attrs = conv_attrs,
    .traits = TRAITS({TRAIT_BIAS, .inputs = 1 << 2}),
    .infer = conv_transpose_infer,
    .reference = conv_transpose_reference,
    .multiplies = conv_multiplies,
};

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
    .min_inputs = 1,
    .max_inputs = 1,
    .min_outputs = 1,
    .max_outputs = 2,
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
    .min_inputs = 1,
    .max_inputs = 1,
    .min_outputs = 1,
    .max_outputs = 2,
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"size", ATTR_SIZES}),
    .traits = TRAITS({.traits = TRAIT_LIGHT}, {TRAIT_PICKS, .kinds = "max"}),
    .infer = adaptive_pool_infer,
    .reference = adaptive_pool_reference,
};
