/* index, gather, index_put and scatter, as indexed moves. */
#include "backends/cpu/lower/indexed/indexing.h"

#include "backends/cpu/plan/lowering.h"

Merge merge_of(const Node *write) {
    static const char *const kinds[] = {
        [MERGE_SUM] = "sum", [MERGE_PROD] = "prod", [MERGE_MAX] = "max", [MERGE_MIN] = "min"};
    if (write->op == &op_index_put)
        return rush_attr_int(write, "accumulate") ? MERGE_SUM : MERGE_SET;
    for (size_t merge = 0; merge < COUNT_OF(kinds); merge++)
        if (node_is_kind(write, &op_scatter, kinds[merge]))
            return (Merge)merge;
    return MERGE_SET;
}

static ChosenAxis chosen_axis(const Node *node, const Strided *x, int axis) {
    const Attr *wrap = rush_attr_find(node, "wrap");
    return (ChosenAxis){node->inputs[0]->shape[axis], x->strides[axis], axis,
                        wrap && wrap->ints[0]};
}

ChosenAxis choose_along(const Node *node, const Strided *x, int count, int rank,
                        Strided *over_loop) {
    int axis = (int)rush_attr_int(node, "axis");
    *over_loop = (Strided){.at = x->at};
    for (int a = 0; a < node->inputs[0]->rank; a++)
        if (a < axis || a >= axis + count)
            over_loop->strides[a < axis ? a : a - count + rank] = x->strides[a];
    return chosen_axis(node, x, axis);
}

/* ---- Several indices, which become one: an offset in `x` ---- */

typedef struct JoinedIndices {
    Loop positions;
    Ref offsets;
    int count;
    Strided indices[MAX_RANK]; /* over the positions */
    ChosenAxis axes[MAX_RANK];
} JoinedIndices;

static Status find_offsets(const void *args, const Worker *w) {
    const JoinedIndices *s = args;
    const Loop *loop = &s->positions;
    int last = loop->rank - 1;
    int64_t lines = shape_elements(loop->shape, last), length = loop->shape[last];
    int64_t *offsets = ref_data(w, s->offsets);
    for (int64_t line = 0; line < lines; line++, offsets += length) {
        memset(offsets, 0, (size_t)length * sizeof *offsets);
        for (int k = 0; k < s->count; k++) {
            const Strided *where = &s->indices[k];
            const int64_t *from = (const int64_t *)ref_data(w, where->at) +
                                  loop_offset(loop, last, where->strides, line);
            ChosenAxis axis = s->axes[k];
            int64_t step = where->strides[last], wrap = axis.wrap ? axis.size : 0;
            for (int64_t i = 0; i < length; i++) {
                int64_t at = wrapped_index((const char *)(from + i * step), wrap);
                if ((uint64_t)at >= (uint64_t)axis.size)
                    return check_chosen(&s->axes[k], from[i * step]);
                offsets[i] += at * axis.stride;
            }
        }
    }
    return NULL;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* Gives the offsets' place, over the positions, and makes the move choose by them. */
static Strided join_indices(Planner *p, const Node *node, JoinedIndices s, const Strided *x,
                            IndexedMove *move) {
    Value table = {.dtype = RUSH_I64, .rank = s.positions.rank};
    memcpy(table.shape, s.positions.shape, sizeof table.shape);
    s.offsets = plan_buffer(p, BYTES(&table));
    int64_t *strides[MAX_RANK], unit = 0, extent = 1;
    for (int k = 0; k < s.count; k++) {
        s.axes[k] = chosen_axis(node, x, move->chosen.axis + k);
        strides[k] = s.indices[k].strides;
        unit = common_divisor(unit, s.axes[k].size > 1 ? s.axes[k].stride : 0);
    }
    /* The move orders its loop by the stride of the index, so that is as large as it can be. */
    unit = max_int(unit, 1);
    for (int k = 0; k < s.count; k++) {
        s.axes[k].stride /= unit;
        extent += (s.axes[k].size - 1) * s.axes[k].stride;
    }
    loop_merge(&s.positions, strides, (size_t)s.count);
    plan_join_steps(p, node->op->name);
    plan_step(p, (Step){.check = find_offsets}, &s, sizeof s);
    move->chosen = (ChosenAxis){.size = extent, .stride = unit};
    move->checked = true;
    return strided_dense(s.offsets, &table, ROW_MAJOR);
}

/* ---- The lowerings ---- */

/* As the index of a flip does. */
static bool counts_down_to_zero(const Value *index) {
    const int64_t *numbers = index->data;
    bool descends = numbers && !index->layout && index->rank == 1;
    for (int64_t i = 0; descends && i < index->shape[0]; i++)
        descends = numbers[i] == index->shape[0] - 1 - i;
    return descends;
}

/* index and index_put. The loop has the axes of `x` before the indexed ones, then those of the
 * positions, then the rest of those of `x`. */
static void lower_index(Planner *p, const Node *node) {
    const Value *x = node->inputs[0];
    IndexedMove m = {.reads = node->op == &op_index, .merge = merge_of(node), .dtype = x->dtype};
    Value *const *indices = node->inputs + (m.reads ? 1 : 2);
    int count = (int)node->input_count - (m.reads ? 1 : 2), axis = (int)rush_attr_int(node, "axis");
    int rank = 0;
    for (int k = 0; k < count; k++)
        rank = (int)max_int(rank, indices[k]->rank);
    JoinedIndices all = {.positions.rank = rank, .count = count};
    for (int a = 0; a < rank; a++)
        all.positions.shape[a] = 1;
    for (int k = 0; k < count; k++) {
        const Value *index = indices[k];
        all.indices[k] = strided_broadcast(plan_input(p, index, ANY_STRIDES), index, rank);
        for (int a = 0; a < index->rank; a++)
            if (index->shape[a] != 1)
                all.positions.shape[a + rank - index->rank] = index->shape[a];
    }
    m.loop.rank = x->rank - count + rank;
    for (int a = 0; a < m.loop.rank; a++)
        m.loop.shape[a] = a < axis          ? x->shape[a]
                          : a < axis + rank ? all.positions.shape[a - axis]
                                            : x->shape[a - rank + count];

    m.operands[MOVE_OTHER] = m.reads
                                 ? plan_output(p, node->outputs[0], ANY_STRIDES)
                                 : strided_broadcast(plan_input(p, node->inputs[1], ANY_STRIDES),
                                                     node->inputs[1], m.loop.rank);
    Strided whole = m.reads ? plan_input(p, x, ANY_STRIDES) : plan_overwrite(p, node);
    m.chosen = choose_along(node, &whole, count, rank, &m.operands[MOVE_X]);
    Strided index = count == 1 ? all.indices[0] : join_indices(p, node, all, &whole, &m);
    m.operands[MOVE_INDEX].at = index.at;
    memcpy(m.operands[MOVE_INDEX].strides + axis, index.strides, (size_t)rank * sizeof(int64_t));
    m.descending = count == 1 && counts_down_to_zero(indices[0]);
    plan_indexed_move(p, node->op->name, &m);
}

/* gather and scatter. The loop has the shape of the indices. */
static void lower_gather(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *index = node->inputs[1];
    IndexedMove m = {.reads = node->op == &op_gather,
                     .merge = merge_of(node),
                     .dtype = x->dtype,
                     .loop = loop_over(index->shape, index->rank)};
    m.operands[MOVE_INDEX] = plan_input(p, index, ANY_STRIDES);
    m.operands[MOVE_OTHER] = m.reads ? plan_output(p, node->outputs[0], ROW_MAJOR)
                                     : plan_input(p, node->inputs[2], ANY_STRIDES);
    Strided whole = m.reads ? plan_input(p, x, ANY_STRIDES) : plan_overwrite(p, node);
    m.chosen = choose_along(node, &whole, 1, 1, &m.operands[MOVE_X]);
    plan_indexed_move(p, node->op->name, &m);
}

static bool accept_read(const Node *node, Reason *reason) {
    return accept_move(node, 1, reason);
}

static bool accept_merge(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    return line_writer(dtype, merge_of(node)) ||
           decline(reason, "no kernel for %s of %s", node->op_name, rush_dtype_name(dtype));
}

static bool accept_index_put(const Node *node, Reason *reason) {
    if (node->outputs[0]->quant && merge_of(node) != MERGE_SET)
        return decline(reason, "no kernel accumulates quantized values");
    return accept_move(node, 2, reason) && accept_merge(node, reason);
}

const Lowering lowering_index = {.accept = accept_read, .lower = lower_index};
const Lowering lowering_gather = {.accept = accept_read, .lower = lower_gather};
const Lowering lowering_index_put = {.accept = accept_index_put, .lower = lower_index};
const Lowering lowering_scatter = {.accept = accept_merge, .lower = lower_gather};
