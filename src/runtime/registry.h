/* The backends and custom operators at hand: built in, and from plug-ins. */
#pragma once

#include "base/memory.h"
#include "rushlight_backend.h"

typedef const rush_plugin *(*PluginOpen)(const rush_host *host);

typedef struct LinkedPlugin {
    const char *name;
    PluginOpen open;
} LinkedPlugin;

/* The build writes this from RUSH_LINKED_BACKENDS. The last has no name. */
extern const LinkedPlugin linked_plugins[];

/* Everything is in `arena`. Plug-ins stay loaded until the process ends. */
typedef struct Registry {
    Arena *arena;
    size_t backend_count, custom_op_count;
    const rush_backend **backends;     /* cpu, reference, then those loaded so far */
    const rush_custom_op **custom_ops; /* ends with NULL */
} Registry;

/* `options` is the caller's, and may be NULL. */
Status registry_open(Registry *registry, Arena *arena, const rush_load_options *options);

/* A name that is not known yet is a plug-in that is linked in, or else librushlight-NAME. */
Status registry_find(Registry *registry, const char *name, const rush_backend **backend);
