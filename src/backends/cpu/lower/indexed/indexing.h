/* What a fusion needs of the lowerings of indexed writes. */
#pragma once

#include "backends/cpu/lower/indexed/move.h"

/* Of an index_put or a scatter. */
Merge merge_of(const Node *write);

/* The axis of `x` that a node's index chooses on. `over_loop` becomes the strides of `x` over a
 * loop in which `rank` axes of positions stand for `count` indexed ones. */
ChosenAxis choose_along(const Node *node, const Strided *x, int count, int rank,
                        Strided *over_loop);
