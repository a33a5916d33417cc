/* Chains of products, and functions of a matrix. */
#include "import/graph/converter.h"

/* The longest side that two neighbours share is summed over first, which keeps the products small.
 */
static Value *chain(Call *c) {
    Builder *b = c->b;
    size_t length;
    Value **matrices = arg_parts(c, "0", c->dtype, &length);
    if (!require(c, length > 0, "its list is empty"))
        return NULL;
    bool from_vector = matrices[0]->rank == 1, to_vector = matrices[length - 1]->rank == 1;
    if (from_vector)
        matrices[0] = build_unsqueeze(b, matrices[0], 0);
    if (to_vector)
        matrices[length - 1] = build_column(b, matrices[length - 1], c->dtype);
    for (size_t count = length; count > 1; count--) {
        size_t best = 1;
        for (size_t i = 2; i < count; i++)
            best = matrices[i]->shape[0] > matrices[best]->shape[0] ? i : best;
        matrices[best - 1] = build_product(b, matrices[best - 1], matrices[best]);
        memmove(matrices + best, matrices + best + 1, (count - best - 1) * sizeof(Value *));
    }
    Value *y = to_vector ? build_from_column(b, matrices[0]) : matrices[0];
    return from_vector ? build_squeeze(b, y, 0) : y;
}

static Value *power(Call *c) {
    Builder *b = c->b;
    Value *a = arg_tensor(c, "self"), *y = NULL;
    int64_t exponent = arg_int(c, "n", 1);
    Size n = rows_of(b, a);
    if (exponent == 0)
        return build_batch(b, build_identity(b, c->dtype, n, n), a, n, n);
    if (exponent < 0) {
        Value *info;
        a = build_inverse(b, arg_matrix(c, "self"), &info);
        build_check_info(b, info, SINGULAR);
    }
    for (uint64_t bits = exponent < 0 ? -(uint64_t)exponent : (uint64_t)exponent; bits;
         bits >>= 1) {
        if (bits & 1)
            y = y ? build_product(b, y, a) : a;
        if (bits > 1)
            a = build_product(b, a, a);
    }
    return give_cast(c, 0, y);
}

static Value *exponential(Call *c) {
    return give_cast(c, 0, build_linalg(c->b, "exp", IN(arg_matrix(c, "self"))));
}

/* A negative eigenvalue counts as 0. */
static Value *square_root(Call *c) {
    Builder *b = c->b;
    Factors eigh = build_factors(b, "eigh", IN(arg_matrix(c, "self")), 2);
    Value *values = build_by(b, "max", build_cast(b, eigh.of[0], RUSH_F64), 0);
    return give_cast(c, 0,
                     build_recomposed(b, eigh.of[1], build_unary(b, "sqrt", values), eigh.of[1]));
}

/* The option says whether the powers increase by default. */
static Value *vandermonde(Call *c) {
    Builder *b = c->b;
    Value *x = build_with_axis(b, arg_operand(c, "x"));
    int axis = x->rank;
    Size count = arg_size(c, "N", size_of(b, x, axis - 1));
    Value *places = build_iota(b, count);
    Value *factors = build_masked(b, build_unsqueeze(b, x, axis), build_by(b, "eq", places, 0), 1);
    Value *y = build_scan(b, "prod", factors, axis);
    if (arg_bool(c, "increasing", c->row->option))
        return y;
    Value *last = size_value(b, size_sub(b, count, SIZE(1)));
    return build_take(b, y, axis, build_sub(b, last, places));
}

const Converter powers_converters[] = {
    {OPS("aten.linalg_multi_dot.default", "aten.chain_matmul.default"), chain, "matmul"},
    {OPS("aten.linalg_matrix_power.default", "aten.matrix_power.default"), power, "matmul linalg"},
    {OPS("aten.linalg_matrix_exp.default", "aten.matrix_exp.default"), exponential, "linalg"},
    {OPS("aten.linalg_matrix_sqrth.default"), square_root, "linalg matmul"},
    {OPS("aten.linalg_vander.default"), vandermonde, "select scan", .option = true},
    {OPS("aten.vander.default"), vandermonde, "select scan index"},
    {0},
};
