#include "backends/cpu/plan/lowering.h"

typedef struct Check {
    Ref conditions;
    int64_t count;
    const char *message;
} Check;

static Status check_all(const void *args, const Worker *w) {
    const Check *s = args;
    if (s->count && memchr(ref_data(w, s->conditions), 0, (size_t)s->count))
        return fail(RUSH_INVALID_ARGUMENT, "%s", s->message);
    return NULL;
}

static void lower_check(Planner *p, const Node *node, const void *prepared) {
    (void)prepared;
    Check s = {plan_input(p, node->inputs[0], ROW_MAJOR).at, ELEMENTS(node->inputs[0]),
               rush_attr_text(node, "message")};
    plan_step(p, (Step){.name = "check", .check = check_all}, &s, sizeof s);
}

const Lowering lowering_check = {.op = &op_check, .takes = PLAIN_NODES, .lower = lower_check};
