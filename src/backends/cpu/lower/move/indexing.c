/* index, gather, index_put and scatter. Each moves one block for each position of its indices,
 * between a place in `x` that those choose and the matching place in another tensor.
 *
 * The indices are first checked and turned into a table of offsets, so nothing is written unless
 * all of them are good. */
#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/lowering.h"

#include <inttypes.h>

typedef struct AxisIndex {
    Strided where;        /* over the positions */
    int64_t size, stride; /* of the axis of `x` that it chooses on */
    int axis;
} AxisIndex;

typedef enum Direction { READ, WRITE, ADD } Direction;

typedef struct IndexedMove {
    CopyBlock copy;
    Direction direction;
    bool wrap;
    size_t size;
    Loop positions, block;
    Strided x, other;                                 /* over a block */
    int64_t x_steps[MAX_RANK], other_steps[MAX_RANK]; /* over the positions, before any index */
    Ref offsets;
    int index_count;
    AxisIndex indices[MAX_RANK];
} IndexedMove;

static Status find_offsets(const void *args, const Worker *w) {
    const IndexedMove *s = args;
    const Loop *loop = &s->positions;
    int last = loop->rank - 1;
    int64_t rows = shape_elements(loop->shape, last), length = loop->shape[last];
    int64_t *offsets = ref_data(w, s->offsets);
    for (int64_t row = 0; row < rows; row++, offsets += length) {
        int64_t base = loop_offset(loop, last, s->x_steps, row);
        for (int64_t i = 0; i < length; i++)
            offsets[i] = base + i * s->x_steps[last];
        for (const AxisIndex *index = s->indices; index < s->indices + s->index_count; index++) {
            const int64_t *from = (const int64_t *)ref_data(w, index->where.at) +
                                  loop_offset(loop, last, index->where.strides, row);
            for (int64_t i = 0; i < length; i++) {
                int64_t given = from[i * index->where.strides[last]];
                int64_t at = given < 0 && s->wrap ? given + index->size : given;
                if (at < 0 || at >= index->size)
                    return fail(RUSH_INVALID_ARGUMENT,
                                "index %" PRId64 " is out of range for axis %d, of size %" PRId64,
                                given, index->axis, index->size);
                offsets[i] += at * index->stride;
            }
        }
    }
    return NULL;
}

static void move_block(const IndexedMove *s, char *x, char *other) {
    const Loop *block = &s->block;
    int outer = block->rank - 2;
    int64_t rows = block->shape[outer], columns = block->shape[outer + 1], size = (int64_t)s->size;
    const int64_t *x_strides = s->x.strides + outer, *other_strides = s->other.strides + outer;
    for (int64_t i = 0, count = shape_elements(block->shape, outer); i < count; i++) {
        char *a = x + loop_offset(block, outer, s->x.strides, i) * size;
        char *b = other + loop_offset(block, outer, s->other.strides, i) * size;
        if (s->direction == READ)
            s->copy(b, other_strides, a, x_strides, rows, columns, s->size);
        else if (s->direction == WRITE)
            s->copy(a, x_strides, b, other_strides, rows, columns, s->size);
        for (int64_t r = 0; s->direction == ADD && r < rows; r++)
            for (int64_t c = 0; c < columns; c++)
                ((float *)a)[r * x_strides[0] + c * x_strides[1]] +=
                    ((const float *)b)[r * other_strides[0] + c * other_strides[1]];
    }
}

static void move_task(const void *args, const Worker *w) {
    const IndexedMove *s = args;
    const Loop *loop = &s->positions;
    const int64_t *offsets = ref_data(w, s->offsets);
    int last = loop->rank - 1;
    int64_t size = (int64_t)s->size, length = loop->shape[last];
    int64_t end = w->end, step = s->other_steps[last] * size;
    bool single = ELEMENTS(&s->block) == 1 && s->direction == READ;
    char *x = ref_data(w, s->x.at);
    for (int64_t i = w->first; i < end;) {
        char *other = (char *)ref_data(w, s->other.at) +
                      loop_offset(loop, loop->rank, s->other_steps, i) * size;
        for (int64_t row_end = min_int(end, (i / length + 1) * length); i < row_end;
             i++, other += step) {
            if (single && size == 4)
                memcpy(other, x + offsets[i] * 4, 4);
            else if (single)
                memcpy(other, x + offsets[i] * size, s->size);
            else
                move_block(s, x + offsets[i] * size, other);
        }
    }
}

static void plan_moves(Planner *p, const Node *node, IndexedMove *s) {
    int64_t *steps[MAX_RANK + 2] = {s->x_steps, s->other_steps};
    for (int i = 0; i < s->index_count; i++)
        steps[2 + i] = s->indices[i].where.strides;
    loop_merge(&s->positions, steps, 2 + (size_t)s->index_count);
    bool reads = s->direction == READ;
    loop_simplify(&s->block,
                  (int64_t *[]){reads ? s->other.strides : s->x.strides,
                                reads ? s->x.strides : s->other.strides},
                  2);
    int64_t count = ELEMENTS(&s->positions);
    s->copy = ISA_SELECT(copy_kernels, plan_isa(p))->block;
    s->size = rush_dtype_size(node->inputs[0]->dtype);
    s->offsets = plan_buffer(p, (size_t)count * sizeof(int64_t));
    /* Writes keep their order, since positions may repeat. */
    Step step = {.name = node->op->name,
                 .task = move_task,
                 .units = count,
                 .cycles = ELEMENTS(&s->block) / 4 + 4,
                 .tasks = reads ? 0 : 1,
                 .check = find_offsets};
    plan_step(p, step, s,
              offsetof(IndexedMove, indices) + (size_t)s->index_count * sizeof(AxisIndex));
}

static void add_index(IndexedMove *s, const Value *x, int axis, Strided where) {
    s->indices[s->index_count++] = (AxisIndex){where, x->shape[axis], s->x.strides[axis], axis};
}

/* index and index_put. The other tensor has the axes of `x` before the indexed ones, then those of
 * the positions, then the rest of those of `x`. */
static void lower_index(Planner *p, const Node *node) {
    const Value *x = node->inputs[0];
    bool reads = node->op == &op_index;
    Value *const *indices = node->inputs + (reads ? 1 : 2);
    int count = (int)node->input_count - (reads ? 1 : 2), axis = (int)rush_attr_int(node, "axis");
    IndexedMove s = {.direction = reads                               ? READ
                                  : rush_attr_int(node, "accumulate") ? ADD
                                                                      : WRITE,
                     .wrap = rush_attr_int(node, "wrap")};
    for (int i = 0; i < count; i++)
        s.positions.rank = (int)max_int(s.positions.rank, indices[i]->rank);
    int rank = s.positions.rank;
    Strided places[MAX_RANK];
    for (int a = 0; a < rank; a++)
        s.positions.shape[a] = 1;
    for (int i = 0; i < count; i++) {
        places[i] = strided_broadcast(plan_input(p, indices[i], ANY_STRIDES), indices[i], rank);
        for (int a = 0; a < indices[i]->rank; a++)
            if (indices[i]->shape[a] != 1)
                s.positions.shape[a + rank - indices[i]->rank] = indices[i]->shape[a];
    }

    Strided other = reads ? plan_output(p, node->outputs[0], ANY_STRIDES)
                          : strided_broadcast(plan_input(p, node->inputs[1], ANY_STRIDES),
                                              node->inputs[1], x->rank - count + rank);
    s.x = reads ? plan_input(p, x, ANY_STRIDES) : plan_overwrite(p, node);
    s.other.at = other.at;
    memcpy(s.other_steps, other.strides + axis, (size_t)rank * sizeof(int64_t));
    s.block = loop_over(x->shape, x->rank);
    for (int a = 0; a < x->rank; a++) {
        if (a < axis || a >= axis + count) {
            s.other.strides[a] = other.strides[a < axis ? a : a - count + rank];
        } else {
            s.block.shape[a] = 1;
            add_index(&s, x, a, places[a - axis]);
        }
    }
    plan_moves(p, node, &s);
}

/* gather and scatter: each block is one element. */
static void lower_gather(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *index = node->inputs[1];
    bool reads = node->op == &op_gather;
    int axis = (int)rush_attr_int(node, "axis");
    IndexedMove s = {.direction = reads                                    ? READ
                                  : node_is_kind(node, &op_scatter, "sum") ? ADD
                                                                           : WRITE,
                     .positions = loop_over(index->shape, index->rank)};
    Strided where = plan_input(p, index, ANY_STRIDES);
    s.other = reads ? plan_output(p, node->outputs[0], ROW_MAJOR)
                    : strided_broadcast(plan_input(p, node->inputs[2], ANY_STRIDES),
                                        node->inputs[2], index->rank);
    s.x = reads ? plan_input(p, x, ANY_STRIDES) : plan_overwrite(p, node);
    add_index(&s, x, axis, where);
    memcpy(s.other_steps, s.other.strides, sizeof s.other_steps);
    memcpy(s.x_steps, s.x.strides, sizeof s.x_steps);
    s.x_steps[axis] = 0;
    plan_moves(p, node, &s);
}

static bool accept_read(const Node *node, Reason *reason) {
    return accept_move(node, 1, reason);
}

static bool accept_index_put(const Node *node, Reason *reason) {
    return accept_move(node, 2, reason) &&
           (!rush_attr_int(node, "accumulate") || accept_f32(node, reason));
}

static bool accept_scatter(const Node *node, Reason *reason) {
    if (node_is_kind(node, &op_scatter, "sum"))
        return accept_f32(node, reason);
    return node_is_kind(node, &op_scatter, "set") ||
           decline(reason, "no kernel scatters with %s", rush_attr_text(node, "kind"));
}

const Lowering lowering_index = {.accept = accept_read, .lower = lower_index};
const Lowering lowering_gather = {.accept = accept_read, .lower = lower_gather};
const Lowering lowering_index_put = {.accept = accept_index_put, .lower = lower_index};
const Lowering lowering_scatter = {.accept = accept_scatter, .lower = lower_gather};
