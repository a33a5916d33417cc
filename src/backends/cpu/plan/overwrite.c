/* Decides when a node may write into the memory of its first operand. */
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/planner.h"

/* How many views and enclosing writes a write is followed through. */
enum { MAX_NESTING = 16 };

/* True unless two of the value's elements may share an address, as after `expand`. */
static bool is_injective(Strided where, const Value *value) {
    Loop loop = loop_over(value->shape, value->rank);
    loop_simplify(&loop, (int64_t *[]){where.strides}, 1);
    int64_t extent = 1;
    for (int axis = loop.rank - 1; axis >= 0; axis--) {
        if (loop.shape[axis] > 1 && where.strides[axis] < extent)
            return false;
        extent += where.strides[axis] * (loop.shape[axis] - 1);
    }
    return true;
}

/* A write through a view, `cache[layer][i] = x`, is a write to a slice and then a slice_put of
 * that into the whole. If the first is done in place the second has nothing to do, so its use of
 * the old whole does not count. Returns how many such uses follow from `value` being `where`. */
static size_t enclosing_writes(const Planner *p, const Value *value, const Strided *where,
                               int depth) {
    const Node *reader;
    for (size_t i = 0; depth > 0 && (reader = plan_reader(p, value, i)); i++) {
        const Place *whole = p->values[reader->inputs[0]->id].places;
        if (reader->op == &op_slice_put && reader->inputs[1] == value && whole &&
            slice_put_is_done(reader, &whole->where, where))
            return 1 + enclosing_writes(p, reader->outputs[0], &whole->where, depth - 1);
        Strided view;
        size_t count = reader->op->view && strided_view(reader, where, &view)
                           ? enclosing_writes(p, reader->outputs[0], &view, depth - 1)
                           : 0;
        if (count)
            return count;
    }
    return 0;
}

static bool lies_in(const Planner *p, const Value *value, size_t buffer) {
    for (const Place *place = p->values[value->id].places; place; place = place->next)
        if (place->where.at.buffer == buffer)
            return true;
    return false;
}

bool planner_may_overwrite(const Planner *p, const Node *writer) {
    const Graph *graph = p->plan->graph;
    const Value *x = writer->inputs[0];
    const Strided *where = &p->values[x->id].places->where;
    size_t buffer = where->at.buffer;
    if ((p->plan->buffers[buffer].kind != BUFFER_STATE &&
         p->plan->buffers[buffer].kind != BUFFER_SCRATCH) ||
        !is_injective(*where, x))
        return false;
    for (size_t i = 1; i < writer->input_count; i++)
        if (lies_in(p, writer->inputs[i], buffer))
            return false;
    size_t uses = 0;
    for (size_t id = 0; id < graph->value_count; id++)
        if (p->values[id].unread && lies_in(p, graph->values[id], buffer))
            uses += p->values[id].unread;
    size_t own = !p->lowered[writer->index];
    return uses == own + enclosing_writes(p, writer->outputs[0], where, MAX_NESTING);
}

Strided plan_overwrite(Planner *p, const Node *node) {
    const Value *result = node->outputs[0];
    Strided x = plan_input(p, node->inputs[0], ANY_STRIDES);
    if (!p->status && planner_may_overwrite(p, node)) {
        p->overwriting = p->plan->buffers[x.at.buffer].kind == BUFFER_STATE &&
                         !node_has(node, TRAIT_FILLS_SLOTS);
        plan_define(p, result, x);
        return x;
    }
    Strided copy = plan_output(p, result, ANY_STRIDES);
    plan_copy(p, copy, x, result->shape, result->rank, rush_dtype_size(result->dtype));
    return copy;
}
