#include "backends/cpu/plan/lowering.h"

typedef struct Iota {
    Ref to;
    int64_t count;
} Iota;

static void iota_task(const void *args, const Worker *w, size_t index) {
    (void)index;
    const Iota *s = args;
    int64_t *to = ref_data(w, s->to);
    for (int64_t i = 0; i < s->count; i++)
        to[i] = i;
}

static void lower_iota(Planner *p, const Node *node, const void *prepared) {
    (void)prepared;
    Iota s = {plan_output(p, node->outputs[0], ROW_MAJOR).at, ELEMENTS(node->outputs[0])};
    plan_step(p, (Step){.name = "iota", .task = iota_task, .tasks = 1}, &s, sizeof s);
}

const Lowering lowering_iota = {.op = &op_iota, .takes = PLAIN_NODES, .lower = lower_iota};
