/* What convolution and pooling share. */
#pragma once

#include "ir/window.h"
#include "ops/kernel.h"

enum { IN_PADDING = -1, PAST_PADDING = -2 };

/* The attribute has an entry of at least `least` for each axis of the image. */
Status check_list(const Node *node, const char *name, int64_t least);
Status count_steps(const Window *w, bool round_up, int64_t *steps);
/* For each element of the kernel at one step, the offset that it covers in a channel. */
void find_taps(const Window *w, int64_t step, int64_t *taps);
