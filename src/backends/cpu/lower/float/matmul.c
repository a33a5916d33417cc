#include "backends/cpu/lower/float/product.h"

/* Where another backend comes first, a linear layer may be wholly of 16 bits. Its weights then stay
 * so, and any other narrow matmul is offered again in f32. */
static bool matmul_accept(const Node *node, Reason *reason) {
    const Value *b = node->inputs[1];
    bool linear = b->data && b->rank == 2 && rush_attr_int(node, "transpose_b");
    return (linear && matrix_format(node, NULL) != NO_FORMAT) || accept_f32(node, reason);
}

static bool matmul_layout(const Node *node, size_t input, Layout *layout) {
    return rush_attr_int(node, "transpose_b") && layout_matrix(node, input, layout);
}

/* The stride of an operand along a batch axis of the result. */
static int64_t batch_stride(const Value *operand, const Strided *where, const Value *y, int axis) {
    int own = axis - (y->rank - operand->rank);
    return own >= 0 && operand->shape[own] != 1 ? where->strides[own] : 0;
}

static void matmul_lower(Planner *p, const Node *node) {
    const Value *a = node->inputs[0], *b = node->inputs[1], *y = node->outputs[0];
    int transposed = rush_attr_int(node, "transpose_b") != 0;
    const void *panels = transposed ? plan_prepared(p, node) : NULL;
    Strided a_at = plan_float_input(p, a, UNIT_INNER);
    Strided b_at = panels ? (Strided){0} : plan_input(p, b, ANY_STRIDES);
    Product product = {
        .shape = {.format = matrix_format(node, panels),
                  .depth_stride = b_at.strides[b->rank - 2 + transposed],
                  .column_stride = b_at.strides[b->rank - 1 - transposed],
                  .c_stride = y->shape[y->rank - 1]},
        .rows = 1,
        .columns = y->shape[y->rank - 1],
        .a = a_at.at,
        .rectified = is_rectified(a),
        .b = {panels, b_at.at},
    };
    gemm_set_depth(&product.shape, a->shape[a->rank - 1]);

    /* The last batch axes, along which `b` stays the same, are only more rows. */
    int first_row_axis = y->rank - 2;
    while (first_row_axis > 0 && batch_stride(b, &b_at, y, first_row_axis - 1) == 0)
        first_row_axis--;
    for (int axis = 0; axis < first_row_axis; axis++) {
        axes_append(&product.a_batch, y->shape[axis], batch_stride(a, &a_at, y, axis));
        axes_append(&product.b_batch, y->shape[axis], batch_stride(b, &b_at, y, axis));
    }
    for (int axis = first_row_axis; axis < y->rank - 1; axis++) {
        axes_append(&product.shape.rows, y->shape[axis], batch_stride(a, &a_at, y, axis));
        product.rows *= y->shape[axis];
    }
    product.c_step = product.rows * product.columns;

    Epilogue epilogue = absorb_epilogue(p, node, y->rank - 1);
    product.output = plan_fused_output(p, &epilogue, ROW_MAJOR);
    plan_product(p, "matmul", &product);
}

const Lowering lowering_matmul = {
    .accept = matmul_accept,
    .layout = matmul_layout,
    .prepare = prepare_matrix,
    .lower = matmul_lower,
};
