/* Distances and similarities between vectors, and limits on their lengths. */
#include "import/graph/converter.h"

/* True of [..., n, 1, d] and [..., 1, m, d], in which every row of one meets every row of the
 * other. */
static bool pairs_all_rows(const Value *x, const Value *y) {
    return x->rank >= 3 && y->rank == x->rank && x->shape[x->rank - 2] == 1 &&
           y->shape[y->rank - 3] == 1;
}

/* The sums of the products along an axis, of operands that have one rank. */
static Value *dot_products(Builder *b, Value *x, Value *y, int axis) {
    if (axis == x->rank - 1 && x->shape[axis] == y->shape[axis] && x->shape[axis] != UNKNOWN) {
        if (pairs_all_rows(x, y))
            return build_linear(b, build_squeeze(b, x, axis - 1), build_squeeze(b, y, axis - 2),
                                NULL);
        if (pairs_all_rows(y, x))
            return dot_products(b, y, x, axis);
    }
    return build_reduce(b, "sum", build_mul(b, x, y), 1U << axis, false);
}

static Value *cosine_similarity(Call *c) {
    Builder *b = c->b;
    Dtype dtype = working_dtype(c->dtype);
    Value *x[] = {arg_as(c, "x1", dtype), arg_as(c, "x2", dtype)};
    Value *both = build_mul(b, x[0], x[1]);
    int axis = arg_axis(c, "dim", 1, both->rank);
    for (int i = 0; i < 2; i++) {
        x[i] = build_with_rank(b, x[i], both->rank);
        /* A vector that is broadcast along the axis is longer for it. */
        bool is_whole = !x[i]->rank || (x[i]->shape[axis] != 1 && x[i]->shape[axis] != UNKNOWN);
        Value *whole = is_whole ? x[i] : build_expand_axis(b, x[i], axis, size_of(b, both, axis));
        Value *length = build_norm(b, whole, 2, 1U << axis, true);
        x[i] = build_div(b, x[i], build_by(b, "max", length, arg_real(c, "eps", 1e-8)));
    }
    return as_result(c, dot_products(b, x[0], x[1], axis));
}

/* The length of `offsets` along their last axis. */
static Value *distance(Call *c, Value *offsets) {
    unsigned last = 1U << wrap_axis(c, -1, offsets->rank);
    Value *y = build_norm(c->b, offsets, arg_real(c, "p", 2), last, arg_bool(c, "keepdim", false));
    return as_result(c, y);
}

static Value *whole_distance(Call *c) {
    Value *x = arg_as(c, "self", working_dtype(common_dtype(c, "self", "other")));
    return distance(c, build_vector(c->b, build_sub(c->b, x, arg_as(c, "other", x->dtype))));
}

static Value *pairwise_distance(Call *c) {
    Value *x = arg_as(c, "x1", common_dtype(c, "x1", "x2"));
    Value *offsets = build_sub(c->b, x, arg_as(c, "x2", x->dtype));
    if (!dtype_is_complex(x->dtype))
        offsets = build_convert(c->b, offsets, working_dtype(c->dtype));
    return distance(c, build_by(c->b, "add", offsets, arg_real(c, "eps", 1e-6)));
}

/* As PyTorch chooses: by default, where either side has over 25 points. But of few coordinates the
 * offsets are cheap, and more exact. */
static bool uses_products(Call *c, const Value *x, const Value *y) {
    enum { IF_MANY, ALWAYS, MANY = 25, FEW_COORDINATES = 16 };
    int64_t mode = arg_int(c, "compute_mode", IF_MANY);
    if (arg_real(c, "p", 2) != 2 || x->rank < 2 || y->rank < 2)
        return false;
    if (x->shape[x->rank - 1] != UNKNOWN && x->shape[x->rank - 1] <= FEW_COORDINATES)
        return false;
    int64_t counts[] = {x->shape[x->rank - 2], y->shape[y->rank - 2]};
    bool many =
        counts[0] > MANY || counts[1] > MANY || counts[0] == UNKNOWN || counts[1] == UNKNOWN;
    return mode == ALWAYS || (mode == IF_MANY && many);
}

/* |x|^2 + |y|^2 - 2 x.y, most of which is one product of matrices. */
static Value *distances_by_products(Builder *b, Value *x, Value *y) {
    Value *rows = build_reduce(b, "sum", build_squared_length(b, x), 1U << (x->rank - 1), true);
    Value *columns = build_reduce(b, "sum", build_squared_length(b, y), 1U << (y->rank - 1), true);
    Value *squares = build_add(b, build_linear(b, build_by(b, "mul", x, -2), y, NULL), rows);
    squares = build_add(b, squares, build_transpose(b, columns, y->rank - 2, y->rank - 1));
    return build_unary(b, "sqrt", build_by(b, "max", squares, 0));
}

static Value *each_distance(Call *c, Value *x, Value *y) {
    return as_result(c,
                     build(c->b, &op_distances, IN(x, y), ATTRS(A_REAL("p", arg_real(c, "p", 2)))));
}

static Value *cross_distances(Call *c) {
    Value *x = arg_working(c, "x1"), *y = arg_as(c, "x2", x->dtype);
    if (uses_products(c, x, y))
        return as_result(c, distances_by_products(c->b, x, y));
    return each_distance(c, x, y);
}

static Value *inner_distances(Call *c) {
    return each_distance(c, arg_working(c, "self"), NULL);
}

/* Scales down the slices along `axis` whose norm is over the limit. */
static Value *limit_norms(Builder *b, Value *x, int axis, double order, double limit) {
    Value *wide = build_convert(b, x, working_dtype(x->dtype));
    Value *norms = build_norm(b, wide, order, ~(1U << axis), true);
    Value *factors =
        build_div(b, build_real(b, norms->dtype, limit), build_by(b, "add", norms, 1e-7));
    factors =
        build_where(b, build_by(b, "gt", norms, limit), factors, build_real(b, norms->dtype, 1));
    return build_convert(b, build_mul(b, wide, build_convert(b, factors, wide->dtype)), x->dtype);
}

static Value *renorm(Call *c) {
    Value *x = arg_tensor(c, "self");
    return limit_norms(c->b, x, arg_axis(c, "dim", 0, x->rank), arg_real(c, "p", 2),
                       arg_real(c, "maxnorm", 0));
}

static Value *renorm_rows(Call *c) {
    Builder *b = c->b;
    Value *table = arg_tensor(c, "self"),
          *indices = build_vector(b, arg_as(c, "indices", RUSH_I64));
    Value *rows = limit_norms(b, build_take(b, table, 0, indices), 0, arg_real(c, "norm_type", 2),
                              arg_real(c, "max_norm", 0));
    return build(b, &op_index_put, IN(table, rows, indices), NO_ATTRS);
}

const Converter distances_converters[] = {
    {OPS("aten.cosine_similarity.default"), cosine_similarity, "reduce unary binary matmul"},
    {OPS("aten.pairwise_distance.default"), pairwise_distance, "reduce unary binary"},
    {OPS("aten.cdist.default", "aten._cdist_forward.default"), cross_distances,
     "distances matmul reduce unary binary"},
    {OPS("aten.pdist.default", "aten._pdist_forward.default"), inner_distances, "distances"},
    {OPS("aten.dist.default"), whole_distance, "reduce unary binary"},
    {OPS("aten.renorm.default"), renorm, "reduce unary binary select"},
    {OPS("aten.embedding_renorm.default"), renorm_rows,
     "index reduce unary binary select index_put"},
    {0},
};
