/* Factorizations of real matrices. A unit of work is one matrix of the batch. */
#include "backends/cpu/lower/linalg/factors.h"
#include "backends/cpu/plan/loop.h"
#include "backends/cpu/plan/lowering.h"
#include "ops/rules.h"

#include <math.h>

static const struct FactoringKind {
    const char *name;
    void (*run)(const Factoring *f);
    bool option;
} kinds[] = {
    {"lu", factor_lu, false},
    {"swap", factor_swap, false},
    {"unswap", factor_swap, true},
    {"cholesky", factor_cholesky, false},
    {"solve_lower", factor_solve, false},
    {"solve_upper", factor_solve, true},
    {"ldl", factor_ldl, false},
    {"ldl_hermitian", factor_ldl, false},
    {"solve_ldl", factor_solve_ldl, false},
    {"solve_ldl_hermitian", factor_solve_ldl, false},
    {"qr", factor_qr, false},
    {"reflect", factor_reflect, false},
    {"unreflect", factor_reflect, true},
    {"exp", factor_exp, false},
    {"svd", factor_svd, true},
    {"svdvals", factor_svd, false},
    {"eig", factor_eig, true},
    {"eigvals", factor_eig, false},
    {"eigh", factor_eigh, true},
    {"eigvalsh", factor_eigh, false},
};

typedef struct FactoringStep {
    void (*run)(const Factoring *f);
    Factoring first; /* without its data */
    Dtype dtype;
    Loop batch;
    size_t inputs, outputs;
    Strided in[3];
    Ref out[3];
    int64_t elements[3]; /* of each operand, in all */
} FactoringStep;

static void factoring_task(const void *args, const Worker *w) {
    const FactoringStep *s = args;
    Factoring f = s->first;
    f.scratch = w->scratch;
    for (int64_t i = w->first; i < w->end; i++) {
        for (size_t k = 0; k < s->inputs; k++)
            f.in[k].data = element_at(w, s->in[k].at, s->dtype,
                                      loop_offset(&s->batch, s->batch.rank, s->in[k].strides, i));
        for (size_t k = 0; k < s->outputs; k++)
            f.out[k].data =
                element_at(w, s->out[k], s->dtype, i * f.out[k].rows * f.out[k].columns);
        s->run(&f);
    }
}

static bool is_spectral(const FactoringStep *s) {
    return s->run == factor_svd || s->run == factor_eigh || s->run == factor_eig;
}

static int64_t parts_of(const FactoringStep *s) {
    return s->dtype == RUSH_C128 ? 2 : 1;
}

/* Of a symmetric matrix, only the lower triangle counts. */
static Status check_finite(const FactoringStep *s, const double *x) {
    const DoubleMatrix *a = &s->first.in[0];
    int64_t width = a->columns * parts_of(s);
    for (int64_t row = 0; row * a->columns < s->elements[0]; row++, x += width)
        for (int64_t j = 0, end = s->run == factor_eigh ? row % a->rows + 1 : width; j < end; j++)
            REQUIRE(isfinite(x[j]), "the matrix holds a NaN or an infinity");
    return NULL;
}

static Status check_convergence(const void *args, const Worker *w) {
    const FactoringStep *s = args;
    const double *values = ref_data(w, s->out[0]);
    for (int64_t i = 0; i < ELEMENTS(&s->batch); i++)
        REQUIRE(!isnan(values[i * s->first.out[0].rows * parts_of(s)]),
                "the iteration does not converge");
    return NULL;
}

/* Those of a block of two are both negative. */
static Status check_ldl_pivots(const double *pivots, int64_t count, int64_t rows) {
    for (int64_t i = 0; i < count; i++) {
        REQUIRE(fabs(pivots[i]) >= 1 && fabs(pivots[i]) <= (double)rows,
                "the pivot %g is not from 1 to %" PRId64, fabs(pivots[i]), rows);
        if (pivots[i] > 0)
            continue;
        i++;
        REQUIRE(i % rows && pivots[i] == pivots[i - 1], "a negative pivot is not one of a pair");
    }
    return NULL;
}

static Status check_operand_values(const void *args, const Worker *w) {
    const FactoringStep *s = args;
    if (is_spectral(s))
        return check_finite(s, ref_data(w, s->in[0].at));
    const DoubleMatrix *in = s->first.in;
    if (s->run == factor_reflect)
        REQUIRE(in[1].rows <= min_int(in[0].rows, in[0].columns),
                "there are more scales than reflectors");
    if (s->run == factor_solve_ldl)
        return check_ldl_pivots(ref_data(w, s->in[1].at), s->elements[1], in[0].rows);
    if (s->run != factor_swap)
        return NULL;
    REQUIRE(in[0].rows <= in[1].rows, "there are more pivots than rows");
    const double *pivots = ref_data(w, s->in[0].at);
    for (int64_t i = 0; i < s->elements[0]; i++)
        REQUIRE(pivots[i] >= 1 && pivots[i] <= (double)in[1].rows,
                "the pivot %g is not from 1 to %" PRId64, pivots[i], in[1].rows);
    return NULL;
}

static DoubleMatrix matrix_of(const Value *x) {
    const int64_t *sides = x->shape + x->rank - 2;
    return (DoubleMatrix){NULL, sides[0], sides[1], sides[1], 1};
}

static bool accept_linalg(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    int kind = (int)CHOICE(node, "kind", kinds);
    return (kind >= 0 && dtype == (kinds[kind].run == factor_eig ? RUSH_C128 : RUSH_F64)) ||
           decline(reason, "no kernel for %s of %s", rush_attr_text(node, "kind"),
                   rush_dtype_name(dtype));
}

static void lower_linalg(Planner *p, const Node *node) {
    const struct FactoringKind *kind = &kinds[CHOICE(node, "kind", kinds)];
    const Value *y = node->outputs[0];
    FactoringStep s = {
        .run = kind->run,
        .first = {ISA_SELECT(elimination_kernels, plan_isa(p)), .option = kind->option},
        .dtype = y->dtype,
        .batch = loop_over(y->shape, y->rank - 2),
        .inputs = node->input_count,
        .outputs = node->output_count,
    };
    for (size_t k = 0; k < s.inputs; k++) {
        const Value *x = node->inputs[k];
        s.in[k] = strided_broadcast(plan_input(p, x, ROW_MAJOR), x, y->rank);
        s.first.in[k] = matrix_of(x);
        s.elements[k] = ELEMENTS(x);
    }
    for (size_t k = 0; k < s.outputs; k++) {
        s.out[k] = plan_output(p, node->outputs[k], ROW_MAJOR).at;
        s.first.out[k] = matrix_of(node->outputs[k]);
    }
    DoubleMatrix result = s.first.out[0];
    int64_t scratch = s.run == factor_exp             ? exp_scratch(result)
                      : result.rows && result.columns ? reflector_scratch(result)
                                                      : 0;
    if (is_spectral(&s)) {
        result = s.first.in[0];
        scratch = s.run == factor_eig ? eig_scratch(result) : spectrum_scratch(result);
    }
    if (s.run == factor_ldl || s.run == factor_solve_ldl)
        scratch = ldl_scratch(s.first.in[0]);
    plan_join_steps(p, "linalg");
    Step step = {"linalg",
                 factoring_task,
                 ELEMENTS(&s.batch),
                 .cycles = min_int(result.rows * result.columns, 1 << 20) * 8 + 100,
                 .scratch_bytes = (uint64_t)scratch * sizeof(double),
                 .check = check_operand_values};
    plan_step(p, step, &s, sizeof s);
    if (is_spectral(&s))
        plan_step(p, (Step){.check = check_convergence}, &s, sizeof s);
}

const Lowering lowering_linalg = {.accept = accept_linalg, .lower = lower_linalg};
