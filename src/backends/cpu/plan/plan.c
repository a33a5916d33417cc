/* The services that plan.h offers to lowerings. */
#include "backends/cpu/plan/planner.h"

/* A task must outweigh waking a thread and moving its data to another core. */
enum { MIN_TASK_CYCLES = 8000, TASKS_PER_THREAD = 4 };
/* How far plan_has and plan_output look through views. */
enum { MAX_VIEWS = 8 };
enum { ALL_AXES = (1 << MAX_RANK) - 1 };

Dtype plan_precision(const Planner *p) {
    return p->executable->precision;
}

bool plan_weights_are_finite(const Planner *p) {
    return p->executable->finite_weights;
}

const Processor *plan_processor(const Planner *p) {
    return &p->executable->processor;
}

int plan_threads(const Planner *p) {
    return p->threads;
}

size_t plan_tasks(const Planner *p, int64_t units, int64_t cycles) {
    int64_t threads = p->threads;
    double worthwhile = (double)units * (double)cycles / MIN_TASK_CYCLES;
    int64_t tasks = threads == 1 ? 1 : threads * TASKS_PER_THREAD;
    tasks = min_int(worthwhile < (double)tasks ? (int64_t)worthwhile : tasks, units);
    return (size_t)(tasks > threads ? tasks - tasks % threads : max_int(tasks, 1));
}

void plan_fail(Planner *p, Status status) {
    p->status = status_first(p->status, status);
}

static bool allocated(Planner *p, bool success) {
    if (!success)
        plan_fail(p, out_of_memory());
    return success;
}

void *plan_allocate(Planner *p, size_t bytes) {
    void *memory = arena_array(&p->plan->arena, 1, bytes);
    allocated(p, memory != NULL);
    return memory;
}

bool *plan_nan_flag(const Planner *p) {
    return &p->plan->met_nan;
}

void plan_step(Planner *p, Step step, const void *args, size_t args_bytes) {
    Arena *arena = &p->plan->arena;
    step.name = p->joined_name ? p->joined_name : step.name;
    if (!step.units)
        step.units = (int64_t)step.tasks;
    else if (!step.tasks)
        step.tasks = plan_tasks(p, step.units, step.cycles);
    PlannedStep planned = {step, arena_copy(arena, args, args_bytes), p->overwriting,
                           p->joined_name != NULL};
    allocated(p, planned.args && ARENA_PUSH(arena, p->group.steps, p->group.step_count, planned));
    size_t bytes = align_up(step.scratch_bytes, MEMORY_ALIGNMENT);
    if (bytes > p->plan->thread_bytes)
        p->plan->thread_bytes = bytes;
}

void plan_join_steps(Planner *p, const char *name) {
    p->joined_name = name;
}

/* ---- Buffers and places ---- */

static Ref add_buffer(Planner *p, Buffer buffer) {
    Plan *plan = p->plan;
    if (!allocated(p, ARENA_PUSH(&plan->arena, plan->buffers, plan->buffer_count, buffer)))
        return (Ref){0};
    return (Ref){.buffer = plan->buffer_count - 1};
}

Ref plan_buffer(Planner *p, size_t bytes) {
    size_t now = p->plan->group_count;
    rush_buffer scratch = {.bytes = bytes + SLACK_BYTES, .first = now, .last = now};
    return add_buffer(p, (Buffer){.kind = BUFFER_SCRATCH, .scratch = scratch});
}

Ref plan_constant(Planner *p, const void *data) {
    return add_buffer(p, (Buffer){.kind = BUFFER_CONSTANT, .constant = data});
}

static Strided keep_alive(Planner *p, Strided where) {
    Buffer *buffer = &p->plan->buffers[where.at.buffer];
    buffer->last_uses = buffer->scratch.last == p->plan->group_count ? buffer->last_uses + 1 : 1;
    buffer->scratch.last = p->plan->group_count;
    return where;
}

void plan_may_share(Planner *p, Ref output, Ref input) {
    if (output.offset == 0 && input.offset == 0)
        p->plan->buffers[output.buffer].over = input.buffer;
}

static void add_place(Planner *p, const Value *value, Strided where) {
    Place **last = &p->values[value->id].places;
    while (*last)
        last = &(*last)->next;
    *last = ARENA_NEW(&p->arena, Place, 1);
    if (allocated(p, *last != NULL))
        (*last)->where = keep_alive(p, where);
}

void plan_define(Planner *p, const Value *value, Strided where) {
    add_place(p, value, where);
    struct Stored stored = {value, where};
    allocated(p, ARENA_PUSH(&p->plan->arena, p->group.values, p->group.value_count, stored));
}

Strided strided_rows(Ref at, const Value *value, unsigned inner) {
    Strided where = {.at = at};
    int64_t stride = 1;
    for (unsigned outer = 0; outer < 2; outer++)
        for (int axis = value->rank - 1; axis >= 0; axis--)
            if ((inner >> axis & 1) != outer) {
                where.strides[axis] = stride;
                stride *= value->shape[axis];
            }
    return where;
}

Strided strided_dense(Ref at, const Value *value, Storage order) {
    return strided_rows(at, value, order == CHANNELS_LAST ? 1U << 1 : 0);
}

static bool strides_agree(const Strided *a, const Strided *b, const Value *value, unsigned axes) {
    for (int axis = 0; axis < value->rank; axis++)
        if (axes >> axis & 1 && value->shape[axis] != 1 && a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

/* The axes whose strides an order fixes. */
static unsigned fixed_axes(const Value *value, Storage order) {
    return order == ANY_STRIDES ? 0 : order == UNIT_INNER ? 1U << value->rank >> 1 : ALL_AXES;
}

bool strided_is(const Strided *where, const Value *value, Storage order) {
    Strided dense = strided_dense(where->at, value, order);
    return strides_agree(where, &dense, value, fixed_axes(value, order));
}

bool strided_view(const Node *node, const Strided *input, Strided *output) {
    View from = strided_to_view(input), to = {0};
    if (!node_view(node, &from, &to))
        return false;
    *output = strided_from_view(input->at, to, node->outputs[0]->dtype);
    return true;
}

/* Gives a place to a value that plan_has, though no lowering has defined it. */
static void reach(Planner *p, const Value *value) {
    const Node *view = value->producer;
    if (view) {
        plan_absorb(p, view);
        plan_lowering(p, view)->lower(p, view);
        return;
    }
    const void *data = constant_in_layout(value, NULL, &p->plan->arena);
    if (allocated(p, data != NULL))
        add_place(p, value, strided_dense(plan_constant(p, data), value, ROW_MAJOR));
}

/* A place whose strides on `axes` are those of `dense`, which is also the order of a new copy. */
static Strided find_place(Planner *p, const Value *value, Strided dense, unsigned axes,
                          bool slack) {
    const ValueState *state = &p->values[value->id];
    if (!state->places && !p->status)
        reach(p, value);
    if (p->status)
        return dense;
    for (const Place *place = state->places; place; place = place->next) {
        dense.at = place->where.at;
        if (strides_agree(&place->where, &dense, value, axes) &&
            (!slack || p->plan->buffers[dense.at.buffer].kind == BUFFER_SCRATCH))
            return keep_alive(p, axes == ALL_AXES ? dense : place->where);
    }
    dense.at = plan_buffer(p, BYTES(value));
    plan_copy(p, dense, keep_alive(p, state->places->where), value->shape, value->rank,
              rush_dtype_size(value->dtype));
    add_place(p, value, dense);
    return dense;
}

Strided plan_input(Planner *p, const Value *value, unsigned storage) {
    if (!value)
        return (Strided){0};
    Storage order = storage & ORDER_MASK;
    return find_place(p, value, strided_dense((Ref){0}, value, order), fixed_axes(value, order),
                      storage & WITH_SLACK);
}

Strided plan_input_rows(Planner *p, const Value *value, unsigned inner) {
    return find_place(p, value, strided_rows((Ref){0}, value, inner), inner, false);
}

/* The caller's buffer, if the value so stored is a graph output, or one but for views. */
static Ref callers_buffer(const Planner *p, const Value *value, Strided where) {
    for (int i = 0; i < MAX_VIEWS && !p->values[value->id].output; i++) {
        const Node *view = plan_sole_reader(p, value);
        if (!view ||
            (view->op != &op_reshape && view->op != &op_permute && view->op != &op_reinterpret) ||
            !strided_view(view, &where, &where))
            break;
        value = view->outputs[0];
    }
    bool fits = !value->overwrites && strided_is(&where, value, ROW_MAJOR);
    return (Ref){.buffer = fits ? p->values[value->id].output : 0};
}

Strided plan_output_as(Planner *p, const Value *value, Strided order) {
    order.at = callers_buffer(p, value, order);
    if (!order.at.buffer)
        order.at = plan_buffer(p, BYTES(value));
    plan_define(p, value, order);
    return order;
}

Strided plan_output(Planner *p, const Value *value, unsigned storage) {
    Storage order = storage & ORDER_MASK;
    Ref reserved = p->values[value->id].reserved;
    if (reserved.buffer) {
        Strided where = strided_dense(reserved, value, CHANNELS_LAST);
        plan_define(p, value, where);
        return where;
    }
    if (order == ANY_STRIDES && value->channels_last && !p->values[value->id].output)
        order = CHANNELS_LAST;
    return plan_output_as(p, value, strided_dense((Ref){0}, value, order));
}

Strided plan_output_like(Planner *p, const Value *value, const Strided *like) {
    if (value->channels_last || p->values[value->id].output)
        return plan_output(p, value, ANY_STRIDES);
    return plan_output_as(p, value, strided_like(value, like));
}

bool plan_output_in_concat(Planner *p, const Value *value, Strided *where) {
    const Node *concat = plan_sole_reader(p, value);
    if (!concat || concat->op != &op_concat || rush_attr_int(concat, "axis") != 1 ||
        value->rank < 3)
        return false;
    const Value *whole = concat->outputs[0];
    ValueState *state = &p->values[whole->id];
    if (!whole->channels_last || whole->quant || state->output)
        return false;
    if (!state->reserved.buffer)
        state->reserved = plan_buffer(p, BYTES(whole));
    *where = strided_dense(state->reserved, whole, CHANNELS_LAST);
    for (Value **part = concat->inputs; *part != value; part++)
        where->at.offset += (*part)->shape[1] * (int64_t)rush_dtype_size(whole->dtype);
    plan_define(p, value, *where);
    return true;
}

Strided strided_like(const Value *value, const Strided *like) {
    Strided where = {0};
    for (int axis = 0; axis < value->rank; axis++) {
        where.strides[axis] = 1;
        for (int other = 0; other < value->rank; other++)
            if (like->strides[other] < like->strides[axis] ||
                (like->strides[other] == like->strides[axis] && other > axis))
                where.strides[axis] *= value->shape[other];
    }
    return where;
}

/* ---- Fusing ---- */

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
