#include "backends/cpu/lower/rows.h"

typedef struct RowSoftmax {
    Rows rows;
    const RowKernels *kernels;
    bool log;
} RowSoftmax;

static void softmax_task(const void *args, const Worker *w) {
    const RowSoftmax *s = args;
    const Rows *rows = &s->rows;
    for (int64_t row = w->first; row < w->end; row++)
        s->kernels->softmax(rows_at(rows, &rows->out, w, row, sizeof(float)),
                            rows_at(rows, &rows->in, w, row, sizeof(float)), rows->length, s->log);
}

static void lower_softmax(Planner *p, const Node *node) {
    unsigned axis = 1U << rush_attr_int(node, "axis");
    RowSoftmax s = {plan_rows(p, node->inputs[0], node->outputs[0], axis, 1.5),
                    ISA_SELECT(row_kernels, plan_isa(p)), rush_attr_int(node, "log")};
    plan_step(p, rows_step("softmax", softmax_task, &s.rows), &s, sizeof s);
}

const Lowering lowering_softmax = {.accept = accept_f32, .lower = lower_softmax};
