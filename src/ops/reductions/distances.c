/* The distance between each pair of rows, of two matrices or of one. */
#include "ops/kernel.h"

static Status distances_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0], *y = node->inputs[1];
    TRY(check_operands(node, 0, 2, 1 << RUSH_F32 | 1 << RUSH_F64));
    REQUIRE(rush_attr_real(node, "p") >= 0, "the order of a distance cannot be negative");
    if (!y) {
        REQUIRE(x->rank == 2, "%s is not a matrix", SHAPE_TEXT(x));
        int64_t rows = x->shape[0];
        REQUIRE(rows <= INT32_MAX, "%s has too many pairs of rows", SHAPE_TEXT(x));
        set_type(out, x->dtype, &(int64_t){rows == UNKNOWN ? UNKNOWN : rows * (rows - 1) / 2}, 1);
        return NULL;
    }
    REQUIRE(x->rank >= 2 && y->rank >= 2 &&
                sizes_agree(x->shape[x->rank - 1], y->shape[y->rank - 1]),
            "%s and %s do not have rows of one length", SHAPE_TEXT(x), SHAPE_TEXT(y));
    set_type(out, x->dtype, x->shape, x->rank - 2);
    TRY(broadcast_with(out, y->shape, y->rank - 2));
    out->shape[out->rank++] = x->shape[x->rank - 2];
    out->shape[out->rank++] = y->shape[y->rank - 2];
    return NULL;
}

/* Of the largest offset, torch.pdist gives NaN if there is one, and torch.cdist passes over it. */
static double distance(const double *x, const double *y, int64_t length, double p, bool skips_nan) {
    double total = 0;
    for (int64_t i = 0; i < length; i++) {
        double offset = fabs(x[i] - y[i]);
        if (p == 2)
            total += offset * offset;
        else if (p == 1)
            total += offset;
        else if (p == 0)
            total += offset > 0 ? 1 : offset;
        else if (isfinite(p))
            total += pow(offset, p);
        else if (offset > total || (isnan(offset) && !skips_nan))
            total = offset;
    }
    return p == 2 ? sqrt(total) : p == 0 || p == 1 || isinf(p) ? total : pow(total, 1 / p);
}

static Status distances_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->in[1], *result = e->out[0];
    int64_t rows = x->shape[x->rank - 2], length = x->shape[x->rank - 1];
    double p = rush_attr_real(node, "p");
    const double *left = widen(e->arena, x), *right = y ? widen(e->arena, y) : left;
    if (!left || !right)
        return out_of_memory();
    if (!y) {
        for (int64_t i = 0, at = 0; i < rows; i++)
            for (int64_t j = i + 1; j < rows; j++)
                put_real(result, at++,
                         distance(left + i * length, left + j * length, length, p, false));
        return NULL;
    }
    Cursor xs = matrix_cursor(x, result), ys = matrix_cursor(y, result);
    for (int64_t at = 0, count = ELEMENTS(result); at < count;) {
        const double *a = left + cursor_next(&xs), *b = right + cursor_next(&ys);
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < y->shape[y->rank - 2]; j++)
                put_real(result, at++, distance(a + i * length, b + j * length, length, p, true));
    }
    return NULL;
}

const Op op_distances = {
    .name = "distances",
    .flags = OP_NO_QUANT,
    ARITY(2, 1),
    .optional_inputs = 1U << 1,
    .attrs = ATTR_SPECS({"p", ATTR_REAL}),
    .infer = distances_infer,
    .reference = distances_reference,
};
