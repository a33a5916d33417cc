/* Sizes, checks and control flow. */
#include "ops/kernel.h"

static Status check_infer(const Node *node, Value *out) {
    (void)out;
    return check_dtype(node->inputs[0], BOOLS);
}

static Status check_reference(const Node *node, const Evaluation *e) {
    for (int64_t i = 0, count = ELEMENTS(e->in[0]); i < count; i++)
        REQUIRE(get_int(e->in[0], i), "%s", rush_attr_text(node, "message"));
    return NULL;
}

const Op op_check = {
    .name = "check",
    .flags = OP_EFFECT | OP_NO_QUANT,
    ARITY(1, 0),
    .attrs = ATTR_SPECS({"message", ATTR_TEXT}),
    .infer = check_infer,
    .reference = check_reference,
};

static Status size_infer(const Node *node, Value *out) {
    set_type(out, RUSH_I64, NULL, 0);
    return check_axis(node, node->inputs[0]);
}

const Op op_size = {
    .name = "size",
    .flags = OP_SIZE,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}),
    .infer = size_infer,
};

static Status item_infer(const Node *node, Value *out) {
    set_type(out, RUSH_I64, NULL, 0);
    TRY(check_dtype(node->inputs[0], INDICES));
    return check_shape(node->inputs[0], "operand", NULL, 0);
}

Status allocate_indices(const Evaluation *e, const int64_t *shape, int rank) {
    Tensor *y = e->out[0];
    y->dtype = RUSH_I64;
    y->rank = rank;
    for (int axis = 0; axis < rank; axis++)
        y->shape[axis] = shape[axis];
    y->data = arena_data(e->arena, BYTES(y));
    return y->data ? NULL : out_of_memory();
}

static Status item_reference(const Node *node, const Evaluation *e) {
    (void)node;
    TRY(allocate_indices(e, NULL, 0));
    copy_elements(e->out[0], 0, e->in[0], 0, 1);
    return NULL;
}

const Op op_item = {
    .name = "item",
    .flags = OP_SIZE | OP_DYNAMIC | OP_NO_QUANT,
    ARITY(1, 1),
    .attrs = NO_ATTR_SPECS,
    .infer = item_infer,
    .reference = item_reference,
};

static Status check_condition(const Value *condition) {
    REQUIRE(condition->dtype == RUSH_BOOL && sizes_agree(ELEMENTS(condition), 1),
            "a condition is one bool, not %s %s", rush_dtype_name(condition->dtype),
            SHAPE_TEXT(condition));
    return NULL;
}

static Status check_argument(const Value *given, const Value *parameter) {
    REQUIRE(!given->quant && !parameter->quant && given->dtype == parameter->dtype,
            "a graph that takes %s is given %s", rush_dtype_name(parameter->dtype),
            rush_dtype_name(given->dtype));
    return check_shape(given, "operand of a graph", parameter->shape, parameter->rank);
}

/* The graph in an attribute takes the node's inputs from `first` on. */
static Status check_call(const Node *node, const char *name, size_t first, size_t output_count) {
    const Graph *graph = rush_attr_find(node, name)->graph;
    REQUIRE(graph && graph->input_count == node->input_count - first &&
                graph->output_count == output_count,
            "the graph `%s` has the wrong number of inputs or outputs", name);
    for (size_t i = 0; i < graph->input_count; i++)
        TRY(check_argument(node->inputs[first + i], graph->inputs[i]));
    return NULL;
}

/* The type of a result that may be either of two values. */
static Status either_type(const Value *a, const Value *b, Value *out) {
    REQUIRE(!a->quant && !b->quant && a->dtype == b->dtype && a->rank == b->rank,
            "a result is %s %s on one path and %s %s on another", rush_dtype_name(a->dtype),
            SHAPE_TEXT(a), rush_dtype_name(b->dtype), SHAPE_TEXT(b));
    set_type_of(out, a);
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis])
            out->shape[axis] = UNKNOWN;
    return NULL;
}

static Status cond_infer(const Node *node, Value *out) {
    TRY(check_condition(node->inputs[0]));
    TRY(check_call(node, "then", 1, node->output_count));
    TRY(check_call(node, "else", 1, node->output_count));
    for (size_t i = 0; i < node->output_count; i++)
        TRY(either_type(rush_attr_find(node, "then")->graph->outputs[i],
                        rush_attr_find(node, "else")->graph->outputs[i], &out[i]));
    return NULL;
}

const Op op_cond = {
    .name = "cond",
    .flags = OP_DYNAMIC | OP_NO_QUANT,
    INPUTS(1, ANY_COUNT),
    .max_outputs = ANY_COUNT,
    .attrs = ATTR_SPECS({"then", ATTR_GRAPH}, {"else", ATTR_GRAPH}),
    .infer = cond_infer,
};

static Status while_infer(const Node *node, Value *out) {
    REQUIRE(node->output_count <= node->input_count, "a loop carries more than it is given");
    TRY(check_call(node, "condition", 0, 1));
    TRY(check_call(node, "body", 0, node->output_count));
    const Graph *condition = rush_attr_find(node, "condition")->graph;
    const Graph *body = rush_attr_find(node, "body")->graph;
    TRY(check_condition(condition->outputs[0]));
    for (size_t i = 0; i < node->output_count; i++) {
        TRY(check_argument(body->outputs[i], condition->inputs[i]));
        TRY(check_argument(body->outputs[i], body->inputs[i]));
        TRY(either_type(node->inputs[i], body->outputs[i], &out[i]));
    }
    return NULL;
}

const Op op_while = {
    .name = "while",
    .flags = OP_DYNAMIC | OP_NO_QUANT,
    .max_inputs = ANY_COUNT,
    .max_outputs = ANY_COUNT,
    .attrs = ATTR_SPECS({"condition", ATTR_GRAPH}, {"body", ATTR_GRAPH}),
    .infer = while_infer,
};
