/* Graphs. The structs are public, in rushlight_backend.h; one arena owns all of a graph. */
#pragma once

#include "base/text.h"
#include "ir/op.h"

enum { MAX_GRAPH_NODES = 1000000 };

/* False while entry `i` of an integer attribute is a size that is yet to be computed. */
static inline bool attr_known(const Attr *attr, size_t i) {
    return !attr->sizes || !attr->sizes[i];
}

static inline bool node_is_kind(const Node *node, const Op *op, const char *kind) {
    return node && node->op == op && strcmp(rush_attr_text(node, "kind"), kind) == 0;
}

/* Whether its operator gives the node, or this input of it, any of these traits. */
bool node_has(const Node *node, unsigned traits);
bool input_has(const Node *node, size_t input, unsigned traits);

/* True if the node has outputs, and none of them has an element. */
static inline bool node_is_empty(const Node *node) {
    for (size_t i = 0; i < node->output_count; i++)
        if (ELEMENTS(node->outputs[i]) != 0)
            return false;
    return node->output_count > 0;
}

/* A tensor of the value's stored type over `data`. */
Tensor value_tensor(const Value *value, const void *data);

/* Visits every value that a node reads: its inputs, then the sizes in its attributes.
 *     for (Operands it = {.node = node}; next_operand(&it);) use(*it.slot); */
typedef struct Operands {
    const Node *node;
    Value **slot;
    size_t list, index;
} Operands;
bool next_operand(Operands *it);

/* Visits the graphs in a node's attributes.
 *     Graph *inner; for (size_t i = 0; (inner = node_subgraph(node, i)); i++) ... */
Graph *node_subgraph(const Node *node, size_t index);

/* Checks a value's shape, quantization and layout. */
Status value_verify(const Value *value);
/* Checks a node against its operator, and infers out[0 .. output_count). */
Status node_infer(const Node *node, Value *out);
/* Checks a node, and that its outputs are what it infers, or know more sizes than that. Sizes that
 * only the inference knows are filled in. */
Status node_verify(Node *node);

/* "aten.add.Tensor in neck.mix (model.py:88)" */
void origin_print(Text *text, const Origin *origin);
/* Puts the node's origin before a failure's message; passes success through. */
Status node_blame(Status status, const Node *node);

/* A new value of the type of `like`, with no producer. NULL if memory ran out. */
Value *graph_add_value(Arena *arena, Graph *graph, const Value *like);
/* Adds a node whose fields and outputs are set, and makes it their producer. */
Status graph_add_node(Arena *arena, Graph *graph, Node *node);
/* Gives a node every attribute of its operator, in order: a copy of the one in `given`, or else
 * zero or empty. */
Status node_set_attrs(Arena *arena, Node *node, const Attr *given, size_t count);
/* A copy with its own lists of inputs, outputs and attributes. NULL if memory ran out. */
Node *node_copy(Arena *arena, const Node *node);
/* Recomputes each node's index, and each value's use_count and is_size. */
void graph_refresh(Graph *graph);
/* Checks every node, every type, and that each value is defined once, before it is read. The graphs
 * that its nodes own must have been verified. */
Status graph_verify(const Graph *graph);
void graph_print(Text *text, const Graph *graph);

/* True of `size` nodes, and of arithmetic and checks on sizes and scalar constants. They are
 * evaluated when a plan is made, so no backend sees them. */
bool node_is_size(const Node *node);
