/* A zero times an infinity is NaN, so a product may skip its zeros only if its weights are finite.
 * The partition's cache records that they are, which spares each load from reading them all. */
#ifndef RUSH_BACKENDS_CPU_FINITE_H
#define RUSH_BACKENDS_CPU_FINITE_H

#include "backends/cpu/plan.h"

/* rush_backend.compile */
Status finite_compile(const Graph *graph, const rush_settings *settings, void **cache,
                      size_t *cache_bytes);
/* Of the constant float weights of every product after a ReLU. Reads them unless the cache tells.
 */
bool finite_load(const Graph *graph, const void *cache, size_t cache_bytes);
/* What finite_load gave. */
bool plan_weights_are_finite(const Planner *p);

#endif
