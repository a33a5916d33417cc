#include "import/graph/squeezes.h"

#include "import/sizes/numbers.h"

typedef struct Squeezed {
    Value *kept;          /* true in a call where eager PyTorch keeps the axes too */
    int intact;           /* how many of the last axes are not among them */
    bool leading;         /* axis 0 is the only one, so the tensor broadcasts as eager's does */
    const Origin *origin; /* of the squeeze */
} Squeezed;

typedef enum Effect {
    MATTERS,
    FORGOTTEN,  /* the result is the same either way */
    BROADCASTS, /* the same, if the axis is leading */
    INDEXES,    /* the same, of a vector or a scalar */
    ROWS,       /* a leading axis stays the result's leading one */
} Effect;

/* By the start of the operator's name. Elementwise operators, and those that count `dim` from the
 * end, need no row. */
static const struct {
    const char *op, *argument;
    Effect effect;
} readers[] = {
    {"aten.view.default", "self", FORGOTTEN},
    {"aten._unsafe_view.", "self", FORGOTTEN},
    {"aten.reshape", "self", FORGOTTEN},
    {"aten.view_as.", "self", FORGOTTEN},
    {"aten.sym_size.", "self", FORGOTTEN},
    {"aten.expand", "self", BROADCASTS},
    {"aten.broadcast_to.", "self", BROADCASTS},
    {"aten.copy", "src", BROADCASTS},
    {"aten.index_put", "values", BROADCASTS},
    {"aten.index_select.", "index", INDEXES},
    {"aten.index_add", "index", INDEXES},
    {"aten.index_copy", "index", INDEXES},
    {"aten.index_fill", "index", INDEXES},
    {"aten.index_put", "indices", INDEXES},
    {"aten.embedding.", "indices", ROWS},
    {"aten.linear.", "input", ROWS},
    {"aten.layer_norm.", "input", ROWS},
    {"aten.native_layer_norm.", "input", ROWS},
    {"aten.rms_norm.", "input", ROWS},
    {"aten.addmm.", "mat1", ROWS},
    {"aten.mm.", "self", ROWS},
};

unsigned squeezed_axes(Call *c, int rank) {
    Ints axes = arg_axes(c, "dim", rank);
    unsigned chosen = arg_given(c, "dim") ? 0 : ~0U;
    for (size_t i = 0; i < axes.count; i++)
        chosen |= 1U << axes.items[i];
    return chosen;
}

void squeezes_settle(Builder *b, Binding *binding) {
    const Squeezed *squeezed = binding ? binding->squeezed : NULL;
    if (!squeezed)
        return;
    const Origin *own = b->origin;
    b->origin = squeezed->origin;
    number_check(b, squeezed->kept,
                 "`squeeze` meets a dynamic axis of size 1, which eager PyTorch drops and the "
                 "export keeps; squeeze only axes whose size is fixed");
    b->origin = own;
    binding->squeezed = NULL;
}

static void mark(Builder *b, Binding *binding, Squeezed squeezed) {
    if (binding)
        binding->squeezed = builder_copy(b, &squeezed, sizeof squeezed);
}

static void begin(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    unsigned chosen = squeezed_axes(c, x->rank);
    Squeezed squeezed = {.origin = b->origin};
    for (int axis = 0, place = 0; axis < x->rank; axis++) {
        const json_t *fixed = GET(meta_size(arg_meta(c, "self"), axis), "as_int");
        bool is_chosen = chosen >> axis & 1;
        place += !is_chosen || json_integer_value(fixed) != 1;
        if (!is_chosen || fixed)
            continue;
        Value *kept = number_binary(b, "ne", build_size(b, x, axis), build_int(b, RUSH_I64, 1));
        squeezed.kept = squeezed.kept ? number_binary(b, "and", squeezed.kept, kept) : kept;
        squeezed.leading = place == 1;
        squeezed.intact = c->declared->rank - place;
    }
    if (!squeezed.kept)
        return;
    squeezes_settle(b, c->results[0].binding);
    mark(b, c->results[0].binding, squeezed);
}

/* ---- What a node does with such a tensor ---- */

typedef struct TensorOperand {
    const char *argument;
    Binding *binding;
} TensorOperand;

typedef struct Reading {
    Call *c;
    size_t count;
    TensorOperand *operands;
    bool is_elementwise;
} Reading;

static bool is_elementwise(const Call *c, size_t first) {
    const Value *result = c->results[0].value;
    const Node *last = result ? result->producer : NULL;
    for (size_t i = first; last && i <= last->index && i < c->b->graph->node_count; i++) {
        const Node *node = c->b->graph->nodes[i];
        if (!(node->op->flags & OP_ELEMENTWISE) && !node_is_size(node))
            return false;
    }
    /* One that built nothing may name axes, which happen to need no work at the declared rank. */
    return result && c->result_count == 1 && !arg_given(c, "dim") && !arg_given(c, "dim0") &&
           !arg_given(c, "start_dim");
}

/* True if `dim` names axes from the end, and only intact ones. */
static bool names_intact_axes(Call *c, const Squeezed *squeezed) {
    Ints axes = arg_ints(c, "dim");
    bool all = axes.count > 0;
    for (size_t i = 0; i < axes.count; i++)
        all = all && axes.items[i] < 0 && axes.items[i] >= -squeezed->intact;
    return all;
}

/* True if the result holds all of the elements in order, or sums them all up. */
static bool takes_all(Call *c) {
    const char *op = c->b->origin->op;
    if (starts_with(op, "aten.flatten.") || starts_with(op, "aten.ravel."))
        return c->declared->rank == 1;
    return starts_with(op, "aten.") && c->declared->rank == 0 && arg_ints(c, "dim").count == 0;
}

static Effect listed_effect(const char *op, const char *argument) {
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (starts_with(op, readers[i].op) && strcmp(argument, readers[i].argument) == 0)
            return readers[i].effect;
    return MATTERS;
}

/* Against the other operands of an elementwise node. ROWS says that the result lacks the axes. */
static Effect broadcast_effect(const Reading *r, const Binding *own) {
    Effect effect = own->view->rank == r->c->declared->rank ? ROWS : MATTERS;
    for (size_t i = 0; i < r->count; i++) {
        const Binding *other = r->operands[i].binding;
        const Squeezed *theirs = other->squeezed;
        if (other->view->rank <= own->squeezed->intact ||
            (theirs && theirs->kept == own->squeezed->kept && other->view->rank == own->view->rank))
            continue;
        if (!own->squeezed->leading || (theirs && !theirs->leading))
            return MATTERS;
        if (!theirs || other->view->rank > own->view->rank)
            effect = FORGOTTEN;
    }
    return effect;
}

/* Gives MATTERS, FORGOTTEN, or ROWS if the results lack the axes too. */
static Effect effect_on(const Reading *r, const TensorOperand *operand) {
    Call *c = r->c;
    const Squeezed *squeezed = operand->binding->squeezed;
    int rank = operand->binding->view->rank;
    switch (listed_effect(c->b->origin->op, operand->argument)) {
    case FORGOTTEN:
        return FORGOTTEN;
    case BROADCASTS:
        return squeezed->leading ? FORGOTTEN : MATTERS;
    case INDEXES:
        return rank == 1 ? FORGOTTEN : MATTERS;
    case ROWS:
        return squeezed->leading && c->declared->rank > 1 ? ROWS : MATTERS;
    default:
        break;
    }
    if (r->count == 1 && takes_all(c))
        return FORGOTTEN;
    if (r->count == 1 && names_intact_axes(c, squeezed))
        return ROWS;
    return r->is_elementwise ? broadcast_effect(r, operand->binding) : MATTERS;
}

/* False if none of them has been squeezed. */
static bool list_operands(Reading *r) {
    Call *c = r->c;
    bool any = false;
    for (ItemWalk at = {.list = GET(c->node, "inputs")}; next_item(&at);) {
        Binding *binding = at.item.kind == ITEM_TENSOR ? scope_peek(c->scope, at.item.name) : NULL;
        any = any || (binding && binding->squeezed);
        if (binding)
            BUILDER_PUSH(c->b, r->operands, r->count, (TensorOperand){at.argument, binding});
    }
    return any;
}

void squeezes_follow(Call *c, size_t first) {
    Builder *b = c->b;
    Reading r = {.c = c};
    Squeezed passed = {0};
    if (list_operands(&r))
        r.is_elementwise = is_elementwise(c, first);
    for (size_t i = 0; i < r.count && !b->status; i++) {
        Binding *binding = r.operands[i].binding;
        Effect effect = binding->squeezed ? effect_on(&r, &r.operands[i]) : FORGOTTEN;
        if (effect == MATTERS)
            squeezes_settle(b, binding);
        if (effect != ROWS)
            continue;
        Value *earlier = passed.kept;
        passed = *binding->squeezed;
        passed.intact -= binding->view->rank; /* counted from the front, until a result has it */
        if (earlier && earlier != passed.kept)
            passed.kept = number_binary(b, "and", earlier, passed.kept);
    }
    for (size_t i = 0; passed.kept && i < c->result_count; i++) {
        Squeezed own = passed;
        own.intact += c->declared[i].rank;
        mark(b, c->results[i].binding, own);
    }
    if (starts_with(b->origin->op, "aten.squeeze"))
        begin(c);
}
