/* Vela, Arm's compiler, and the cache in which a .rush file keeps what it made. */
#pragma once

#include "backends/kit/tools.h"
#include "settings.h"

/* The cache is this, then the commands, then the weights. */
typedef struct Compiled {
    uint64_t checksum; /* of all that follows it */
    uint64_t cycles, nanoseconds;
    uint64_t command_bytes, weight_bytes;
    uint64_t scratch_bytes, fast_scratch_bytes;
    uint64_t input_count, output_count;
    uint64_t offsets[]; /* in scratch, of each input and then each output */
} Compiled;

Status vela_find(Package *vela);
/* Appends a Compiled to `cache`, which must be empty. */
Status vela_compile(const rush_graph *graph, const Settings *settings, Text *cache);

/* True if these bytes are an undamaged Compiled whose tensors are the graph's. */
bool compiled_fits(const void *cache, size_t bytes, const rush_graph *graph);
const uint8_t *compiled_commands(const Compiled *compiled);
uint64_t compiled_sram(const Compiled *compiled, const Settings *settings);
