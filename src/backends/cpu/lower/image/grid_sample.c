/* A unit of work is a point of the grid. */
#include "backends/cpu/kernels/image/grid.h"
#include "backends/cpu/plan/lowering.h"

enum { FEW_CHANNELS = 6 };

typedef struct GridSampling {
    const GridKernels *kernels;
    GridShape shape;
    Ref x, grid, out;
    int64_t pixels;
} GridSampling;

static void sample_task(const void *args, const Worker *w) {
    const GridSampling *s = args;
    int64_t points = s->shape.points, channels = s->shape.channels;
    for (int64_t image = w->first / points; image * points < w->end; image++) {
        int64_t start = image * points;
        s->kernels->sample(&s->shape, element_at(w, s->out, RUSH_F32, start * channels),
                           element_at(w, s->x, RUSH_F32, image * s->pixels * channels),
                           element_at(w, s->grid, RUSH_F32, start * s->shape.rank),
                           max_int(w->first - start, 0), min_int(w->end - start, points));
    }
}

static GridShape grid_shape(const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    const char *padding = rush_attr_text(node, "padding");
    GridShape shape = {.kind = node_is_kind(node, node->op, "linear")  ? GRID_LINEAR
                               : node_is_kind(node, node->op, "cubic") ? GRID_CUBIC
                                                                       : GRID_NEAREST,
                       .padding = strcmp(padding, "zeros") == 0    ? GRID_ZEROS
                                  : strcmp(padding, "border") == 0 ? GRID_BORDER
                                                                   : GRID_REFLECTION,
                       .aligned = rush_attr_int(node, "align_corners") != 0,
                       .rank = x->rank - 2,
                       .channels = x->shape[1],
                       .points = shape_elements(y->shape + 2, y->rank - 2)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = x->shape[x->rank - 1 - axis];
    return shape;
}

static void lower_grid_sample(Planner *p, const Node *node) {
    static const float zero = 0;
    const Value *x = node->inputs[0], *y = node->outputs[0];
    GridSampling s = {.kernels = ISA_SELECT(grid_kernels, plan_isa(p)),
                      .shape = grid_shape(node),
                      .pixels = shape_elements(x->shape + 2, x->rank - 2)};
    if (s.pixels > INT32_MAX) {
        plan_fail(p, fail(RUSH_UNSUPPORTED, "cpu: an image to sample has 2^31 pixels or more"));
        return;
    }
    if (s.pixels == 0) {
        plan_copy(p, plan_output(p, y, ROW_MAJOR), (Strided){.at = plan_constant(p, &zero)},
                  y->shape, y->rank, sizeof zero);
        return;
    }
    int64_t taps = 1;
    for (int axis = 0; axis < s.shape.rank; axis++)
        taps *= s.shape.kind;
    /* Transposing the image costs about as much as reading each of its pixels for one tap. */
    bool pays = plan_input(p, x, ANY_STRIDES).strides[1] == 1 || taps * s.shape.points >= s.pixels;
    s.shape.channels_last = s.shape.channels >= FEW_CHANNELS && pays;
    Storage order = s.shape.channels_last ? CHANNELS_LAST : ROW_MAJOR;
    s.x = plan_input(p, x, order).at;
    s.grid = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    s.out = plan_output(p, y, order).at;
    Step step = {"grid_sample", sample_task, x->shape[0] * s.shape.points,
                 .cycles = taps * (s.shape.channels / (s.shape.channels_last ? 8 : 1) + 2)};
    plan_step(p, step, &s, sizeof s);
}

static bool accept_grid_sample(const Node *node, Reason *reason) {
    const Value *x = node->inputs[0];
    if (shape_elements(x->shape + 2, x->rank - 2) > INT32_MAX)
        return decline(reason, "an image has 2^31 pixels or more");
    return accept_f32(node, reason);
}

const Lowering lowering_grid_sample = {.accept = accept_grid_sample, .lower = lower_grid_sample};
