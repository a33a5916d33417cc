/* A zip file in memory. */
#ifndef RUSH_IMPORT_ZIP_H
#define RUSH_IMPORT_ZIP_H

#include "base/file.h"
#include "base/memory.h"

#include <jansson.h>

/* The most that decompressed entries, parsed JSON and spelled-out strided weights may add up to. */
#define MAX_UNPACKED_BYTES ((uint64_t)16 << 30)

typedef struct Zip {
    Bytes bytes;
    Arena *arena; /* owns whatever cannot be used in place */
    size_t count;
    struct ZipEntry *entries;
    json_t *index; /* each entry's position, by name, in the file's order */
    uint64_t read_bytes, unpacked_bytes;
    void *reader;
    uint64_t position;
} Zip;

/* `zip` may not move while it is open. Close it whether or not this succeeds. */
Status zip_open(Zip *zip, Bytes bytes, Arena *arena);
void zip_close(Zip *zip);

/* The first name that contains `part`, or NULL. */
const char *zip_search(const Zip *zip, const char *part);
bool zip_has(const Zip *zip, const char *name);
/* An entry's checked contents, in place where they are not compressed. */
Status zip_read(Zip *zip, const char *name, uint64_t max_bytes, Bytes *contents);
/* Counts bytes towards MAX_UNPACKED_BYTES. */
Status zip_count(Zip *zip, uint64_t bytes);
/* Aligned memory that counts so too. */
Status zip_allocate(Zip *zip, uint64_t bytes, void **memory);

#endif
