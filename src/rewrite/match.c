#include "rewrite/match.h"

#include "ops/element.h"

#include <assert.h>
#include <float.h>
#include <math.h>

typedef struct Matcher {
    Dtype half; /* whose casts are seen through, or 0 */
    size_t count;
    Value **set[8]; /* the variables so far, to clear if a choice fails */
} Matcher;

static bool match(Matcher *m, const Value *value, const Term *term);

bool is_finite_constant(const Value *value) {
    int64_t count = value && value->data && dtype_is_float(value->dtype) ? ELEMENTS(value) : 0;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(value->dtype == RUSH_F32 ? ((const float *)value->data)[i]
                                               : load_real(value->data, value->dtype, i)))
            return false;
    return count > 0;
}

static bool is_number(const Value *value, double number) {
    if (!value->data || value->quant || value->rank > 0 || dtype_is_complex(value->dtype))
        return false;
    double stored = load_real(value->data, value->dtype, 0);
    /* Two ways to work out a constant may differ in a double's last bit. */
    number = dtype_is_float(value->dtype) ? round_real(value->dtype, number) : number;
    return stored == number || fabs(stored / number - 1) <= 2 * DBL_EPSILON;
}

/* What the value is a cast of, if that is between the two types that are seen through. */
static const Value *uncast(const Matcher *m, const Value *value) {
    const Node *cast = produced_by(value, &op_convert);
    Dtype from = cast ? cast->inputs[0]->dtype : 0, to = value->dtype;
    bool seen_through = (from == m->half && to == RUSH_F32) || (from == RUSH_F32 && to == m->half);
    return cast && seen_through ? cast->inputs[0] : NULL;
}

static bool undo(Matcher *m, size_t count) {
    while (m->count > count)
        *m->set[--m->count] = NULL;
    return false;
}

static bool match_operands(Matcher *m, const Node *node, const Term *term, bool swapped) {
    size_t before = m->count;
    for (size_t i = 0; i < node->input_count && i < COUNT_OF(term->operands); i++)
        if (!match(m, node->inputs[swapped ? 1 - i : i], term->operands[i]))
            return undo(m, before);
    return true;
}

static bool match_node(Matcher *m, const Node *node, const Term *term) {
    return node && (!term->kind || node_is_kind(node, term->op, term->kind)) &&
           (match_operands(m, node, term, false) ||
            (term->form == TERM_COMMUTING && match_operands(m, node, term, true)));
}

static bool match_value(Matcher *m, const Value *value, const Term *term) {
    size_t before = m->count;
    if ((term->operands[0] && !match(m, value, term->operands[0])) ||
        (term->test && !term->test(value)))
        return undo(m, before);
    if (!term->variable || *term->variable)
        return !term->variable || *term->variable == value || undo(m, before);
    assert(m->count < COUNT_OF(m->set));
    m->set[m->count++] = term->variable;
    *term->variable = (Value *)value;
    return true;
}

static bool match(Matcher *m, const Value *value, const Term *term) {
    if (!term || !value)
        return term ? term->form == TERM_IGNORED : !value;
    bool is_leaf = term->form == TERM_VALUE && !term->operands[0];
    while (term->form != TERM_EITHER && uncast(m, value) && !(is_leaf && value->dtype == m->half))
        value = uncast(m, value);
    switch (term->form) {
    case TERM_VALUE:
        return match_value(m, value, term);
    case TERM_NUMBER:
        return is_number(value, term->number);
    case TERM_EITHER:
        return match(m, value, term->operands[0]) || match(m, value, term->operands[1]);
    default:
        return term->form == TERM_IGNORED || match_node(m, produced_by(value, term->op), term);
    }
}

bool matches_in(Dtype dtype, const Value *value, const Term *term) {
    return match(&(Matcher){.half = dtype_is_half(dtype) ? dtype : 0}, value, term);
}

bool matches(const Value *value, const Term *term) {
    return match(&(Matcher){0}, value, term);
}
