/* The stages of one `--quantize`, and what they share. */
#pragma once

#include "quant/rotated/plan.h"
#include "quant/runner.h"
#include "quant/samples.h"
#include "quant/scheme.h"

enum { GLANCE = 16 }; /* calls that are enough for an estimate */

typedef struct Quantizer {
    const Request *request;
    Module *module;
    Arena arena;
    const Scheme *scheme;
    Recipe recipe;
    WeightPlan plan;
    Samples samples;
    rush_pool *pool;
    Runner reference; /* the float model */
} Quantizer;

/* Quantizes the quantizer's module, or a copy of it, by its recipe. */
Status quantizer_apply(const Quantizer *quantizer, Module *module);

/* A message that is NULL is one for which memory ran out. */
Status quantizer_warn(Quantizer *quantizer, const char *message);

/* survey.c: refuses data that is not finite, and warns of data that is unlike real inputs. */
Status survey_samples(Quantizer *quantizer);

/* calibrate.c: runs the float module on at most `limit` calls, and sets the recipe's statistics. */
Status calibrate(Quantizer *quantizer, const char *stage, size_t limit);

/* rotated/stages.c: makes the plan, by the samples if they are open, and gives it to the recipe. */
Status rotate_weights(Quantizer *quantizer);

/* smooth.c: changes the float module, but not what it computes. Calibrate afterwards. */
Status smooth_outliers(Quantizer *quantizer);

/* measure.c: how near the recipe's outputs come to the float ones, on at most `limit` calls. */
typedef struct Figure {
    double snr;         /* in decibels; infinite where nothing differs */
    const char *output; /* the worst one or part, whose figure it is; NULL if none holds floats */
} Figure;
Status measure(Quantizer *quantizer, const char *stage, size_t limit, Figure *figure);

/* search.c: raises the fewest layers that it can, to reach --min-snr. */
Status reach_figure(Quantizer *quantizer, Figure *figure);
