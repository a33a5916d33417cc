/* Which nodes are yet to read a value, so that a lowering can compute them too. */
#include "backends/cpu/plan/planner.h"

const Node *plan_reader(const Planner *p, const Value *value, size_t index) {
    const ValueState *state = &p->values[value->id];
    for (size_t i = 0; i < state->reader_count; i++)
        if (!p->lowered[state->readers[i]->index] && index-- == 0)
            return state->readers[i];
    return NULL;
}

const Node *plan_sole_reader(const Planner *p, const Value *value) {
    const ValueState *state = &p->values[value->id];
    return state->reader_count == 1 && !state->output ? plan_reader(p, value, 0) : NULL;
}

bool plan_is_needed(const Planner *p, const Value *value) {
    return p->values[value->id].unread > 0;
}

bool plan_has(const Planner *p, const Value *value) {
    for (int i = 0; i < MAX_VIEWS; i++) {
        if (!value->producer || p->values[value->id].places)
            return true;
        if (!value->producer->op->view || p->lowered[value->producer->index])
            break;
        value = value->producer->inputs[0];
    }
    return false;
}

const Lowering *plan_lowering(const Planner *p, const Node *node) {
    return p->executable->nodes[node->index].lowering;
}

const void *plan_prepared(const Planner *p, const Node *node) {
    return p->executable->nodes[node->index].prepared;
}

void plan_absorb(Planner *p, const Node *node) {
    p->lowered[node->index] = true;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            p->values[node->inputs[i]->id].unread--;
    allocated(p, ARENA_PUSH(&p->plan->arena, p->group.nodes, p->group.node_count, node));
}

void planner_give_back(Planner *p) {
    while (p->group.node_count > 1) {
        const Node *node = p->group.nodes[--p->group.node_count];
        p->lowered[node->index] = false;
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                p->values[node->inputs[i]->id].unread++;
    }
}
