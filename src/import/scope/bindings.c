#include "import/scope/bindings.h"

#include "import/formulas/allocate.h"
#include "import/scope/views.h"
#include "import/sizes/numbers.h"

enum { MAX_CHAIN = 256 };

static const char unknown_message[] =
    "it uses a tensor that may share memory with one that was written to, and the archive does not "
    "say how; clone() one of the two";

Binding *binding_new(Builder *b, Value *value, const json_t *meta) {
    TensorMemory *memory =
        builder_copy(b, &(TensorMemory){.value = value, .meta = meta}, sizeof(TensorMemory));
    return memory ? binding_alias(b, &(Binding){.memory = memory}, value) : NULL;
}

Binding *binding_unreadable(Builder *b, Status reason) {
    const char *message = rush_status_message(reason);
    Binding binding = {.problem = builder_copy(b, message, strlen(message) + 1)};
    rush_status_free(reason);
    return binding.problem ? builder_copy(b, &binding, sizeof binding) : NULL;
}

bool binding_has_view(const Binding *binding, const Value *view) {
    while (view && view != binding->memory->value)
        view = viewed(view);
    return view != NULL;
}

Binding *binding_alias(Builder *b, const Binding *binding, Value *view) {
    Binding alias = {.memory = binding->memory, .base = binding->memory->value, .view = view};
    return builder_copy(b, &alias, sizeof alias);
}

Binding *binding_tied(Builder *b, Tie tie, Value *result, const json_t *to) {
    const Tie *earlier = tie.source->memory->tie;
    tie.depth = earlier ? earlier->depth + 1 : 1;
    tie.seen = binding_read(b, tie.source);
    if (tie.depth > MAX_CHAIN)
        builder_fail(b, fail(RUSH_UNSUPPORTED, "over %d copies in a row may be views", MAX_CHAIN));
    Binding *binding = binding_new(b, result, to);
    if (binding)
        binding->memory->tie = builder_copy(b, &tie, sizeof tie);
    return binding;
}

/* ---- Whether two tied memories are one ---- */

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
        inner = size_mul(b, inner, size_of(b, x, axis));
        found = logic(b, "or", found, equal(b, count, inner));
    }
    return found;
}

/* A reshape is a view if the source's elements are evenly spaced within each of the new axes. */
static Value *can_be_viewed(Builder *b, const Tie *tie, Value *result) {
    Value *all = build_int(b, RUSH_BOOL, true);
    Size inner = SIZE(1), next = SIZE(0); /* the stride that would go on evenly */
    for (int axis = tie->seen->rank - 1; axis >= 0; axis--) {
        Size size = size_of(b, tie->seen, axis);
        Value *single = equal(b, size, SIZE(1));
        Value *even = logic(b, "or", single, equal(b, tie->strides[axis], next));
        all = logic(b, "and", all, logic(b, "or", even, is_boundary(b, result, inner)));
        Size beyond = size_mul(b, tie->strides[axis], size);
        if (size.value)
            next.value = build(b, &op_select,
                               IN(single, size_value(b, next), size_value(b, beyond)), NO_ATTRS);
        else if (size.n != 1)
            next = beyond;
        inner = size_mul(b, inner, size);
    }
    return all;
}

static Value *is_shared(Builder *b, const TensorMemory *memory) {
    Tie *tie = memory->tie;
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
    return build_where(b, shared, build_reshape_as(b, other, own), own);
}

/* ---- Reading and writing ---- */

/* Before a memory is read: takes what has been written to its source. */
static void pull(Builder *b, TensorMemory *memory) {
    Tie *tie = memory->tie;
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

Value *binding_read(Builder *b, Binding *binding) {
    if (binding && !b->status)
        pull(b, binding->memory);
    if (!binding || b->status)
        return &b->placeholder;
    if (binding->base == binding->memory->value)
        return binding->view;
    Value *view = repeat_views(b, binding->base, binding->view, binding->memory->value);
    if (!b->status) {
        binding->base = binding->memory->value;
        binding->view = view;
    }
    return view;
}

bool types_agree(const Value *a, const Value *b) {
    bool same = a->dtype == b->dtype && a->rank == b->rank;
    for (int i = 0; same && i < a->rank; i++)
        same = a->shape[i] == b->shape[i] || a->shape[i] == UNKNOWN || b->shape[i] == UNKNOWN;
    return same;
}

/* Writes to this memory alone, and not to those that it is tied to. */
static void store(Builder *b, Binding *binding, Value *value) {
    const Value *view = binding_read(b, binding);
    if (!b->status && !types_agree(view, value))
        builder_fail(b, fail(RUSH_UNSUPPORTED, "it writes %s %s over a tensor that is %s %s",
                             rush_dtype_name(value->dtype), SHAPE_TEXT(value),
                             rush_dtype_name(view->dtype), SHAPE_TEXT(view)));
    if (b->status || value == view)
        return;
    value = write_back(b, binding->base, view, value);
    if (b->status)
        return;
    for (int i = 0; i < value->rank; i++)
        if (value->shape[i] == UNKNOWN)
            value->shape[i] = binding->base->shape[i];
    binding->memory->value = value;
    binding->memory->written = true;
}

static void lose_sources(Builder *b, TensorMemory *memory) {
    for (const Tie *tie = memory->tie; tie; tie = tie->source->memory->tie) {
        tie->source->memory->is_lost = true;
        if (tie->source->memory->outside)
            builder_fail(b, fail(RUSH_UNSUPPORTED,
                                 "it writes to a tensor that may share memory with an input or a "
                                 "weight, and the archive does not say how; clone() it first"));
    }
    memory->tie = NULL;
}

/* After a memory is written: passes that on to its source. */
static void push(Builder *b, TensorMemory *memory) {
    Value *reaches = memory->tie ? build_int(b, RUSH_BOOL, true) : NULL;
    for (Tie *tie; (tie = memory->tie) && !b->status; memory = tie->source->memory) {
        if (!tie->is_known) {
            lose_sources(b, memory);
            return;
        }
        Value *shared = is_shared(b, memory);
        const TensorMemory *source = tie->source->memory;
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
        store(b, tie->source, merged(b, shared, memory->value, tie->seen));
        tie->seen = binding_read(b, tie->source);
    }
}

void binding_write(Builder *b, Binding *binding, Value *value) {
    if (value == binding_read(b, binding))
        return;
    store(b, binding, value);
    if (!b->status)
        push(b, binding->memory);
}
