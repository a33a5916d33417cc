/* The parser behind number_parse. */
#include "import/sizes/numbers.h"

#include "import/archive/schema.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_NESTING = 64, MAX_NAME = 512 };
#define DIGITS "0123456789"
#define LARGEST "9223372036854775807"
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

typedef struct Parser {
    Builder *b;
    const char *at;
    Resolver resolve;
    void *user;
    int depth;
} Parser;

enum { LEVEL_NOT = 3, LEVEL_SIGN = 11 };

/* Longer spellings come before those that they start with. */
static const struct {
    const char *spelling, *kind;
    int level;
} infixes[] = {
    {"or ", "or", 1}, {"and ", "and", 2},      {"<<", "shift_left", 8}, {">>", "shift_right", 8},
    {"==", "eq", 4},  {"!=", "ne", 4},         {"<=", "le", 4},         {">=", "ge", 4},
    {"<", "lt", 4},   {">", "gt", 4},          {"|", "or", 5},          {"^", "xor", 6},
    {"&", "and", 7},  {"+", "add", 9},         {"-", "sub", 9},         {"**", "pow", 12},
    {"*", "mul", 10}, {"//", "div_floor", 10}, {"/", "div", 10},        {"%", "remainder", 10},
};

/* A function joins its arguments with `binary`, applies `unary` in float64, and gives `dtype`. */
static const struct {
    const char *name, *binary, *unary;
    Dtype dtype;
} functions[] = {
    {"Integer", NULL, NULL, RUSH_I64},
    {"Add", "add", NULL, 0},
    {"Mul", "mul", NULL, 0},
    {"FloorDiv", "div_floor", NULL, 0},
    {"CleanDiv", "div_floor", NULL, 0},
    {"Mod", "remainder", NULL, 0},
    {"PythonMod", "remainder", NULL, 0},
    {"Pow", "pow", NULL, 0},
    {"PowByNatural", "pow", NULL, 0},
    {"FloatPow", "pow", NULL, 0},
    {"Rational", "div", NULL, 0},
    {"IntTrueDiv", "div", NULL, 0},
    {"FloatTrueDiv", "div", NULL, 0},
    {"Identity", NULL, NULL, 0},
    {"ToFloat", NULL, NULL, RUSH_F64},
    {"TruncToInt", NULL, "trunc", RUSH_I64},
    {"RoundToInt", NULL, "round", RUSH_I64},
    {"FloorToInt", NULL, "floor", RUSH_I64},
    {"CeilToInt", NULL, "ceil", RUSH_I64},
    {"floor", NULL, "floor", RUSH_I64},
    {"ceiling", NULL, "ceil", RUSH_I64},
    {"OpaqueUnaryFn_sqrt", NULL, "sqrt", 0},
    {"Max", "max", NULL, 0},
    {"Min", "min", NULL, 0},
    {"max", "max", NULL, 0},
    {"min", "min", NULL, 0},
    {"torch.sym_max", "max", NULL, 0},
    {"torch.sym_min", "min", NULL, 0},
    {"torch.sym_float", NULL, NULL, RUSH_F64},
    {"float", NULL, NULL, RUSH_F64},
    {"int", NULL, NULL, RUSH_I64},
    {"abs", NULL, "abs", 0},
    {"round", NULL, "round", RUSH_I64},
    {"math.trunc", NULL, "trunc", RUSH_I64},
    {"math.floor", NULL, "floor", RUSH_I64},
    {"math.ceil", NULL, "ceil", RUSH_I64},
    {"math.sqrt", NULL, "sqrt", 0},
    {"math.log2", NULL, "log2", 0},
    {"torch._sym_sqrt", NULL, "sqrt", 0},
};

static const struct {
    const char *name;
    Dtype dtype;
    double value;
} constants[] = {
    {"True", RUSH_BOOL, 1},           {"False", RUSH_BOOL, 0}, {"inf", RUSH_F64, INFINITY},
    {"math.inf", RUSH_F64, INFINITY}, {"nan", RUSH_F64, NAN},
};

static bool accept(Parser *p, const char *spelling) {
    p->at += strspn(p->at, " ");
    if (!starts_with(p->at, spelling))
        return false;
    p->at += strlen(spelling);
    return true;
}

static Value *parse(Parser *p, int level);

static Value *parse_literal(Parser *p) {
    size_t length = strspn(p->at, DIGITS ".");
    if (p->at[length] == 'e')
        length += 1 + strspn(p->at + length + 1, "+-");
    length += strspn(p->at + length, DIGITS);
    /* As JSON, since strtod follows the locale. That lacks "1.", and integers beyond int64. */
    char text[MAX_NAME];
    size_t whole = strspn(p->at, DIGITS);
    bool is_bare = p->at[whole] == '.' && !strspn(p->at + whole + 1, DIGITS);
    bool is_long =
        whole == length && (whole > strlen(LARGEST) ||
                            (whole == strlen(LARGEST) && strncmp(p->at, LARGEST, whole) > 0));
    size_t rest = whole + is_bare;
    if (snprintf(text, sizeof text, "%.*s%s%.*s", (int)whole, p->at, is_bare || is_long ? ".0" : "",
                 (int)(length - rest), p->at + rest) >= MAX_NAME)
        return NULL;
    json_t *number;
    Status status = json_parse(text, strlen(text), &number, NULL);
    if (status)
        builder_fail(p->b, status);
    p->at += length;
    Value *value = NULL;
    if (json_is_integer(number))
        value = build_int(p->b, RUSH_I64, json_integer_value(number));
    else if (number)
        value = build_real(p->b, RUSH_F64, json_real_value(number));
    json_decref(number);
    return value;
}

/* After "Symbol(": its name, and assumptions that do not matter here. */
static Value *parse_symbol(Parser *p) {
    char name[MAX_NAME];
    if (!accept(p, "'"))
        return NULL;
    (void)snprintf(name, sizeof name, "%.*s", (int)strspn(p->at, WORD), p->at);
    p->at += strcspn(p->at, ")");
    return accept(p, ")") ? p->resolve(p->user, name) : NULL;
}

/* After "L": keys, indices and attributes, which become one name with dots between them. */
static Value *parse_path(Parser *p) {
    char name[MAX_NAME];
    size_t used = 0;
    for (;;) {
        const char *closing = accept(p, "['") ? "']" : accept(p, "[") ? "]" : "";
        if (!*closing && !accept(p, "."))
            return used ? p->resolve(p->user, name + 1) : NULL;
        size_t length = *closing == '\'' ? strcspn(p->at, "'") : strspn(p->at, WORD);
        if (used + length + 2 > sizeof name)
            return NULL;
        used += (size_t)snprintf(name + used, sizeof name - used, ".%.*s", (int)length, p->at);
        p->at += length;
        if (!accept(p, closing))
            return NULL;
        accept(p, "()");
    }
}

static Value *parse_call(Parser *p) {
    size_t length = strspn(p->at, WORD "."), i = 0;
    while (i < COUNT_OF(functions) &&
           !(strlen(functions[i].name) == length && starts_with(p->at, functions[i].name)))
        i++;
    p->at += length;
    if (i == COUNT_OF(functions) || !accept(p, "("))
        return NULL;
    Value *x = parse(p, 0);
    while (x && functions[i].binary && accept(p, ",")) {
        Value *y = parse(p, 0);
        x = y ? number_binary(p->b, functions[i].binary, x, y) : NULL;
    }
    if (!x || !accept(p, ")"))
        return NULL;
    if (functions[i].unary)
        x = number_unary(p->b, functions[i].unary, number_convert(p->b, x, RUSH_F64));
    return functions[i].dtype ? number_convert(p->b, x, functions[i].dtype) : x;
}

static Value *parse_operand(Parser *p) {
    Value *x;
    if (accept(p, "("))
        return (x = parse(p, 0)) && accept(p, ")") ? x : NULL;
    if (accept(p, "-"))
        return (x = parse(p, LEVEL_SIGN)) ? number_unary(p->b, "neg", x) : NULL;
    if (accept(p, "not "))
        return (x = parse(p, LEVEL_NOT))
                   ? number_unary(p->b, "not", number_convert(p->b, x, RUSH_BOOL))
                   : NULL;
    if (accept(p, "Float('")) { /* its precision follows */
        x = parse(p, 0);
        p->at += strcspn(p->at, ")");
        return x && accept(p, ")") ? x : NULL;
    }
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (accept(p, constants[i].name))
            return build_real(p->b, constants[i].dtype, constants[i].value);
    if (accept(p, "Symbol("))
        return parse_symbol(p);
    if (starts_with(p->at, "L[") && accept(p, "L"))
        return parse_path(p);
    return strspn(p->at, DIGITS) ? parse_literal(p) : parse_call(p);
}

/* An operand, and the operators after it that bind more tightly than `level`. */
static Value *parse(Parser *p, int level) {
    Value *x = ++p->depth <= MAX_NESTING ? parse_operand(p) : NULL;
    while (x) {
        size_t i = 0;
        p->at += strspn(p->at, " ");
        while (i < COUNT_OF(infixes) && !starts_with(p->at, infixes[i].spelling))
            i++;
        if (i == COUNT_OF(infixes) || infixes[i].level <= level)
            break;
        accept(p, infixes[i].spelling);
        Value *y = parse(p, infixes[i].level);
        x = y ? number_binary(p->b, infixes[i].kind, x, y) : NULL;
    }
    if (x && level == 0 && accept(p, "if ")) {
        Value *condition = parse(p, 0);
        Value *y = condition && accept(p, "else ") ? parse(p, 0) : NULL;
        condition = y ? number_convert(p->b, condition, RUSH_BOOL) : NULL;
        x = y ? build_where(p->b, condition, x, number_convert(p->b, y, x->dtype)) : NULL;
    }
    p->depth--;
    return x;
}

Value *number_parse(Builder *b, const char *text, Resolver resolve, void *user) {
    Parser p = {.b = b, .at = text, .resolve = resolve, .user = user};
    Value *value = parse(&p, 0);
    return *p.at || b->status ? NULL : value;
}
