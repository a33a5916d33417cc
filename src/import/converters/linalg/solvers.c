/* Linear systems, inverses and ranks. Where a row has the option, it raises on a singular matrix.
 */
#include "import/graph/converter.h"

#include <float.h>

/* `info` is the last result of the forms that have one. */
static void give_info(Call *c, Value *info) {
    if (arg_bool(c, "check_errors", c->row->option))
        build_check_info(c->b, info, SINGULAR);
    if (c->result_count > 1)
        give_cast(c, c->result_count - 1, build_number(c->b, info));
}

static Value *inverse(Call *c) {
    Value *info, *y = build_inverse(c->b, arg_matrix(c, "0"), &info);
    give_info(c, info);
    return give_cast(c, 0, y);
}

static Value *solved(Call *c, Value *a, Value *y, bool adjoint) {
    Factors lu = build_factors(c->b, "lu", IN(a), 3);
    give_info(c, lu.of[2]);
    return build_lu_solve(c->b, lu, y, adjoint);
}

/* With `left` false the unknown stands first. x a = y is a' x' = y'. */
static bool is_left(Call *c) {
    return arg_bool(c, "left", true);
}

static Value *from_left(Call *c, Value *x) {
    return is_left(c) ? x : build_adjoint(c->b, x);
}

static Value *solve(Call *c) {
    Builder *b = c->b;
    Value *a = arg_matrix(c, "A"), *y = arg_as(c, "B", a->dtype);
    bool vectors = c->declared->rank < a->rank;
    y = vectors ? build_column(b, y, y->dtype) : y;
    y = from_left(c, solved(c, a, from_left(c, y), !is_left(c)));
    return give_cast(c, 0, vectors ? build_from_column(b, y) : y);
}

/* The option is set for Tensor.lu_solve, which has its right side first. */
static Value *lu_solve(Call *c) {
    bool old = c->row->option;
    Value *packed = arg_matrix(c, old ? "LU_data" : "LU"), *y = arg_matrix(c, old ? "self" : "B");
    Value *pivots = build_column(c->b, arg_tensor(c, old ? "LU_pivots" : "pivots"), packed->dtype);
    bool adjoint = arg_bool(c, "adjoint", false) == is_left(c);
    y = build_lu_solve(c->b, (Factors){{packed, pivots}}, from_left(c, y), adjoint);
    return give_cast(c, 0, from_left(c, y));
}

static Value *ldl_solve(Call *c) {
    const char *kind = arg_bool(c, "hermitian", false) ? "solve_ldl_hermitian" : "solve_ldl";
    Value *packed = arg_matrix(c, "LD"), *y = arg_matrix(c, "B");
    Value *pivots = build_column(c->b, arg_tensor(c, "pivots"), packed->dtype);
    return give_cast(c, 0, build_linalg(c->b, kind, IN(packed, pivots, y)));
}

/* ---- Triangles ---- */

static Value *substituted(Call *c, Value *a, bool upper, Value *y) {
    a = arg_bool(c, "unitriangular", false) ? build_unit_diagonal(c->b, a) : a;
    return build_linalg(c->b, upper ? "solve_upper" : "solve_lower", IN(a, y));
}

static Value *solve_triangular(Call *c) {
    Value *a = from_left(c, arg_matrix(c, "self")), *y = from_left(c, arg_matrix(c, "B"));
    return give_cast(c, 0,
                     from_left(c, substituted(c, a, arg_bool(c, "upper", true) == is_left(c), y)));
}

/* The older form, which also gives the matrix, broadcast. */
static Value *triangular_solve(Call *c) {
    Builder *b = c->b;
    Value *a = arg_matrix(c, "A"), *y = arg_matrix(c, "self");
    bool transposed = arg_bool(c, "transpose", false);
    y = substituted(c, transposed ? build_transpose(b, a, a->rank - 2, a->rank - 1) : a,
                    arg_bool(c, "upper", true) != transposed, y);
    Size n = rows_of(b, a);
    give_cast(c, 1, build_batch(b, a, y, n, n));
    return give_cast(c, 0, y);
}

static Value *through_cholesky(Call *c, Value *factor, Value *y) {
    Value *other = build_adjoint(c->b, factor);
    bool upper = arg_bool(c, "upper", false);
    y = substituted(c, upper ? other : factor, false, y);
    return give_cast(c, 0, substituted(c, upper ? factor : other, true, y));
}

static Value *cholesky_solve(Call *c) {
    Value *y = arg_matrix(c, "0");
    return through_cholesky(c, arg_matrix(c, "1"), y);
}

static Value *cholesky_inverse(Call *c) {
    Builder *b = c->b;
    Value *factor = arg_matrix(c, "self");
    Size n = rows_of(b, factor);
    build_check(b, build_by(b, "ne", build_main_diagonal(b, factor), 0), SINGULAR);
    return through_cholesky(c, factor, build_identity(b, factor->dtype, n, n));
}

/* ---- Tensors as matrices ---- */

/* The axes before `split` become the rows, and the others the columns. */
static Value *as_matrix(Builder *b, Value *x, int split, Size shape[MAX_RANK]) {
    Size sides[] = {SIZE(1), SIZE(1)};
    sizes_of(b, x, shape);
    for (int axis = 0; axis < x->rank; axis++)
        sides[axis >= split] = size_mul(b, sides[axis >= split], shape[axis]);
    return build_reshape(b, x, sides, 2);
}

static Value *tensor_inverse(Call *c) {
    Value *x = arg_wide(c, "self"), *info;
    int64_t split = arg_int(c, "ind", 2);
    if (!require(c, split > 0 && split <= x->rank, "`ind` is out of range"))
        return x;
    Size shape[MAX_RANK], turned[MAX_RANK];
    Value *y = build_inverse(c->b, as_matrix(c->b, x, (int)split, shape), &info);
    give_info(c, info);
    for (int axis = 0; axis < x->rank; axis++)
        turned[axis] = shape[(axis + split) % x->rank];
    return give_cast(c, 0, build_reshape(c->b, y, turned, x->rank));
}

static Value *tensor_solve(Call *c) {
    Builder *b = c->b;
    Value *x = arg_wide(c, "self"), *y = arg_as(c, "other", x->dtype);
    Ints last = arg_axes(c, "dims", x->rank);
    int split = y->rank;
    if (!require(c, split <= x->rank, "its right side has too many axes"))
        return x;
    Size shape[MAX_RANK];
    Value *a = as_matrix(b, build_axes_last(b, x, last), split, shape);
    y = solved(c, a, build_column(b, build_vector(b, y), y->dtype), false);
    return give_cast(c, 0, build_reshape(b, y, shape + split, x->rank - split));
}

/* ---- Ranks ---- */

/* With `hermitian`, only the lower triangle counts. */
static Value *ranked_matrix(Call *c) {
    Builder *b = c->b;
    Value *a = arg_matrix(c, "0");
    if (!arg_bool(c, "hermitian", false))
        return a;
    Size n = rows_of(b, a);
    Value *real = build_convert(b, build_cast(b, a, RUSH_F64), a->dtype);
    Value *lower = build_where(b, build_identity(b, RUSH_BOOL, n, n), real, a);
    return build_where(b, build_compare_diagonals(b, "le", n, n, SIZE(0)), lower,
                       build_adjoint(b, a));
}

/* Which singular values count. Without a tolerance, those that stand above the rounding of the
 * matrix's own dtype. */
static Value *significant(Call *c, Value *a, Value *values) {
    Builder *b = c->b;
    Value *absolute = arg_scalar(c, arg_given(c, "tol") ? "tol" : "atol", RUSH_F64, 0);
    Value *relative = arg_optional(c, arg_given(c, "rcond") ? "rcond" : "rtol", RUSH_F64);
    if (c->row->option) /* torch.pinverse */
        relative = arg_scalar(c, "rcond", RUSH_F64, 1e-15);
    if (arg_given(c, "tol"))
        relative = build_real(b, RUSH_F64, 0);
    if (!relative) {
        bool wide = dtype_part(arg_tensor(c, "0")->dtype) == RUSH_F64;
        Size rows = rows_of(b, a), longer = size_binary(b, "max", rows, columns_of(b, a));
        relative =
            build_by(b, "mul", size_as(b, longer, RUSH_F64), wide ? DBL_EPSILON : FLT_EPSILON);
        relative = build_masked(b, relative, build_by(b, "gt", absolute, 0), 0);
    }
    Value *largest = build_head(b, values, values->rank - 1, SIZE(1));
    Value *least = build_mul(b, largest, build_column(b, relative, RUSH_F64));
    least = build_binary(b, "max", least, build_column(b, absolute, RUSH_F64));
    return build_binary(b, "gt", values, least);
}

static Value *matrix_rank(Call *c) {
    Builder *b = c->b;
    Value *a = ranked_matrix(c), *kept = significant(c, a, build_singular_values(b, a));
    int last = kept->rank - 1;
    return build_reduce_span(b, "sum", build_convert(b, kept, RUSH_I64), last, last, false);
}

static Value *pseudoinverse(Call *c) {
    Builder *b = c->b;
    Value *a = ranked_matrix(c);
    Factors svd = build_factors(b, "svd", IN(a), 3);
    Value *values = build_cast(b, build_from_column(b, svd.of[0]), RUSH_F64);
    Value *kept = significant(c, a, values), *zero = build_real(b, RUSH_F64, 0);
    Value *weights = build_where(b, kept, build_unary(b, "reciprocal", values), zero);
    return give_cast(c, 0,
                     build_recomposed(b, svd.of[2], build_column(b, weights, RUSH_F64), svd.of[1]));
}

const Converter solvers_converters[] = {
    {OPS("aten.linalg_inv.default", "aten.inverse.default"), inverse, "linalg", .option = true},
    {OPS("aten.linalg_inv_ex.default"), inverse, "linalg"},
    {OPS("aten.linalg_solve.default"), solve, "linalg", .option = true},
    {OPS("aten.linalg_solve_ex.default", "aten._linalg_solve_ex.default"), solve, "linalg"},
    {OPS("aten.linalg_lu_solve.default"), lu_solve, "linalg"},
    {OPS("aten.lu_solve.default"), lu_solve, "linalg", .option = true},
    {OPS("aten.linalg_ldl_solve.default"), ldl_solve, "linalg"},
    {OPS("aten.linalg_solve_triangular.default"), solve_triangular, "linalg"},
    {OPS("aten.triangular_solve.default"), triangular_solve, "linalg"},
    {OPS("aten.cholesky_solve.default", "aten._cholesky_solve_helper.default"), cholesky_solve,
     "linalg"},
    {OPS("aten.cholesky_inverse.default"), cholesky_inverse, "linalg"},
    {OPS("aten.linalg_tensorinv.default"), tensor_inverse, "linalg", .option = true},
    {OPS("aten.linalg_tensorsolve.default"), tensor_solve, "linalg", .option = true},
    {OPS("aten.linalg_matrix_rank.default", "aten.linalg_matrix_rank.tol_tensor",
         "aten.linalg_matrix_rank.atol_rtol_float", "aten.linalg_matrix_rank.atol_rtol_tensor"),
     matrix_rank, "linalg binary reduce"},
    {OPS("aten.linalg_pinv.default", "aten.linalg_pinv.rcond_tensor",
         "aten.linalg_pinv.atol_rtol_float", "aten.linalg_pinv.atol_rtol_tensor"),
     pseudoinverse, "linalg binary matmul"},
    {OPS("aten.pinverse.default"), pseudoinverse, "linalg binary matmul", .option = true},
    {0},
};
