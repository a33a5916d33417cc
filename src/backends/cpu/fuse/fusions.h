/* The table of fusions. */
#pragma once

#include "backends/cpu/lower/lowerings.h"

/* A row is X(NAME, the lowering of its first node), where NAME.c defines fusion_NAME as a
 * Fusion.lower. The first to take a node has it. */
/* clang-format off */
#define FUSIONS(X) \
    X(gated_conv, elementwise) \
    X(complex_product, elementwise) \
    X(complex_parts, concat) \
    X(reduced_terms, elementwise) \
    X(strips, conv) \
    X(passed_rows, index) \
    X(dynamic_matmul, dynamic) \
    X(sibling_matmuls, block_matmul) \
    X(sibling_matmuls, rotated_matmul)
/* clang-format on */

#define DECLARE_FUSION(name, first) bool fusion_##name(Planner *p, const Node *node);
FUSIONS(DECLARE_FUSION)
