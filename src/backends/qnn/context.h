/* A partition's context binary, and the cache that carries it in a .rush file. */
#pragma once

#include "emit/graph.h"
#include "provider.h"

/* Compiles the graph's model. If Qualcomm's compiler rejects it, the failure names the node. */
Status context_compile(const rush_graph *graph, const Model *model, const rush_settings *settings,
                       Purpose purpose, Text *cache);
/* True if the cache is whole, and was compiled from this model for this chip. */
bool context_is_current(const Model *model, const rush_settings *settings, const void *cache,
                        size_t bytes);
Status context_open(const Model *model, const rush_settings *settings, const void *cache,
                    size_t bytes, HtpSession **session);
