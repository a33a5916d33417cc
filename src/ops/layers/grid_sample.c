/* Reads an image at the points of a grid. */
#include "ops/layers/taps.h"

enum { ZEROS, BORDER, REFLECTION, MAX_GRID_TAPS = 4 * 4 * 4 };
static const char *const grid_kinds[] = {"nearest", "linear", "cubic"};
static const char *const grid_paddings[] = {"zeros", "border", "reflection"};

static Status grid_sample_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *grid = node->inputs[1];
    TRY(CHECK_CHOICE(node, "kind", grid_kinds));
    TRY(CHECK_CHOICE(node, "padding", grid_paddings));
    TRY(check_operands(node, 0, 2, FLOATS));
    TRY(check_image(x));
    int64_t expected[] = {x->shape[0], UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    expected[x->rank - 1] = x->rank - 2;
    TRY(check_shape(grid, "grid", expected, x->rank));
    set_type_of(out, x);
    for (int axis = 2; axis < x->rank; axis++)
        out->shape[axis] = grid->shape[axis - 1];
    return NULL;
}

typedef struct Sampler {
    const Tensor *x;
    int kind, padding;
    bool aligned;
} Sampler;

/* Brings a position into the image, unless what lies outside it is zeros. As in PyTorch, NaN then
 * gives the last pixel on three axes, and otherwise the first. */
static double pad_position(const Sampler *s, double position, double size) {
    if (s->padding == REFLECTION) {
        double edge = s->aligned ? 0 : -0.5, span = s->aligned ? size - 1 : size;
        position = span > 0 ? edge + fabs(remainder(position - edge, 2 * span)) : 0;
    }
    if (s->padding == ZEROS)
        return position;
    return isnan(position) && s->x->rank == 5 ? size - 1 : fmin(fmax(position, 0), size - 1);
}

/* Multiplies the taps of the axes before by those of one more, and returns how many result.
 * As in PyTorch, a blend on two axes at a position that is not finite is NaN: that gives -1. */
static int add_grid_axis(const Sampler *s, int axis, double coordinate, Tap *taps, int count) {
    double size = (double)s->x->shape[axis], shifted = narrow(s->x, coordinate + 1);
    double position =
        narrow(s->x, s->aligned ? shifted * (size - 1) / 2 : (shifted * size - 1) / 2);
    if (s->kind != CUBIC)
        position = pad_position(s, position, size);
    if (s->kind != NEAREST && s->x->rank == 4 && !isfinite(position))
        return -1;
    double whole = s->kind == NEAREST ? rint(position) : floor(position);
    static const int last_step[] = {[NEAREST] = 0, [LINEAR] = 1, [CUBIC] = 2};
    Tap outer[MAX_GRID_TAPS];
    memcpy(outer, taps, count * sizeof *taps);
    int total = 0;
    for (int step = -(s->kind == CUBIC); step <= last_step[s->kind]; step++) {
        double at = pad_position(s, whole + step, size);
        double weight = s->kind == NEAREST ? 1 : neighbour_weight(s->kind, step, position - whole);
        for (int i = 0; at >= 0 && at < size && i < count; i++)
            taps[total++] =
                (Tap){outer[i].at * s->x->shape[axis] + (int64_t)at, outer[i].weight * weight};
    }
    return total;
}

static Status grid_sample_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *grid = e->in[1], *y = e->out[0];
    Sampler s = {x, CHOICE(node, "kind", grid_kinds), CHOICE(node, "padding", grid_paddings),
                 rush_attr_int(node, "align_corners")};
    Lines from = lines_along(x, 1), to = lines_along(y, 1);
    for (int64_t point = 0; point < to.outer * to.inner; point++) {
        Tap taps[MAX_GRID_TAPS] = {{0, 1}};
        int count = 1;
        /* A grid lists its coordinates from the innermost axis outwards. */
        for (int axis = 2; axis < x->rank && count >= 0; axis++)
            count = add_grid_axis(&s, axis, get_real(grid, (point + 1) * (x->rank - 2) + 1 - axis),
                                  taps, count);
        for (int64_t c = 0, plane = point / to.inner * to.length; c < to.length; c++, plane++)
            put_real(y, plane * to.inner + point % to.inner,
                     count < 0 ? NAN : sum_taps(x, plane * from.inner, taps, count));
    }
    return NULL;
}

const Op op_grid_sample = {
    .name = "grid_sample",
    ARITY(2, 1),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"padding", ATTR_TEXT}, {"align_corners", ATTR_INT}),
    .infer = grid_sample_infer,
    .reference = grid_sample_reference,
};
