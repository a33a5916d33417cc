/* A half-precision or quantized node means "compute in f32, and round once", so spelling that out
 * with casts changes nothing. */
#include "passes/passes.h"

static bool is_narrow(const Value *value) {
    return value && (value->quant || value->dtype == RUSH_F16 || value->dtype == RUSH_BF16);
}

static bool widen_list(Arena *arena, Value **values, size_t count, bool *any) {
    for (size_t i = 0; i < count; i++) {
        if (!is_narrow(values[i]))
            continue;
        /* A wide constant is only looked at, never read. */
        if (!(values[i] = arena_copy(arena, values[i], sizeof(Value))))
            return false;
        values[i]->dtype = RUSH_F32;
        values[i]->quant = NULL;
        *any = true;
    }
    return true;
}

/* A better backend's quarrel is with the node as the model has it, not with the casts. The wide
 * nodes get an origin of their own, by which the partitioner knows that this has been said. */
static void record_refusals(Rewriter *r, const Node *node, size_t taker) {
    const Placement *placement = r->user;
    Builder *b = &r->builder;
    if (taker > 0 && !(b->origin = arena_copy(b->arena, node->origin, sizeof(Origin))))
        builder_fail(b, out_of_memory());
    for (size_t rank = 0; rank < taker && !b->status; rank++) {
        char reason[REASON_BYTES];
        placement_accepts(placement, rank, node, reason);
        builder_fail(
            b, add_refusal(placement->module,
                           (Refusal){b->origin, placement->backends[rank]->name, reason, false}));
    }
}

static bool better_when_wide(Rewriter *r, const Node *node) {
    const Placement *placement = r->user;
    bool narrow = false;
    Node *wide = node_copy(&r->temporary, node);
    if (!wide || !widen_list(&r->temporary, wide->inputs, wide->input_count, &narrow) ||
        !widen_list(&r->temporary, wide->outputs, wide->output_count, &narrow)) {
        builder_fail(&r->builder, out_of_memory());
        return false;
    }
    char reason[REASON_BYTES];
    for (size_t rank = 0; narrow && !placement_accepts(placement, rank, node, reason); rank++)
        if (placement_accepts(placement, rank, wide, reason)) {
            record_refusals(r, node, rank);
            return true;
        }
    return false;
}

bool widen_refused(Rewriter *r, Node *node) {
    bool about_types = node->op == &op_convert || node->op->view || node_is_size(node) ||
                       (node->op->flags & (OP_NO_QUANT | OP_DYNAMIC | OP_IMPURE));
    if (about_types || !better_when_wide(r, node))
        return true;
    Builder *b = &r->builder;
    Node *wide = node_copy(&r->temporary, node);
    if (!wide)
        return !builder_fail(b, out_of_memory());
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
    return false;
}
