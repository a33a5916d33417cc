/* Rows that `index` looks up, perhaps widened and scaled, and that are then merged into other rows:
 * an embedding bag, a sparse product, or the messages of a graph network. They are never stored. */
#include "backends/cpu/fuse/fusions.h"
#include "backends/cpu/lower/indexed/indexing.h"

static bool is_plain_f32(const Value *value) {
    return value->dtype == RUSH_F32 && !value->quant;
}

/* True if the value has one element for each row of `rows`, whose last axis is longer. */
static bool holds_along_rows(const Value *value, const Value *rows) {
    if (value->producer && value->producer->op == &op_expand)
        value = value->producer->inputs[0];
    return rows->shape[rows->rank - 1] > 1 && (!value->rank || value->shape[value->rank - 1] == 1);
}

/* The other operand, if the node scales each of the rows by a number that the plan has. */
static const Value *factor_of(const Planner *p, const Node *node, const Value *rows) {
    if (!node || !node_is_kind(node, &op_binary, "mul"))
        return NULL;
    const Value *factor = node->inputs[node->inputs[0] == rows], *product = node->outputs[0];
    bool scales = is_plain_f32(factor) && is_plain_f32(product) && SAME_SHAPE(product, rows);
    return scales && holds_along_rows(factor, rows) && plan_has(p, factor) ? factor : NULL;
}

/* Its index, if the node merges all of the rows, along the axis that they were looked up on. */
static const Value *destinations_of(const Planner *p, const Node *write, const Value *rows,
                                    int axis) {
    if (!write || (write->op != &op_scatter && write->op != &op_index_put) ||
        merge_of(write) == MERGE_SET || write->input_count != 3 ||
        rush_attr_int(write, "axis") != axis)
        return NULL;
    bool scatters = write->op == &op_scatter;
    const Value *x = write->inputs[0], *index = write->inputs[scatters ? 1 : 2];
    if (x == rows || !is_plain_f32(x) || !is_plain_f32(write->outputs[0]) || !ELEMENTS(x) ||
        x->rank != rows->rank || !plan_has(p, x) || !plan_has(p, index))
        return NULL;
    if (scatters)
        return SAME_SHAPE(index, rows) && holds_along_rows(index, rows) ? index : NULL;
    for (int a = 0; a < x->rank; a++)
        if (index->rank != 1 || rows->shape[a] != (a == axis ? index->shape[0] : x->shape[a]))
            return NULL;
    return index;
}

static Strided vector_along(Planner *p, const Value *vector, int axis) {
    Strided where = plan_input(p, vector, ANY_STRIDES), result = {.at = where.at};
    result.strides[axis] = where.strides[0];
    return result;
}

/* As plan_overwrite, which does not know that the looked-up operands are still to be read. */
static Strided plan_destination(Planner *p, const Node *write, const IndexedMove *m) {
    const Value *result = write->outputs[0];
    Strided x = plan_input(p, write->inputs[0], ANY_STRIDES);
    bool is_read = false;
    for (int k = MOVE_OTHER; k < MOVE_OPERANDS; k++)
        is_read = is_read || m->operands[k].at.buffer == x.at.buffer;
    if (!is_read)
        return plan_overwrite(p, write);
    Strided copy = plan_output(p, result, ROW_MAJOR);
    plan_copy(p, copy, x, result->shape, result->rank, sizeof(float));
    return copy;
}

bool fusion_passed_rows(Planner *p, const Node *node) {
    const Value *table = node->inputs[0], *sources = node->inputs[1], *rows = node->outputs[0];
    int axis = (int)rush_attr_int(node, "axis");
    if (node->input_count != 2 || sources->rank != 1 || table->quant || axis == rows->rank - 1 ||
        rows->shape[rows->rank - 1] == 1)
        return false;
    const Node *write = plan_sole_reader(p, rows);
    Dtype half = dtype_is_half(table->dtype) ? table->dtype : 0;
    if (half && write && write->op == &op_convert) {
        plan_absorb(p, write);
        rows = write->outputs[0];
        write = plan_sole_reader(p, rows);
    }
    if (!is_plain_f32(rows))
        return false;
    const Value *factor = factor_of(p, write, rows);
    if (factor) {
        plan_absorb(p, write);
        rows = write->outputs[0];
        write = plan_sole_reader(p, rows);
    }
    const Value *index = destinations_of(p, write, rows, axis);
    if (!index || (factor && merge_of(write) != MERGE_SUM))
        return false;
    plan_absorb(p, write);

    IndexedMove m = {.merge = merge_of(write),
                     .dtype = RUSH_F32,
                     .half = half,
                     .loop = loop_over(rows->shape, rows->rank),
                     .blamed = write->origin == node->origin ? NULL : write};
    Strided from = plan_input(p, table, UNIT_INNER);
    m.source = choose_along(node, &from, 1, 1, &m.operands[MOVE_OTHER]);
    m.operands[MOVE_SOURCE] = vector_along(p, sources, axis);
    m.operands[MOVE_INDEX] =
        write->op == &op_scatter ? plan_input(p, index, ANY_STRIDES) : vector_along(p, index, axis);
    if (factor)
        m.operands[MOVE_FACTOR] =
            strided_broadcast(plan_input(p, factor, ANY_STRIDES), factor, rows->rank);
    Strided to = plan_destination(p, write, &m);
    m.chosen = choose_along(write, &to, 1, 1, &m.operands[MOVE_X]);
    plan_indexed_move(p, "passed_rows", &m);
    return true;
}
