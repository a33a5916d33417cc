/* Gives each node the form that the first backend to take it would have it in. */
#include "passes/passes.h"
#include "rewrite/forms.h"

static const struct {
    const char *name;
    Value *(*build)(Attempt *attempt);
    bool fallback; /* worth a word only where it fires: the node's refusal says the rest */
} forms[] = {
    [RUSH_PATTERN_REINTERPRET] = {"reinterpret", as_reinterpret, false},
    [RUSH_PATTERN_DEPTHWISE] = {"depthwise", as_depthwise, false},
    [RUSH_PATTERN_WIDER] = {"wider", as_wider, true},
};

static void record(Rewriter *r, const rush_backend *backend, rush_pattern pattern,
                   const char *reason) {
    Module *module = ((const Placement *)r->user)->module;
    Rewrite rewrite = {r->builder.origin, backend->name, forms[pattern].name,
                       arena_format(&module->arena, "%s", reason)};
    if (!rewrite.reason ||
        !ARENA_PUSH(&module->arena, module->rewrites, module->rewrite_count, rewrite))
        builder_fail(&r->builder, out_of_memory());
}

static bool try_pattern(Rewriter *r, Node *node, size_t rank, rush_pattern pattern) {
    const Placement *placement = r->user;
    const rush_backend *backend = placement->backends[rank];
    Builder *b = &r->builder;
    char reason[REASON_BYTES];
    if (pattern == RUSH_PATTERN_NATIVE)
        return placement_accepts(placement, rank, node, reason);
    if ((size_t)pattern >= COUNT_OF(forms))
        return false; /* a later release's */
    Attempt attempt = {.builder = b, .node = node, .rescale = backend->rescale};
    size_t first = b->graph->node_count;
    for (Value *result; (result = forms[pattern].build(&attempt)) && !b->status;
         attempt.variant++) {
        size_t next = first;
        while (next < b->graph->node_count &&
               placement_accepts(placement, rank, b->graph->nodes[next], reason))
            next++;
        if (next == b->graph->node_count) {
            record(r, backend, pattern, "");
            return !replace(r, node->outputs[0], result);
        }
        b->graph->node_count = first;
        attempt.reason = reason;
    }
    if (attempt.reason && !forms[pattern].fallback)
        record(r, backend, pattern, attempt.reason);
    return false;
}

bool apply_patterns(Rewriter *r, Node *node) {
    const Placement *placement = r->user;
    if (node_is_size(node) || node->op->flags & OP_DYNAMIC)
        return true;
    for (size_t rank = 0; rank < placement->count; rank++) {
        for (const rush_pattern *pattern = placement->backends[rank]->patterns; pattern && *pattern;
             pattern++)
            if (try_pattern(r, node, rank, *pattern))
                return *pattern == RUSH_PATTERN_NATIVE;
        if (try_pattern(r, node, rank, RUSH_PATTERN_NATIVE))
            break;
    }
    return true;
}
