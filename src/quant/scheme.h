/* What a scheme is given. quantizer.c has the table of them. */
#pragma once

#include "passes/passes.h"
#include "quant/statistics.h"

typedef struct Recipe {
    Arena *arena;               /* of the module that is being changed */
    const Placement *placement; /* its first backend is the one to suit */
    const char *const *keep_float;
    const char *const *raised; /* the layers that --min-snr keeps at higher precision */

    const struct WeightPlan *plan; /* the matrices that are rotated; may be NULL */

    /* For a static scheme. */
    int bits;                 /* of an activation */
    Statistics ***statistics; /* by method and value id; NULL for a value that was not watched */
    const bool *growing;      /* by state: its range was still widening when calibration ended */
} Recipe;

typedef struct Scheme {
    const char *name;
    int activation_bits; /* of a static scheme, which calibration finds the scales for */
    int weight_bits;
    Status (*quantize)(void *recipe, Graph *graph); /* a scheme with rules of its own */
    const char *changes;
} Scheme;

/* Whether the backend needs every value quantized, not only those that pay. */
static inline bool integers_only(const Recipe *recipe) {
    return recipe->bits && recipe->placement->backends[0]->flags & RUSH_INTEGERS_ONLY;
}

/* The node's module, or where it has none, its own name. */
static inline const char *layer_of(const Node *node) {
    return *node->origin->module ? node->origin->module : node->origin->node;
}

bool is_raised(const Recipe *recipe, const Node *node);
/* Whether the node must be left as it is. A raised one is, unless only integers will do. */
bool is_exempt(const Recipe *recipe, const Node *node);
/* Whether a scheme's own rules must leave it: it is exempt, or is for the plan. */
bool keeps_float(const Recipe *recipe, const Node *node);

/* For a static scheme, before any pass. */
Status widen_halves(void *arena, Graph *graph);
/* For an NPU, before calibration. */
Status spell_out_for_npu(const Recipe *recipe, Graph *graph);
Status quantize_static(const Recipe *recipe, Module *module);

/* A small table saves little, and is as likely to hold positions or angles. */
enum { LARGE_TABLE = 1 << 20 };
/* A rule, whose `user` is the recipe: gives a large embedding table a scale for each row. */
bool quantize_embedding(Rewriter *rewriter, Node *node);

/* Another: brings a linear layer's features to like units. */
bool balance_features(Rewriter *rewriter, Node *node);
/* Of a column of so many weights, by how far its size is from the median column's. */
bool is_in_other_units(double octaves, int64_t rows);
/* 0 if none is positive. `room` holds as many. */
double positive_median(const double *numbers, int64_t count, double *room);
/* Whether a linear layer's bias is a large multiple of one column of its weights. It then cancels a
 * feature that is far from 0, such as a year, whose rounding would swamp what is left. */
bool cancels_an_offset(Builder *b, const Node *node);

/* Quantizes one graph, a method's or one that a node owns. `user` is the Recipe. */
Status quantize_dynamic(void *user, Graph *graph);
