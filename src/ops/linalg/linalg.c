/* Factorizations of matrices, and the solutions that follow from them. Converters compose the rest
 * of torch.linalg from these. */
#include "ops/linalg/matrix.h"

/* Each matrix is given by its rows and columns. A digit is that size, the operands settle m, n, p
 * and q, and k is the smaller of m and n. */
static const struct Kind {
    const char *name, *operands, *results, *scratch;
    Status (*kernel)(const LinalgProblem *p);
    bool option;
} kinds[] = {
    {"lu", "mn", "mn k1 11", "", linalg_lu, false},
    {"swap", "p1 mn", "mn", "", linalg_swap, false},
    {"unswap", "p1 mn", "mn", "", linalg_swap, true},
    {"cholesky", "nn", "nn 11", "", linalg_cholesky, false},
    {"solve_lower", "nn np", "np", "", linalg_solve, false},
    {"solve_upper", "nn np", "np", "", linalg_solve, true},
    {"ldl", "nn", "nn n1 11", "", linalg_ldl, false},
    {"ldl_hermitian", "nn", "nn n1 11", "", linalg_ldl, true},
    {"solve_ldl", "nn n1 np", "np", "", linalg_ldl_solve, false},
    {"solve_ldl_hermitian", "nn n1 np", "np", "", linalg_ldl_solve, true},
    {"qr", "mn", "mn k1", "", linalg_qr, false},
    {"reflect", "mn p1 mq", "mq", "", linalg_reflect, false},
    {"unreflect", "mn p1 mq", "mq", "", linalg_reflect, true},
    {"svd", "mn", "k1 mk nk", "k1 k2", linalg_svd, false},
    {"svdvals", "mn", "k1", "0k 0k k1 k2", linalg_svd, false},
    {"eigh", "nn", "n1 nn", "n1", linalg_eigh, false},
    {"eigvalsh", "nn", "n1", "0n n1", linalg_eigh, false},
    {"eig", "nn", "n1 nn", "nn n1", linalg_eig, false},
    {"eigvals", "nn", "n1", "0n 0n", linalg_eig, false},
    {"exp", "nn", "nn", "nn nn", linalg_exp, false},
};

static size_t matrix_count(const char *shapes) {
    return (strlen(shapes) + 1) / 3;
}

/* By the character that stands for each. */
typedef struct Sides {
    int64_t of['r'];
} Sides;

static Status read_sides(const Node *node, const struct Kind *kind, Sides *sides) {
    for (int i = 0; i < (int)COUNT_OF(sides->of); i++)
        sides->of[i] = i >= '0' && i <= '9' ? i - '0' : UNKNOWN;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        REQUIRE(x->rank >= 2, "%s is not a matrix", SHAPE_TEXT(x));
        for (int axis = 0; axis < 2; axis++) {
            int64_t *side = &sides->of[(int)kind->operands[3 * i + axis]];
            int64_t size = x->shape[x->rank - 2 + axis];
            REQUIRE(sizes_agree(*side, size), "%s needs %" PRId64 " %s in %s", kind->name, *side,
                    axis ? "columns" : "rows", SHAPE_TEXT(x));
            *side = size == UNKNOWN ? *side : size;
        }
    }
    _Static_assert(UNKNOWN < 0, "an unknown side is the smaller");
    sides->of['k'] = min_int(sides->of['m'], sides->of['n']);
    return NULL;
}

static Status linalg_infer(const Node *node, Value *out) {
    TRY(CHECK_CHOICE(node, "kind", kinds));
    const struct Kind *kind = &kinds[CHOICE(node, "kind", kinds)];
    REQUIRE(node->input_count == matrix_count(kind->operands) &&
                node->output_count == matrix_count(kind->results),
            "%s has the wrong number of operands or results", kind->name);
    TRY(check_operands(node, 0, node->input_count,
                       1 << RUSH_C128 | (kind->kernel == linalg_eig ? 0 : 1 << RUSH_F64)));
    Sides sides;
    TRY(read_sides(node, kind, &sides));
    Value batch = {0};
    for (size_t i = 0; i < node->input_count; i++)
        TRY(broadcast_with(&batch, node->inputs[i]->shape, node->inputs[i]->rank - 2));
    for (size_t i = 0; i < node->output_count; i++) {
        set_type(&out[i], node->inputs[0]->dtype, batch.shape, batch.rank);
        for (int axis = 0; axis < 2; axis++)
            out[i].shape[out[i].rank++] = sides.of[(int)kind->results[3 * i + axis]];
    }
    return NULL;
}

/* Column by column, which is how the kernels mostly walk them. False if memory ran out. */
static bool allocate(Arena *arena, const char *shapes, const Sides *sides, Matrix *matrices) {
    for (size_t i = 0; i < matrix_count(shapes); i++) {
        int64_t rows = sides->of[(int)shapes[3 * i]], columns = sides->of[(int)shapes[3 * i + 1]];
        matrices[i] = (Matrix){ARENA_NEW(arena, Complex, rows * columns), rows, columns, 1, rows};
        if (!matrices[i].data)
            return false;
    }
    return true;
}

static void load(Matrix m, const Tensor *x, int64_t start) {
    for (int64_t i = 0; i < m.rows * m.columns; i++)
        AT(m, i / m.columns, i % m.columns) = get_complex(x, start + i);
}

static void store(Matrix m, const Tensor *y, int64_t number) {
    for (int64_t i = 0, count = m.rows * m.columns; i < count; i++)
        put_complex(y, number * count + i, AT(m, i / m.columns, i % m.columns));
}

static Status linalg_reference(const Node *node, const Evaluation *e) {
    const struct Kind *kind = &kinds[CHOICE(node, "kind", kinds)];
    Sides sides;
    TRY(read_sides(node, kind, &sides));
    LinalgProblem p = {.option = kind->option};
    if (!allocate(e->arena, kind->operands, &sides, p.in) ||
        !allocate(e->arena, kind->results, &sides, p.out) ||
        !allocate(e->arena, kind->scratch, &sides, p.out + node->output_count))
        return out_of_memory();
    Cursor starts[COUNT_OF(p.in)];
    for (size_t i = 0; i < node->input_count; i++)
        starts[i] = matrix_cursor(e->in[i], e->out[0]);
    int64_t count = shape_elements(e->out[0]->shape, e->out[0]->rank - 2);
    for (int64_t number = 0; number < count; number++) {
        for (size_t i = 0; i < node->input_count; i++)
            load(p.in[i], e->in[i], cursor_next(&starts[i]));
        for (size_t i = 0; i < COUNT_OF(p.out) && p.out[i].data; i++)
            memset(p.out[i].data, 0, p.out[i].rows * p.out[i].columns * sizeof(Complex));
        TRY(kind->kernel(&p));
        for (size_t i = 0; i < node->output_count; i++)
            store(p.out[i], e->out[i], number);
    }
    return NULL;
}

const Op op_linalg = {
    .name = "linalg",
    .flags = OP_NO_QUANT,
    INPUTS(1, 3),
    OUTPUTS(1, 3),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}),
    .traits = TRAITS({TRAIT_CHOOSES_BASIS, .kinds = "svd eigh eig"}),
    .infer = linalg_infer,
    .reference = linalg_reference,
};
