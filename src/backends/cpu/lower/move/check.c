#include "backends/cpu/plan/lowering.h"

typedef struct Conditions {
    Ref at;
    int64_t count;
    const char *message;
} Conditions;

static Status check_all(const void *args, const Worker *w) {
    const Conditions *s = args;
    if (s->count && memchr(ref_data(w, s->at), 0, (size_t)s->count))
        return fail(RUSH_INVALID_ARGUMENT, "%s", s->message);
    return NULL;
}

static void lower_check(Planner *p, const Node *node) {
    Conditions s = {plan_input(p, node->inputs[0], ROW_MAJOR).at, ELEMENTS(node->inputs[0]),
                    rush_attr_text(node, "message")};
    plan_step(p, (Step){.name = "check", .check = check_all}, &s, sizeof s);
}

const Lowering lowering_check = {.lower = lower_check};
