/* Rewrites a graph in one walk. A rule sees each node in turn, after its operands have been
 * replaced, and may edit it, build nodes before it, or replace its outputs. A value that is not
 * replaced keeps its identity, and use counts stay right throughout. */
#pragma once

#include "base/table.h"
#include "ops/build.h"
#include "rewrite/match.h"

typedef struct Rewriter {
    Builder builder; /* new nodes take the origin of the one that the rule is given */
    Arena temporary; /* lasts for the walk */
    void *user;
    Table memos;
    Value **replacements; /* by id, for the values that the walk began with */
    size_t first_new_id;
} Rewriter;

/* True to keep the node. A rule reports a failure through its builder. */
typedef bool (*Rule)(Rewriter *rewriter, Node *node);

/* Ends by removing what nothing reads. */
Status rewrite(Arena *arena, Graph *graph, Rule rule, void *user);

/* Every reader of `old`, an output of the current node, will read `new` instead. Returns false, so
 * that a rule can end with it. */
bool replace(Rewriter *rewriter, Value *old, Value *new);
/* What the rule has learnt about `key` in this walk; zeros at first. NULL, after failing the
 * builder, if memory ran out. */
void *memo_for(Rewriter *rewriter, const void *key, size_t bytes);
/* Makes a node read `value` in one of its slots. */
void set_operand(Value **slot, Value *value);
