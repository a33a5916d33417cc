/* Appends nodes to a graph, inferring their types.
 *
 * The first failure sticks in `status`. From then on every call returns a harmless placeholder (a
 * scalar), so a caller builds straight through and looks at `status` once, at the end. */
#pragma once

#include "ir/graph.h"

typedef struct Builder {
    Arena *arena;
    Graph *graph;
    const Origin *origin; /* given to each new node; must last as long as the graph */
    /* May be NULL. Sees each node of one output before it is checked, and may build others in its
     * place. Gives their result, or NULL to keep the node. */
    Value *(*respell)(struct Builder *b, const Node *node);
    Status status;
    Value placeholder;
} Builder;

/* A constant, or an int64 scalar of the graph. A constant that is not in use is {0}. */
typedef struct Size {
    int64_t n;
    Value *value; /* NULL for a constant */
} Size;
#define SIZE(constant) ((Size){.n = (constant)})

typedef struct Inputs {
    Value *const *values;
    size_t count;
} Inputs;
#define IN(...) ((Inputs){(Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__}))})
#define NO_INPUTS ((Inputs){0})

/* Attributes that are left out are 0 or empty. The builder copies what they point to. */
typedef struct Attrs {
    const Attr *attrs;
    size_t count;
} Attrs;
#define ATTRS(...) ((Attrs){(Attr[]){__VA_ARGS__}, COUNT_OF(((Attr[]){__VA_ARGS__}))})
#define NO_ATTRS ((Attrs){0})

#define A_INTS(key, items, n)                                                                      \
    ((Attr){.name = (key), .kind = RUSH_ATTR_INTS, .count = (size_t)(n), .ints = (items)})
#define A_INT(key, number) A_INTS(key, (int64_t[]){number}, 1)
#define A_REALS(key, items, n)                                                                     \
    ((Attr){.name = (key), .kind = RUSH_ATTR_REALS, .count = (size_t)(n), .reals = (items)})
#define A_REAL(key, number) A_REALS(key, (double[]){number}, 1)
#define A_TEXT(key, string) ((Attr){.name = (key), .kind = RUSH_ATTR_TEXT, .text = (string)})
#define A_GRAPH(key, inner) ((Attr){.name = (key), .kind = RUSH_ATTR_GRAPH, .graph = (inner)})

/* Keeps `status` if it is the first failure, and frees it if not. Returns the placeholder. */
Value *builder_fail(Builder *b, Status status);

/* A node with one output. */
Value *build(Builder *b, const Op *op, Inputs inputs, Attrs attrs);
/* What such a node computes, of other inputs. */
static inline Value *build_again(Builder *b, const Node *node, Inputs inputs) {
    return build(b, node->op, inputs, (Attrs){node->attrs, node->attr_count});
}
/* A node with any number. */
void build_outputs(Builder *b, const Op *op, Inputs inputs, Attrs attrs, Value **outputs,
                   size_t count);

Value *build_input(Builder *b, Dtype dtype, const int64_t *shape, int rank);
void build_output(Builder *b, Value *value);
/* `data` is row-major and aligned to its element. It is not copied, and must outlive the graph. */
Value *build_constant(Builder *b, Dtype dtype, const int64_t *shape, int rank, const void *data);
