/* Runs reference kernels: the one place that gives quantized types and views their meaning. */
#include "ops/element.h"
#include "ops/ops.h"

static Tensor *real_tensor(Arena *arena, const Value *value) {
    Tensor tensor = value_tensor(value, arena_data(arena, ELEMENTS(value) * sizeof(float)));
    tensor.dtype = RUSH_F32;
    return tensor.data ? arena_copy(arena, &tensor, sizeof tensor) : NULL;
}

static Status evaluate_real(const Node *node, const Evaluation *stored) {
    const Tensor **in = arena_copy(stored->arena, stored->in, node->input_count * sizeof(Tensor *));
    Tensor **out = arena_copy(stored->arena, stored->out, node->output_count * sizeof(Tensor *));
    if (!in || !out)
        return out_of_memory();
    for (size_t i = 0; i < node->input_count; i++) {
        if (!in[i] || !node->inputs[i]->quant)
            continue;
        if (!(in[i] = real_tensor(stored->arena, node->inputs[i])))
            return out_of_memory();
        dequantize_elements(in[i], stored->in[i], node->inputs[i]->quant);
    }
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->quant && !(out[i] = real_tensor(stored->arena, node->outputs[i])))
            return out_of_memory();

    Evaluation real = *stored;
    real.in = in;
    real.out = out;
    TRY(node->op->reference(node, &real));
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->quant)
            TRY(quantize_elements(stored->out[i], out[i], node->outputs[i]->quant));
    return NULL;
}

Status node_evaluate(const Node *node, const Evaluation *e) {
    if (node->op == &op_size) {
        store_int(e->out[0]->data, RUSH_I64, 0, e->in[0]->shape[rush_attr_int(node, "axis")]);
        return NULL;
    }
    /* An empty tensor costs no memory, so its other axes may be too long to loop over. */
    if (node_is_empty(node) && !(node->op->flags & (OP_DYNAMIC | OP_IMPURE)))
        return NULL;
    if (!node->op->view)
        return node_blame(evaluate_real(node, e), node);
    const Tensor *x = e->in[0], *y = e->out[0];
    View input = view_row_major(x->shape, x->rank), output = view_row_major(y->shape, y->rank);
    View source = {0};
    node->op->view(node, &input, &source);
    view_copy(y->data, &output, x->data, &source, y->shape, y->rank, rush_dtype_size(y->dtype));
    return NULL;
}

static Status fold(Arena *arena, Arena *temporary, const Node *node) {
    size_t count = node->input_count + node->output_count;
    Tensor *tensors = ARENA_NEW(temporary, Tensor, count);
    Tensor **slots = ARENA_NEW(temporary, Tensor *, count);
    if (!tensors || !slots)
        return out_of_memory();
    for (size_t i = 0; i < count; i++) {
        bool input = i < node->input_count;
        const Value *value = input ? node->inputs[i] : node->outputs[i - node->input_count];
        if (!value)
            continue;
        tensors[i] = value_tensor(value, input ? value->data : arena_data(arena, BYTES(value)));
        slots[i] = &tensors[i];
        if (!input && !tensors[i].data)
            return out_of_memory();
    }
    Tensor **out = slots + node->input_count;
    TRY(node_evaluate(node, &(Evaluation){(const Tensor **)slots, out, temporary, NULL, NULL}));
    for (size_t i = 0; i < node->input_count; i++)
        if (slots[i])
            arena_page_out(arena, slots[i]->data, BYTES(slots[i]));
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->data = out[i]->data;
        node->outputs[i]->producer = NULL;
        node->outputs[i]->is_size = false;
    }
    return NULL;
}

Status node_fold(Arena *arena, const Node *node) {
    Arena temporary = {0};
    Status status = fold(arena, &temporary, node);
    arena_release(&temporary);
    return status;
}
