#include "backends/cpu/plan/lowering.h"

static void iota_task(const void *args, const Worker *w) {
    int64_t *to = ref_data(w, *(const Ref *)args);
    for (int64_t i = w->first, end = w->end; i < end; i++)
        to[i] = i;
}

static void lower_iota(Planner *p, const Node *node) {
    Ref to = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    plan_step(p, (Step){"iota", iota_task, ELEMENTS(node->outputs[0]), .tasks = 1}, &to, sizeof to);
}

const Lowering lowering_iota = {.lower = lower_iota};
