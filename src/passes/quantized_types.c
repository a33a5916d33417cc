/* PyTorch spells quantization as float operators between quantize and dequantize nodes. These two
 * rules move the same meaning into the types of the values, where backends can use it. */
#include "ops/element.h"
#include "passes/passes.h"

static bool holds(Dtype dtype, int64_t min, int64_t max) {
    return rush_dtype_size(dtype) <= 2 && dtype_min(dtype) <= min && max <= dtype_max(dtype);
}

/* The narrowest type that holds the range, and the declared one among equals; 0 if none does. */
static Dtype storage_for(Dtype declared, int64_t min, int64_t max) {
    static const Dtype narrowest_first[] = {RUSH_U8, RUSH_I8, RUSH_U16, RUSH_I16};
    for (size_t i = 0; i < COUNT_OF(narrowest_first); i++) {
        Dtype dtype = narrowest_first[i];
        if (holds(dtype, min, max))
            return rush_dtype_size(dtype) == rush_dtype_size(declared) && holds(declared, min, max)
                       ? declared
                       : dtype;
    }
    return 0;
}

/* The parameters of a quantize or dequantize node, or NULL if no type can have them. */
static Quant *parameters(Builder *b, const Node *node, Dtype storage, int64_t min, int64_t max) {
    const Value *x = node->inputs[0], *scale = node->inputs[1], *zero = node->inputs[2];
    if (!scale->data || !zero->data || !storage || !holds(storage, min, max))
        return NULL;
    /* Only type_quantize has a float64 scale, and only one. */
    const float *scales = scale->data;
    if (scale->dtype == RUSH_F64) {
        float rounded = (float)load_real(scale->data, RUSH_F64, 0);
        scales = arena_copy(b->arena, &rounded, sizeof rounded);
        if (!scales) {
            builder_fail(b, out_of_memory());
            return NULL;
        }
    }
    Quant quant = {.count = (size_t)ELEMENTS(scale),
                   .scales = scales,
                   .zero_points = zero->data,
                   .min = (int32_t)min,
                   .max = (int32_t)max};
    const Attr *block = rush_attr_find(node, "block");
    for (size_t axis = 0; quant.count != 1 && axis < block->count; axis++)
        quant.block[axis] = block->ints[axis];

    Value typed = *x;
    typed.dtype = storage;
    typed.quant = &quant;
    Status invalid = value_verify(&typed);
    rush_status_free(invalid);
    Quant *copy = invalid ? NULL : arena_copy(b->arena, &quant, sizeof quant);
    if (!invalid && !copy)
        builder_fail(b, out_of_memory());
    return copy;
}

static Value *with_type(Value *value, Dtype storage, const Quant *quant) {
    value->dtype = storage;
    value->quant = quant;
    value->is_size = false;
    return value;
}

/* A type rounds by a float32 scale, and then adds its zero point. An accelerator needs types and
 * rounds in its own way, so for one a float64 scale is near enough. */
static bool rounds_as_a_type(const Placement *placement, const Node *node) {
    bool exact = is_for_cpu(placement);
    return ELEMENTS(node->inputs[1]) == 1 && node->inputs[2]->dtype == RUSH_I32 &&
           (node->inputs[1]->dtype == RUSH_F32 || !exact);
}

static bool type_quantize(Rewriter *r, Node *node) {
    if (!rounds_as_a_type(r->user, node))
        return true;
    Builder *b = &r->builder;
    Value *integers = node->outputs[0];
    int64_t min = rush_attr_int(node, "min"), max = rush_attr_int(node, "max");
    Dtype storage = storage_for(integers->dtype, min, max);
    const Quant *quant = parameters(b, node, storage, min, max);
    if (!quant || node->inputs[0]->dtype != RUSH_F32)
        return true;
    Value *typed = build(b, &op_convert, IN(node->inputs[0]), ATTRS(A_INT("dtype", RUSH_F32)));
    Value *plain = build(b, &op_reinterpret, IN(with_type(typed, storage, quant)), NO_ATTRS);
    return replace(r, integers, build_convert(b, plain, integers->dtype));
}

static bool is_quantized(const Value *value) {
    return value->quant;
}

/* The typed value that type_quantize made these integers from, if any. */
static Value *typed_source(const Value *integers) {
    Value *typed = NULL;
    const Term *bare = NODE(reinterpret, ANY_THAT(is_quantized, &typed));
    bool found = matches(integers, EITHER(bare, NODE(convert, bare))) &&
                 dtype_min(integers->dtype) <= typed->quant->min &&
                 typed->quant->max <= dtype_max(integers->dtype);
    return found ? typed : NULL;
}

/* Dequantizing does not clamp, so a constant's range is widened to what it really holds. */
static Value *typed_constant(Builder *b, const Node *node) {
    const Value *integers = node->inputs[0];
    int64_t min = rush_attr_int(node, "min"), max = rush_attr_int(node, "max");
    for (int64_t i = 0, count = ELEMENTS(integers); i < count; i++) {
        int64_t q = load_int(integers->data, integers->dtype, i);
        min = q < min ? q : min;
        max = q > max ? q : max;
    }
    const Quant *quant = parameters(b, node, integers->dtype, min, max);
    if (!quant)
        return NULL;
    Value *typed =
        build_constant(b, integers->dtype, integers->shape, integers->rank, integers->data);
    return with_type(typed, integers->dtype, quant);
}

static Value *typed_activation(Builder *b, const Node *node) {
    Value *integers = node->inputs[0], *source = typed_source(integers);
    Dtype storage = source ? source->dtype : integers->dtype;
    const Quant *quant = source
                             ? parameters(b, node, storage, source->quant->min, source->quant->max)
                             : parameters(b, node, storage, dtype_min(storage), dtype_max(storage));
    if (!quant)
        return NULL;
    if (source && quant_equal(quant, source->quant))
        return source;
    return with_type(build(b, &op_reinterpret, IN(source ? source : integers), NO_ATTRS), storage,
                     quant);
}

bool type_quantization(Rewriter *r, Node *node) {
    if (node->op == &op_quantize)
        return type_quantize(r, node);
    if (node->op != &op_dequantize)
        return true;
    Builder *b = &r->builder;
    Value *typed = node->inputs[0]->data ? typed_constant(b, node) : typed_activation(b, node);
    return !typed || replace(r, node->outputs[0], build_convert(b, typed, RUSH_F32));
}

/* The quantized value that `value` is the real form of, if any. */
static Value *dequantized_from(const Value *value) {
    Value *typed = NULL;
    return matches(value, NODE(convert, ANY_THAT(is_quantized, &typed))) && value->dtype == RUSH_F32
               ? typed
               : NULL;
}

static bool may_be_quantized(const Node *node) {
    if (node->op->flags & (OP_NO_QUANT | OP_DYNAMIC | OP_SIZE | OP_IMPURE))
        return false;
    return node->op != &op_convert ||
           (real_dtype(node->inputs[0]) == RUSH_F32 && real_dtype(node->outputs[0]) == RUSH_F32);
}

/* A view cannot convert, so it moves to the quantized side. */
static bool view_before_dequantizing(Rewriter *r, Node *node) {
    Value *typed = dequantized_from(node->inputs[0]);
    if (!typed || typed->quant->count != 1)
        return true;
    Builder *b = &r->builder;
    Value *view = build_again(b, node, IN(typed));
    with_type(view, typed->dtype, typed->quant);
    return replace(r, node->outputs[0], build_convert(b, view, RUSH_F32));
}

/* Has the node that computes what `convert` quantizes round it itself, through any views. */
static bool round_at_source(Rewriter *r, Node *convert) {
    Value *x = convert->inputs[0], *typed = convert->outputs[0], *source = x;
    while (source->use_count == 1 && source->producer && source->producer->op->view)
        source = source->producer->inputs[0];
    if (source->use_count != 1 || !source->producer || source->dtype != RUSH_F32 ||
        source->is_size || !may_be_quantized(source->producer))
        return true;
    for (Value *view = x; view != source; view = view->producer->inputs[0])
        with_type(view, typed->dtype, typed->quant);
    with_type(source, typed->dtype, typed->quant);
    return replace(r, typed, x);
}

bool absorb_conversions(Rewriter *r, Node *node) {
    if (node->op->view)
        return view_before_dequantizing(r, node);
    if (!may_be_quantized(node) && node->op != &op_size)
        return true;
    for (size_t i = 0; i < node->input_count; i++) {
        Value *typed = dequantized_from(node->inputs[i]);
        if (typed && !(node->op->flags & OP_NO_QUANT))
            set_operand(&node->inputs[i], typed);
    }
    if (node->op != &op_convert || !node->outputs[0]->quant)
        return true;
    return simplify(r, node) && round_at_source(r, node);
}

/* Rounding keeps order, so it commutes with a clamp. */
bool round_before_clamp(Rewriter *r, Node *node) {
    const Placement *placement = r->user;
    if (node->op != &op_clamp || !(placement->backends[0]->flags & RUSH_INTEGERS_ONLY))
        return true;
    Value *x = node->inputs[0], *y = node->outputs[0];
    if (y->quant && x->dtype == RUSH_F32 && x->use_count == 1 && x->producer && !x->is_size &&
        !x->producer->op->view && may_be_quantized(x->producer))
        with_type(x, y->dtype, y->quant);
    return true;
}
