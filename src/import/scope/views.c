#include "import/scope/views.h"

#include "import/formulas/allocate.h"
#include "import/formulas/complex_numbers.h"
#include "import/formulas/indices.h"

Value *viewed(const Value *view) {
    const Node *node = view->producer;
    bool is_view = node && (node->op->view || node->op == &op_bitcast || is_sign_flip(node));
    return is_view ? node->inputs[0] : NULL;
}

/* The same view of another tensor of the same shape. */
static Value *repeat_view(Builder *b, const Node *node, Value *x) {
    Value *inputs[] = {x, node->inputs[node->input_count - 1]}; /* the second is the signs */
    Value *view = build(b, node->op, (Inputs){inputs, node->input_count},
                        (Attrs){node->attrs, node->attr_count});
    if (!b->status) /* the first may have learned sizes from the archive */
        memcpy(view->shape, node->outputs[0]->shape, sizeof view->shape);
    return view;
}

Value *repeat_views(Builder *b, const Value *base, const Value *view, Value *x) {
    const Node **chain = NULL;
    size_t length = 0;
    for (; view != base; view = viewed(view))
        BUILDER_PUSH(b, chain, length, view->producer);
    while (length > 0)
        x = repeat_view(b, chain[--length], x);
    return x;
}

/* The input of a view node, after `value` is written to its output. */
static Value *write_through(Builder *b, const Node *node, Value *value) {
    Value *x = node->inputs[0];
    if (is_sign_flip(node))
        return repeat_view(b, node, value);
    if (node->op == &op_reshape)
        return build_reshape_as(b, value, x);
    if (node->op == &op_bitcast)
        return build(b, &op_bitcast, IN(value), ATTRS(A_INT("dtype", x->dtype)));
    if (node->op == &op_slice)
        return build(b, &op_slice_put, IN(x, value), (Attrs){node->attrs, node->attr_count});
    return build_unpermute(b, value, rush_attr_ints(node, "axes"));
}

/* `x`, after `value` is written to a view of it. The same view of the elements' positions says
 * where each goes. */
static Value *write_by_position(Builder *b, Value *x, const Value *view, Value *value) {
    Value *flat = build_flatten(b, x, 0, x->rank - 1);
    Value *positions = build_reshape_as(b, build_iota(b, size_of(b, flat, 0)), x);
    flat = build(b, &op_index_put, IN(flat, value, repeat_views(b, x, view, positions)), NO_ATTRS);
    return build_reshape_as(b, flat, x);
}

/* A view that may show an element twice cannot be
 * undone alone: the copy that was not written to would put the old value back. */
Value *write_back(Builder *b, const Value *base, const Value *view, Value *value) {
    while (view != base) {
        Value *source = NULL;
        const Value *end = view;
        for (; end != base && end->producer->op->view; end = viewed(end)) {
            const Op *op = end->producer->op;
            if (op != &op_reshape && op != &op_slice && op != &op_permute)
                source = viewed(end);
        }
        if (source) {
            value = write_by_position(b, source, view, value);
            view = source;
        }
        const Value *stop = end == base ? end : viewed(end);
        for (; view != stop; view = viewed(view))
            value = write_through(b, view->producer, value);
    }
    return value;
}
