/* A zip file in memory, as a .pt2 and a .npz both are. Its failures speak of the file as "it". */
#pragma once

#include "base/os/file.h"
#include "base/table.h"

/* The most that decompressed entries, parsed JSON and spelled-out strided weights may add up to. */
#define MAX_UNPACKED_BYTES ((uint64_t)16 << 30)

typedef struct ZipEntry {
    const char *name;
    uint64_t bytes, stored_bytes;
    uint64_t offset; /* of its local header */
    uint32_t crc;
    bool deflated, readable;
    Bytes contents; /* once zip_read has them */
} ZipEntry;

typedef struct Zip {
    Bytes bytes;
    Arena *arena; /* owns whatever cannot be used in place */
    size_t count;
    ZipEntry **entries; /* in the file's order; of several with one name, the last stands */
    Table index;
    uint64_t unpacked_bytes;
} Zip;

Status zip_open(Zip *zip, Bytes bytes, Arena *arena);

/* The first name that contains `part`, or NULL. */
const char *zip_search(const Zip *zip, const char *part);
bool zip_has(const Zip *zip, const char *name);
/* An entry's checked contents, in place where they are not compressed. */
Status zip_read(Zip *zip, const char *name, uint64_t max_bytes, Bytes *contents);
/* Counts bytes towards MAX_UNPACKED_BYTES. */
Status zip_count(Zip *zip, uint64_t bytes);
/* Aligned memory that counts so too. */
Status zip_allocate(Zip *zip, uint64_t bytes, void **memory);

/* Reads an entry a part at a time. It lives in `arena`, and needs no closing. */
typedef struct ZipReader ZipReader;
Status zip_start(const Zip *zip, const ZipEntry *entry, Arena *arena, ZipReader **reader);
uint64_t zip_left(const ZipReader *reader);
/* The next `count` bytes, at most zip_left. The checksum is tested with the last. */
Status zip_next(ZipReader *reader, void *to, size_t count);
