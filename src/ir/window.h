/* The one reader of the attributes of conv, conv_transpose and pool. */
#pragma once

#include "rushlight_backend.h"

enum { MAX_WINDOW_RANK = 3 };

/* A window that slides over the axes after an image's channels. Each list has `rank` entries. */
typedef struct Window {
    int rank;
    int64_t sizes[MAX_WINDOW_RANK]; /* of what it slides over */
    int64_t steps[MAX_WINDOW_RANK]; /* how many positions it takes */
    int64_t kernel[MAX_WINDOW_RANK], stride[MAX_WINDOW_RANK], dilation[MAX_WINDOW_RANK];
    int64_t before[MAX_WINDOW_RANK], after[MAX_WINDOW_RANK]; /* the padding */
} Window;

/* One element, at one position. */
Window unit_window(int rank);
/* `sizes` are those of the node's operand, and `steps` those of its result; a conv_transpose has
 * them the other way round. Any other node on images gets a window of one element. */
Window window_of(const rush_node *node);
/* The same, given the two whole shapes, for a node whose result has none yet. */
Window window_between(const rush_node *node, const int64_t *covered, const int64_t *stepped);
/* With axes of size 1 in front, up to `rank`. */
Window window_with_rank(Window window, int rank);

/* From the first tap to the last, both included. */
static inline int64_t window_span(const Window *window, int axis) {
    return (window->kernel[axis] - 1) * window->dilation[axis] + 1;
}

/* How far the last step reaches beyond the image. Negative if it stops short. */
static inline int64_t window_overhang(const Window *window, int axis) {
    return (window->steps[axis] - 1) * window->stride[axis] + window_span(window, axis) -
           window->before[axis] - window->sizes[axis];
}
