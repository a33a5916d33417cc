#include "backends/cpu/lower/rows.h"

typedef struct LayerNorm {
    Rows rows;
    const RowKernels *kernels;
    Ref weight, bias;
    float epsilon;
    bool rms;
} LayerNorm;

static void layer_norm_task(const void *args, const Worker *w) {
    const LayerNorm *s = args;
    const Rows *rows = &s->rows;
    Normalization n = {ref_data(w, s->weight), ref_data(w, s->bias), s->epsilon, s->rms};
    for (int64_t row = w->first; row < w->end; row++)
        s->kernels->layer_norm(rows_at(rows, &rows->out, w, row, sizeof(float)),
                               rows_at(rows, &rows->in, w, row, sizeof(float)), rows->length, &n);
}

static void lower_layer_norm(Planner *p, const Node *node) {
    LayerNorm s = {.kernels = ISA_SELECT(row_kernels, plan_isa(p)),
                   .epsilon = (float)rush_attr_real(node, "epsilon"),
                   .rms = rush_attr_int(node, "rms")};
    s.weight = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    s.bias = plan_input(p, node->inputs[2], ROW_MAJOR).at;
    s.rows = plan_rows(p, node->inputs[0], node->outputs[0], trailing_axes(node), 0.75);
    plan_step(p, rows_step("layer_norm", layer_norm_task, &s.rows), &s, sizeof s);
}

const Lowering lowering_layer_norm = {.accept = accept_f32, .lower = lower_layer_norm};
