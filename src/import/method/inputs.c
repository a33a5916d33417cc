#include "import/method/inputs.h"

#include "import/formulas/float8.h"
#include "import/method/guards.h"
#include "import/scope/symbols.h"
#include "import/sizes/numbers.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MAX_NAME = 64, WHOLE = -1 };

/* A dynamic size of an input, or with the axis WHOLE, an input that is a Python integer. */
typedef struct Extent {
    UserInput *input;
    int axis;
    const char *expression;
} Extent;

typedef struct Symbol {
    const char *name;
    Value *value;
    const Extent *source;
} Symbol;

typedef struct Solver {
    Scope *scope;
    Builder *b;
    const json_t *model;
    const char *const *pins;
    size_t extent_count, symbol_count;
    Extent *extents;
    Symbol *symbols;
    /* Of the last expression: a symbol with no value and what stood in for it, and one with. */
    char unknown[MAX_NAME];
    Value *trial;
    const Extent *source;
} Solver;

/* ---- Symbols ---- */

static Value *resolve_symbol(void *user, const char *name) {
    Solver *s = user;
    for (size_t i = 0; i < s->symbol_count; i++) {
        if (strcmp(s->symbols[i].name, name) == 0) {
            s->source = s->symbols[i].source;
            return s->symbols[i].value;
        }
    }
    if (!*s->unknown)
        (void)snprintf(s->unknown, sizeof s->unknown, "%s", name);
    return strcmp(s->unknown, name) == 0 ? s->trial : NULL;
}

/* An extent from the symbols so far, with `trial` for one that has no value. May give NULL. */
static Value *evaluate(Solver *s, const Extent *extent, Value *trial) {
    s->unknown[0] = '\0';
    s->trial = trial;
    s->source = NULL;
    return number_parse(s->b, extent->expression, resolve_symbol, s);
}

/* UNKNOWN unless the result is a constant. */
static int64_t evaluate_at(Solver *s, const Extent *extent, int64_t trial) {
    Value *value = evaluate(s, extent, build_int(s->b, RUSH_I64, trial));
    return value && value->data ? size_from(s->b, value).n : UNKNOWN;
}

/* A derived Dim is `factor * symbol + offset`, of a symbol that has no value yet. */
typedef struct Derivation {
    int64_t factor, offset;
} Derivation;

static bool as_line(Solver *s, const Extent *extent, Derivation *line) {
    /* Two large and unrelated trials, so that rounding and powers show. */
    enum { FIRST = 1000, SECOND = 4099 };
    int64_t at_first = evaluate_at(s, extent, FIRST), at_second = evaluate_at(s, extent, SECOND);
    if (at_first < 0 || at_second <= at_first || at_second > MAX_ELEMENTS)
        return false;
    line->factor = (at_second - at_first) / (SECOND - FIRST);
    line->offset = at_first - line->factor * FIRST;
    return at_second == line->factor * SECOND + line->offset;
}

static Value *actual_size(Solver *s, const Extent *extent) {
    const UserInput *input = extent->input;
    if (extent->axis == WHOLE)
        return input->value;
    int64_t fixed = input->info.min_shape[extent->axis];
    if (fixed == input->info.max_shape[extent->axis])
        return build_int(s->b, RUSH_I64, fixed);
    return input->value ? build_size(s->b, input->value, extent->axis) : NULL;
}

/* Gives a value to each symbol that follows from a size that is at hand. */
static void solve(Solver *s) {
    for (int derived = 0; derived < 2; derived++) {
        for (size_t i = 0; i < s->extent_count; i++) {
            const Extent *extent = &s->extents[i];
            Derivation line;
            if (starts_with(extent->expression, "Symbol(") == derived || !as_line(s, extent, &line))
                continue;
            Value *value = actual_size(s, extent);
            if (value && derived) {
                Size shifted = size_sub(s->b, size_from(s->b, value), SIZE(line.offset));
                value = size_value(s->b, size_div(s->b, shifted, SIZE(line.factor)));
            }
            Symbol symbol = {builder_format(s->b, "%s", s->unknown), value, extent};
            if (value)
                BUILDER_PUSH(s->b, s->symbols, s->symbol_count, symbol);
        }
    }
}

/* ---- Ranges and pins ---- */

typedef struct SizeRange {
    int64_t min, max;
} SizeRange;

/* Before any symbol has a value. */
static SizeRange range_of(Solver *s, const Extent *extent) {
    SizeRange range = {extent->axis == WHOLE ? INT64_MIN : 0, INT64_MAX};
    Derivation line;
    if (!as_line(s, extent, &line))
        return range;
    const json_t *min = GET(s->model, "range_constraints", s->unknown, "min_val");
    const json_t *max = GET(s->model, "range_constraints", s->unknown, "max_val");
    /* Export records a minimum of 2 for a size that was given none, and PyTorch admits 0 and 1. */
    bool is_size = extent->axis != WHOLE || extent->input->is_size;
    int64_t low = is_size && json_integer_value(min) == 2 ? 0 : json_integer_value(min), bound;
    if (json_is_integer(min) && !__builtin_mul_overflow(low, line.factor, &bound) &&
        !__builtin_add_overflow(bound, line.offset, &bound) && bound > range.min)
        range.min = bound;
    if (json_is_integer(max) &&
        !__builtin_mul_overflow(json_integer_value(max), line.factor, &bound) &&
        !__builtin_add_overflow(bound, line.offset, &bound) && bound < MAX_ELEMENTS)
        range.max = bound > range.min ? bound : range.min;
    return range;
}

static const char *describe(Solver *s, const Extent *extent) {
    const char *name = extent->input->leaf.name;
    return extent->axis == WHOLE
               ? builder_format(s->b, "input '%s'", name)
               : builder_format(s->b, "axis %d of input '%s'", extent->axis, name);
}

static const char *describe_range(Solver *s, SizeRange range) {
    if (range.min == range.max)
        return builder_format(s->b, "%" PRId64, range.min);
    if (range.max == INT64_MAX)
        return builder_format(s->b, "at least %" PRId64, range.min);
    return builder_format(s->b, "from %" PRId64 " to %" PRId64, range.min, range.max);
}

/* Narrows an axis to one size, which must be in its range. */
static void pin_axis(Solver *s, const Extent *extent, int64_t size) {
    TensorInfo *info = &extent->input->info;
    SizeRange range = {info->min_shape[extent->axis], info->max_shape[extent->axis]};
    if (size < range.min || size > range.max)
        builder_fail(s->b, fail(RUSH_INVALID_ARGUMENT,
                                "--shape makes %s %" PRId64 ", but it was exported to be %s",
                                describe(s, extent), size, describe_range(s, range)));
    info->min_shape[extent->axis] = info->max_shape[extent->axis] = size;
}

const char *pinned_shape(const char *option, const char *name) {
    const char *equals = strrchr(option, '=');
    bool named = equals && (size_t)(equals - option) == strlen(name) && starts_with(option, name);
    return named ? equals + 1 : NULL;
}

static void pin_input(Solver *s, UserInput *input, const char *option) {
    const char *text = pinned_shape(option, input->leaf.name);
    int64_t shape[MAX_RANK];
    int rank = 0;
    if (!text)
        return;
    while (rank < MAX_RANK && isdigit((unsigned char)*text)) {
        char *end;
        shape[rank++] = strtoll(text, &end, 10);
        text = *end == 'x' && end[1] ? end + 1 : end;
    }
    if (*text || rank != input->info.rank)
        builder_fail(s->b, fail(RUSH_INVALID_ARGUMENT,
                                "--shape %s: input '%s' needs %d sizes with an x between them",
                                option, input->leaf.name, input->info.rank));
    for (int axis = 0; axis < rank && !s->b->status; axis++)
        pin_axis(s, &(Extent){.input = input, .axis = axis}, shape[axis]);
}

static void add_extent(Solver *s, UserInput *input, int axis, const json_t *size) {
    Extent extent = {input, axis, size_expression(size)};
    SizeRange range = range_of(s, &extent);
    if (axis != WHOLE) {
        input->info.min_shape[axis] = range.min;
        input->info.max_shape[axis] = range.max;
    }
    BUILDER_PUSH(s->b, s->extents, s->extent_count, extent);
}

static void declare_input(Solver *s, UserInput *input) {
    const json_t *meta = scope_meta(s->scope, input->item.name);
    Value type = {.dtype = input->item.dtype};
    Status status = input->item.kind == ITEM_TENSOR ? meta_type(meta, &type) : NULL;
    status = status ? status : float8_check_public(meta);
    if (status) {
        input->binding = binding_unreadable(s->b, status);
        type.rank = 0;
    }
    input->info = (TensorInfo){.size = sizeof(TensorInfo),
                               .name = input->leaf.name,
                               .dtype = type.dtype,
                               .rank = type.rank};
    for (int axis = 0; axis < type.rank; axis++) {
        input->info.min_shape[axis] = input->info.max_shape[axis] = type.shape[axis];
        if (type.shape[axis] == UNKNOWN)
            add_extent(s, input, axis, meta_size(meta, axis));
    }
    if (input->item.dtype == RUSH_I64)
        add_extent(s, input, WHOLE, GET(s->scope->graph, "sym_int_values", input->item.name));
    for (const char *const *option = s->pins; option && *option; option++)
        pin_input(s, input, *option);
}

static void bind_input(Solver *s, UserInput *input) {
    int64_t shape[MAX_RANK];
    const TensorInfo *info = &input->info;
    for (int axis = 0; axis < info->rank; axis++)
        shape[axis] =
            info->min_shape[axis] == info->max_shape[axis] ? info->min_shape[axis] : UNKNOWN;
    input->value = build_input(s->b, info->dtype, shape, info->rank);
    if (!input->binding)
        input->binding = binding_new(s->b, input->value, scope_meta(s->scope, input->item.name));
    if (input->binding && input->binding->memory)
        input->binding->memory->outside = true;
    scope_bind(s->scope, input->item.name, input->binding);
}

/* ---- Conditions ---- */

/* The runtime checks the range of a tensor's axis, but not that of a number. */
static void check_number(Solver *s, const Extent *extent) {
    SizeRange range = range_of(s, extent);
    Value *number = extent->input->value;
    Value *above = number_binary(s->b, "ge", number, build_int(s->b, RUSH_I64, range.min));
    Value *below = number_binary(s->b, "le", number, build_int(s->b, RUSH_I64, range.max));
    number_check(
        s->b, number_binary(s->b, "and", above, below),
        builder_format(s->b, "%s must be %s", describe(s, extent), describe_range(s, range)));
}

static void group_sizes(const Solver *s, const Extent *extent, const Extent *source) {
    ptrdiff_t group = 1 + (source - s->extents);
    if (extent->axis != WHOLE && source->axis != WHOLE && group <= UINT8_MAX &&
        starts_with(source->expression, "Symbol("))
        extent->input->value->size_groups[extent->axis] =
            source->input->value->size_groups[source->axis] = (uint8_t)group;
}

/* That an extent agrees with the others that share its symbols. */
static void check_extent(Solver *s, const Extent *extent) {
    Value *expected = evaluate(s, extent, NULL);
    bool plain = starts_with(extent->expression, "Symbol(");
    if (!expected || !s->source || (plain && s->source == extent))
        return;
    if ((extent->axis == WHOLE) !=
        (s->source->axis == WHOLE)) /* an integer that is an input's size */
        (extent->axis == WHOLE ? extent : s->source)->input->is_size = true;
    const char *self = describe(s, extent), *other = describe(s, s->source), *message;
    Solver fresh = {.b = s->b};
    Derivation line;
    if (plain)
        group_sizes(s, extent, s->source);
    if (plain)
        message = builder_format(s->b, "%s must equal %s", self, other);
    else if (!as_line(&fresh, extent, &line))
        message = builder_format(s->b, "%s must follow from %s as it did at export", self, other);
    else if (s->source == extent || !starts_with(s->source->expression, "Symbol("))
        message = builder_format(s->b, "%s must be %" PRId64 "*n%+" PRId64 ", with the n of %s",
                                 self, line.factor, line.offset, other);
    else
        message = builder_format(s->b, "%s must be %" PRId64 "*n%+" PRId64 ", where n is %s", self,
                                 line.factor, line.offset, other);
    number_check(s->b, number_binary(s->b, "eq", actual_size(s, extent), expected), message);
}

void inputs_bind(Scope *scope, const json_t *model, const char *const *pins, UserInput *inputs,
                 size_t count) {
    Solver s = {.scope = scope, .b = scope->b, .model = model, .pins = pins};
    for (size_t i = 0; i < count; i++)
        declare_input(&s, &inputs[i]);

    /* A pinned size pins those that share its symbol. */
    solve(&s);
    for (size_t i = 0; i < s.extent_count; i++) {
        const Extent *extent = &s.extents[i];
        Value *size = evaluate(&s, extent, NULL);
        if (size && extent->axis != WHOLE && !actual_size(&s, extent))
            pin_axis(&s, extent, size_from(s.b, size).n);
    }

    for (size_t i = 0; i < count; i++)
        bind_input(&s, &inputs[i]);
    solve(&s);
    for (size_t i = 0; i < s.symbol_count; i++)
        symbol_bind(scope, s.symbols[i].name, s.symbols[i].value);
    for (size_t i = 0; i < s.extent_count; i++)
        check_extent(&s, &s.extents[i]);
    guards_check(scope, model, inputs, count);
    Solver unsolved = {.b = s.b, .model = model};
    for (size_t i = 0; i < s.extent_count; i++)
        if (s.extents[i].axis == WHOLE)
            check_number(&unsolved, &s.extents[i]);
}
