#include "import/scope/sharing.h"

#include "import/graph/converter.h"
#include "import/scope/symbols.h"
#include "import/sizes/numbers.h"

enum { MAX_CHAIN = 256 };

typedef struct Sharing {
    Binding *source;
    Value *seen;   /* the source's value when the two were last brought in step */
    int depth;     /* of the chain of ties that ends with this one */
    bool is_known; /* if not, nothing below is set */
    bool is_usual; /* the archive does not show that the example's call made a copy */
    bool reshapes; /* as against asking for the same shape at `wanted` strides */
    Size strides[MAX_RANK], wanted[MAX_RANK];
    Value *condition; /* built when it is first needed */
} Sharing;

static const char unknown_message[] =
    "it uses a tensor that may share memory with one that was written to, and the archive does not "
    "say how; clone() one of the two";

/* ---- The condition ---- */

static bool is_constant(const Value *condition, bool truth) {
    return condition->data && *(const uint8_t *)condition->data == truth;
}

/* As number_binary, but one constant is enough to fold it. */
static Value *logic(Builder *b, const char *kind, Value *x, Value *y) {
    bool decisive = strcmp(kind, "or") == 0;
    if (is_constant(x, decisive) || is_constant(y, !decisive))
        return x;
    return x->data || y->data ? y : build_binary(b, kind, x, y);
}

static Value *equal(Builder *b, Size x, Size y) {
    if (x.value && x.value == y.value)
        return build_int(b, RUSH_BOOL, true);
    return number_binary(b, "eq", size_value(b, x), size_value(b, y));
}

Value *strides_agree(Builder *b, Value *x, const Size *strides, const Size *others) {
    Value *all = build_int(b, RUSH_BOOL, true);
    for (int axis = 0; axis < x->rank; axis++)
        all = logic(b, "and", all,
                    logic(b, "or", equal(b, size_of(b, x, axis), SIZE(1)),
                          equal(b, strides[axis], others[axis])));
    return all;
}

/* True if some of the last axes of `x` hold `count` elements. */
static Value *is_boundary(Builder *b, Value *x, Size count) {
    Size inner = SIZE(1);
    Value *found = equal(b, count, inner);
    for (int axis = x->rank - 1; axis > 0; axis--) {
        inner = size_binary(b, "mul", inner, size_of(b, x, axis));
        found = logic(b, "or", found, equal(b, count, inner));
    }
    return found;
}

/* A reshape is a view if the source's elements are evenly spaced within each of the new axes. */
static Value *can_be_viewed(Builder *b, const Sharing *tie, Value *result) {
    Value *all = build_int(b, RUSH_BOOL, true);
    Size inner = SIZE(1), next = SIZE(0); /* the stride that would go on evenly */
    for (int axis = tie->seen->rank - 1; axis >= 0; axis--) {
        Size size = size_of(b, tie->seen, axis);
        Value *single = equal(b, size, SIZE(1));
        Value *even = logic(b, "or", single, equal(b, tie->strides[axis], next));
        all = logic(b, "and", all, logic(b, "or", even, is_boundary(b, result, inner)));
        Size beyond = size_binary(b, "mul", tie->strides[axis], size);
        if (size.value)
            next.value = build(b, &op_select,
                               IN(single, size_value(b, next), size_value(b, beyond)), NO_ATTRS);
        else if (size.n != 1)
            next = beyond;
        inner = size_binary(b, "mul", inner, size);
    }
    return all;
}

static Value *is_shared(Builder *b, const Memory *memory) {
    Sharing *tie = memory->sharing;
    if (tie->condition)
        return tie->condition;
    Value *built = tie->reshapes ? can_be_viewed(b, tie, memory->value)
                                 : strides_agree(b, tie->seen, tie->strides, tie->wanted);
    return b->status ? built : (tie->condition = built);
}

/* `own`, or in a call where the two are one memory, `other` in its shape. */
static Value *merged(Builder *b, Value *shared, Value *other, Value *own) {
    if (is_constant(shared, false))
        return own;
    return build(b, &op_select, IN(shared, build_reshape_as(b, other, own), own), NO_ATTRS);
}

/* ---- Ties ---- */

static Binding *bind_tied(Builder *b, Sharing tie, Value *result, const json_t *to) {
    const Sharing *earlier = tie.source->memory->sharing;
    tie.depth = earlier ? earlier->depth + 1 : 1;
    tie.seen = binding_read(b, tie.source);
    if (tie.depth > MAX_CHAIN)
        builder_fail(b, fail(RUSH_UNSUPPORTED, "over %d copies in a row may be views", MAX_CHAIN));
    Binding *binding = binding_new(b, result, to);
    if (binding && !(binding->memory->sharing = arena_copy(b->arena, &tie, sizeof tie)))
        builder_fail(b, out_of_memory());
    return binding;
}

Binding *sharing_bind_unknown(Builder *b, Binding *source, Value *result, const json_t *to) {
    return bind_tied(b, (Sharing){.source = source}, result, to);
}

/* True if `key` is among the fields of each size and stride, or else `as_int` is. */
static bool all_have(const json_t *meta, const char *key) {
    size_t rank = json_array_size(GET(meta, "sizes"));
    for (size_t i = 0; i < 2 * rank; i++) {
        const json_t *size = json_array_get(GET(meta, i < rank ? "sizes" : "strides"), i % rank);
        if (!GET(size, "as_int") && !(key && json_is_object(GET(size, "as_expr", key))))
            return false;
    }
    return true;
}

static bool same_field(const json_t *a, const json_t *b, const char *key) {
    return json_equal(GET(a, key), GET(b, key));
}

Binding *sharing_bind(Scope *scope, Binding *source, const json_t *from, Value *result,
                      const json_t *to, bool if_dense) {
    Builder *b = scope->b;
    source->memory->strides_matter = true;
    /* A size that depends on the data had no value at export. */
    bool has_example = all_have(from, "hint") && all_have(to, "hint");
    if (has_example ? meta_same_order(from, to)
                    : same_field(from, to, "sizes") && same_field(from, to, "strides"))
        return binding_alias(b, source, result);
    if (has_example && all_have(from, NULL))
        return binding_new(b, result, to);
    Value *x = binding_read(b, source);
    Sharing tie = {
        .source = source, .is_usual = !has_example, .reshapes = result != x && !if_dense};
    if (if_dense)
        strides_of(b, x, tie.wanted);
    tie.is_known = symbolic_strides(scope, from, x->rank, tie.strides) &&
                   (tie.reshapes || if_dense || symbolic_strides(scope, to, x->rank, tie.wanted));
    return bind_tied(b, tie, result, to);
}

void sharing_pull(Builder *b, Memory *memory) {
    Sharing *tie = memory->sharing;
    if (memory->is_lost)
        builder_fail(b, fail(RUSH_UNSUPPORTED, unknown_message));
    Value *now = tie ? binding_read(b, tie->source) : NULL;
    if (!tie || now == tie->seen || b->status)
        return;
    Value *value = tie->is_known ? merged(b, is_shared(b, memory), now, memory->value)
                                 : builder_fail(b, fail(RUSH_UNSUPPORTED, unknown_message));
    if (b->status)
        return;
    memory->value = value;
    tie->seen = now;
}

static void lose_sources(Builder *b, Memory *memory) {
    for (const Sharing *tie = memory->sharing; tie; tie = tie->source->memory->sharing) {
        tie->source->memory->is_lost = true;
        if (tie->source->memory->outside)
            builder_fail(b, fail(RUSH_UNSUPPORTED,
                                 "it writes to a tensor that may share memory with an input or a "
                                 "weight, and the archive does not say how; clone() it first"));
    }
    memory->sharing = NULL;
}

void sharing_push(Builder *b, Memory *memory) {
    Value *reaches = memory->sharing ? build_int(b, RUSH_BOOL, true) : NULL;
    for (Sharing *tie; (tie = memory->sharing) && !b->status; memory = tie->source->memory) {
        if (!tie->is_known) {
            lose_sources(b, memory);
            return;
        }
        Value *shared = is_shared(b, memory);
        const Memory *source = tie->source->memory;
        reaches = logic(b, "and", reaches, shared);
        /* Every call would pay if an input became a written one, or a weight became state. */
        if (source->outside && !source->written && !tie->is_usual && !reaches->data) {
            number_check(b, number_unary(b, "not", reaches),
                         "at these sizes PyTorch's reshape or contiguous makes no copy, so this "
                         "would write to an input or a weight; clone() the tensor first");
            return;
        }
        if (is_constant(reaches, false))
            return;
        binding_store(b, tie->source, merged(b, shared, memory->value, tie->seen));
        tie->seen = binding_read(b, tie->source);
    }
}
