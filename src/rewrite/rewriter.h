/* Rewrites a graph in one sweep. A rule sees each node in turn, after its operands have been
 * replaced, and may edit it, build nodes before it, or replace its outputs. A value that is not
 * replaced keeps its identity, and use counts stay right throughout. */
#ifndef RUSH_REWRITE_REWRITER_H
#define RUSH_REWRITE_REWRITER_H

#include "ops/build.h"
#include "rewrite/match.h"

typedef struct Rewriter {
    Builder builder; /* new nodes take the origin of the one that the rule is given */
    Arena temporary; /* lasts for the sweep */
    void *user;
    void *memo;           /* for a rule to keep what it learns; NULL at first */
    Value **replacements; /* by id, for the values that the sweep began with */
    size_t first_new_id;
} Rewriter;

/* True to keep the node. A rule reports a failure through its builder. */
typedef bool (*Rule)(Rewriter *rewriter, Node *node);

/* Ends by removing what nothing reads. */
Status rewrite(Arena *arena, Graph *graph, Rule rule, void *user);

/* Every reader of `old`, an output of the current node, will read `new` instead. Returns false, so
 * that a rule can end with it. */
bool replace(Rewriter *rewriter, Value *old, Value *new);
/* Makes a node read `value` in one of its slots. */
void set_operand(Value **slot, Value *value);

#endif
