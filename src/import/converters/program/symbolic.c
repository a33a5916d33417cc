/* Sizes, Python's arithmetic on them, and assertions. */
#include "import/graph/converter.h"
#include "import/scope/storage.h"
#include "import/scope/symbols.h"
#include "import/sizes/numbers.h"
#include "ops/element.h"

/* ---- From tensors to numbers ---- */

static Value *axis_size(Call *c) {
    Value *x = arg_tensor(c, "self");
    return build_size(c->b, x, arg_axis(c, "dim", 0, x->rank));
}

static Value *element_count(Call *c) {
    return size_value(c->b, size_over(c->b, arg_tensor(c, "self"), ~0U));
}

/* Strides and offsets are those that PyTorch's tensor would have had. */
static Value *read_strides(Call *c, Size strides[MAX_RANK]) {
    Value *x = arg_tensor(c, "self");
    require(c, symbolic_strides(c->scope, arg_meta(c, "self"), x->rank, strides),
            "the archive does not give the tensor's strides");
    return x;
}

static Value *axis_stride(Call *c) {
    Size strides[MAX_RANK] = {0};
    Value *x = read_strides(c, strides);
    return size_value(c->b, strides[arg_axis(c, "dim", 0, x->rank)]);
}

static Value *first_offset(Call *c) {
    return size_value(c->b, storage_offset(c->scope, arg_item(c, "self").name));
}

static Value *is_contiguous(Call *c) {
    Builder *b = c->b;
    Size strides[MAX_RANK] = {0}, dense[MAX_RANK];
    Value *x = read_strides(c, strides);
    require(c, arg_int(c, "memory_format", CONTIGUOUS_FORMAT) == CONTIGUOUS_FORMAT,
            "only the contiguous format is supported");
    strides_of(b, x, dense);
    Value *is_empty = number_binary(b, "eq", element_count(c), build_int(b, RUSH_I64, 0));
    return number_binary(b, "or", is_empty, strides_agree(b, x, strides, dense));
}

/* An integer goes through `item` at once, so that all that is computed from it is a size. */
static Value *item(Call *c) {
    Value *x = number_convert(c->b, build_reshape(c->b, arg_tensor(c, "0"), NULL, 0), c->dtype);
    bool from_data = !x->data && !x->is_size;
    return from_data && x->dtype == RUSH_I64 ? build(c->b, &op_item, IN(x), NO_ATTRS) : x;
}

/* ---- Arithmetic ---- */

static Value *cast(Call *c) {
    return number_convert(c->b, arg_tensor(c, "0"), c->dtype);
}

static Value *unary(Call *c) {
    return number_unary(c->b, c->row->kind, cast(c));
}

static Value *binary(Call *c) {
    Value *x = c->dtype == RUSH_F64 ? cast(c) : arg_tensor(c, "0");
    return number_convert(c->b, number_binary(c->b, c->row->kind, x, arg_tensor(c, "1")), c->dtype);
}

static Value *if_then_else(Call *c) {
    return build(c->b, &op_select,
                 IN(arg_as(c, "0", RUSH_BOOL), arg_operand(c, "1"), arg_operand(c, "2")), NO_ATTRS);
}

/* ---- Assertions ---- */

/* torchvision declares that `nms` keeps at least 2 boxes, as export does of any size. That is no
 * check of the model's, and eager keeps 0 or 1 without complaint. */
static bool is_boxes_kept(const Value *size) {
    const Node *node = size->producer;
    node = node && node->op == &op_size ? node->inputs[0]->producer : NULL;
    return node && node->op == &op_nms;
}

static bool is_usual_bound(const Value *condition) {
    const Node *test = condition->producer;
    return node_is_kind(test, &op_binary, "ge") && is_boxes_kept(test->inputs[0]) &&
           test->inputs[1]->data && load_int(test->inputs[1]->data, test->inputs[1]->dtype, 0) == 2;
}

static Value *assert_number(Call *c) {
    Value *condition = arg_tensor(c, "self");
    if (!is_usual_bound(condition))
        number_check(c->b, condition, arg_text(c, "assert_msg", ""));
    return NULL;
}

static Value *assert_tensor(Call *c) {
    build_check(c->b, arg_as(c, "self", RUSH_BOOL),
                arg_text(c, "assert_msg", "an assertion failed"));
    return NULL;
}

static Value *assert_range(Call *c) {
    static const char message[] = "a size is outside the range that it was exported with";
    Value *size = arg_tensor(c, "size");
    Value *least =
        arg_given(c, "min") ? number_binary(c->b, "ge", size, arg_tensor(c, "min")) : NULL;
    if (least && !is_usual_bound(least))
        number_check(c->b, least, message);
    if (arg_given(c, "max"))
        number_check(c->b, number_binary(c->b, "le", size, arg_tensor(c, "max")), message);
    return NULL;
}

/* Types are checked as they are inferred, and a compiled model prints nothing. */
static Value *nothing(Call *c) {
    (void)c;
    return NULL;
}

const Converter symbolic_converters[] = {
    {OPS("aten.sym_size.int"), axis_size, ""},
    {OPS("aten.sym_numel.default"), element_count, ""},
    {OPS("aten.sym_stride.int"), axis_stride, ""},
    {OPS("aten.sym_storage_offset.default"), first_offset, ""},
    {OPS("aten.sym_is_contiguous.default"), is_contiguous, ""},
    {OPS("aten.item.default", "aten._local_scalar_dense.default", "aten.is_nonzero.default"), item,
     ""},

    {OPS("_operator.pos", "math.trunc", "torch.sym_int", "torch.sym_float"), cast, ""},
    {OPS("_operator.neg"), unary, "", "neg"},
    {OPS("torch.sym_not"), unary, "", "not"},
    {OPS("torch.sym_sqrt", "torch._sym_sqrt"), unary, "", "sqrt"},
    {OPS("_operator.add"), binary, "", "add"},
    {OPS("_operator.sub"), binary, "", "sub"},
    {OPS("_operator.mul"), binary, "", "mul"},
    {OPS("_operator.truediv"), binary, "", "div"},
    {OPS("_operator.floordiv"), binary, "", "div_floor"},
    {OPS("_operator.mod"), binary, "", "remainder"},
    {OPS("_operator.pow"), binary, "", "pow"},
    {OPS("_operator.and_"), binary, "", "and"},
    {OPS("_operator.or_"), binary, "", "or"},
    {OPS("_operator.lshift"), binary, "", "shift_left"},
    {OPS("_operator.rshift"), binary, "", "shift_right"},
    {OPS("_operator.eq"), binary, "", "eq"},
    {OPS("_operator.ne"), binary, "", "ne"},
    {OPS("_operator.lt"), binary, "", "lt"},
    {OPS("_operator.le"), binary, "", "le"},
    {OPS("_operator.gt"), binary, "", "gt"},
    {OPS("_operator.ge"), binary, "", "ge"},
    {OPS("torch.sym_max"), binary, "", "max"},
    {OPS("torch.sym_min"), binary, "", "min"},
    {OPS("torch.sym_ite"), if_then_else, ""},

    {OPS("aten._assert_scalar.default"), assert_number, ""},
    {OPS("aten._assert_async.default", "aten._assert_async.msg"), assert_tensor, "check"},
    {OPS("aten.sym_constrain_range.default", "aten.sym_constrain_range_for_size.default"),
     assert_range, ""},
    {OPS("aten._assert_tensor_metadata.default", "aten._print.default", "higher_order.print"),
     nothing, ""},
    {0},
};
