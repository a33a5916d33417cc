/* Brings an image to another size. */
#include "ops/layers/taps.h"

static const char *const resize_kinds[] = {"nearest", "linear", "cubic", "nearest_exact",
                                           "lanczos"};

static Status resize_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    const Attr *scales = rush_attr_find(node, "scales");
    int kind = CHOICE(node, "kind", resize_kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(check_dtype(x, FLOATS | 1 << RUSH_U8));
    REQUIRE(kind != LANCZOS || rush_attr_int(node, "antialias"), "lanczos always antialiases");
    TRY(check_image(x));
    REQUIRE(shape_elements(x->shape + 2, x->rank - 2), "%s has no pixels", SHAPE_TEXT(x));
    REQUIRE(scales->count == (size_t)x->rank - 2, "each axis of the image needs a scale");
    for (size_t i = 0; i < scales->count; i++)
        REQUIRE(scales->reals[i] >= 0, "a scale cannot be %g", scales->reals[i]);
    set_type_of(out, x);
    return read_sizes(rush_attr_find(node, "size"), 0, x->rank - 2, out->shape + 2);
}

/* The resizing of one axis. */
typedef struct Resizing {
    const Tensor *x;
    int kind;
    bool aligned, antialias;
    bool fixed_point; /* how PyTorch blends bytes; it then works positions out in float64 */
    int64_t from, to;
    double step; /* input pixels for each output pixel */
} Resizing;

static double position_of(const Resizing *r, double value) {
    return r->fixed_point ? value : narrow(r->x, value);
}

static Resizing resizing_of(const Node *node, const Tensor *x, int axis, int64_t to) {
    Resizing r = {.x = x,
                  .kind = CHOICE(node, "kind", resize_kinds),
                  .aligned = rush_attr_int(node, "align_corners"),
                  .antialias = rush_attr_int(node, "antialias"),
                  .from = x->shape[axis],
                  .to = to};
    r.fixed_point =
        real_dtype(node->inputs[0]) == RUSH_U8 && r.kind != NEAREST && r.kind != NEAREST_EXACT;
    double scale = rush_attr_find(node, "scales")->reals[axis - 2];
    if (r.aligned)
        r.step = r.to > 1 ? (double)(r.from - 1) / (double)(r.to - 1) : 0;
    else
        r.step = scale > 0 ? 1 / scale : (double)r.from / (double)r.to;
    r.step = position_of(&r, r.step);
    return r;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double antialias_weight(int kind, double distance) {
    if (kind == LANCZOS)
        return distance < 3 ? sinc(distance) * sinc(distance / 3) : 0;
    return kind == CUBIC ? cubic_weight(distance, -0.5) : fmax(1 - distance, 0);
}

/* How far from its centre an output pixel reads. */
static double antialias_reach(const Resizing *r) {
    static const double radii[] = {[LINEAR] = 1, [CUBIC] = 2, [LANCZOS] = 3};
    return radii[r->kind] * fmax(r->step, 1);
}

static int64_t antialias_taps(const Resizing *r, double center, Tap *taps) {
    double stretch = fmax(r->step, 1), reach = antialias_reach(r), total = 0;
    int64_t first = clamp_position(center - reach + 0.5, r->from);
    int64_t count = clamp_position(center + reach + 0.5, r->from) - first;
    for (int64_t i = 0; i < count; i++) {
        double distance = fabs((double)(first + i) + 0.5 - center) / stretch;
        taps[i] = (Tap){first + i, antialias_weight(r->kind, distance)};
        total += taps[i].weight;
    }
    for (int64_t i = 0; total != 0 && i < count; i++)
        taps[i].weight /= total;
    return count;
}

/* Returns how many taps an output pixel has: at most 4, or the input's size. */
static int64_t resize_taps(const Resizing *r, int64_t pixel, Tap *taps) {
    double corner = position_of(r, r->step * (double)pixel),
           center = r->step * ((double)pixel + 0.5);
    taps[0] = (Tap){pixel, 1};
    if (r->kind == NEAREST || r->kind == NEAREST_EXACT) {
        taps[0].at =
            clamp_position(r->kind == NEAREST ? corner : narrow(r->x, center), r->from - 1);
        return 1;
    }
    if (r->from == r->to && (r->kind == LINEAR || r->antialias || r->fixed_point))
        return 1;
    if (r->antialias)
        return antialias_taps(r, position_of(r, center), taps);
    double position = r->aligned ? corner : position_of(r, center - 0.5);
    if (r->kind == LINEAR)
        position = fmax(position, 0);
    double whole = fmin(floor(position), (double)r->from - 1), fraction = fmin(position - whole, 1);
    int first = r->kind == CUBIC ? -1 : 0, count = r->kind == CUBIC ? 4 : 2;
    for (int i = 0; i < count; i++)
        taps[i] = (Tap){clamp_position(whole + first + i, r->from - 1),
                        neighbour_weight(r->kind, first + i, fraction)};
    return count;
}

/* Makes one of the taps that fall on the same pixel, at an edge. `largest` is raised to every
 * weight that is met on the way. */
static int64_t merge_taps(Tap *taps, int64_t count, double *largest) {
    int64_t kept = 0;
    for (int64_t t = 0; t < count; t++) {
        if (kept && taps[kept - 1].at == taps[t].at)
            taps[kept - 1].weight += taps[t].weight;
        else
            taps[kept++] = taps[t];
        *largest = fmax(*largest, taps[kept - 1].weight);
    }
    return kept;
}

/* 2^bits stands for 1 in an axis's fixed-point weights: the most that keeps them in an int16. */
static int weight_bits(const Resizing *r, Tap *taps) {
    double largest = 0;
    for (int64_t pixel = 0; pixel < r->to; pixel++)
        merge_taps(taps, resize_taps(r, pixel, taps), &largest);
    int bits = 0;
    while (bits < 22 && round(ldexp(largest, bits + 1)) <= INT16_MAX)
        bits++;
    return bits;
}

static bool find_axis_taps(const Resizing *r, Arena *arena, AxisTaps *result) {
    int64_t most = r->antialias ? clamp_position(2 * antialias_reach(r) + 2, r->from) : 4;
    int64_t *starts = ARENA_NEW(arena, int64_t, r->to + 1);
    Tap *taps = ARENA_NEW(arena, Tap, shape_elements((int64_t[]){r->to, most}, 2));
    if (!starts || !taps)
        return false;
    *result = (AxisTaps){starts, taps, r->fixed_point ? weight_bits(r, taps) : 0};
    for (int64_t pixel = 0; pixel < r->to; pixel++) {
        Tap *own = taps + starts[pixel];
        int64_t count = resize_taps(r, pixel, own);
        if (r->fixed_point)
            count = merge_taps(own, count, &(double){0});
        for (int64_t t = 0; r->fixed_point && t < count; t++)
            own[t].weight = round(ldexp(own[t].weight, result->bits));
        starts[pixel + 1] = starts[pixel] + count;
    }
    return true;
}

bool resize_axis_taps(const Node *node, int axis, Arena *arena, AxisTaps *result) {
    Tensor x = value_tensor(node->inputs[0], NULL);
    Resizing r = resizing_of(node, &x, axis, node->outputs[0]->shape[axis]);
    return find_axis_taps(&r, arena, result);
}

static void resize_axis(const Resizing *r, Lines lines, const double *from, double *to,
                        const AxisTaps *axis) {
    for (int64_t row = 0; row < lines.outer; row++)
        for (int64_t pixel = 0; pixel < r->to; pixel++)
            for (int64_t t = axis->starts[pixel]; t < axis->starts[pixel + 1]; t++) {
                Tap tap = axis->taps[t];
                for (int64_t i = 0; i < lines.inner; i++)
                    to[(row * r->to + pixel) * lines.inner + i] +=
                        tap.weight * from[(row * r->from + tap.at) * lines.inner + i];
            }
    for (int64_t i = 0; r->fixed_point && i < lines.outer * r->to * lines.inner; i++)
        to[i] = (double)clamp_position(ldexp(to[i], -axis->bits) + 0.5, UINT8_MAX);
}

static Status resize_reference(const Node *node, const Evaluation *e) {
    Tensor image = *e->in[0];
    double *pixels = widen(e->arena, &image);
    for (int axis = image.rank - 1; axis >= 2; axis--) {
        Resizing r = resizing_of(node, e->in[0], axis, e->out[0]->shape[axis]);
        Lines lines = lines_along(&image, axis);
        image.shape[axis] = r.to;
        double *resized = ARENA_NEW(e->arena, double, ELEMENTS(&image));
        AxisTaps taps;
        if (!pixels || !resized || ELEMENTS(&image) > MAX_ELEMENTS ||
            !find_axis_taps(&r, e->arena, &taps))
            return out_of_memory();
        resize_axis(&r, lines, pixels, resized, &taps);
        pixels = resized;
    }
    for (int64_t i = 0, count = ELEMENTS(&image); i < count; i++)
        put_real(e->out[0], i, pixels[i]);
    return NULL;
}

const Op op_resize = {
    .name = "resize",
    .flags = OP_CHANNELS_LAST,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"size", ATTR_SIZES}, {"scales", ATTR_REALS},
                        {"align_corners", ATTR_INT}, {"antialias", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_LIGHT}, {TRAIT_PICKS, .kinds = "nearest nearest_exact"}),
    .infer = resize_infer,
    .reference = resize_reference,
};
