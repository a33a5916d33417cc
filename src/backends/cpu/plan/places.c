/* Gives each value a place in a buffer, and copies it where a reader needs another order. */
#include "backends/cpu/plan/planner.h"

static Ref add_buffer(Planner *p, PlannedBuffer buffer) {
    StepPlan *plan = p->plan;
    if (!allocated(p, ARENA_PUSH(&plan->arena, plan->buffers, plan->buffer_count, buffer)))
        return (Ref){0};
    return (Ref){.buffer = plan->buffer_count - 1};
}

static Ref note_access(Planner *p, Ref at, bool slack) {
    struct BufferAccess access = {at.buffer, slack};
    if (POISONING && p->plan->buffers[at.buffer].kind == BUFFER_SCRATCH)
        allocated(p, ARENA_PUSH(&p->plan->arena, p->group.accesses, p->group.access_count, access));
    return at;
}

static Ref scratch_buffer(Planner *p, uint64_t bytes) {
    size_t now = p->plan->group_count;
    rush_buffer scratch = {.bytes = request_of(bytes + SLACK_BYTES), .first = now, .last = now};
    return add_buffer(p, (PlannedBuffer){.kind = BUFFER_SCRATCH, .scratch = scratch});
}

Ref plan_buffer(Planner *p, uint64_t bytes) {
    return note_access(p, scratch_buffer(p, bytes), true);
}

Ref plan_constant(Planner *p, const void *data) {
    return add_buffer(p, (PlannedBuffer){.kind = BUFFER_CONSTANT, .constant = data});
}

static Strided keep_alive(Planner *p, Strided where) {
    PlannedBuffer *buffer = &p->plan->buffers[where.at.buffer];
    buffer->last_uses = buffer->scratch.last == p->plan->group_count ? buffer->last_uses + 1 : 1;
    buffer->scratch.last = p->plan->group_count;
    note_access(p, where.at, false);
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
        if (strided_agree(&place->where, &dense, value, axes) &&
            (!slack || p->plan->buffers[dense.at.buffer].kind == BUFFER_SCRATCH))
            return keep_alive(p, axes == ALL_AXES ? dense : place->where);
    }
    dense.at = scratch_buffer(p, BYTES(value));
    plan_copy(p, dense, keep_alive(p, state->places->where), value->shape, value->rank,
              rush_dtype_size(value->dtype));
    add_place(p, value, dense);
    return dense;
}

Strided plan_input(Planner *p, const Value *value, unsigned storage) {
    if (!value)
        return (Strided){0};
    Storage order = storage & ORDER_MASK;
    Strided where = find_place(p, value, strided_dense((Ref){0}, value, order),
                               fixed_axes(value, order), storage & WITH_SLACK);
    if (storage & WITH_SLACK)
        note_access(p, where.at, true);
    return where;
}

Strided plan_input_rows(Planner *p, const Value *value, unsigned inner) {
    return find_place(p, value, strided_rows((Ref){0}, value, inner), inner, false);
}

/* The caller's buffer, if the value so stored is a graph output, or one but for views. */
static Ref callers_buffer(const Planner *p, const Value *value, Strided where) {
    for (int i = 0; i < MAX_VIEWS && !p->values[value->id].output; i++) {
        const Node *view = plan_sole_reader(p, value);
        if (!view ||
            (view->op != &op_reshape && view->op != &op_permute && view->op != &op_reinterpret &&
             view->op != &op_bitcast) ||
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
        order.at = scratch_buffer(p, BYTES(value));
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
        state->reserved = scratch_buffer(p, BYTES(whole));
    *where = strided_dense(state->reserved, whole, CHANNELS_LAST);
    for (Value **part = concat->inputs; *part != value; part++)
        where->at.offset += (*part)->shape[1] * (int64_t)rush_dtype_size(whole->dtype);
    plan_define(p, value, *where);
    return true;
}
