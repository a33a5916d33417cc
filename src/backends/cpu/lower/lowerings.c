#include "backends/cpu/plan/lowering.h"

#include <stdio.h>

/* clang-format off */
/* These are named after their operators. */
#define GENERAL(X) \
    X(reshape) X(permute) X(slice) X(expand) X(strided) X(reinterpret) \
    X(unary) X(binary) X(clamp) X(select) X(convert) \
    X(reduce) X(softmax) X(layer_norm) X(group_norm) X(pool) X(adaptive_pool) X(attention) \
    X(concat) X(pad) X(slice_put) X(iota) X(check) X(index) X(gather) X(index_put) X(scatter) \
    X(resize) X(scan) X(sort) X(bitcast) X(quantize) X(dequantize)

#define PRODUCTS(X) \
    X(matmul) X(conv) X(conv_transpose) X(recurrent) X(block_matmul) X(block_index)

#define QUANTIZED(X) \
    X(int8_conv) X(int8_matmul) X(int8_pool) X(int8_adaptive_pool) X(int8_mean) \
    X(unary_table) X(binary_table) X(clamp_table) X(convert_table) \
    X(int8_binary) X(int8_clamp) X(int8_convert) X(int8_concat) \
    X(int8_softmax) X(int8_layer_norm) X(int8_reduce) X(int8_activations)

/* clang-format on */
#define LOWERINGS(X) GENERAL(X) PRODUCTS(X) QUANTIZED(X)

#define DECLARE(name) extern const Lowering lowering_##name;
LOWERINGS(DECLARE)
#define ADDRESS(name) &lowering_##name,
static const Lowering *const lowerings[] = {LOWERINGS(ADDRESS)};

#define NAME(name) #name,
const char *const lowered_ops[] = {GENERAL(NAME) PRODUCTS(NAME) NULL};

bool decline(Reason *reason, const char *format, ...) {
    va_list args;
    va_start(args, format);
    (void)vsnprintf(reason->text, reason->capacity, format, args);
    va_end(args);
    return false;
}

bool accept_f32(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    return dtype == RUSH_F32 ||
           decline(reason, "no kernel for %s of %s", node->op_name, rush_dtype_name(dtype));
}

bool accept_move(const Node *node, size_t count, Reason *reason) {
    const Value *result = node->outputs[0];
    for (size_t i = 0; i < count; i++) {
        const Value *input = node->inputs[i];
        if (input && (input->dtype != result->dtype || !quant_equal(input->quant, result->quant)))
            return decline(reason, "its operands and its result are quantized differently");
    }
    return true;
}

static bool is_quantized(const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->quant)
            return true;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->quant)
            return true;
    return false;
}

const Lowering *lowering_find(const Node *node, Reason *reason) {
    bool quantized = is_quantized(node);
    decline(reason, "no kernel for %s%s", quantized ? "quantized " : "", node->op_name);
    for (size_t i = 0; i < COUNT_OF(lowerings); i++) {
        const Lowering *lowering = lowerings[i];
        if (lowering->op == node->op &&
            lowering->takes & (quantized ? QUANTIZED_NODES : PLAIN_NODES) &&
            (!lowering->accept || lowering->accept(node, reason)))
            return lowering;
    }
    return NULL;
}
