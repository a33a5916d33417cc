/* Makes a plan: lowers the nodes in order, delivers the outputs, and places the buffers. */
#include "backends/cpu/plan/planner.h"

#include <assert.h>
#include <stdlib.h>

static Status begin(Planner *p, const Graph *graph) {
    StepPlan *plan = p->plan;
    p->values = ARENA_NEW(&p->arena, ValueState, graph->value_count);
    p->lowered = ARENA_NEW(&p->arena, bool, graph->node_count);
    Place *inputs = ARENA_NEW(&p->arena, Place, graph->input_count);
    if (!p->values || !p->lowered || !inputs)
        return out_of_memory();
    for (size_t i = 0; i <= graph->input_count + graph->output_count; i++)
        if (!ARENA_PUSH(&plan->arena, plan->buffers, plan->buffer_count, (PlannedBuffer){0}))
            return out_of_memory();
    for (size_t i = 0; i < graph->input_count; i++) {
        inputs[i].where = strided_dense((Ref){.buffer = 1 + i}, graph->inputs[i], ROW_MAJOR);
        p->values[graph->inputs[i]->id].places = &inputs[i];
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        const Value *value = graph->outputs[i];
        ValueState *state = &p->values[value->id];
        state->unread = 1;
        state->output = 1 + graph->input_count + i;
        for (size_t j = 0; j < graph->input_count && value->overwrites; j++)
            if (graph->inputs[j] == value->overwrites)
                state->output = 1 + j;
        if (value->overwrites)
            plan->buffers[state->output].kind = BUFFER_STATE;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        for (size_t j = 0; j < node->input_count; j++) {
            if (!node->inputs[j])
                continue;
            ValueState *state = &p->values[node->inputs[j]->id];
            state->unread++;
            if (!ARENA_PUSH(&p->arena, state->readers, state->reader_count, node))
                return out_of_memory();
        }
    }
    return NULL;
}

static bool is_delivered(const Planner *p, const Value *value) {
    const ValueState *state = &p->values[value->id];
    const Strided *where = &state->places->where;
    return where->at.buffer == state->output && where->at.offset == 0 &&
           strided_is(where, value, ROW_MAJOR);
}

static void copy_value(Planner *p, const Value *value, Ref to) {
    plan_copy(p, strided_dense(to, value, ROW_MAJOR), plan_input(p, value, ANY_STRIDES),
              value->shape, value->rank, rush_dtype_size(value->dtype));
}

static int compare_nodes(const void *a, const void *b) {
    size_t first = (*(const Node *const *)a)->index, second = (*(const Node *const *)b)->index;
    return (first > second) - (first < second);
}

static void end_group(Planner *p) {
    StepPlan *plan = p->plan;
    if (p->group.node_count > 1)
        qsort((void *)p->group.nodes, p->group.node_count, sizeof(Node *), compare_nodes);
    if (!ARENA_PUSH(&plan->arena, plan->groups, plan->group_count, p->group))
        plan_fail(p, out_of_memory());
    p->group = (PlannedGroup){0};
    p->overwriting = false;
}

static bool fuse(Planner *p, const Node *node) {
    for (size_t i = 0; i < p->executable->fusion_count; i++) {
        const Fusion *fusion = &p->executable->fusions[i];
        if (fusion->first == plan_lowering(p, node) && fusion->lower(p, node))
            return true;
        assert(!p->group.step_count && !p->group.value_count);
        planner_give_back(p);
    }
    return false;
}

static void lower(Planner *p, const Node *node) {
    bool empty = node_is_empty(node);
    p->group.anchor = node;
    plan_absorb(p, node);
    if (!empty && !fuse(p, node))
        plan_lowering(p, node)->lower(p, node);
    for (size_t i = 0; i < node->output_count && empty; i++)
        plan_output(p, node->outputs[i], ROW_MAJOR);
    p->group.own_steps = p->group.step_count;
    p->joined_name = NULL;

    for (size_t i = 0; i < p->group.value_count && !p->status; i++) {
        const Value *value = p->group.values[i].value;
        ValueState *state = &p->values[value->id];
        if (!state->output || value->overwrites)
            continue;
        if (!is_delivered(p, value))
            copy_value(p, value, (Ref){.buffer = state->output});
        state->unread--;
    }
    end_group(p);
}

static bool is_ready(const Planner *p, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->producer && !p->values[node->inputs[i]->id].places)
            return false;
    return true;
}

/* A write to state waits for the readers of the old elements, so as to need no copy. */
static bool would_copy_state(const Planner *p, const Node *node) {
    if (!(node->op->flags & OP_OVERWRITES))
        return false;
    const Place *place = p->values[node->inputs[0]->id].places;
    return place && p->plan->buffers[place->where.at.buffer].kind == BUFFER_STATE &&
           !planner_may_overwrite(p, node);
}

static void lower_all(Planner *p, const Graph *graph) {
    for (size_t first = 0; first < graph->node_count && !p->status;) {
        size_t before = p->plan->group_count;
        for (size_t i = first; i < graph->node_count && !p->status; i++) {
            const Node *node = graph->nodes[i];
            if (!p->lowered[i] && is_ready(p, node) && !would_copy_state(p, node))
                lower(p, node);
        }
        if (p->plan->group_count == before && !p->status)
            lower(p, graph->nodes[first]);
        while (first < graph->node_count && p->lowered[first])
            first++;
    }
}

/* State that was not updated in place is written last, when nothing can fail or read it. */
static void deliver_state(Planner *p, const Graph *graph) {
    for (size_t i = 0; i < graph->output_count && !p->status; i++) {
        const Value *value = graph->outputs[i];
        Strided *where = &p->values[value->id].places->where;
        if (value->overwrites && !is_delivered(p, value) &&
            p->plan->buffers[where->at.buffer].kind == BUFFER_STATE) {
            Ref aside = plan_buffer(p, BYTES(value));
            copy_value(p, value, aside);
            *where = strided_dense(aside, value, ROW_MAJOR);
        }
    }
    p->overwriting = true;
    for (size_t i = 0; i < graph->output_count && !p->status; i++) {
        const Value *value = graph->outputs[i];
        if (value->overwrites && !is_delivered(p, value))
            copy_value(p, value, (Ref){.buffer = p->values[value->id].output});
    }
    end_group(p);
}

Status plan_make(const Executable *executable, const Graph *graph, int threads, StepPlan *plan) {
    *plan = (StepPlan){.graph = graph};
    Planner p = {.plan = plan, .executable = executable, .threads = threads};
    p.status = begin(&p, graph);
    lower_all(&p, graph);
    deliver_state(&p, graph);
    if (!p.status)
        p.status = planner_place_buffers(&p);
    arena_release(&p.arena);
    return p.status;
}
