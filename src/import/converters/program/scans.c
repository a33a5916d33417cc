/* Loops along the first axis of some tensors. */
#include "import/graph/inner_graphs.h"

/* `scan` and `map` are a loop over these: the step; the results, which are the carries and then a
 * stack for each other output; the sequences, which give one row to each step; and the rest. */
typedef struct Scan {
    Passed operands;
    size_t carries, sequences;
} Scan;

/* That the first operand is less than the length of another. */
static Graph *within_sequence(Call *c, const Passed *operands, size_t sequence) {
    Builder b;
    Value **values = begin_graph(c, &b, operands);
    if (values) {
        Size length = size_of(&b, values[sequence], 0);
        build_output(&b, build_binary(&b, "lt", values[0], size_value(&b, length)));
    }
    return end_graph(c, &b);
}

static Graph *scan_body(Call *c, const Scan *scan) {
    Builder b;
    size_t count = 0, first_sequence = scan->operands.carried;
    Value **inputs = builder_array(c->b, scan->operands.count, sizeof(Value *));
    Value **outputs = builder_array(c->b, c->result_count, sizeof(Value *));
    Value **values = begin_graph(c, &b, &scan->operands);
    if (!values)
        return end_graph(c, &b);
    /* Rows are taken and put by index, not by slices, so that every step has the same plan. */
    Value *step = values[0];
    for (size_t i = 1; i < scan->operands.count; i++) {
        if (i >= first_sequence && i < first_sequence + scan->sequences)
            inputs[count++] = build_take(&b, values[i], 0, step);
        else if (i <= scan->carries || i >= first_sequence)
            inputs[count++] = values[i];
    }
    call_graph(c, &b, 0, (Inputs){inputs, count}, outputs, c->result_count);
    build_output(&b, build_add(&b, step, build_int(&b, RUSH_I64, 1)));
    for (size_t i = 0; i < c->result_count; i++)
        build_output(&b, i < scan->carries ? outputs[i]
                                           : build(&b, &op_index_put,
                                                   IN(values[1 + i], outputs[i], step), NO_ATTRS));
    return end_graph(c, &b);
}

/* The option is set for `scan`. */
static Value *scan_or_map(Call *c) {
    Builder *b = c->b;
    size_t has_carries = (size_t)c->row->option, carried = 1 + c->result_count;
    Scan scan = {.carries = has_carries ? argument_count(node_argument(c->node, 1)) : 0,
                 .sequences = argument_count(node_argument(c->node, 1 + has_carries))};
    Passed given = read_operands(c, 1, 0);
    Value **values = builder_array(c->b, carried + given.count, sizeof(Value *));
    if (!require(c,
                 scan.sequences > 0 && scan.carries + scan.sequences <= given.count &&
                     scan.carries <= c->result_count,
                 "it has no sequence to go through"))
        return NULL;
    values[0] = build_int(b, RUSH_I64, 0);
    for (size_t i = 0; i < c->result_count; i++) {
        Size shape[MAX_RANK];
        declared_sizes(c, i, shape);
        values[1 + i] = i < scan.carries
                            ? given.values[i]
                            : build_zeros(b, c->declared[i].dtype, shape, c->declared[i].rank);
    }
    memcpy(values + carried, given.values + scan.carries,
           (given.count - scan.carries) * sizeof *values);
    scan.operands = (Passed){values, carried + given.count - scan.carries, carried};
    Graph *condition = within_sequence(c, &scan.operands, carried), *body = scan_body(c, &scan);
    return give_outputs(c, &op_while, node_inputs(c, NULL, &scan.operands),
                        ATTRS(A_GRAPH("condition", condition), A_GRAPH("body", body)), carried);
}

/* `associative_scan` is a loop over a step that starts at 1, the sequences, and the rest. Its graph
 * combines an earlier row of each sequence with a later one. */

/* The graph for one row, apart from any loop. */
static Graph *build_combiner(Call *c, const Passed *operands) {
    size_t count = c->result_count;
    Passed rows = {builder_array(c->b, operands->count + count, sizeof(Value *)), 0, 2 * count};
    for (size_t i = 0; rows.values && i < operands->count + count - 1; i++)
        rows.values[rows.count++] =
            i < 2 * count
                ? build_take(c->b, operands->values[1 + i % count], 0, operands->values[0])
                : operands->values[1 + i - count];
    return build_inner(c, 0, &rows, count);
}

static bool is_elementwise(const Graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (!(graph->nodes[i]->op->flags & OP_ELEMENTWISE))
            return false;
    for (size_t i = 0; i < graph->output_count; i++)
        if (graph->outputs[i]->rank != graph->outputs[0]->rank)
            return false;
    return true;
}

/* Builds a graph's nodes again on other inputs, which for elementwise ones may have more axes. */
static Value **replay(Call *c, Builder *b, const Graph *graph, Value *const *inputs) {
    Value **values = builder_array(c->b, graph->value_count, sizeof(Value *));
    for (size_t i = 0; values && i < graph->value_count; i++) {
        const Value *like = graph->values[i];
        if (like->data)
            values[i] = build_constant(b, like->dtype, like->shape, like->rank, like->data);
    }
    for (size_t i = 0; values && i < graph->input_count; i++)
        values[graph->inputs[i]->id] = inputs[i];
    for (size_t i = 0; values && i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        Value **own = builder_array(c->b, node->input_count, sizeof(Value *));
        if (!own)
            return NULL;
        for (size_t j = 0; j < node->input_count; j++)
            own[j] = node->inputs[j] ? values[node->inputs[j]->id] : NULL;
        values[node->outputs[0]->id] = build(b, node->op, (Inputs){own, node->input_count},
                                             (Attrs){node->attrs, node->attr_count});
    }
    return values;
}

/* Every row is combined with the one `step` before it, and the step doubles. */
static void combine_all_rows(Call *c, Builder *b, const Graph *combiner, const Passed *operands,
                             Value **values, Value **inputs) {
    size_t count = c->result_count, used = 2 * count;
    Value *step = values[0];
    Value *earlier = build_sub(b, build_iota(b, size_of(b, values[1], 0)), step);
    Value *rows = build_binary(b, "max", earlier, build_int(b, RUSH_I64, 0));
    for (size_t i = 0; i < count; i++) {
        inputs[i] = build_take(b, values[1 + i], 0, rows);
        inputs[count + i] = values[1 + i];
    }
    for (size_t i = 1 + count; i < operands->count; i++)
        if (is_passed(operands, i))
            inputs[used++] = values[i];
    Value **combined = replay(c, b, combiner, inputs);
    Value *moves = build_along(b, build_binary(b, "eq", rows, earlier), 0, values[1]->rank);
    build_output(b, build_add(b, step, step));
    for (size_t i = 0; combined && i < count; i++)
        build_output(b, build_where(b, moves, combined[combiner->outputs[i]->id], values[1 + i]));
}

static void combine_one_row(Call *c, Builder *b, const Passed *operands, Value **values,
                            Value **inputs) {
    size_t count = c->result_count;
    Value *step = values[0], *one = build_int(b, RUSH_I64, 1);
    Value **outputs = builder_array(c->b, count, sizeof(Value *));
    if (!outputs)
        return;
    for (size_t i = 0; i < count; i++) {
        inputs[i] = build_take(b, values[1 + i], 0, build_sub(b, step, one));
        inputs[count + i] = build_take(b, values[1 + i], 0, step);
    }
    for (size_t i = 1 + count; i < operands->count; i++)
        inputs[count + i - 1] = values[i];
    call_graph(c, b, 0, (Inputs){inputs, operands->count + count - 1}, outputs, count);
    build_output(b, build_add(b, step, one));
    for (size_t i = 0; i < count; i++)
        build_output(b, build(b, &op_index_put, IN(values[1 + i], outputs[i], step), NO_ATTRS));
}

/* Such a row pays for a turn of the loop, so it need not be combined more than once. */
static bool has_wide_rows(const Value *sequence) {
    enum { WIDE_ROW = 256 };
    int64_t elements = 1;
    for (int axis = 1; axis < sequence->rank && elements < WIDE_ROW; axis++)
        elements *= sequence->shape[axis] == UNKNOWN ? 1 : sequence->shape[axis];
    return elements >= WIDE_ROW;
}

static Value *associative_scan(Call *c) {
    size_t count = c->result_count, problems = c->scope->problems->node_count;
    Passed given = read_operands(c, 1, 0);
    Passed operands = {builder_array(c->b, 1 + given.count, sizeof(Value *)), 1 + given.count,
                       1 + count};
    Value **inputs = builder_array(c->b, count + given.count, sizeof(Value *));
    if (!require(c,
                 count > 0 && argument_count(node_argument(c->node, 1)) == count &&
                     count <= given.count,
                 "it has no sequence to go through"))
        return NULL;
    operands.values[0] = build_int(c->b, RUSH_I64, 1);
    memcpy(operands.values + 1, given.values, given.count * sizeof(Value *));
    const Graph *combiner = build_combiner(c, &operands);
    require(c, c->scope->problems->node_count == problems, "its graph cannot run");
    Builder b;
    Value **values = begin_graph(c, &b, &operands);
    if (values && is_elementwise(combiner) && !has_wide_rows(given.values[0]))
        combine_all_rows(c, &b, combiner, &operands, values, inputs);
    else if (values)
        combine_one_row(c, &b, &operands, values, inputs);
    Graph *body = end_graph(c, &b), *condition = within_sequence(c, &operands, 1);
    return give_outputs(c, &op_while, node_inputs(c, NULL, &operands),
                        ATTRS(A_GRAPH("condition", condition), A_GRAPH("body", body)), 1 + count);
}

const Converter scans_converters[] = {
    {OPS("higher_order.scan"), scan_or_map, "while index index_put", NULL, true},
    {OPS("higher_order.map_impl"), scan_or_map, "while index index_put"},
    {OPS("higher_order.associative_scan"), associative_scan, "while index select"},
    {0},
};
