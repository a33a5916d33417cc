/* Matrix products. */
#include "ops/kernel.h"

static Status matmul_infer(const Node *node, Value *out) {
    const Value *a = node->inputs[0], *b = node->inputs[1];
    bool transposed = rush_attr_int(node, "transpose_b");
    TRY(check_operands(node, 0, 3, NUMBERS));
    REQUIRE(a->rank >= 2 && b->rank >= 2 &&
                sizes_agree(a->shape[a->rank - 1], b->shape[b->rank - 2 + transposed]),
            "%s cannot be multiplied by %s%s", SHAPE_TEXT(a), transposed ? "the transpose of " : "",
            SHAPE_TEXT(b));
    set_type(out, real_dtype(a), a->shape, a->rank - 2);
    TRY(broadcast_with(out, b->shape, b->rank - 2));
    out->shape[out->rank++] = a->shape[a->rank - 2];
    out->shape[out->rank++] = b->shape[b->rank - 1 - transposed];
    return check_shape(node->inputs[2], "bias", &out->shape[out->rank - 1], 1);
}

static uint64_t integer_dot(const Tensor *a, int64_t row, const Tensor *b, int64_t column,
                            int64_t stride, int64_t count) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (uint64_t)get_int(a, row + i) * (uint64_t)get_int(b, column + i * stride);
    return sum;
}

static Status matmul_reference(const Node *node, const Evaluation *e) {
    const Tensor *a = e->in[0], *b = e->in[1], *bias = e->in[2], *y = e->out[0];
    int64_t m = y->shape[y->rank - 2], n = y->shape[y->rank - 1], k = a->shape[a->rank - 1];
    bool transposed = rush_attr_int(node, "transpose_b"), real = dtype_is_float(y->dtype);
    int64_t stride = transposed ? 1 : n;
    double *rows = widen(e->arena, a), *column = ARENA_NEW(e->arena, double, k);
    if (!rows || !column)
        return out_of_memory();
    Cursor left = matrix_cursor(a, y), right = matrix_cursor(b, y);
    for (int64_t start = 0, count = ELEMENTS(y); start < count; start += m * n) {
        int64_t a_start = cursor_next(&left), b_start = cursor_next(&right);
        for (int64_t j = 0; j < n; j++) {
            int64_t b_column = b_start + j * (transposed ? k : 1);
            get_reals(column, b, b_column, stride, k);
            for (int64_t i = 0, at = start + j; i < m; i++, at += n) {
                int64_t row = a_start + i * k;
                if (real)
                    put_real(y, at,
                             dot_product(rows + row, column, k) + (bias ? get_real(bias, j) : 0));
                else
                    put_int(y, at,
                            (int64_t)(integer_dot(a, row, b, b_column, stride, k) +
                                      (bias ? (uint64_t)get_int(bias, j) : 0)));
            }
        }
    }
    return NULL;
}

static int matmul_cut_axis(const Node *node, size_t input, int axis) {
    int rows = node->outputs[0]->rank - 2;
    if (axis > rows || (axis < rows && node->inputs[1]->rank > 2))
        return CUT_IMPOSSIBLE;
    return input == 0 ? CUT_AS_BROADCAST : CUT_NOTHING;
}

const Op op_matmul = {
    .name = "matmul",
    .flags = OP_HEAVY,
    ARITY(3, 1),
    .optional_inputs = 1 << 2,
    .attrs = ATTR_SPECS({"transpose_b", ATTR_INT}),
    .traits = TRAITS({TRAIT_WEIGHT, .inputs = 1 << 1}, {TRAIT_BIAS, .inputs = 1 << 2}),
    .infer = matmul_infer,
    .reference = matmul_reference,
    .cut_axis = matmul_cut_axis,
    .multiplies = matrix_multiplies,
};
