#include "backends/cpu/lower/elementwise/formula.h"

#include "backends/cpu/lower/epilogue.h"
#include "ops/element.h"

/* The next type that holds every value of this one; 0 if there is none. */
static Dtype wider(Dtype dtype) {
    if (dtype_is_float(dtype))
        return dtype_is_half(dtype) ? RUSH_F32 : dtype == RUSH_F32 ? RUSH_F64 : 0;
    return dtype == RUSH_I64 ? 0 : dtype == RUSH_I32 ? RUSH_I64 : RUSH_I32;
}

/* Widens the formula's type until it has a kernel, or is the widest. */
static void formula_add(RowFormula *formula, Isa isa, const char *kind, size_t first, size_t end) {
    const NamedRow *row;
    while (!(row = row_find(isa, formula->dtype, kind)) && wider(formula->dtype))
        formula->dtype = wider(formula->dtype);
    Operation operation = {.on_integers = formula->dtype == RUSH_I64};
    if (row)
        operation.row = *row;
    else if (first == end)
        operation.unary = unary_function(kind);
    else
        operation.binary = combiner_named(kind);
    formula->rows[formula->count].operation = operation;
    formula->rows[formula->count].first = first;
    formula->rows[formula->count++].end = end;
}

static bool rounds_integers(const Node *node, Isa isa) {
    return node->op == &op_unary && !dtype_is_float(operand_dtype(node)) &&
           !row_find(isa, RUSH_I64, rush_attr_text(node, "kind"));
}

/* Unless the operand is known to be too small to pay for the fitting. */
static bool wants_curve(const Node *node, const RowFormula *formula) {
    enum { FEWEST_ELEMENTS = 64 };
    const Operation *o = &formula->rows[0].operation;
    int64_t elements = ELEMENTS(node->outputs[0]);
    bool of_one = o->unary || (o->binary && !o->on_integers && is_one_number(node->inputs[0]));
    return of_one && operand_dtype(node) != RUSH_F64 &&
           (elements == UNKNOWN || elements >= FEWEST_ELEMENTS);
}

static bool fit_curve(Loader *loader, const Node *node, RowFormula *formula) {
    Operation *o = &formula->rows[0].operation;
    CurveSource source = {.unary = o->unary};
    if (o->binary)
        source = (CurveSource){.binary = o->binary->real,
                               .first = load_real(node->inputs[0]->data, operand_dtype(node), 0)};
    *o = (Operation){.curve = curve_fit(loader->arena, source), .of_second = o->binary};
    formula->dtype = RUSH_F32;
    return o->curve;
}

Status prepare_formula(Loader *loader, const Node *node, const void **prepared) {
    Isa isa = loader->processor.isa;
    RowFormula formula = {.dtype = operand_dtype(node)};
    if (node->op == &op_select) {
        formula_add(&formula, isa, "select", 1, 3);
    } else if (node->op == &op_clamp && node->inputs[1] && node->inputs[2] &&
               clamp_bounds(node, &(float){0}, &(float){0})) {
        formula_add(&formula, isa, "between", 1, 3);
    } else if (node->op == &op_clamp) {
        if (node->inputs[1])
            formula_add(&formula, isa, "max", 1, 2);
        if (node->inputs[2])
            formula_add(&formula, isa, "min", 2, 3);
    } else if (node->op != &op_convert && !rounds_integers(node, isa)) {
        formula_add(&formula, isa, rush_attr_text(node, "kind"), 1, node->input_count);
    }
    if (wants_curve(node, &formula) && !fit_curve(loader, node, &formula))
        return out_of_memory();
    *prepared = arena_copy(loader->arena, &formula, sizeof formula);
    return *prepared ? NULL : out_of_memory();
}

/* ---- Integer divisors ---- */

bool has_unknown_divisor(const Node *node) {
    if (node->op != &op_binary || dtype_is_float(operand_dtype(node)) ||
        !combiner_named(rush_attr_text(node, "kind"))->divides)
        return false;
    const Value *divisor = node->inputs[1];
    return !is_one_number(divisor) || load_int(divisor->data, divisor->dtype, 0) == 0;
}

typedef struct Divisors {
    Ref at;
    int64_t count;
    size_t size;
} Divisors;

/* A constant `size` makes the memcpy one load. */
static inline bool has_zero(const char *integers, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, integers + (size_t)i * size, size);
        if (!bits)
            return true;
    }
    return false;
}

static Status check_divisors(const void *args, const Worker *w) {
    const Divisors *d = args;
    const char *integers = ref_data(w, d->at);
    bool found = d->size == 1   ? memchr(integers, 0, (size_t)d->count) != NULL
                 : d->size == 2 ? has_zero(integers, d->count, 2)
                 : d->size == 4 ? has_zero(integers, d->count, 4)
                                : has_zero(integers, d->count, 8);
    REQUIRE(!found, "integer division by zero");
    return NULL;
}

void plan_divisor_check(Planner *p, const Value *divisor) {
    Divisors d = {plan_input(p, divisor, ROW_MAJOR).at, ELEMENTS(divisor),
                  rush_dtype_size(divisor->dtype)};
    plan_step(p, (Step){.name = "check divisors", .check = check_divisors}, &d, sizeof d);
}
