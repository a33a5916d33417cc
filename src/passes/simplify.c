#include "ops/element.h"
#include "passes/passes.h"

/* A size that has become a constant goes into its attribute, which may settle more shapes. */
static void inline_sizes(Builder *b, Node *node) {
    for (Attr *attr = node->attrs; attr != node->attrs + node->attr_count; attr++) {
        if (!attr->sizes)
            continue;
        int64_t *ints = arena_copy(b->arena, attr->ints, attr->count * sizeof *ints);
        if (!ints) {
            builder_fail(b, out_of_memory());
            return;
        }
        bool computed = false;
        for (size_t i = 0; i < attr->count; i++) {
            if (attr->sizes[i] && attr->sizes[i]->data) {
                ints[i] = load_int(attr->sizes[i]->data, RUSH_I64, 0);
                set_operand(&attr->sizes[i], NULL);
            }
            computed = computed || attr->sizes[i];
        }
        attr->ints = ints;
        attr->sizes = computed ? attr->sizes : NULL;
    }
    builder_fail(b, node_verify(node));
}

/* Asking the earliest tensor that has a size leaves the later ones free to be fused away. */
static bool simplify_size(Rewriter *r, Node *node) {
    Value *x = node->inputs[0];
    int axis = (int)rush_attr_int(node, "axis");
    SizeSource source = x->shape[axis] == UNKNOWN ? trace_size(x, axis) : (SizeSource){x, axis};
    if (source.value == x && x->shape[axis] == UNKNOWN)
        return true;
    Builder *b = &r->builder;
    return replace(r, node->outputs[0],
                   source.axis < 0 ? source.value
                                   : size_value(b, size_of(b, source.value, source.axis)));
}

static bool simplify_item(Rewriter *r, Node *node) {
    Value *x = node->inputs[0];
    bool known = (x->is_size || x->data) && x->rank == 0;
    return !known || replace(r, node->outputs[0], x);
}

/* For a view that can only be the identity if it keeps the shape. */
static bool drop_if_same_shape(Rewriter *r, Node *node) {
    Value *x = node->inputs[0], *y = node->outputs[0];
    bool same = x->rank == y->rank;
    for (int axis = 0; same && axis < x->rank; axis++)
        same = same_size(x, axis, y, axis);
    return !same || replace(r, y, x);
}

static bool simplify_reshape(Rewriter *r, Node *node) {
    Value *source = NULL;
    if (matches(node->inputs[0], NODE(reshape, ANY(&source))))
        set_operand(&node->inputs[0], source);
    /* The number of elements is kept, so one size that is in doubt must be kept too. */
    Value *x = node->inputs[0], *y = node->outputs[0];
    int doubts = 0;
    for (int axis = 0; SAME_SHAPE(x, y) && axis < x->rank; axis++)
        doubts += !same_size(x, axis, y, axis);
    return !SAME_SHAPE(x, y) || doubts > (ELEMENTS(x) != 0) || replace(r, y, x);
}

static bool simplify_permute(Rewriter *r, Node *node) {
    const Node *before = produced_by(node->inputs[0], &op_permute);
    if (!before)
        return true;
    int64_t axes[MAX_RANK];
    for (int axis = 0; axis < node->outputs[0]->rank; axis++)
        axes[axis] = rush_attr_ints(before, "axes")[rush_attr_ints(node, "axes")[axis]];
    return replace(r, node->outputs[0], build_permute(&r->builder, before->inputs[0], axes));
}

static bool simplify_convert(Rewriter *r, Node *node) {
    Value *x = node->inputs[0], *y = node->outputs[0];
    /* PyTorch passes the scales that it finds at run time through float64, which loses nothing. */
    Value *narrow = NULL;
    if (x->dtype == RUSH_F64 && matches(x, NODE(convert, ANY(&narrow))) &&
        narrow->dtype == RUSH_F32 && y->dtype == RUSH_F32)
        x = narrow;
    return x->dtype != y->dtype || !quant_equal(x->quant, y->quant) || replace(r, y, x);
}

static const struct {
    const Op *op;
    Rule rule;
} rules[] = {
    {&op_size, simplify_size},       {&op_item, simplify_item},
    {&op_reshape, simplify_reshape}, {&op_expand, drop_if_same_shape},
    {&op_slice, drop_if_same_shape}, {&op_permute, simplify_permute},
    {&op_convert, simplify_convert},
};

bool simplify(Rewriter *rewriter, Node *node) {
    inline_sizes(&rewriter->builder, node);
    for (size_t i = 0; i < COUNT_OF(rules) && !rewriter->builder.status; i++)
        if (rules[i].op == node->op)
            return rules[i].rule(rewriter, node);
    return true;
}
