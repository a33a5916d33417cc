#include "ir/builder.h"

static Value *placeholder(Builder *b) {
    b->placeholder = (Value){.dtype = RUSH_F32};
    return &b->placeholder;
}

Value *builder_fail(Builder *b, Status status) {
    b->status = status_first(b->status, status);
    return placeholder(b);
}

static Status add_node(Builder *b, const Op *op, Inputs inputs, Attrs attrs, Value **outputs,
                       size_t count) {
    static const Origin nowhere = {"", "", "", ""};
    Node *node = ARENA_NEW(b->arena, Node, 1);
    if (!node)
        return out_of_memory();
    *node = (Node){
        .op = op,
        .input_count = inputs.count,
        .output_count = count,
        .inputs = arena_copy(b->arena, inputs.values, inputs.count * sizeof(Value *)),
        .outputs = ARENA_NEW(b->arena, Value *, count),
        .origin = b->origin ? b->origin : &nowhere,
    };
    Value *inferred = ARENA_NEW(b->arena, Value, count);
    if (!node->inputs || !node->outputs || !inferred)
        return out_of_memory();
    TRY(node_set_attrs(b->arena, node, attrs.attrs, attrs.count));
    if (b->respell && count == 1 && (outputs[0] = b->respell(b, node)))
        return b->status;
    TRY(node_infer(node, inferred));
    for (size_t i = 0; i < count; i++) {
        inferred[i].id = b->graph->value_count;
        if (!ARENA_PUSH(b->arena, b->graph->values, b->graph->value_count, &inferred[i]))
            return out_of_memory();
        outputs[i] = node->outputs[i] = &inferred[i];
    }
    return graph_add_node(b->arena, b->graph, node);
}

void build_outputs(Builder *b, const Op *op, Inputs inputs, Attrs attrs, Value **outputs,
                   size_t count) {
    if (!b->status)
        b->status = add_node(b, op, inputs, attrs, outputs, count);
    for (size_t i = 0; b->status && i < count; i++)
        outputs[i] = placeholder(b);
}

Value *build(Builder *b, const Op *op, Inputs inputs, Attrs attrs) {
    Value *output = NULL;
    build_outputs(b, op, inputs, attrs, &output, 1);
    return output;
}

static Value *add_value(Builder *b, Dtype dtype, const int64_t *shape, int rank, const void *data) {
    Value like = {.dtype = dtype, .rank = rank, .data = data};
    for (int axis = 0; axis < rank && axis < MAX_RANK; axis++)
        like.shape[axis] = shape[axis];
    if (!b->status)
        b->status = value_verify(&like);
    if (b->status)
        return placeholder(b);
    Value *value = graph_add_value(b->arena, b->graph, &like);
    if (!value)
        return builder_fail(b, out_of_memory());
    value->data = data;
    return value;
}

Value *build_input(Builder *b, Dtype dtype, const int64_t *shape, int rank) {
    Value *value = add_value(b, dtype, shape, rank, NULL);
    if (!b->status && !ARENA_PUSH(b->arena, b->graph->inputs, b->graph->input_count, value))
        return builder_fail(b, out_of_memory());
    return value;
}

void build_output(Builder *b, Value *value) {
    if (!b->status && !ARENA_PUSH(b->arena, b->graph->outputs, b->graph->output_count, value))
        builder_fail(b, out_of_memory());
}

Value *build_constant(Builder *b, Dtype dtype, const int64_t *shape, int rank, const void *data) {
    static const int64_t nothing = 0;
    /* So callers need not check the allocation that they pass. */
    if (!data && rank <= MAX_RANK && shape_elements(shape, rank) != 0)
        return builder_fail(b, out_of_memory());
    return add_value(b, dtype, shape, rank, data ? data : &nothing);
}
