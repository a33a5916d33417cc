/* Each task takes some sequences of the batch through every step of time. */
#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/float/thin.h"
#include "backends/cpu/lower/float/product.h"

typedef struct Recurrent Recurrent;

/* One sequence at one step. */
typedef struct CellState {
    float *gates; /* the hidden state's share of them, which a cell may overwrite */
    const float *x;
    float *h, *c;
} CellState;

typedef void (*CellFunction)(const Recurrent *r, CellState u);

struct Recurrent {
    CellFunction cell;
    Activation sigmoid, tanh;
    void (*kernel)(const Gemm *gemm);
    GemmShape shape;
    int64_t steps, batch, width;
    bool reverse;
    Weights weights;
    Ref x, bias, first_h, first_c, y, h, c;
};

static void tanh_cell(const Recurrent *r, CellState u) {
    add_floats(u.gates, u.x, r->width);
    r->tanh(u.h, u.gates, r->width);
}

static void relu_cell(const Recurrent *r, CellState u) {
    add_floats(u.gates, u.x, r->width);
    for (int64_t i = 0; i < r->width; i++)
        u.h[i] = u.gates[i] < 0 ? 0 : u.gates[i];
}

static void gru_cell(const Recurrent *r, CellState u) {
    int64_t width = r->width;
    float *reset = u.gates, *keep = reset + width, *next = keep + width;
    add_floats(u.gates, u.x, 2 * width);
    r->sigmoid(u.gates, u.gates, 2 * width);
    for (int64_t i = 0; i < width; i++)
        next[i] = u.x[2 * width + i] + reset[i] * next[i];
    r->tanh(next, next, width);
    for (int64_t i = 0; i < width; i++)
        u.h[i] = next[i] + keep[i] * (u.h[i] - next[i]);
}

static void lstm_cell(const Recurrent *r, CellState u) {
    int64_t width = r->width;
    float *admit = u.gates, *keep = admit + width, *next = keep + width, *show = next + width;
    add_floats(u.gates, u.x, 4 * width);
    r->sigmoid(admit, admit, 2 * width);
    r->tanh(next, next, width);
    r->sigmoid(show, show, width);
    for (int64_t i = 0; i < width; i++)
        u.c[i] = keep[i] * u.c[i] + admit[i] * next[i];
    r->tanh(u.h, u.c, width);
    for (int64_t i = 0; i < width; i++)
        u.h[i] *= show[i];
}

static const struct {
    const char *kind;
    CellFunction cell;
} cells[] = {{"lstm", lstm_cell}, {"gru", gru_cell}, {"tanh", tanh_cell}, {"relu", relu_cell}};

/* Every other step takes the columns backwards, and so begins with the weights that the caches
 * still hold. Going round in one direction, they would hold none of a matrix just too large. */
static void multiply_state(const Recurrent *r, const Gemm *gemm, bool backwards) {
    if (!gemm_in_panels(&r->shape)) {
        r->kernel(gemm);
        return;
    }
    int64_t parts = divide_up(gemm->columns, THIN_COLUMNS);
    for (int64_t i = 0; i < parts; i++) {
        int64_t column = (backwards ? parts - 1 - i : i) * THIN_COLUMNS;
        Gemm part =
            gemm_part(gemm, 0, gemm->rows, column, min_int(THIN_COLUMNS, gemm->columns - column));
        r->kernel(&part);
    }
}

static void recurrent_task(const void *args, const Worker *w) {
    const Recurrent *r = args;
    int64_t first = w->first, gates = r->shape.c_stride;
    int64_t count = w->end - first;
    size_t state_bytes = sizeof(float) * count * r->width;
    float *h = ref_data(w, ref_plus(r->h, first * r->width));
    float *c = ref_data(w, ref_plus(r->c, first * r->width));
    memcpy(h, ref_data(w, ref_plus(r->first_h, first * r->width)), state_bytes);
    if (c)
        memcpy(c, ref_data(w, ref_plus(r->first_c, first * r->width)), state_bytes);

    Gemm gemm = {.shape = &r->shape,
                 .rows = count,
                 .columns = gates,
                 .a = h,
                 .b = weights_data(&r->weights, w),
                 .c = (float *)((char *)w->scratch + gemm_panel_bytes(&r->shape)),
                 .finish = {.bias = ref_data(w, r->bias)},
                 .panel = w->scratch};
    for (int64_t step = 0; step < r->steps; step++) {
        int64_t row = (r->reverse ? r->steps - 1 - step : step) * r->batch + first;
        const float *x = ref_data(w, ref_plus(r->x, row * gates));
        multiply_state(r, &gemm, step % 2);
        for (int64_t n = 0; n < count; n++)
            r->cell(r, (CellState){gemm.c + n * gates, x + n * gates, h + n * r->width,
                                   c ? c + n * r->width : NULL});
        memcpy(ref_data(w, ref_plus(r->y, row * r->width)), h, state_bytes);
    }
}

static void recurrent_lower(Planner *p, const Node *node) {
    const void *panels = plan_prepared(p, node);
    const Value *x = node->inputs[0];
    int64_t gates = x->shape[2], width = node->inputs[3]->shape[1];
    const GemmKernels *kernels = ISA_SELECT(gemm_kernels, plan_isa(p));
    Recurrent r = {
        .sigmoid = activation_find(plan_isa(p), "sigmoid"),
        .tanh = activation_find(plan_isa(p), "tanh"),
        .kernel = panels ? kernels->multiply : kernels->dot,
        .shape = {.rows = {1, {x->shape[1]}, {width}},
                  .format = matrix_format(node, panels),
                  .depth_stride = 1,
                  .column_stride = width,
                  .c_stride = gates},
        .steps = x->shape[0],
        .batch = x->shape[1],
        .width = width,
        .reverse = rush_attr_int(node, "reverse") != 0,
    };
    for (size_t i = 0; i < COUNT_OF(cells); i++)
        if (strcmp(cells[i].kind, rush_attr_text(node, "kind")) == 0)
            r.cell = cells[i].cell;
    gemm_set_depth(&r.shape, width);
    if (has_few_rows(&r.shape, r.batch))
        r.kernel = ISA_SELECT(thin_kernels, plan_isa(p))->few_rows;
    gemm_choose_blocks(&r.shape, plan_processor(p));

    r.x = plan_input(p, x, ROW_MAJOR).at;
    r.weights = (Weights){panels, plan_input(p, panels ? NULL : node->inputs[1], ROW_MAJOR).at};
    r.bias = plan_input(p, node->inputs[2], ROW_MAJOR).at;
    r.first_h = plan_input(p, node->inputs[3], ROW_MAJOR).at;
    r.first_c = plan_input(p, node->inputs[4], ROW_MAJOR).at;
    r.y = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    r.h = plan_output(p, node->outputs[1], ROW_MAJOR).at;
    if (node->inputs[4])
        r.c = plan_output(p, node->outputs[2], ROW_MAJOR).at;
    /* A task reads all the weights at each step, so there is no more than one for each thread. */
    int64_t tasks = min_int(r.batch, plan_threads(p));
    int64_t floats = divide_up(r.batch, tasks) * gates;
    plan_step(p,
              (Step){.name = "recurrent",
                     .task = recurrent_task,
                     .units = r.batch,
                     .tasks = (size_t)tasks,
                     .scratch_bytes = gemm_panel_bytes(&r.shape) + sizeof(float) * floats},
              &r, sizeof r);
}

const Lowering lowering_recurrent = {
    .accept = accept_f32,
    .layout = layout_matrix,
    .prepare = prepare_matrix,
    .lower = recurrent_lower,
};
