/* Steps that move elements without changing them. */
#include "compiler/firmware/firmware.h"

#include "ops/rules.h"

void write_iota(Emission *e, const Node *node) {
    Subscripts at = walk(e, node->outputs[0], 0);
    write_element(e, node->outputs[0], &at, at.at[0]);
}

void write_concat(Emission *e, const Node *node) {
    int axis = node_axis(node);
    Held to = *held_of(e, node->outputs[0]);
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *part = node->inputs[i];
        if (!ELEMENTS(part))
            continue;
        copy_held(e, part, &to, held_of(e, part));
        to.view.offset += part->shape[axis] * to.view.strides[axis];
    }
}

/* Where padding reads position `k` of an axis. Circular padding crops first, and wraps the rest. */
static const char *padded_position(Emission *e, const Node *node, int axis, const char *k) {
    const char *mode = rush_attr_text(node, "mode");
    int64_t size = node->inputs[0]->shape[axis];
    if (strcmp(mode, "reflect") == 0)
        return c_text(e, "(%s < 0 ? -%s : %s < %" PRId64 " ? %s : %" PRId64 " - %s)", k, k, k, size,
                      k, 2 * size - 2, k);
    if (strcmp(mode, "replicate") == 0)
        return c_text(e, "(%s < 0 ? 0 : %s < %" PRId64 " ? %s : %" PRId64 ")", k, k, size, k,
                      size - 1);
    int64_t first = max_int(-rush_attr_ints(node, "before")[axis], 0);
    int64_t length = size - first - max_int(-rush_attr_ints(node, "after")[axis], 0);
    return c_text(
        e, "(%" PRId64 " + ((%s - %" PRId64 ") %% %" PRId64 " + %" PRId64 ") %% %" PRId64 ")",
        first, k, first, length, length, length);
}

void write_pad(Emission *e, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    bool fills = strcmp(rush_attr_text(node, "mode"), "constant") == 0;
    const char *inside = ELEMENTS(x) ? "1" : "0";
    Subscripts at = walk(e, y, 0), from = at;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t before = rush_attr_ints(node, "before")[axis];
        if (!before && !rush_attr_ints(node, "after")[axis])
            continue;
        const char *k = c_variable(e, "const int32_t", "%s - (%" PRId64 ")", at.at[axis], before);
        from.at[axis] = fills ? k : padded_position(e, node, axis, k);
        if (fills || x->shape[axis] == 1)
            c_line(e, "(void)%s;", k);
        if (fills)
            inside = c_text(e, "%s && %s >= 0 && %s < %" PRId64, inside, k, k, x->shape[axis]);
    }
    int depth = e->depth;
    c_open(e, "if (%s)", inside);
    move_element(e, y, &at, x, x->rank, &from);
    c_close_to(e, depth);
    if (!fills)
        return;
    c_open(e, "else");
    write_element(e, y, &at, node->inputs[1] ? c_read(e, node->inputs[1], y->rank, &at) : "0");
}

/* Fails the call unless the index chooses an element of that axis. */
static const char *checked(Emission *e, const char *index, int64_t size, bool wrap) {
    const char *k = c_variable(e, "const int64_t", "%s", index);
    c_line(e, "if (%s < %" PRId64 " || %s >= %" PRId64 ") return -2;", k, wrap ? -size : 0, k,
           size);
    return c_text(e, "(int32_t)(%s < 0 ? %s + %" PRId64 " : %s)", k, k, size, k);
}

void write_index_check(Emission *e, const Value *indices, int64_t least, int64_t end) {
    int depth = e->depth;
    Subscripts at = {0};
    for (int axis = 0; axis < indices->rank; axis++)
        at.at[axis] = c_loop(e, indices->shape[axis]);
    const char *k = c_read(e, indices, indices->rank, &at);
    c_line(e, "if (%s < %" PRId64 " || %s >= %" PRId64 ") return -2;", k, least, k, end);
    c_close_to(e, depth);
}

/* The shape of what the indices from `first` on choose of input 0. */
static Value selection_of(const Node *node, size_t first, int *chosen) {
    const Value *x = node->inputs[0];
    int axis = node_axis(node), count = (int)(node->input_count - first);
    *chosen = 0;
    for (size_t i = first; i < node->input_count; i++)
        *chosen = (int)max_int(*chosen, node->inputs[i]->rank);
    Value selection = {.rank = x->rank - count + *chosen};
    for (int i = 0; i < selection.rank; i++)
        selection.shape[i] = i < axis             ? x->shape[i]
                             : i < axis + *chosen ? 1
                                                  : x->shape[i - *chosen + count];
    for (size_t i = first; i < node->input_count; i++) {
        const Value *index = node->inputs[i];
        for (int j = 0; j < index->rank; j++)
            if (index->shape[j] != 1)
                selection.shape[axis + *chosen - index->rank + j] = index->shape[j];
    }
    return selection;
}

/* Opens the loops over that selection, and gives the position in input 0 too. */
static int walk_selection(Emission *e, const Node *node, size_t first, Subscripts *at,
                          Subscripts *in_x) {
    const Value *x = node->inputs[0];
    int axis = node_axis(node), count = (int)(node->input_count - first), chosen;
    Value selection = selection_of(node, first, &chosen);
    for (int i = 0; i < axis + chosen; i++)
        in_x->at[i] = at->at[i] = c_loop(e, selection.shape[i]);
    for (int i = 0; i < count; i++)
        in_x->at[axis + i] = checked(e, c_read(e, node->inputs[first + i], axis + chosen, at),
                                     x->shape[axis + i], rush_attr_int(node, "wrap"));
    for (int i = axis + chosen; i < selection.rank; i++)
        in_x->at[i - chosen + count] = at->at[i] = c_loop(e, selection.shape[i]);
    return selection.rank;
}

void write_index(Emission *e, const Node *node) {
    Subscripts at, from;
    walk_selection(e, node, 1, &at, &from);
    move_element(e, node->outputs[0], &at, node->inputs[0], node->inputs[0]->rank, &from);
}

/* Opens the loops over the indices of a gather or a scatter, in row-major order. */
static Subscripts walk_indices(Emission *e, const Node *node, Subscripts *in_x) {
    const Value *index = node->inputs[1];
    Subscripts at = {0};
    for (int axis = 0; axis < index->rank; axis++)
        at.at[axis] = c_loop(e, index->shape[axis]);
    *in_x = at;
    in_x->at[node_axis(node)] = checked(e, c_read(e, index, index->rank, &at),
                                        node->inputs[0]->shape[node_axis(node)], false);
    return at;
}

void write_gather(Emission *e, const Node *node) {
    Subscripts from, at = walk_indices(e, node, &from);
    move_element(e, node->outputs[0], &at, node->inputs[0], node->inputs[0]->rank, &from);
}

/* A put starts from a copy of its target. One that folds works in float, and rounds at the end. */
static Held start_put(Emission *e, const Node *node, const char *fold) {
    const Value *y = node->outputs[0];
    Held result = *held_of(e, y);
    if (fold && y->quant)
        e->held[y->id] = hold_anew(e, y, result.view, &(Held){.dtype = RUSH_F32});
    copy_held(e, y, held_of(e, y), held_of(e, node->inputs[0]));
    return result;
}

static void end_put(Emission *e, const Node *node, const char *fold, const Held *result,
                    const Subscripts *to, const Value *values, int rank, const Subscripts *at) {
    const Value *y = node->outputs[0];
    if (!fold) {
        move_element(e, y, to, values, rank, at);
        return;
    }
    const char *old = c_variable(e, c_type(y), "%s", c_read(e, y, y->rank, to));
    const char *new = c_variable(e, c_type(y), "%s", c_read(e, values, rank, at));
    write_element(e, y, to, c_fold(e, fold, y, old, new));
    c_close_to(e, 1);
    if (y->quant)
        copy_held(e, y, result, held_of(e, y));
    e->held[y->id] = *result;
}

void write_index_put(Emission *e, const Node *node) {
    const char *fold = rush_attr_int(node, "accumulate") ? "sum" : NULL;
    Held result = start_put(e, node, fold);
    Subscripts at, to;
    int rank = walk_selection(e, node, 2, &at, &to);
    end_put(e, node, fold, &result, &to, node->inputs[1], rank, &at);
}

void write_scatter(Emission *e, const Node *node) {
    const char *fold = node_is_kind(node, &op_scatter, "set") ? NULL : rush_attr_text(node, "kind");
    Held result = start_put(e, node, fold);
    Subscripts to, at = walk_indices(e, node, &to);
    end_put(e, node, fold, &result, &to, node->inputs[2], node->inputs[1]->rank, &at);
}

void write_slice_put(Emission *e, const Node *node) {
    const Value *values = node->inputs[1];
    Value slice = *node->outputs[0];
    int axis = node_axis(node);
    int64_t size = slice.shape[axis], start = slice_bound(node, "start", size);
    int64_t step = min_int(rush_attr_int(node, "step"), size);
    slice.shape[axis] = divide_up(max_int(slice_bound(node, "end", size) - start, 0), step);
    Held to = start_put(e, node, NULL);
    if (!ELEMENTS(&slice))
        return;
    const Held *own = held_of(e, values);
    Held from = *own;
    to.view.offset += start * to.view.strides[axis];
    to.view.strides[axis] *= step;
    for (int i = 0, k = values->rank - slice.rank; i < slice.rank; i++, k++)
        from.view.strides[i] = k < 0 || values->shape[k] == 1 ? 0 : own->view.strides[k];
    copy_held(e, &slice, &to, &from);
}
