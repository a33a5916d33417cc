/* The stages of one `--quantize`, and what they share. */
#ifndef RUSH_QUANT_SESSION_H
#define RUSH_QUANT_SESSION_H

#include "quant/runner.h"
#include "quant/samples.h"
#include "quant/scheme.h"

enum { GLANCE = 16 }; /* calls that are enough for an estimate */

typedef struct Session {
    const Request *request;
    Module *module;
    Arena arena;
    const Scheme *scheme;
    Recipe recipe;
    Samples samples;
    rush_pool *pool;
    Runner reference; /* the float model */
} Session;

/* Quantizes the session's module, or a copy of it, by its recipe. */
Status session_apply(const Session *session, Module *module);

/* A message that is NULL is one for which memory ran out. */
Status session_warn(Session *session, const char *message);

/* survey.c: refuses data that is not finite, and warns of data that is unlike real inputs. */
Status survey_samples(Session *session);

/* calibrate.c: runs the float module on the calls of a sweep, and sets the recipe's statistics. */
Status calibrate(Session *session, const char *stage, size_t limit);

/* smooth.c: changes the float module, but not what it computes. Calibrate afterwards. */
Status smooth_outliers(Session *session);

/* measure.c: how near the recipe's outputs come to the float ones, on the calls of a sweep. */
typedef struct Figure {
    double snr;         /* in decibels; infinite where nothing differs */
    const char *output; /* the worst one or part, whose figure it is; NULL if none holds floats */
} Figure;
Status measure(Session *session, const char *stage, size_t limit, Figure *figure);

/* search.c: raises the fewest layers that it can, to reach --min-snr. */
Status reach_figure(Session *session, Figure *figure);

#endif
