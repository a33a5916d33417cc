#include "product.h"

/* Past this many terms, a sum of products of bytes may not fit in an int32. */
enum { MAX_INTEGER_DEPTH = 1 << 16 };

Dtype working_dtype(const rush_value *operand, Dtype precision) {
    return operand->dtype == RUSH_F32 && dtype_is_half(precision) ? precision : real_dtype(operand);
}

/* Text times symmetric int8 weights, with at most one scale for each output. */
static bool multiplies_integers(const rush_value *x, const rush_value *weight) {
    return x->quant && !x->data && dtype_bytes(x->dtype) == 1 && is_symmetric_int8(weight, 0) &&
           ELEMENTS(weight) / weight->shape[0] <= MAX_INTEGER_DEPTH;
}

static void describe_window(const rush_node *node, GpuProduct *product) {
    Window w = window_with_rank(window_of(node), 2);
    for (int i = 0; i < 2; i++) {
        product->in[i] = w.sizes[i];
        product->out[i] = w.steps[i];
        product->window[i] = w.kernel[i];
        product->stride[i] = w.stride[i];
        product->dilation[i] = w.dilation[i];
        product->before[i] = w.before[i];
        product->after[i] = w.after[i];
    }
}

static bool stacks_match(const rush_value *operand, int64_t batch) {
    int64_t own = shape_elements(operand->shape, operand->rank - 2);
    return own == 1 || own == batch;
}

GpuProduct product_describe(const rush_node *node, Dtype precision) {
    GpuProduct product = {.batch = 1,
                          .images = 1,
                          .groups = 1,
                          .in = {1, 1},
                          .out = {1, 1},
                          .window = {1, 1},
                          .stride = {1, 1},
                          .dilation = {1, 1}};
    if (!is_op(node, "conv") && !is_op(node, "matmul"))
        return product;
    const rush_value *x = node->inputs[0], *weight = node->inputs[1], *bias = node->inputs[2];
    const rush_value *y = node->outputs[0];
    product.dtype = working_dtype(x, precision);
    if (product.dtype == RUSH_F64 || !dtype_is_float(product.dtype) || !ELEMENTS(x) || !ELEMENTS(y))
        return product;
    bool constant = weight->data && (!bias || bias->data);

    if (is_op(node, "conv")) {
        product.groups = rush_attr_int(node, "groups");
        if (!constant || x->rank > 4 || (product.groups > 1 && weight->shape[1] == 1))
            return product;
        product.kind = PRODUCT_CONV;
        product.images = x->shape[0];
        product.channels = x->shape[1];
        describe_window(node, &product);
    } else {
        product.channels = x->shape[x->rank - 1];
        if (constant && weight->rank == 2 && rush_attr_int(node, "transpose_b")) {
            product.kind = PRODUCT_LINEAR;
        } else {
            product.batch = shape_elements(y->shape, y->rank - 2);
            if (stacks_match(x, product.batch) && stacks_match(weight, product.batch))
                product.kind = PRODUCT_BATCHED;
        }
    }
    if (product.kind != PRODUCT_BATCHED && product.groups == 1 && multiplies_integers(x, weight))
        product.dtype = x->dtype;
    if (on_tensor_cores(&product))
        product.channels = round_up(product.channels, VECTOR_BYTES / dtype_bytes(product.dtype));
    product.n = y->shape[product.kind == PRODUCT_CONV ? 1 : y->rank - 1];
    product.m = ELEMENTS(y) / product.n / product.batch;
    product.k = product.channels / product.groups * product.window[0] * product.window[1];
    return product;
}

bool is_pointwise(const GpuProduct *product) {
    for (int i = 0; i < 2; i++)
        if (product->window[i] != 1 || product->stride[i] != 1 || product->before[i] ||
            product->after[i])
            return false;
    return product->groups == 1;
}

bool axes_collapse(const rush_value *value, const View *view, int count, int64_t *stride) {
    int64_t span = 1;
    *stride = 0;
    for (int axis = count - 1; axis >= 0; axis--) {
        if (value->shape[axis] == 1)
            continue;
        if (span == 1)
            *stride = view->strides[axis];
        if (view->strides[axis] != *stride * span)
            return false;
        span *= value->shape[axis];
    }
    return true;
}
