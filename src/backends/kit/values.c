/* Facts about nodes, views and constants. */
#include "backends/kit/kit.h"

bool attrs_known(const rush_node *node) {
    for (size_t i = 0; i < node->attr_count; i++)
        for (size_t k = 0; node->attrs[i].sizes && k < node->attrs[i].count; k++)
            if (node->attrs[i].sizes[k])
                return false;
    return true;
}

View view_with_innermost(const rush_value *value, int axis, int64_t length) {
    View view = {0};
    view.strides[axis] = 1;
    for (int i = value->rank - 1; i >= 0; i--) {
        if (i == axis)
            continue;
        view.strides[i] = length;
        length *= value->shape[i];
    }
    return view;
}

bool same_strides(const rush_value *value, const View *a, const View *b) {
    for (int i = 0; i < value->rank; i++)
        if (value->shape[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}

size_t block_at(const rush_value *constant, int64_t index) {
    int64_t block = 0, blocks = 1;
    for (int axis = constant->rank; constant->quant->count > 1 && axis-- > 0;) {
        int64_t size = constant->shape[axis], shared = constant->quant->block[axis];
        if (shared) {
            block += index % size / shared * blocks;
            blocks *= divide_up(size, shared);
        }
        index /= size;
    }
    return (size_t)block;
}

double real_in_block(const rush_value *constant, int64_t index, size_t block) {
    const Quant *quant = constant->quant;
    double stored = host->load(constant->data, constant->dtype, index);
    return quant ? (float)(stored - quant->zero_points[block]) * quant->scales[block] : stored;
}

double real_at(const rush_value *constant, int64_t index) {
    return real_in_block(constant, index, constant->quant ? block_at(constant, index) : 0);
}

/* An int64 has more digits than a double. */
int64_t integer_at(const void *data, Dtype dtype, int64_t index) {
    return dtype == RUSH_I64 ? ((const int64_t *)data)[index]
                             : (int64_t)host->load(data, dtype, index);
}

bool is_symmetric_int8(const rush_value *weight, int axis) {
    const Quant *quant = weight->quant;
    if (!quant || weight->dtype != RUSH_I8)
        return false;
    for (size_t i = 0; i < quant->count; i++)
        if (quant->zero_points[i] != 0)
            return false;
    return quant->count == 1 ||
           (quant->block[axis] == 1 && quant->count == (size_t)weight->shape[axis]);
}
