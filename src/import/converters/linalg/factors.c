/* Factorizations, eigenvalues and determinants. */
#include "import/graph/converter.h"

/* ---- Triangular factors. ---- */

/* A row's option: what it does when a factorization fails. */
enum { IF_ASKED, RAISES, NEVER_RAISES };

static bool checks_errors(Call *c) {
    return c->row->option != NEVER_RAISES && arg_bool(c, "check_errors", c->row->option);
}

static Value *give_pivoted(Call *c, Factors factors) {
    if (checks_errors(c))
        build_check_info(c->b, factors.of[2], SINGULAR);
    give_cast(c, 1, build_from_column(c->b, factors.of[1]));
    give_cast(c, 2, build_number(c->b, factors.of[2]));
    return give_cast(c, 0, factors.of[0]);
}

static Factors lu_of_argument(Call *c) {
    require(c, arg_bool(c, "pivot", true), "an LU factorization without pivots is not supported");
    return build_factors(c->b, "lu", IN(arg_matrix(c, "0")), 3);
}

static Value *lu_factor(Call *c) {
    return give_pivoted(c, lu_of_argument(c));
}

static Value *first_rows(Builder *b, Value *a, Size count) {
    return build_head(b, a, a->rank - 2, count);
}

static Size shorter_side(Builder *b, Value *a) {
    Size rows = rows_of(b, a);
    return size_binary(b, "min", rows, columns_of(b, a));
}

static Value *give_unpacked(Call *c, Value *packed, Value *pivots) {
    Builder *b = c->b;
    Size m = rows_of(b, packed), k = shorter_side(b, packed);
    if (arg_bool(c, "unpack_pivots", true))
        give_cast(c, 0,
                  build_linalg(b, "unswap", IN(pivots, build_identity(b, pivots->dtype, m, m))));
    else
        give_empty(c, 0);
    if (!arg_bool(c, "unpack_data", true)) {
        give_empty(c, 1);
        give_empty(c, 2);
        return NULL;
    }
    Value *lower = build_triangle(b, "le", build_head(b, packed, packed->rank - 1, k), SIZE(0));
    give_cast(c, 1, build_unit_diagonal(b, lower));
    return give_cast(c, 2, build_triangle(b, "ge", first_rows(b, packed, k), SIZE(0)));
}

static Value *lu(Call *c) {
    Factors factors = lu_of_argument(c);
    return give_unpacked(c, factors.of[0], factors.of[1]);
}

static Value *lu_unpack(Call *c) {
    Value *packed = arg_matrix(c, "LU_data");
    return give_unpacked(c, packed, build_column(c->b, arg_tensor(c, "LU_pivots"), RUSH_F64));
}

static Value *ldl_factor(Call *c) {
    const char *kind = arg_bool(c, "hermitian", false) ? "ldl_hermitian" : "ldl";
    Factors factors = build_factors(c->b, kind, IN(arg_matrix(c, "self")), 3);
    factors.of[0] = build_triangle(c->b, "le", factors.of[0], SIZE(0));
    return give_pivoted(c, factors);
}

static Value *cholesky(Call *c) {
    Builder *b = c->b;
    Value *a = arg_matrix(c, "self");
    bool upper = arg_bool(c, "upper", false);
    Factors factors = build_factors(b, "cholesky", IN(upper ? build_adjoint(b, a) : a), 2);
    if (checks_errors(c))
        build_check_info(b, factors.of[1], NOT_POSITIVE);
    give_cast(c, 1, build_number(b, factors.of[1]));
    return give_cast(c, 0, upper ? build_adjoint(b, factors.of[0]) : factors.of[0]);
}

/* What decomposition leaves of a function that raises. */
static Value *check_errors(Call *c) {
    bool definite = strstr(arg_text(c, "1", ""), "cholesky");
    build_check_info(c->b, arg_tensor(c, "0"), definite ? NOT_POSITIVE : SINGULAR);
    return NULL;
}

/* ---- Determinants ---- */

/* The diagonal of U, negated wherever two rows were exchanged. */
static Value *determinant_factors(Call *c) {
    Builder *b = c->b;
    Factors factors = lu_of_argument(c);
    Value *diagonal = build_main_diagonal(b, factors.of[0]);
    Value *pivots = build_cast(b, build_from_column(b, factors.of[1]), RUSH_I64);
    Value *places = build_by(b, "add", build_iota(b, columns_of(b, factors.of[0])), 1);
    return build_where(b, build_binary(b, "eq", pivots, places), diagonal, build_neg(b, diagonal));
}

static Value *total(Builder *b, const char *kind, Value *vector) {
    return build_reduce_span(b, kind, vector, vector->rank - 1, vector->rank - 1, false);
}

static Value *determinant(Call *c) {
    return give_cast(c, 0, total(c->b, "prod", determinant_factors(c)));
}

/* slogdet, or with the option logdet. */
static Value *log_determinant(Call *c) {
    Builder *b = c->b;
    Value *factors = determinant_factors(c);
    Value *sign = total(b, "prod", build_unary(b, "sign", factors));
    Value *size = total(b, "sum", build_unary(b, "log", build_unary(b, "abs", factors)));
    if (c->row->option) {
        size = build_convert(b, size, sign->dtype);
        return give_cast(c, 0, build_add(b, size, build_unary(b, "log", sign)));
    }
    give_cast(c, 1, size);
    return give_cast(c, 0, sign);
}

/* ---- Orthogonal factors ---- */

/* The first columns of Q. */
static Value *build_q(Builder *b, Factors qr, Size columns) {
    Value *identity = build_identity(b, qr.of[0]->dtype, rows_of(b, qr.of[0]), columns);
    return build_linalg(b, "reflect", IN(qr.of[0], qr.of[1], identity));
}

static Value *packed_qr(Call *c) {
    Factors factors = build_factors(c->b, "qr", IN(arg_matrix(c, "self")), 2);
    give_cast(c, 1, build_from_column(c->b, factors.of[1]));
    return give_cast(c, 0, factors.of[0]);
}

static Value *qr(Call *c) {
    Builder *b = c->b;
    Value *a = arg_matrix(c, "A");
    const char *mode = arg_text(c, "mode", "reduced");
    Factors factors = build_factors(b, "qr", IN(a), 2);
    Size kept = strcmp(mode, "complete") == 0 ? rows_of(b, a) : shorter_side(b, a);
    if (strcmp(mode, "r") == 0)
        give_empty(c, 0);
    else
        give_cast(c, 0, build_q(b, factors, kept));
    return give_cast(c, 1, build_triangle(b, "ge", first_rows(b, factors.of[0], kept), SIZE(0)));
}

static Factors given_reflectors(Call *c) {
    Value *packed = arg_matrix(c, "0");
    return (Factors){{packed, build_column(c->b, arg_tensor(c, "1"), packed->dtype)}};
}

static Value *householder_product(Call *c) {
    Factors factors = given_reflectors(c);
    return give_cast(c, 0, build_q(c->b, factors, columns_of(c->b, factors.of[0])));
}

/* ormqr. x Q is the adjoint of Q' x'. */
static Value *times_q(Call *c) {
    Builder *b = c->b;
    Factors factors = given_reflectors(c);
    Value *x = arg_matrix(c, "2");
    bool left = arg_bool(c, "left", true), adjoint = arg_bool(c, "transpose", false) == left;
    x = build_linalg(b, adjoint ? "unreflect" : "reflect",
                     IN(factors.of[0], factors.of[1], left ? x : build_adjoint(b, x)));
    return give_cast(c, 0, left ? x : build_adjoint(b, x));
}

/* ---- Singular values and eigenvalues ---- */

/* Adds orthonormal columns until the matrix is square. */
static Value *completed(Builder *b, Value *u) {
    Size rows = rows_of(b, u), columns = columns_of(b, u);
    if (!rows.value && !columns.value && rows.n == columns.n)
        return u;
    Value *q = build_q(b, build_factors(b, "qr", IN(u), 2), rows);
    int axis = u->rank - 1;
    return build_concat(b, IN(u, build_span(b, q, axis, columns, rows)), axis);
}

static Value *singular_values(Call *c) {
    return give_cast(c, 0, build_singular_values(c->b, arg_matrix(c, "0")));
}

/* A row's option. torch.svd, the old form, gives V for its adjoint, and zeros for no vectors. */
enum { THIN_BY_DEFAULT, FULL_BY_DEFAULT, OLD_FORM };

static Value *svd(Call *c) {
    Builder *b = c->b;
    Value *a = arg_matrix(c, "0");
    bool old = c->row->option == OLD_FORM;
    if (!arg_bool(c, "compute_uv", true)) {
        Size sides[] = {rows_of(b, a), columns_of(b, a)};
        for (size_t i = 0; i < 2; i++) {
            if (old)
                give(c, 2 * i, build_batch(b, build_int(b, c->dtype, 0), a, sides[i], sides[i]));
            else
                give_empty(c, 2 * i);
        }
        return give_cast(c, 1, build_singular_values(b, a));
    }
    Factors factors = build_factors(b, "svd", IN(a), 3);
    bool full = old ? !arg_bool(c, "some", true) : arg_bool(c, "full_matrices", c->row->option);
    for (int i = 1; full && i < 3; i++)
        factors.of[i] = completed(b, factors.of[i]);
    give_cast(c, 0, factors.of[1]);
    give_cast(c, 1, build_from_column(b, factors.of[0]));
    return give_cast(c, 2, old ? factors.of[2] : build_adjoint(b, factors.of[2]));
}

static Value *give_eigenpairs(Call *c, Value *a, const char *with_vectors, const char *without) {
    bool asked = arg_bool(c, "compute_v", true), vectors = asked && result_used(c, 1);
    Factors factors = build_factors(c->b, vectors ? with_vectors : without, IN(a), 1 + vectors);
    if (vectors)
        give_cast(c, 1, factors.of[1]);
    else if (!asked)
        give_empty(c, 1);
    return give_cast(c, 0, build_from_column(c->b, factors.of[0]));
}

static Value *hermitian_eigenvalues(Call *c) {
    Value *a = arg_matrix(c, "0");
    bool upper = strpbrk(arg_text(c, "UPLO", "L"), "Uu");
    return give_eigenpairs(c, upper ? build_adjoint(c->b, a) : a, "eigh", "eigvalsh");
}

static Value *eigenvalues(Call *c) {
    return give_eigenpairs(c, build_convert(c->b, arg_matrix(c, "0"), RUSH_C128), "eig", "eigvals");
}

static Value *polar(Call *c) {
    Builder *b = c->b;
    Factors factors = build_factors(b, "svd", IN(arg_matrix(c, "A")), 3);
    Value *v = factors.of[2];
    give_cast(c, 1, build_recomposed(b, v, factors.of[0], v));
    return give_cast(c, 0, build_product(b, factors.of[1], build_adjoint(b, v)));
}

const Converter factors_converters[] = {
    {OPS("aten.linalg_lu_factor.default"), lu_factor, "linalg", .option = RAISES},
    {OPS("aten.linalg_lu_factor_ex.default"), lu_factor, "linalg"},
    {OPS("aten._lu_with_info.default"), lu_factor, "linalg", .option = NEVER_RAISES},
    {OPS("aten.linalg_lu.default"), lu, "linalg select"},
    {OPS("aten.lu_unpack.default"), lu_unpack, "linalg select"},
    {OPS("aten.linalg_ldl_factor.default"), ldl_factor, "linalg select", .option = RAISES},
    {OPS("aten.linalg_ldl_factor_ex.default"), ldl_factor, "linalg select"},
    {OPS("aten.linalg_cholesky.default"), cholesky, "linalg", .option = RAISES},
    {OPS("aten.linalg_cholesky_ex.default"), cholesky, "linalg"},
    {OPS("aten._linalg_check_errors.default"), check_errors, "binary check"},

    {OPS("aten.linalg_det.default", "aten._linalg_det.default", "aten.det.default"), determinant,
     "linalg reduce"},
    {OPS("aten.linalg_slogdet.default", "aten._linalg_slogdet.default", "aten.slogdet.default"),
     log_determinant, "linalg unary reduce"},
    {OPS("aten.logdet.default"), log_determinant, "linalg unary reduce", .option = true},

    {OPS("aten.geqrf.default"), packed_qr, "linalg"},
    {OPS("aten.linalg_qr.default"), qr, "linalg select"},
    {OPS("aten.linalg_householder_product.default", "aten.orgqr.default"), householder_product,
     "linalg"},
    {OPS("aten.ormqr.default"), times_q, "linalg"},

    {OPS("aten.linalg_svdvals.default"), singular_values, "linalg"},
    {OPS("aten.linalg_svd.default"), svd, "linalg", .option = FULL_BY_DEFAULT},
    {OPS("aten._linalg_svd.default"), svd, "linalg"},
    {OPS("aten.svd.default"), svd, "linalg", .option = OLD_FORM},
    {OPS("aten.linalg_eigh.default", "aten._linalg_eigh.default", "aten.linalg_eigvalsh.default"),
     hermitian_eigenvalues, "linalg"},
    {OPS("aten.linalg_eig.default", "aten.linalg_eigvals.default", "aten._linalg_eigvals.default"),
     eigenvalues, "linalg"},
    {OPS("aten.linalg_polar.default"), polar, "linalg matmul"},
    {0},
};
