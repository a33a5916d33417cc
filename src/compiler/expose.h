/* Looks inside a partition whose backend shows no inner value. See RUSH_OPAQUE. */
#ifndef RUSH_COMPILER_EXPOSE_H
#define RUSH_COMPILER_EXPOSE_H

#include "ir/graph.h"

/* Runs a copy of the partition in which every value is an output, and shows each to the observer,
 * in order, as a value of `graph`. */
Status run_exposed(const rush_backend *backend, const rush_settings *settings, const Graph *graph,
                   const Tensor *const *inputs, const rush_observer *observer);

#endif
