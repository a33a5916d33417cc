/* What the lowerings of resize share, for floats and for bytes. */
#pragma once

#include "backends/cpu/kernels/image/blend.h"
#include "backends/cpu/plan/lowering.h"

/* CHANNELS_LAST, or ROW_MAJOR, in which each channel is resized as an image of its own. */
Storage resizing_order(Planner *p, const Node *node);

/* The taps of an axis on which neighbours are `stride` elements apart. If `bundled`, each of those
 * elements is an output of its own. */
Blend plan_blend(Planner *p, const Node *node, int axis, int64_t stride, bool bundled);

/* True if `lines` with pixels of `channels` are better resized along the axis in bundles. */
bool bundles_pay(const Node *node, int axis, int64_t lines, int64_t channels);
