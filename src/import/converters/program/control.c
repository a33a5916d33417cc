/* Operators that hold graphs. */
#include "import/graph/inner_graphs.h"
#include "import/graph/misdeclared.h"
#include "import/graph/nodes.h"
#include "import/graph/registry.h"

static Binding *binding_of(Scope *scope, Item item) {
    if (item.name)
        return scope_find(scope, item.name);
    return item.kind == ITEM_NUMBER ? binding_new(scope->b, scope_value(scope, item), NULL) : NULL;
}

/* ---- Wrappers, whose graph is inlined. Autocast shows in its nodes' declared dtypes. ---- */

static Value *wrapper(Call *c) {
    size_t position = (size_t)c->row->option;
    /* invoke_subgraph has the graph's name before its operands. */
    bool is_named = argument_item(node_argument(c->node, position + 1), 0).kind == ITEM_TEXT;
    Items operands = items_from(c, position + 1 + is_named);
    Scope inner;
    if (open_inner(c, c->b, position, operands.count, &inner)) {
        for (size_t i = 0; i < operands.count; i++) {
            const char *name = listed_item(inner.graph, "inputs", i).name;
            scope_bind(&inner, name, binding_of(c->scope, operands.items[i]));
            misdeclared_pass(c->scope, operands.items[i].name, &inner, name);
        }
        convert_nodes(&inner);
    }
    for (size_t i = 0; i < c->result_count && !c->b->status; i++) {
        c->results[i].binding = binding_of(&inner, listed_item(inner.graph, "outputs", i));
        if (c->results[i].binding)
            give(c, i, binding_read(c->b, c->results[i].binding));
    }
    scope_close(&inner);
    return NULL;
}

/* out_dtype(op, dtype, arguments...) computes in a type that holds its operands and its result. */
static Value *with_result_dtype(Call *c) {
    static const char *const names[][10] = {
        {"aten.mm.default", "self", "mat2"},
        {"aten.linear.default", "input", "weight", "bias"},
        {"aten.addmm.default", "self", "mat1", "mat2"},
        {"aten.convolution.default", "input", "weight", "bias", "stride", "padding", "dilation",
         "transposed", "output_padding", "groups"},
        {"aten.conv2d.default", "input", "weight", "bias", "stride", "padding", "dilation",
         "groups"},
        {"aten.mul.Tensor", "self", "other"},
        {"aten.mul.Scalar", "self", "other"},
        {"aten.div.Tensor", "self", "other"},
        {"aten.div.Scalar", "self", "other"},
    };
    const char *op = text_of(GET(node_argument(c->node, 0), "as_operator"));
    op += starts_with(op, "torch.ops.") ? strlen("torch.ops.") : 0;
    size_t row = 0;
    while (row < COUNT_OF(names) && strcmp(names[row][0], op) != 0)
        row++;
    if (row == COUNT_OF(names))
        return refuse(c, "%s is not supported in it", op);
    Call inner = *c;
    json_t *node = json_pack("{s[]}", "inputs");
    bool is_float = starts_with(op, "aten.div.") || dtype_is_float(c->dtype);
    for (size_t i = 1; i < COUNT_OF(*names) && names[row][i] && node_argument(c->node, i + 1);
         i++) {
        Item item = argument_item(node_argument(c->node, i + 1), 0);
        Dtype dtype = item.kind == ITEM_TENSOR ? scope_value(c->scope, item)->dtype : item.dtype;
        is_float = is_float || dtype_is_float(dtype);
        if (item.kind == ITEM_TENSOR &&
            (dtype == RUSH_F64 || (dtype == RUSH_I64 && !dtype_is_float(inner.dtype))))
            inner.dtype = dtype;
        if (json_array_append_new(
                GET(node, "inputs"),
                json_pack("{ss sO}", "name", names[row][i], "arg", node_argument(c->node, i + 1))))
            builder_fail(c->b, out_of_memory());
    }
    inner.dtype = is_float && inner.dtype != RUSH_F64 ? RUSH_F32 : inner.dtype;
    inner.node = node;
    inner.row = converter_row(op, false);
    Value *y = inner.row->convert(&inner);
    json_decref(node);
    return y ? build_cast(c->b, y, c->dtype) : NULL;
}

/* ---- Branches and loops ---- */

static Value *cond(Call *c) {
    Value *condition = build_reshape(c->b, arg_as(c, "0", RUSH_BOOL), NULL, 0);
    Passed operands = read_operands(c, 3, 0);
    Graph *then = build_inner(c, 1, &operands, c->result_count);
    Graph *otherwise = build_inner(c, 2, &operands, c->result_count);
    return give_outputs(c, &op_cond, node_inputs(c, condition, &operands),
                        ATTRS(A_GRAPH("then", then), A_GRAPH("else", otherwise)), c->result_count);
}

static Value *while_loop(Call *c) {
    Passed operands = read_operands(c, 2, c->result_count);
    Graph *condition = build_inner(c, 0, &operands, 1);
    Graph *body = build_inner(c, 1, &operands, c->result_count);
    return give_outputs(c, &op_while, node_inputs(c, NULL, &operands),
                        ATTRS(A_GRAPH("condition", condition), A_GRAPH("body", body)),
                        c->result_count);
}

const Converter control_converters[] = {
    {OPS("higher_order.wrap_with_set_grad_enabled"), wrapper, "", NULL, 1, INLINES},
    {OPS("higher_order.wrap_with_autocast"), wrapper, "", NULL, 4, INLINES},
    {OPS("higher_order.invoke_subgraph", "higher_order.hints_wrapper", "higher_order.strict_mode",
         "higher_order.invoke_quant", "higher_order.invoke_quant_packed"),
     wrapper, "", NULL, 0, INLINES},
    {OPS("higher_order.out_dtype"), with_result_dtype, "convert"},
    {OPS("higher_order.cond"), cond, "cond"},
    {OPS("higher_order.while_loop"), while_loop, "while"},
    {0},
};
