#include "rewrite/rewriter.h"

bool replace(Rewriter *rewriter, Value *old, Value *new) {
    if (rewriter->builder.status)
        return false;
    rewriter->replacements[old->id] = new;
    new->use_count += old->use_count;
    old->use_count = 0;
    for (int axis = 0; axis < new->rank; axis++)
        if (new->shape[axis] == UNKNOWN)
            new->shape[axis] = old->shape[axis];
    return false;
}

typedef struct Memo {
    const void *key;
    void *learnt;
} Memo;

static bool same_key(const void *a, const void *b) {
    return ((const Memo *)a)->key == ((const Memo *)b)->key;
}

void *memo_for(Rewriter *r, const void *key, size_t bytes) {
    uint64_t hash = hash_bytes(0, (const void *)&key, sizeof key);
    Memo *memo = arena_copy(&r->temporary, &(Memo){.key = key}, sizeof *memo);
    memo = memo ? table_intern(&r->memos, &r->temporary, hash, memo) : NULL;
    if (memo && (memo->learnt || (memo->learnt = arena_array(&r->temporary, 1, bytes))))
        return memo->learnt;
    builder_fail(&r->builder, out_of_memory());
    return NULL;
}

void set_operand(Value **slot, Value *value) {
    if (*slot)
        (*slot)->use_count--;
    if (value)
        value->use_count++;
    *slot = value;
}

static void count_uses(const Node *node, int change) {
    for (Operands it = {.node = node}; next_operand(&it);)
        (*it.slot)->use_count += (size_t)change;
}

static void drop_dead_nodes(Graph *graph) {
    size_t first_kept = graph->node_count;
    for (size_t i = graph->node_count; i-- > 0;) {
        Node *node = graph->nodes[i];
        bool live = node->op->flags & OP_EFFECT;
        for (size_t k = 0; k < node->output_count; k++)
            live = live || node->outputs[k]->use_count > 0;
        if (live)
            graph->nodes[--first_kept] = node;
        else
            count_uses(node, -1);
    }
    graph->node_count -= first_kept;
    for (size_t i = 0; i < graph->node_count; i++)
        graph->nodes[i] = graph->nodes[first_kept + i];
}

static void renumber_values(Graph *graph) {
    for (size_t i = 0; i < graph->input_count; i++)
        graph->inputs[i]->use_count++;
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t k = 0; k < graph->nodes[i]->output_count; k++)
            graph->nodes[i]->outputs[k]->use_count++;
    size_t count = 0;
    for (size_t i = 0; i < graph->value_count; i++) {
        Value *value = graph->values[i];
        if (value->use_count > 0)
            graph->values[value->id = count++] = value;
    }
    graph->value_count = count;
}

static void remove_dead(Graph *graph) {
    graph_refresh(graph);
    drop_dead_nodes(graph);
    renumber_values(graph);
    graph_refresh(graph);
}

static void follow(const Rewriter *rewriter, Value **slot) {
    while ((*slot)->id < rewriter->first_new_id && rewriter->replacements[(*slot)->id])
        *slot = rewriter->replacements[(*slot)->id];
}

static Status walk(Rewriter *rewriter, Rule rule) {
    Builder *b = &rewriter->builder;
    Graph *graph = b->graph;
    remove_dead(graph);
    Node **nodes = graph->nodes;
    size_t count = graph->node_count;
    if (!(rewriter->replacements = ARENA_NEW(&rewriter->temporary, Value *, graph->value_count)))
        return out_of_memory();
    rewriter->first_new_id = graph->value_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    for (size_t i = 0; i < count; i++) {
        Node *node = nodes[i];
        for (Operands it = {.node = node}; next_operand(&it);)
            follow(rewriter, it.slot);
        b->origin = node->origin;
        size_t first_new = graph->node_count;
        bool keep = rule(rewriter, node);
        TRY(node_blame(b->status, node));
        for (size_t k = first_new; k < graph->node_count; k++)
            count_uses(graph->nodes[k], +1);
        if (keep)
            TRY(graph_add_node(b->arena, graph, node));
        else
            count_uses(node, -1);
    }
    for (size_t i = 0; i < graph->output_count; i++)
        follow(rewriter, &graph->outputs[i]);
    remove_dead(graph);
    return NULL;
}

Status rewrite(Arena *arena, Graph *graph, Rule rule, void *user) {
    Rewriter rewriter = {
        .builder = {.arena = arena, .graph = graph}, .user = user, .memos.equal = same_key};
    Status status = walk(&rewriter, rule);
    arena_release(&rewriter.temporary);
    return status;
}
