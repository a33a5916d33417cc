/* Where the operators that sample an image read it, for kernels other than the reference. */
#pragma once

#include "ir/graph.h"

/* One pixel's share in a sample. */
typedef struct Tap {
    int64_t at;
    double weight;
} Tap;

/* ---- resize ---- */

/* Output pixel i has the taps from starts[i] up to starts[i + 1]. For uint8 their weights are whole
 * numbers, in which 2^bits stands for 1. */
typedef struct AxisTaps {
    int64_t *starts;
    Tap *taps;
    int bits;
} AxisTaps;

/* False if there is no memory. */
bool resize_axis_taps(const Node *node, int axis, Arena *arena, AxisTaps *result);

/* ---- roi_align and roi_pool ---- */

/* A box is its image's number, and then its left, top, right and bottom. */
enum { BOX_FIELDS = 5 };

typedef enum BinMethod { BIN_MAX, BIN_PS_MEAN, BIN_PS_ALIGN, BIN_ALIGN } BinMethod;

/* What a node's boxes share. Each pair is the height and the width. */
typedef struct Regions {
    BinMethod method;
    bool aligned, float64;
    double scale;
    int64_t sampling, batch, sizes[2], bins[2];
} Regions;

/* One side of a box, cut into bins. For the kinds that align, each holds `samples` evenly spaced
 * points. */
typedef struct BoxSide {
    double start, bin, samples;
    int64_t size;
} BoxSide;

static inline bool regions_align(const Regions *r) {
    return r->method == BIN_ALIGN || r->method == BIN_PS_ALIGN;
}

/* These kinds read a channel of their own for each bin. */
static inline bool regions_by_position(const Regions *r) {
    return r->method == BIN_PS_MEAN || r->method == BIN_PS_ALIGN;
}

/* `shape` is that of the images. */
Regions regions_of(const Node *node, const int64_t *shape);
/* The functions after this one need a box that has passed it. */
Status check_box(const Regions *r, int64_t number, const double fields[BOX_FIELDS]);
BoxSide box_side(const Regions *r, const double fields[BOX_FIELDS], int side);
/* False if the point lies more than a pixel outside the image. */
bool sample_taps(const Regions *r, const BoxSide *side, int64_t bin, int64_t sample, Tap taps[2]);
/* What the sum of a bin's samples is divided by. */
double sample_divisor(const Regions *r, const BoxSide sides[2]);
/* For the kinds that do not align: the first pixel of a bin, and the one after its last. */
void bin_span(const Regions *r, const BoxSide *side, int64_t bin, int64_t span[2]);
