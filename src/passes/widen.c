/* A half-precision or quantized node means "compute in f32, and round once", so spelling that out
 * with casts changes nothing. */
#include "passes/passes.h"

static bool is_narrow(const Value *value) {
    return value && (value->quant || dtype_is_half(value->dtype));
}

static bool widen_list(Arena *arena, Value **values, size_t count, bool *any) {
    for (size_t i = 0; i < count; i++) {
        if (!is_narrow(values[i]))
            continue;
        if (!(values[i] = arena_copy(arena, values[i], sizeof(Value))))
            return false;
        values[i]->dtype = RUSH_F32;
        values[i]->quant = NULL;
        *any = true;
    }
    return true;
}

const Node *wide_form(Rewriter *r, const Node *node) {
    if (node->op == &op_convert || node->op->view ||
        (node->op->flags & (OP_NO_QUANT | OP_DYNAMIC | OP_IMPURE)))
        return NULL;
    bool narrow = false;
    Node *wide = node_copy(&r->temporary, node);
    if (!wide || !widen_list(&r->temporary, wide->inputs, wide->input_count, &narrow) ||
        !widen_list(&r->temporary, wide->outputs, wide->output_count, &narrow)) {
        builder_fail(&r->builder, out_of_memory());
        return NULL;
    }
    return narrow ? wide : NULL;
}

/* The built-in backends never read a constant to judge a node, so they are spared the copies. */
bool accepts_wide(const Placement *placement, size_t rank, const Node *node, const Node *wide) {
    const char *name = placement->backends[rank]->name;
    bool reads = strcmp(name, "cpu") != 0 && strcmp(name, "reference") != 0;
    Arena arena = {0};
    Builder b = {.arena = &arena, .graph = ARENA_NEW(&arena, Graph, 1)};
    Node *shown = b.graph ? node_copy(&arena, wide) : NULL;
    for (size_t i = 0; shown && reads && i < node->input_count; i++)
        if (is_narrow(node->inputs[i]) && node->inputs[i]->data)
            shown->inputs[i] = build_like(&b, node->inputs[i], wide->inputs[i]);
    char reason[REASON_BYTES];
    bool accepts = shown && !b.status && placement_accepts(placement, rank, shown, reason);
    rush_status_free(b.status);
    arena_release(&arena);
    return accepts;
}

bool will_be_widened(Rewriter *r, const Node *node) {
    const Node *wide = wide_form(r, node);
    char reason[REASON_BYTES];
    for (size_t rank = 0; wide && !placement_accepts(r->user, rank, node, reason); rank++)
        if (accepts_wide(r->user, rank, node, wide))
            return true;
    return false;
}

void widen_node(Rewriter *r, const Node *node) {
    Builder *b = &r->builder;
    Node *wide = node_copy(&r->temporary, node);
    if (!wide) {
        builder_fail(b, out_of_memory());
        return;
    }
    for (size_t i = 0; i < node->input_count; i++)
        if (is_narrow(node->inputs[i]))
            wide->inputs[i] = build_like(b, node->inputs[i], &(Value){.dtype = RUSH_F32});
    build_outputs(b, node->op, (Inputs){wide->inputs, wide->input_count},
                  (Attrs){node->attrs, node->attr_count}, wide->outputs, wide->output_count);
    for (size_t i = 0; i < node->output_count; i++) {
        Value *old = node->outputs[i], *result = wide->outputs[i];
        memcpy(result->shape, old->shape, sizeof old->shape);
        replace(r, old, build_like(b, result, old));
    }
}
