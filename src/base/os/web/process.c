/* A page has no files, libraries or environment. It has a clock, and cores. */
#include "base/os/process.h"

#include "base/os/clock.h"
#include "base/os/cpus.h"
#include "base/os/library.h"
#include "base/os/mapping.h"
#include "base/os/web/host.h"

#include <stdlib.h>

FROM_HOST(milliseconds) double host_milliseconds(void);
FROM_HOST(random) uint64_t host_random(void);
FROM_HOST(cpus) int host_cpus(void);

double clock_seconds(void) {
    return host_milliseconds() / 1000;
}

Status random_seed(uint64_t *seed) {
    *seed = host_random();
    return NULL;
}

int64_t process_id(void) {
    return 0;
}

/* In place of the C library's, which would ask the host. */
char *getenv(const char *name) {
    (void)name;
    return NULL;
}

int allowed_cpus(void) {
    return host_cpus();
}

int usable_cpus(void) {
    return host_cpus();
}

size_t cpu_cache_bytes(int level, size_t usual) {
    (void)level;
    return usual;
}

Status library_open(const char *path, Library **library) {
    *library = NULL;
    return fail(RUSH_UNSUPPORTED, "WebAssembly has no plug-ins, such as %s", path);
}

Status library_find(const char *name, Library **library) {
    return library_open(name, library);
}

LibraryFunction library_function(Library *library, const char *name) {
    (void)library, (void)name;
    return NULL;
}

Status mapping_open(const char *path, Mapping *mapping) {
    *mapping = (Mapping){0};
    return fail(RUSH_UNSUPPORTED, "WebAssembly has no files, such as %s", path);
}

Status mapping_open_part(FilePart part, const char *name, Mapping *mapping) {
    (void)part;
    return mapping_open(name, mapping);
}

Status mapping_close(Mapping *mapping, const char *path, Status status) {
    (void)path;
    memory_release((void *)mapping->bytes.data);
    *mapping = (Mapping){0};
    return status;
}
