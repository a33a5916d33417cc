#include "backends/cpu/lower/rows.h"

typedef struct RunningSum {
    Rows rows;
    Dtype dtype;
} RunningSum;

static void scan_task(const void *args, const Worker *w) {
    const RunningSum *s = args;
    const Rows *rows = &s->rows;
    size_t size = rush_dtype_size(s->dtype);
    for (int64_t row = w->first; row < w->end; row++) {
        const void *x = rows_at(rows, &rows->in, w, row, size);
        void *to = rows_at(rows, &rows->out, w, row, size);
        double real = 0;
        uint64_t whole = 0;
        for (int64_t i = 0; i < rows->length; i++) {
            if (s->dtype == RUSH_F32)
                ((float *)to)[i] = (float)(real += ((const float *)x)[i]);
            else if (s->dtype == RUSH_I64)
                ((uint64_t *)to)[i] = whole += ((const uint64_t *)x)[i];
            else
                ((uint32_t *)to)[i] = (uint32_t)(whole += ((const uint32_t *)x)[i]);
        }
    }
}

static bool accept_scan(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    if (!node_is_kind(node, &op_scan, "sum"))
        return decline(reason, "no kernel for a running %s", rush_attr_text(node, "kind"));
    return dtype == RUSH_I64 || dtype == RUSH_I32 || accept_f32(node, reason);
}

static void lower_scan(Planner *p, const Node *node) {
    const Value *x = node->inputs[0];
    RunningSum s = {plan_rows(p, x, node->outputs[0], 1U << rush_attr_int(node, "axis"), 3),
                    x->dtype};
    plan_step(p, rows_step("scan", scan_task, &s.rows), &s, sizeof s);
}

const Lowering lowering_scan = {.accept = accept_scan, .lower = lower_scan};
