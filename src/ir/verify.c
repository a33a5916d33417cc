/* What makes a node and a graph valid. A graph that passes is safe to plan, whatever its source. */
#include "ir/graph.h"
#include "ir/layout.h"

#include <math.h>

#define INVALID(...) fail(RUSH_INVALID_ARGUMENT, __VA_ARGS__)

static Status check_shape(const Value *value) {
    if (!rush_dtype_size(value->dtype))
        return INVALID("unknown dtype %d", (int)value->dtype);
    if (value->rank < 0 || value->rank > MAX_RANK)
        return fail(RUSH_UNSUPPORTED, "a tensor has %d axes; the limit is %d", value->rank,
                    MAX_RANK);
    /* An empty tensor is bounded too, since its strides multiply the other sizes. */
    int64_t sizes[MAX_RANK];
    for (int axis = 0; axis < value->rank; axis++) {
        if (value->shape[axis] < UNKNOWN)
            return INVALID("the shape %s has a negative size", SHAPE_TEXT(value));
        sizes[axis] = value->shape[axis] > 0 ? value->shape[axis] : 1;
    }
    if (shape_elements(sizes, value->rank) > MAX_ELEMENTS)
        return fail(RUSH_UNSUPPORTED, "a tensor of shape %s is past " ELEMENT_LIMIT,
                    SHAPE_TEXT(value));
    return NULL;
}

static Status check_quant(const Value *value) {
    const Quant *quant = value->quant;
    if (!dtype_is_integer(value->dtype) || rush_dtype_size(value->dtype) > 2)
        return INVALID("a quantized value cannot be stored as %s", rush_dtype_name(value->dtype));
    int64_t lowest = dtype_min(value->dtype), highest = dtype_max(value->dtype);
    if (quant->min > quant->max || quant->min < lowest || quant->max > highest)
        return INVALID("a quantized range does not fit its storage");
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (quant->block[axis] < 0 || (quant->block[axis] && (axis >= value->rank || !value->data)))
            return INVALID("a quantized value has an invalid block");
    if (quant_block_count(quant->block, value->shape, value->rank) != (int64_t)quant->count)
        return INVALID("a quantized value has the wrong number of scales");
    for (size_t i = 0; i < quant->count; i++)
        if (!isnormal(quant->scales[i]) || quant->scales[i] < 0 || quant->zero_points[i] < lowest ||
            quant->zero_points[i] > highest)
            return INVALID("a scale or a zero point is out of range");
    return NULL;
}

Status value_verify(const Value *value) {
    TRY(check_shape(value));
    if (value->data && !SHAPE_KNOWN(value))
        return INVALID("a constant has an unknown size");
    if (value->layout && (!value->data || !layout_fits(value->layout, value)))
        return INVALID("a layout does not fit its constant");
    return value->quant ? check_quant(value) : NULL;
}

static Status check_attr(const Attr *attr, const AttrSpec *spec) {
    bool single = spec->type == ATTR_INT || spec->type == ATTR_SIZE || spec->type == ATTR_REAL;
    bool computed = spec->type == ATTR_SIZE || spec->type == ATTR_SIZES;
    if (attr->kind != attr_storage(spec->type) || (single && attr->count != 1) ||
        (attr->sizes && !computed) || (spec->type == ATTR_GRAPH && !attr->graph))
        return INVALID("the attribute `%s` has the wrong type", spec->name);
    for (size_t i = 0; attr->sizes && i < attr->count; i++) {
        const Value *size = attr->sizes[i];
        if (size && (size->dtype != RUSH_I64 || size->rank != 0 || !(size->is_size || size->data)))
            return INVALID("the attribute `%s` holds a value that is not a size", spec->name);
    }
    return NULL;
}

Status node_infer(const Node *node, Value *out) {
    const Op *op = node->op;
    if (node->input_count < op->min_inputs || node->input_count > op->max_inputs ||
        node->output_count < op->min_outputs || node->output_count > op->max_outputs)
        return INVALID("%s cannot have %zu inputs and %zu outputs", op->name, node->input_count,
                       node->output_count);
    for (size_t i = 0; i < node->input_count; i++) {
        /* In a list, the slots past the last bit are as that one. */
        if (!node->inputs[i] && !(op->optional_inputs >> (i < 31 ? i : 31) & 1))
            return INVALID("%s needs its input %zu", op->name, i);
        if (node->inputs[i] && node->inputs[i]->quant && (op->flags & (OP_NO_QUANT | OP_DYNAMIC)))
            return INVALID("%s cannot read a quantized value", op->name);
    }
    for (size_t i = 0; i < node->attr_count; i++)
        TRY(check_attr(&node->attrs[i], &op->attrs[i]));
    for (size_t i = 0; i < node->output_count; i++)
        out[i] = (Value){0};
    TRY(op->infer(node, out));
    for (size_t i = 0; i < node->output_count; i++)
        TRY(check_shape(&out[i]));
    return NULL;
}

static bool stores_result(const Node *node, const Value *output, const Value *inferred) {
    if (output->quant && (node->op->flags & (OP_NO_QUANT | OP_DYNAMIC)))
        return false;
    if (!node->op->view)
        return real_dtype(output) == inferred->dtype;
    /* A view keeps its input's bytes. One that infers their stored type may give them any meaning.
     */
    const Value *input = node->inputs[0];
    return output->dtype == input->dtype &&
           (inferred->dtype == input->dtype || quant_equal(output->quant, input->quant));
}

static Status merge_output(const Node *node, Value *output, const Value *inferred) {
    bool fits = output->rank == inferred->rank && stores_result(node, output, inferred);
    for (int axis = 0; fits && axis < output->rank; axis++) {
        if (output->shape[axis] == UNKNOWN)
            output->shape[axis] = inferred->shape[axis];
        fits = inferred->shape[axis] == UNKNOWN || inferred->shape[axis] == output->shape[axis];
    }
    if (!fits)
        return INVALID("gives %s %s where the model has %s %s", rush_dtype_name(inferred->dtype),
                       SHAPE_TEXT(inferred), rush_dtype_name(real_dtype(output)),
                       SHAPE_TEXT(output));
    return check_shape(output);
}

Status node_verify(Node *node) {
    Arena arena = {0};
    Value few[4];
    Value *out =
        node->output_count <= COUNT_OF(few) ? few : ARENA_NEW(&arena, Value, node->output_count);
    Status status = out ? node_infer(node, out) : out_of_memory();
    for (size_t i = 0; !status && i < node->output_count; i++)
        status = merge_output(node, node->outputs[i], &out[i]);
    arena_release(&arena);
    return status;
}

static bool belongs(const Graph *graph, const Value *value) {
    return value->id < graph->value_count && graph->values[value->id] == value;
}

static Status define(const Graph *graph, bool *defined, const Value *value) {
    if (!belongs(graph, value) || defined[value->id])
        return INVALID("value %zu is defined twice", value->id);
    defined[value->id] = true;
    return NULL;
}

static Status use(const Graph *graph, const bool *defined, const Value *value) {
    if (!belongs(graph, value) || !defined[value->id])
        return INVALID("value %zu is read before it is defined", value->id);
    return NULL;
}

static Status verify_step(const Graph *graph, bool *defined, Node *node) {
    for (Operands it = {.node = node}; next_operand(&it);)
        TRY(use(graph, defined, *it.slot));
    for (size_t i = 0; i < node->output_count; i++)
        TRY(define(graph, defined, node->outputs[i]));
    return node_verify(node);
}

static Status verify_flow(const Graph *graph, bool *defined) {
    for (size_t i = 0; i < graph->value_count; i++) {
        TRY(value_verify(graph->values[i]));
        defined[i] = graph->values[i]->data != NULL;
    }
    for (size_t i = 0; i < graph->input_count; i++)
        TRY(define(graph, defined, graph->inputs[i]));
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(node_blame(verify_step(graph, defined, graph->nodes[i]), graph->nodes[i]));
    for (size_t i = 0; i < graph->output_count; i++)
        TRY(use(graph, defined, graph->outputs[i]));
    for (size_t i = 0; i < graph->input_count + graph->output_count; i++)
        if ((i < graph->input_count ? graph->inputs[i] : graph->outputs[i - graph->input_count])
                ->quant)
            return INVALID("a graph's input or output has a quantized type");
    return NULL;
}

Status graph_verify(const Graph *graph) {
    bool *defined = memory_allocate(graph->value_count);
    Status status = defined ? verify_flow(graph, defined) : out_of_memory();
    memory_release(defined);
    return status;
}
