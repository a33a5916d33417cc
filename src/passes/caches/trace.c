#include "passes/caches/trace.h"

#include "rewrite/match.h"
#include "rewrite/sizes.h"

/* Each function that follows a node starts from the view of its first operand, makes it that of its
 * result, and gives NULL; or else it gives an objection. */
#define PARTS_OF_RECORDS "a head or a part of one is taken by itself"
#define TOO_INDIRECT "it is indexed or sliced in a way that is not followed"

static void object(Trace *t, size_t state, const char *objection, const Node *node) {
    Candidate *c = &t->candidates[state];
    if (c->objection)
        return;
    c->objection = objection;
    c->origin = node ? node->origin : NULL;
    t->learnt = true;
}

static bool is_within_record(const Trace *t, const StateView *view, int axis) {
    const Candidate *c = &t->candidates[view->state];
    return c->is_read && axis >= 0 && (axis == c->axes.head || axis == c->axes.width);
}

static const char *cut(const Trace *t, StateView *view, const Node *node) {
    int axis = view->axes[rush_attr_int(node, "axis")];
    if (axis < 0 || view->cuts[axis])
        return TOO_INDIRECT;
    view->cuts[axis] = node;
    return is_within_record(t, view, axis) ? PARTS_OF_RECORDS : NULL;
}

/* Only axes of size 1 may come or go. */
static const char *follow_reshape(StateView *view, const Node *node) {
    Value *x = node->inputs[0], *y = node->outputs[0];
    const StateView old = *view;
    int from = 0, unknown = 0;
    for (int axis = 0; axis < x->rank; axis++)
        unknown += x->shape[axis] == UNKNOWN;
    for (int axis = 0; axis < y->rank; axis++) {
        while (y->shape[axis] != 1 && from < x->rank && x->shape[from] == 1)
            from++;
        bool same = from < x->rank && x->shape[from] == y->shape[axis] &&
                    (y->shape[axis] != UNKNOWN || unknown == 1 || same_size(x, from, y, axis));
        if (!same && y->shape[axis] != 1)
            return "its axes are merged or split";
        view->axes[axis] = same ? old.axes[from++] : -1;
    }
    for (; from < x->rank; from++)
        if (x->shape[from] != 1)
            return "its axes are merged or split";
    return NULL;
}

static bool is_whole(const StateView *view, int rank) {
    bool whole = !view->widened;
    for (int axis = 0; axis < rank; axis++)
        whole = whole && !view->cuts[axis];
    return whole;
}

/* NULL if memory ran out, which the caller sees. */
static void add_version(const Trace *t, StateView *view) {
    Version version = {view->version, .cuts = arena_copy(t->arena, view->cuts, sizeof view->cuts)};
    view->version = version.cuts ? arena_copy(t->arena, &version, sizeof version) : NULL;
}

static bool is_slots(const Trace *t, const StateView *view, int axis) {
    return t->candidates[view->state].is_read && axis == t->candidates[view->state].axes.slot;
}

/* One whose result is kept as the state reorders it. Any other only chooses rows to read. */
static const char *follow_index(const Trace *t, StateView *view, const Node *node, bool is_kept) {
    const Value *x = node->inputs[0], *indices = node->inputs[1];
    int own = (int)rush_attr_int(node, "axis"), axis = view->axes[own];
    if (node->input_count != 2 || indices->rank > 1 || is_slots(t, view, axis))
        return TOO_INDIRECT;
    bool whole = is_whole(view, MAX_RANK);
    const char *objection = cut(t, view, node);
    if (indices->rank == 0)
        memmove(view->axes + own, view->axes + own + 1, (size_t)(x->rank - own - 1) * sizeof(int));
    if (objection || !is_kept)
        return objection;
    view->cuts[axis] = NULL;
    add_version(t, view);
    return whole && SAME_SHAPE(x, node->outputs[0]) ? NULL : TOO_INDIRECT;
}

static bool same_size_attr(const Node *a, const Node *b, const char *name) {
    const Attr *x = rush_attr_find(a, name), *y = rush_attr_find(b, name);
    return attr_known(x, 0) ? attr_known(y, 0) && x->ints[0] == y->ints[0]
                            : !attr_known(y, 0) && x->sizes[0] == y->sizes[0];
}

static bool same_cut(const Node *a, const Node *b) {
    return a == b ||
           (a && b && a->op != &op_index && b->op != &op_index && same_size_attr(a, b, "start") &&
            same_size_attr(a, b, "end") && same_size_attr(a, b, "step"));
}

/* A write through a slice ends by putting the slice back, which changes nothing more. */
static const char *follow_write_back(const Trace *t, StateView *view, const Node *node,
                                     const StateView *part) {
    StateView place = *view;
    bool same = !cut(t, &place, node) && part->state == view->state && !part->widened &&
                node->inputs[1]->rank == node->inputs[0]->rank;
    for (int axis = 0; same && axis < MAX_RANK; axis++)
        same = same_cut(place.cuts[axis], part->cuts[axis]) &&
               (axis >= node->inputs[0]->rank || node->inputs[1]->shape[axis] == 1 ||
                place.axes[axis] == part->axes[axis]);
    for (const Version *v = part->version; same && v != view->version; v = v->before)
        for (int axis = 0; same && axis < MAX_RANK; axis++)
            same = v->before && (!part->cuts[axis] || same_cut(part->cuts[axis], v->cuts[axis]));
    view->version = part->version;
    return same ? NULL : "one part of it is copied to another";
}

Value *scatter_indices(const Node *scatter) {
    Value *indices = scatter->inputs[1];
    const Node *expand = produced_by(indices, &op_expand);
    return expand ? expand->inputs[0] : indices;
}

static const char *check_scatter(const Trace *t, const StateView *view, const Node *node) {
    Value *x = node->inputs[0], *indices = node->inputs[1];
    if (!node_is_kind(node, &op_scatter, "set"))
        return "it is added to";
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis != rush_attr_int(node, "axis") &&
            !(same_size(indices, axis, node->inputs[2], axis) && same_size(indices, axis, x, axis)))
            return TOO_INDIRECT;
        int own = axis - (x->rank - scatter_indices(node)->rank);
        if (is_within_record(t, view, view->axes[axis]) && own >= 0 &&
            scatter_indices(node)->shape[own] != 1)
            return PARTS_OF_RECORDS;
    }
    return NULL;
}

static const char *follow_write(Trace *t, StateView *view, const Node *node) {
    int first = (int)rush_attr_int(node, "axis");
    int count = node->op == &op_index_put ? (int)node->input_count - 2 : 1;
    if (node->op == &op_index_put && rush_attr_int(node, "accumulate"))
        return "it is added to";
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (view->widened || (view->cuts[axis] && view->cuts[axis]->op == &op_index))
            return "a copy of it is written to";
    for (int axis = first; axis < first + count; axis++) {
        if (view->axes[axis] < 0 || (node->op == &op_slice_put && view->cuts[view->axes[axis]]))
            return TOO_INDIRECT;
        if (is_within_record(t, view, view->axes[axis]))
            return PARTS_OF_RECORDS;
    }
    t->candidates[view->state].is_written = true;
    add_version(t, view);
    return node->op == &op_scatter ? check_scatter(t, view, node) : NULL;
}

static const char *follow(Trace *t, StateView *view, const Node *node, bool is_kept) {
    const Value *y = node->outputs[0];
    const StateView old = *view;
    if (node->op == &op_permute) {
        for (int axis = 0; axis < y->rank; axis++)
            view->axes[axis] = old.axes[rush_attr_ints(node, "axes")[axis]];
        return NULL;
    }
    if (node->op == &op_convert && y->dtype == RUSH_F32 && !y->quant) {
        view->widened = true;
        return NULL;
    }
    if (node->op == &op_slice_put && t->views[node->inputs[1]->id])
        return follow_write_back(t, view, node, t->views[node->inputs[1]->id]);
    bool writes = node->op == &op_slice_put || node->op == &op_index_put || node->op == &op_scatter;
    return writes                    ? follow_write(t, view, node)
           : node->op == &op_reshape ? follow_reshape(view, node)
           : node->op == &op_slice   ? cut(t, view, node)
           : node->op == &op_index   ? follow_index(t, view, node, is_kept)
                                     : "something other than attention reads it";
}

/* Which axes are the heads, the slots and the width shows in how attention takes them. */
static const char *follow_read(Trace *t, const Node *attention, size_t input) {
    const Value *x = attention->inputs[input];
    const StateView *view = t->views[x->id], *other = t->views[attention->inputs[3 - input]->id];
    Candidate *c = &t->candidates[view->state];
    CacheAxes axes = {x->shape[1] == 1 ? -1 : view->axes[1], view->axes[2], view->axes[3]};
    if (!other)
        return "attention reads it beside keys or values that are in no cache";
    if (axes.slot < 0 || axes.width < 0 || other->axes[2] < 0 ||
        (c->is_read && memcmp(&c->axes, &axes, sizeof axes) != 0))
        return "attention does not always take the same axes of it";
    t->learnt |= !c->is_read;
    c->is_read = true;
    c->axes = axes;
    const State *states = t->module->states;
    const Node *slots = view->cuts[axes.slot];
    bool alike = same_cut(slots, other->cuts[other->axes[2]]) &&
                 states[view->state].info.min_shape[axes.slot] ==
                     states[other->state].info.min_shape[other->axes[2]];
    bool steps =
        slots && (slots->op != &op_slice || !attr_known(rush_attr_find(slots, "step"), 0) ||
                  rush_attr_int(slots, "step") != 1);
    return alike && !steps ? NULL : TOO_INDIRECT;
}

static Status follow_node(Trace *t, const Node *node, const bool *kept) {
    for (size_t i = 0; i < node->input_count && node->op != &op_size; i++) {
        const StateView *given = node->inputs[i] ? t->views[node->inputs[i]->id] : NULL;
        const char *objection = "something other than attention reads it";
        if (!given || (i == 1 && node->op == &op_slice_put && t->views[node->outputs[0]->id]))
            continue;
        if (node->op == &op_attention && (i == 1 || i == 2)) {
            objection = follow_read(t, node, i);
        } else if (i == 0 && node->output_count == 1) {
            StateView view = *given;
            size_t id = node->outputs[0]->id;
            objection = follow(t, &view, node, kept[id]);
            if (!objection &&
                (!view.version || !(t->views[id] = arena_copy(t->arena, &view, sizeof view))))
                return out_of_memory();
        }
        if (objection)
            object(t, given->state, objection, node);
    }
    return NULL;
}

/* A state's final value is all of it, or else owes nothing to any cache. */
static void check_outputs(Trace *t, const Method *method) {
    for (size_t i = 0; i < method->graph->output_count; i++) {
        const Value *value = method->graph->outputs[i];
        const StateView *view = t->views[value->id];
        size_t input = i < method->output_count ? 0 : method->updates[i - method->output_count];
        if (!view)
            continue;
        bool own = i >= method->output_count && input >= method->input_count &&
                   method->states[input - method->input_count] == view->state &&
                   is_whole(view, MAX_RANK) && SAME_SHAPE(value, method->graph->inputs[input]);
        for (int axis = 0; own && axis < value->rank; axis++)
            own = view->axes[axis] == axis || value->shape[axis] == 1;
        if (!own)
            object(t, view->state, "it is returned, or copied elsewhere", value->producer);
    }
}

Status trace_method(Trace *t, const Method *method) {
    const Graph *graph = method->graph;
    bool *kept = ARENA_NEW(t->arena, bool, graph->value_count);
    if (!kept || !(t->views = ARENA_NEW(t->arena, const StateView *, graph->value_count)))
        return out_of_memory();
    for (size_t i = method->output_count; i < graph->output_count; i++)
        for (const Value *v = graph->outputs[i]; v && !kept[v->id];
             v = v->producer && v->producer->input_count ? v->producer->inputs[0] : NULL) {
            kept[v->id] = true;
            if (!v->producer || !(v->producer->op->view || v->producer->op->flags & OP_OVERWRITES))
                break;
        }
    for (size_t i = 0; i < method->state_count; i++) {
        if (t->candidates[method->states[i]].objection)
            continue;
        StateView view = {method->states[i], .version = ARENA_NEW(t->arena, Version, 1)};
        for (int axis = 0; axis < MAX_RANK; axis++)
            view.axes[axis] = axis;
        size_t id = graph->inputs[method->input_count + i]->id;
        if (!view.version || !(t->views[id] = arena_copy(t->arena, &view, sizeof view)))
            return out_of_memory();
    }
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(follow_node(t, graph->nodes[i], kept));
    check_outputs(t, method);
    return NULL;
}
