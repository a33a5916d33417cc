#include "rewrite/orders.h"

#include "ops/ops.h"

static Order row_major(void) {
    Order order;
    for (int i = 0; i < MAX_RANK; i++)
        order.axes[i] = i;
    return order;
}

static Order channels_last(int rank) {
    Order order = row_major();
    for (int i = 1; i < rank; i++)
        order.axes[i] = i + 1 < rank ? i + 1 : 1;
    return order;
}

static View dense_view(const Value *value, Order order) {
    View view = {0};
    int64_t stride = 1;
    for (int i = value->rank; i-- > 0;) {
        view.strides[order.axes[i]] = stride;
        stride *= value->shape[order.axes[i]];
    }
    return view;
}

static bool same_bytes(const Value *value, Order a, Order b) {
    View first = dense_view(value, a), second = dense_view(value, b);
    for (int axis = 0; axis < value->rank; axis++)
        if (value->shape[axis] > 1 && first.strides[axis] != second.strides[axis])
            return false;
    return true;
}

/* The order of `from` as that of `to`, where broadcasting aligns their last axes. */
static Order align(Order order, const Value *from, const Value *to) {
    Order aligned = row_major();
    int shift = to->rank - from->rank, next = shift > 0 ? shift : 0;
    for (int i = 0; i < from->rank; i++)
        if (order.axes[i] + shift >= 0)
            aligned.axes[next++] = order.axes[i] + shift;
    return aligned;
}

/* The order in which a permute or a reshape leaves its operand's bytes, if there is one. */
static bool order_through_view(const Node *node, const Order *orders, Order *order) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    View view = dense_view(x, orders[x->id]);
    *order = row_major();
    if (node->op == &op_permute) {
        int32_t moved_to[MAX_RANK] = {0};
        for (int axis = 0; axis < y->rank; axis++)
            moved_to[rush_attr_ints(node, "axes")[axis]] = axis;
        for (int i = 0; i < y->rank; i++)
            order->axes[i] = moved_to[orders[x->id].axes[i]];
        return true;
    }
    if (!node_view(node, &view, &view))
        return false;
    for (int axis = 1; axis < y->rank; axis++) {
        int i = axis;
        for (; i > 0 && view.strides[order->axes[i - 1]] < view.strides[axis]; i--)
            order->axes[i] = order->axes[i - 1];
        order->axes[i] = axis;
    }
    /* Axes of size 1 can go anywhere, and devices like them best in their usual places. */
    if (same_bytes(y, *order, row_major()))
        *order = row_major();
    else if (same_bytes(y, *order, channels_last(y->rank)))
        *order = channels_last(y->rank);
    return true;
}

static bool is_rearrangement(const Node *node) {
    return node->op == &op_permute || node->op == &op_reshape;
}

/* Scales at run time and positions over several axes are both counted in row-major order. */
static bool takes_any_order(const Node *node) {
    return (node->op->flags & (OP_ANY_LAYOUT | OP_NO_QUANT)) == OP_ANY_LAYOUT &&
           !(node_has(node, TRAIT_FINDS_POSITION) && rush_attr_find(node, "axes")->count > 1);
}

/* The operand that would cost the most to transpose; among equals, one that is not row-major. */
static const Value *leading_operand(const Node *node, const Order *orders) {
    const Value *leader = node->inputs[0];
    int64_t most = -1;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        if (!x || x->data)
            continue;
        int64_t cost = 2 * ELEMENTS(x) + !same_bytes(x, orders[x->id], row_major());
        if (cost > most) {
            most = cost;
            leader = x;
        }
    }
    return leader;
}

static Order without_reduced_axes(const Node *node, Order order) {
    const Attr *axes = rush_attr_find(node, "axes");
    Order kept = row_major();
    for (int i = 0, next = 0; i < node->inputs[0]->rank; i++) {
        size_t below = 0;
        while (below < axes->count && axes->ints[below] < order.axes[i])
            below++;
        if (below == axes->count || axes->ints[below] != order.axes[i])
            kept.axes[next++] = order.axes[i] - (int32_t)below;
    }
    return kept;
}

static Order result_order(const Node *node, const Value *result, const Order *orders) {
    Order order = row_major();
    if (node->op->flags & OP_CHANNELS_LAST)
        return channels_last(result->rank);
    if (is_rearrangement(node))
        order_through_view(node, orders, &order);
    if (!takes_any_order(node))
        return order;
    const Value *leader = leading_operand(node, orders);
    return result->rank < leader->rank ? without_reduced_axes(node, orders[leader->id])
                                       : align(orders[leader->id], leader, result);
}

void arrange_graph(const Graph *graph, Order *orders) {
    for (size_t id = 0; id < graph->value_count; id++)
        orders[id] = row_major();
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        for (size_t k = 0; k < node->output_count; k++)
            orders[node->outputs[k]->id] = result_order(node, node->outputs[k], orders);
    }
}

bool operand_order(const Node *node, size_t input, const Order *orders, Order *order) {
    const Value *x = node->inputs[input];
    Order stored = orders[x->id], unused;
    if (node->op->flags & OP_CHANNELS_LAST)
        *order = input == 0 ? channels_last(x->rank) : row_major();
    else if (is_rearrangement(node))
        *order = order_through_view(node, orders, &unused) ? stored : row_major();
    else if (!takes_any_order(node))
        *order = row_major();
    else if (node->outputs[0]->rank < x->rank)
        *order = stored;
    else
        *order = align(orders[node->outputs[0]->id], node->outputs[0], x);
    return !same_bytes(x, stored, *order);
}
