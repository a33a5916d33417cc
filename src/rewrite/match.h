/* Matches the nodes that compute a value against a term, and names the values in it.
 *
 *     Value *x = NULL;
 *     if (matches(y, PRODUCT_OF(ANY(&x), UNARY("sigmoid", ANY(&x))))) ...
 *
 * A variable that is set, beforehand or earlier in the term, matches only its own value. A match
 * that fails sets none. A term lasts as long as the block that spells it. */
#pragma once

#include "ops/ops.h"

typedef struct Term {
    enum { TERM_VALUE, TERM_NUMBER, TERM_NODE, TERM_COMMUTING, TERM_EITHER, TERM_IGNORED } form;
    const Op *op;
    const char *kind;
    const struct Term *operands[3]; /* of a node, NULL stands for an input that is absent */
    double number;
    bool (*test)(const Value *value);
    Value **variable;
} Term;

#define TERM(...) (&(const Term){__VA_ARGS__})
#define ANY(name) TERM(.variable = (name))
#define ANY_THAT(holds, name) TERM(.test = (holds), .variable = (name))
#define CONSTANT(name) ANY_THAT(is_constant_value, name)
#define IGNORED TERM(.form = TERM_IGNORED) /* present or not */
/* A scalar constant that is this number, as nearly as its type can say. */
#define NUMBER(n) TERM(.form = TERM_NUMBER, .number = (n))
#define EITHER(a, b) TERM(.form = TERM_EITHER, .operands = {a, b})
/* The value that matches `term`: given a name; having to pass a test. */
#define NAMED(name, term) TERM(.variable = (name), .operands = {term})
#define WHERE(holds, term) TERM(.test = (holds), .operands = {term})

#define NODE(name, ...) KIND(name, NULL, __VA_ARGS__)
#define KIND(name, text, ...) TERM(TERM_NODE, &op_##name, text, .operands = {__VA_ARGS__})
#define UNARY(text, x) KIND(unary, text, x)
#define BINARY(text, a, b) KIND(binary, text, a, b)
/* These two take their operands in either order. */
#define SUM_OF(a, b) TERM(TERM_COMMUTING, &op_binary, "add", .operands = {a, b})
#define PRODUCT_OF(a, b) TERM(TERM_COMMUTING, &op_binary, "mul", .operands = {a, b})

bool matches(const Value *value, const Term *term);
/* For a result of this type. PyTorch does some of a 16-bit float's arithmetic in float32, so there
 * a node is seen through casts between the two, and a variable through one that widens. */
bool matches_in(Dtype dtype, const Value *value, const Term *term);

/* Whether it is a float constant that has elements, all of them finite. */
bool is_finite_constant(const Value *value);

static inline bool is_constant_value(const Value *value) {
    return value->data;
}

/* The producer, if it is an `op`; else NULL. */
static inline Node *produced_by(const Value *value, const Op *op) {
    return value && value->producer && value->producer->op == op ? value->producer : NULL;
}
