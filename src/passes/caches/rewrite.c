/* The nodes that only viewed or changed a state are left where they are, and nothing reads them. */
#include "passes/caches/rewrite.h"

#include "import/formulas/indices.h"
#include "ops/caches/operators.h"
#include "passes/passes.h"

typedef struct CacheRewrite {
    Builder b;
    const Trace *trace;
} CacheRewrite;

static const State *state_of(const CacheRewrite *r, const StateView *view) {
    return &r->trace->module->states[view->state];
}

static Attr shape_attr(const char *name, const State *state, int64_t ints[CACHE_SHAPE_INTS]) {
    const CacheShape *c = &state->cache;
    memcpy(ints, (int64_t[]){c->rows, c->heads, c->slots, c->width, c->dtype},
           CACHE_SHAPE_INTS * sizeof *ints);
    return A_INTS(name, ints, CACHE_SHAPE_INTS);
}

static bool is_row_axis(const State *state, int axis) {
    const CacheAxes *axes = &state->cache_axes;
    return axis != axes->head && axis != axes->slot && axis != axes->width;
}

/* It checks and wraps the indices as `node` does. */
static Value *take_as(Builder *b, const Node *node, Value *positions, Value *indices) {
    bool wrap = node->op != &op_scatter && rush_attr_int(node, "wrap");
    return build(b, &op_index, IN(positions, indices), ATTRS(A_INT("wrap", wrap)));
}

/* The positions on one axis of the state that a view has, as a vector. */
static Value *positions_of(CacheRewrite *r, const StateView *view, int axis) {
    Builder *b = &r->b;
    const Node *cut = view->cuts[axis];
    Value *all = build_iota(b, SIZE(state_of(r, view)->info.min_shape[axis]));
    if (!cut)
        return all;
    if (cut->op == &op_index)
        return take_as(b, cut, all, build_vector(b, cut->inputs[1]));
    return build(b, &op_slice, IN(all),
                 ATTRS(*rush_attr_find(cut, "start"), *rush_attr_find(cut, "end"),
                       *rush_attr_find(cut, "step")));
}

/* From the positions on each row axis, which broadcast together. */
static Value *row_numbers(Builder *b, const State *state, Value *const *positions) {
    Value *rows = NULL;
    for (int axis = 0; axis < state->info.rank; axis++)
        if (is_row_axis(state, axis))
            rows = rows
                       ? build_add(b, build_by(b, "mul", rows, (double)state->info.min_shape[axis]),
                                   positions[axis])
                       : positions[axis];
    return rows ? rows : build_iota(b, SIZE(1));
}

/* Whatever is written, laid out on `rank` axes as PyTorch indexes it. */
typedef struct CacheEntries {
    int rank;
    int head, width;            /* among those axes; the first may be -1 */
    Value *positions[MAX_RANK]; /* by axis of the state, but for those two */
    bool wrap;                  /* of the slots */
} CacheEntries;

/* The view's `count` axes from `first` on give way to `added` others, for the caller to fill in. */
static CacheEntries entries_around(CacheRewrite *r, const StateView *view, int view_rank, int first,
                                   int count, int added) {
    const State *state = state_of(r, view);
    CacheEntries e = {.rank = view_rank - count + added, .head = -1};
    for (int axis = 0; axis < state->info.rank; axis++) {
        int own = view_rank - 1;
        while (own >= 0 && view->axes[own] != axis)
            own--;
        int place = own < first ? own : own - count + added;
        if (axis == state->cache_axes.head)
            e.head = place;
        else if (axis == state->cache_axes.width)
            e.width = place;
        else if (own < first || own >= first + count)
            e.positions[axis] =
                build_along(&r->b, positions_of(r, view, axis), own < 0 ? 0 : place, e.rank);
    }
    return e;
}

static void index_entries(CacheRewrite *r, CacheEntries *e, const StateView *view, const Node *node,
                          int axis, Value *indices) {
    if (axis == state_of(r, view)->cache_axes.slot && !view->cuts[axis])
        e->wrap = node->op == &op_index_put && rush_attr_int(node, "wrap");
    else
        indices = take_as(&r->b, node, positions_of(r, view, axis), indices);
    e->positions[axis] = indices;
}

static Value *write_entries(CacheRewrite *r, const StateView *view, const CacheEntries *e,
                            Value *values) {
    Builder *b = &r->b;
    const State *state = state_of(r, view);
    Value *rows = row_numbers(b, state, e->positions),
          *slots = e->positions[state->cache_axes.slot];
    Value *both = build_with_rank(b, build_add(b, rows, slots), e->rank);
    if (b->status)
        return both;
    Size shape[MAX_RANK];
    sizes_of(b, both, shape);
    int64_t order[MAX_RANK], count = 0, ints[CACHE_SHAPE_INTS];
    for (int axis = 0; axis < e->rank; axis++)
        if (axis != e->head && axis != e->width)
            order[count++] = axis;
    if (e->head >= 0)
        shape[order[count++] = e->head] = SIZE(state->cache.heads);
    shape[order[count] = e->width] = SIZE(state->cache.width);
    values = build_permute(b, build_expand(b, build_convert(b, values, RUSH_F32), shape, e->rank),
                           order);
    rows = build_vector(b, build_expand_as(b, rows, both));
    Size records[] = {size_of(b, rows, 0), SIZE(state->cache.heads), SIZE(state->cache.width)};
    return build(b, &op_cache_write,
                 IN(view->version->bytes, build_reshape(b, values, records, 3), rows,
                    build_vector(b, build_expand_as(b, slots, both))),
                 ATTRS(shape_attr("cache", state, ints), A_INT("wrap", e->wrap)));
}

static Value *build_write(CacheRewrite *r, const StateView *given, const Node *node) {
    Builder *b = &r->b;
    StateView view = *given;
    int first = (int)rush_attr_int(node, "axis"), rank = node->inputs[0]->rank, added = 0;
    if (node->op == &op_slice_put) {
        view.cuts[view.axes[first]] = node;
        CacheEntries e = entries_around(r, &view, rank, rank, 0, 0);
        return write_entries(r, &view, &e, node->inputs[1]);
    }
    if (node->op == &op_scatter) {
        CacheEntries e = entries_around(r, &view, rank, first, 1, 1);
        Size count = size_of(b, node->inputs[1], first);
        Value *indices =
            build_expand_axis(b, build_with_rank(b, scatter_indices(node), rank), first, count);
        index_entries(r, &e, &view, node, view.axes[first], indices);
        return write_entries(r, &view, &e,
                             build_slice(b, node->inputs[2], first, SIZE(0), count, SIZE(1)));
    }
    int count = (int)node->input_count - 2;
    for (int i = 0; i < count; i++)
        added = node->inputs[2 + i]->rank > added ? node->inputs[2 + i]->rank : added;
    CacheEntries e = entries_around(r, &view, rank, first, count, added);
    for (int i = 0; i < count; i++) {
        Value *indices = node->inputs[2 + i];
        for (int later = first + count; later < rank; later++)
            indices = build_unsqueeze(b, indices, indices->rank);
        index_entries(r, &e, &view, node, view.axes[first + i], indices);
    }
    return write_entries(r, &view, &e, node->inputs[1]);
}

static Value *build_reorder(CacheRewrite *r, const StateView *given, const Node *index) {
    const State *state = state_of(r, given);
    StateView view = *given;
    view.cuts[view.axes[rush_attr_int(index, "axis")]] = index;
    Value *positions[MAX_RANK] = {0};
    for (int axis = 0; axis < state->info.rank; axis++)
        if (is_row_axis(state, axis))
            positions[axis] =
                build_along(&r->b, positions_of(r, &view, axis), axis, state->info.rank);
    int64_t ints[CACHE_SHAPE_INTS];
    return build(&r->b, &op_cache_reorder,
                 IN(view.version->bytes, build_vector(&r->b, row_numbers(&r->b, state, positions))),
                 ATTRS(shape_attr("cache", state, ints)));
}

/* The last node that it builds gives the old result. */
static void build_read(CacheRewrite *r, const Node *node) {
    Builder *b = &r->b;
    Value *inputs[] = {
        build_convert(b, node->inputs[0], RUSH_F32), NULL, NULL, node->inputs[3], NULL, NULL};
    if (inputs[3] && inputs[3]->dtype != RUSH_BOOL)
        inputs[3] = build_convert(b, inputs[3], RUSH_F32);
    int64_t ints[2][CACHE_SHAPE_INTS];
    Attr shapes[2];
    const Node *slots = NULL;
    for (int side = 0; side < 2; side++) {
        const StateView *view = r->trace->views[node->inputs[1 + side]->id];
        const State *state = state_of(r, view);
        Value *positions[MAX_RANK] = {0};
        for (int axis = 0; axis < state->info.rank; axis++)
            if (is_row_axis(state, axis))
                positions[axis] = positions_of(r, view, axis);
        inputs[1 + side] = view->version->bytes;
        inputs[READ_KEY_ROWS + side] = row_numbers(b, state, positions);
        shapes[side] = shape_attr(side ? "values" : "keys", state, ints[side]);
        slots = view->cuts[state->cache_axes.slot];
    }
    Value *old = node->outputs[0];
    Value *y = build(b, &op_cache_attention, (Inputs){inputs, COUNT_OF(inputs)},
                     ATTRS(*rush_attr_find(node, "scale"), *rush_attr_find(node, "causal"),
                           *rush_attr_find(node, "coarse"), shapes[0], shapes[1],
                           slots ? *rush_attr_find(slots, "start") : A_INT("start", 0),
                           slots ? *rush_attr_find(slots, "end") : A_INT("end", INT64_MAX)));
    y = build_convert(b, y, old->dtype);
    if (b->status)
        return;
    old->producer = y->producer;
    old->producer->outputs[0] = old;
}

static Status rewrite_node(CacheRewrite *r, Node *node) {
    const StateView *const *views = r->trace->views;
    const StateView *given =
        node->input_count && node->inputs[0] ? views[node->inputs[0]->id] : NULL;
    r->b.origin = node->origin;
    if (node->op == &op_attention && views[node->inputs[1]->id]) {
        build_read(r, node);
        return r->b.status;
    }
    if (given && node->op == &op_size) {
        int axis = given->axes[rush_attr_int(node, "axis")];
        node->inputs[0] = axis < 0 ? build_iota(&r->b, SIZE(1)) : positions_of(r, given, axis);
        builder_fail(&r->b, node_set_attrs(r->b.arena, node, NULL, 0));
    } else if (given && !views[node->outputs[0]->id]->version->bytes) {
        views[node->outputs[0]->id]->version->bytes =
            node->op == &op_index ? build_reorder(r, given, node) : build_write(r, given, node);
    }
    TRY(r->b.status);
    return graph_add_node(r->b.arena, r->b.graph, node);
}

Status rewrite_for_caches(Arena *arena, const Trace *trace, const Method *method) {
    Graph *graph = method->graph, before = *graph;
    CacheRewrite r = {{.arena = arena, .graph = graph}, trace};
    Value **states = graph->inputs + method->input_count;
    const StateView **first = ARENA_NEW(trace->arena, const StateView *, method->state_count);
    if (!first)
        return out_of_memory();
    for (size_t i = 0; i < method->state_count; i++) {
        if (!(first[i] = trace->views[states[i]->id]))
            continue;
        Value bytes = {
            .dtype = RUSH_U8, .rank = 1, .shape = {cache_bytes(&state_of(&r, first[i])->cache)}};
        if (!(states[i] = first[i]->version->bytes = graph_add_value(arena, graph, &bytes)))
            return out_of_memory();
    }
    graph->nodes = NULL;
    graph->node_count = 0;
    for (size_t i = 0; i < before.node_count; i++)
        TRY(node_blame(rewrite_node(&r, before.nodes[i]), before.nodes[i]));
    for (size_t i = 0; i < method->update_count; i++) {
        Value **final = &graph->outputs[method->output_count + i];
        size_t input = method->updates[i];
        const StateView *old =
            input < method->input_count ? NULL : first[input - method->input_count];
        if (!old)
            continue;
        if (trace->views[(*final)->id]) {
            *final = trace->views[(*final)->id]->version->bytes;
        } else { /* all of it is replaced */
            CacheEntries e = entries_around(&r, old, (*final)->rank, (*final)->rank, 0, 0);
            *final = write_entries(&r, old, &e, *final);
        }
    }
    TRY(r.b.status);
    TRY(rewrite(arena, graph, simplify, NULL));
    return rewrite(arena, graph, merge_twins, NULL);
}
