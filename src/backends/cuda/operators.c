#include "operators.h"

#include "generate/generators.h"

#include <stdio.h>

/* Leaves room for the arguments of the expressions around a node. */
enum { MAX_OPERANDS = 256 };

static const char *refuse_fold(const rush_node *node) {
    if (node->output_count > 1)
        return "the positions of maxima have no GPU kernel";
    return fold_of(node) ? NULL : "this kind has no GPU kernel";
}

static const char *refuse_resize(const rush_node *node) {
    bool nearest = has_kind(node, "nearest") || has_kind(node, "nearest_exact");
    if (!(nearest || has_kind(node, "linear")) || rush_attr_int(node, "antialias"))
        return "the GPU resizes only nearest or linear, without antialiasing";
    if (has_kind(node, "linear") && !dtype_is_float(real_dtype(node->inputs[0])))
        return "integers are not interpolated on the GPU";
    return NULL;
}

static const char *refuse_reinterpret(const rush_node *node) {
    const Quant *quant = node->inputs[0]->quant;
    if (quant && (quant->count > 1 || dtype_bytes(node->inputs[0]->dtype) > 2))
        return "the GPU reinterprets only 8- and 16-bit integers with one scale";
    return NULL;
}

static const char *refuse_attention(const rush_node *node) {
    if (node->outputs[0]->quant)
        return "attention has no GPU kernel with a quantized result";
    for (int i = 0; i < 3; i++)
        if (node->inputs[i]->shape[3] == UNKNOWN || node->inputs[i]->shape[3] > MAX_HEAD_WIDTH)
            return "the GPU's attention needs a fixed head width of at most 1024";
    return NULL;
}

static const char *refuse_distances(const rush_node *node) {
    return node->inputs[1] ? NULL : "pdist has no GPU kernel";
}

static const char *refuse_put(const rush_node *node) {
    const rush_value *x = node->inputs[0];
    const rush_value *y = node->outputs[0];
    if (x->quant || y->quant)
        return "the GPU does not write into quantized tensors";
    if (is_op(node, "scatter") && !has_kind(node, "set") && refuse_fold(node))
        return refuse_fold(node);
    if (put_fold(node) && dtype_bytes(y->dtype) < 4)
        return "the GPU accumulates only into 32- and 64-bit elements";
    return NULL;
}

#define OPERATORS(X)                                                                               \
    X("reshape", ROLE_VIEW, .expression = express_reshape)                                         \
    X("permute", ROLE_VIEW, .expression = express_permute)                                         \
    X("slice", ROLE_VIEW, .expression = express_slice)                                             \
    X("expand", ROLE_VIEW, .expression = express_expand)                                           \
    X("strided", ROLE_VIEW, .expression = express_strided)                                         \
    X("unary", ROLE_ELEMENTWISE, .expression = express_unary, .refuse = refuse_kind)               \
    X("binary", ROLE_ELEMENTWISE, .expression = express_binary, .refuse = refuse_kind)             \
    X("clamp", ROLE_ELEMENTWISE, .expression = express_clamp)                                      \
    X("select", ROLE_ELEMENTWISE, .expression = express_select)                                    \
    X("convert", ROLE_ELEMENTWISE, .expression = express_convert)                                  \
    X("reinterpret", ROLE_ELEMENTWISE, express_reinterpret, .refuse = refuse_reinterpret)          \
    X("quantize", ROLE_LOOKUP, .expression = express_quantize)                                     \
    X("dequantize", ROLE_LOOKUP, .expression = express_dequantize)                                 \
    X("iota", ROLE_LOOKUP, .expression = express_iota)                                             \
    X("concat", ROLE_LOOKUP, .expression = express_concat)                                         \
    X("pad", ROLE_LOOKUP, .expression = express_pad)                                               \
    X("index", ROLE_LOOKUP, .expression = express_index)                                           \
    X("gather", ROLE_LOOKUP, .expression = express_gather)                                         \
    X("reduce", ROLE_ROWS, .generator = generate_reduce, .refuse = refuse_fold)                    \
    X("softmax", ROLE_ROWS, .generator = generate_softmax)                                         \
    X("layer_norm", ROLE_ROWS, .generator = generate_layer_norm)                                   \
    X("group_norm", ROLE_ROWS, .generator = generate_group_norm)                                   \
    X("matmul", ROLE_WINDOW, .generator = generate_matmul)                                         \
    X("distances", ROLE_WINDOW, .generator = generate_distances, .refuse = refuse_distances)       \
    X("search", ROLE_WINDOW, .generator = generate_search)                                         \
    X("conv", ROLE_WINDOW, .generator = generate_conv)                                             \
    X("conv_transpose", ROLE_WINDOW, .generator = generate_conv)                                   \
    X("pool", ROLE_WINDOW, .generator = generate_pool, .refuse = refuse_fold)                      \
    X("adaptive_pool", ROLE_WINDOW, .generator = generate_pool, .refuse = refuse_fold)             \
    X("resize", ROLE_WINDOW, .generator = generate_resize, .refuse = refuse_resize)                \
    X("attention", ROLE_ATTENTION, .generator = generate_attention, .refuse = refuse_attention)    \
    X("scan", ROLE_ALONE, .generator = generate_scan, .refuse = refuse_fold)                       \
    X("check", ROLE_ALONE, .generator = generate_check)                                            \
    X("index_put", ROLE_PUT, .generator = generate_index_put, .refuse = refuse_put)                \
    X("scatter", ROLE_PUT, .generator = generate_scatter, .refuse = refuse_put)                    \
    X("slice_put", ROLE_PUT, .generator = generate_slice_put, .refuse = refuse_put)
#define ROW(...) {__VA_ARGS__},
#define NAME(name, ...) name,

static const GpuOperator operators[] = {OPERATORS(ROW)};
const char *const operator_names[] = {OPERATORS(NAME) NULL};

const GpuOperator *operator_of(const rush_node *node) {
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (is_op(node, operators[i].name))
            return &operators[i];
    return NULL;
}

bool quantizes_floats(const rush_node *node) {
    for (size_t i = 0; node->output_count && node->outputs[0]->quant && i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->data && dtype_is_float(node->inputs[i]->dtype))
            return true;
    return false;
}

static bool have_types(rush_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (values[i] && !storage_type(values[i]->dtype))
            return false;
    return true;
}

bool accept_node(const rush_node *node, const rush_settings *settings, char *reason,
                 size_t capacity) {
    (void)settings;
    const GpuOperator *op = operator_of(node);
    if (!op)
        snprintf(reason, capacity, "%s has no GPU kernel", node->op_name);
    else if (!have_types(node->inputs, node->input_count) ||
             !have_types(node->outputs, node->output_count))
        snprintf(reason, capacity, "only real numbers, integers and bools have GPU kernels");
    else if (node->input_count > MAX_OPERANDS)
        snprintf(reason, capacity, "a GPU kernel takes at most %d operands", MAX_OPERANDS);
    else if (op->refuse && op->refuse(node))
        snprintf(reason, capacity, "%s", op->refuse(node));
    else
        return true;
    return false;
}
