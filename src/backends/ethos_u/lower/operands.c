/* Brings a node's operands into the order of axes, and onto the grid, that it needs. */
#include "lowering.h"

rush_order row_major(void) {
    rush_order order;
    for (int i = 0; i < MAX_RANK; i++)
        order.axes[i] = i;
    return order;
}

rush_order channels_last(int rank) {
    rush_order order = row_major();
    for (int i = 1; i < rank; i++)
        order.axes[i] = i + 1 < rank ? i + 1 : 1;
    return order;
}

int stored_axis(rush_order order, int64_t axis) {
    int place = 0;
    while (order.axes[place] != axis)
        place++;
    return place;
}

Shape stored_shape(const rush_value *value, rush_order order) {
    Shape shape = {value->rank ? value->rank : 1, {1}};
    for (int i = 0; i < value->rank; i++)
        shape.sizes[i] = value->shape[order.axes[i]];
    return shape;
}

rush_order result_order(const Lowerer *l, const rush_node *node) {
    return l->orders ? l->orders[node->outputs[0]->id] : row_major();
}

rush_order operand_order(const Lowerer *l, const rush_node *node, size_t input) {
    rush_order order = row_major();
    if (l->orders)
        host->operand_order(node, input, l->orders, &order);
    return order;
}

int64_t logical_index(const rush_value *value, rush_order order, int64_t index) {
    int64_t position[TOSA_MAX_RANK], logical = 0;
    for (int i = value->rank; i-- > 0;) {
        position[order.axes[i]] = index % value->shape[order.axes[i]];
        index /= value->shape[order.axes[i]];
    }
    for (int axis = 0; axis < value->rank; axis++)
        logical = logical * value->shape[axis] + position[axis];
    return logical;
}

bool is_on_grid(const rush_value *value) {
    if (!has_grid(value) || (value->quant && value->quant->count != 1))
        return false;
    NpuGrid grid = grid_of(value);
    return grid.type == INT8 ? grid.zero == (int8_t)grid.zero : grid.zero == 0;
}

static TosaTensor constant_on(Lowerer *l, const rush_value *value, rush_order order, NpuGrid grid) {
    TosaTensor x = tosa_constant(l->t, grid.type, stored_shape(value, order));
    for (int64_t i = 0, count = l->t->dry ? 0 : ELEMENTS(value); i < count; i++)
        tosa_element(l->t, grid_round(grid, real_at(value, logical_index(value, order, i))));
    return x;
}

TosaTensor fetch(Lowerer *l, const rush_value *value, rush_order order) {
    require(l->t, is_on_grid(value), "a constant operand here must be quantized with one scale");
    if (value->data)
        return constant_on(l, value, order, grid_of(value));
    if (!l->stored)
        return tosa_input(l->t, grid_of(value).type, stored_shape(value, order));

    Stored *stored = &l->stored[value->id];
    if (stored->tensor.type == TRUTH) {
        stored->truth = stored->tensor;
        stored->tensor = cast(l, stored->truth, INT8);
    }
    if (!stored->transposed.id || memcmp(&stored->transposed_order, &order, sizeof order) != 0) {
        rush_order axes = row_major();
        for (int i = 0; i < value->rank; i++)
            axes.axes[i] = stored_axis(l->orders[value->id], order.axes[i]);
        TosaTensor x = transpose(l, stored->tensor, axes);
        if (x.id == stored->tensor.id)
            return x;
        stored->transposed = x;
        stored->transposed_order = order;
    }
    return stored->transposed;
}

TosaTensor operand_on(Lowerer *l, const rush_node *node, size_t input, NpuGrid grid) {
    const rush_value *value = node->inputs[input];
    rush_order order = operand_order(l, node, input);
    return value->data ? constant_on(l, value, order, grid)
                       : requantize(l, fetch(l, value, order), grid_of(value), grid);
}

TosaTensor aligned(const Lowerer *l, const rush_node *node, size_t input, TosaTensor x) {
    const rush_value *value = node->inputs[input], *result = node->outputs[0];
    rush_order order = result_order(l, node);
    x.shape = stored_shape(result, order);
    for (int i = 0; i < result->rank; i++) {
        int axis = order.axes[i] - (result->rank - value->rank);
        x.shape.sizes[i] = axis < 0 ? 1 : value->shape[axis];
    }
    return x;
}

TosaTensor broadcast_operand(Lowerer *l, const rush_node *node, size_t input, NpuGrid grid) {
    return aligned(l, node, input, operand_on(l, node, input, grid));
}

/* A constant on a grid starts as narrow as any
 * other operand, since Vela then fuses the widening into the operator. */
TosaTensor widened(Lowerer *l, const rush_node *node, size_t input, double unit) {
    const rush_value *value = node->inputs[input];
    NpuGrid wide = grid_of_type(INT32, unit);
    if (!is_on_grid(value))
        return broadcast_operand(l, node, input, wide);
    TosaTensor x = broadcast_operand(l, node, input, grid_of(value));
    /* The RESHAPE goes before the widening, for the same reason. */
    return requantize(l, settled(l->t, x), grid_of(value), wide);
}

double largest_real(const rush_value *value, double (*of)(double)) {
    if (!value->data)
        return grid_reach(grid_of(value)) * grid_of(value).scale;
    double largest = 0;
    for (int64_t i = 0, count = ELEMENTS(value); i < count; i++) {
        double size = fabs(of(real_at(value, i)));
        largest = isnan(size) ? INFINITY : fmax(largest, size);
    }
    return largest;
}
