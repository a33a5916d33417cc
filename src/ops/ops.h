/* The core operators. docs/core-operators.md defines them. */
#pragma once

#include "base/os/mathematics.h"
#include "ir/graph.h"

/* The build lists each `const Op op_NAME` that a file of this folder defines. */
#define LISTED(name) extern const Op op_##name;
#include "core_ops.def"
#undef LISTED

/* NULL if there is none. */
const Op *op_find(const char *name);

/* Computes a node whose sizes are all known, with its reference kernel. Here the tensors hold the
 * values' stored types, so quantized operands are widened and quantized outputs rounded. A failure
 * names the node. */
Status node_evaluate(const Node *node, const Evaluation *e);

/* Turns the outputs of a node whose inputs all have row-major `data` into constants, in `arena`. */
Status node_fold(Arena *arena, const Node *node);

/* True if the input is an index. Its elements are then at least `least`, and below `end`. */
bool index_bounds(const Node *node, size_t input, int64_t *least, int64_t *end);
/* Fails if the input is an index, and one of these is out of its bounds. */
Status index_check(const Node *node, size_t input, const Tensor *indices);

/* The 16-bit type to whose values the node rounds floats, leaving their own type; or 0. */
Dtype node_rounds_to(const Node *node);

/* See rush_host.view. */
bool node_view(const Node *node, const View *input, View *output);
/* See rush_host.unary_function. */
rush_function unary_function(const char *kind);
