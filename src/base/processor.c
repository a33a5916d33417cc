#include "base/processor.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const isa_names[ISA_COUNT] = {"scalar", "avx2", "avxvnni", "avx512",
                                                 "amx",    "neon", "dotprod", "i8mm"};

static const char *const targets[] = {
    "x86-64",     "x86-64-v2",   "x86-64-v3",  "x86-64-v4",      "haswell",       "skylake",
    "alderlake",  "cascadelake", "icelake",    "sapphirerapids", "emeraldrapids", "znver2",
    "znver3",     "znver4",      "znver5",     "aarch64",        "cortex-a53",    "cortex-a55",
    "cortex-a72", "cortex-a76",  "cortex-a78", "neoverse-n1",    "neoverse-v1",   "neoverse-v2",
};

static Status read_cap(Isa *cap) {
    const char *name = getenv("RUSHLIGHT_ISA");
    if (!name || !*name)
        return NULL;
    for (*cap = ISA_SCALAR; *cap < ISA_COUNT; ++*cap)
        if (strcmp(isa_names[*cap], name) == 0)
            return NULL;
    Status status = fail(RUSH_INVALID_ARGUMENT, "RUSHLIGHT_ISA is '%s', not one of", name);
    for (size_t i = 0; i < ISA_COUNT; i++)
        status = status_append(status, "%s %s", i ? "," : "", isa_names[i]);
    return status;
}

/* Not every kernel and C library reports the caches. */
static size_t cache_bytes(int name, size_t usual) {
    long bytes = sysconf(name);
    return bytes > 0 ? (size_t)bytes : usual;
}

Status processor_detect(Processor *processor) {
    Isa cap = ISA_HIGHEST;
    TRY(read_cap(&cap));
    *processor = (Processor){
        .isa = isa_best(cap),
        .l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
        .l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10),
    };
    return NULL;
}

Status processor_check_target(const char *target) {
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (!*target || strcmp(targets[i], target) == 0)
            return NULL;
    Status status = fail(RUSH_INVALID_ARGUMENT, "the target `%s` is not a known CPU:", target);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        status = status_append(status, "%s %s", i ? "," : "", targets[i]);
    return status;
}
