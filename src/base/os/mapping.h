/* The contents of a file that another program may overwrite, or cut short, while we read it.
 *
 * A pipe or a small file is copied. A large file is mapped, since a copy takes several times as
 * long as reading it does, and is not shared between processes. Its bytes may then change at any
 * time: they are read only during a visit, and what comes of them is dropped if the file was
 * written. */
#pragma once

#include "base/memory.h"
#include "base/os/file.h"

/* What the system records of a file's changes, as hashes. */
typedef struct Stamp {
    uint64_t written; /* its length and its time of modification, which a program can set */
    uint64_t changed; /* the time of any change, to its name or mode too */
    uint64_t links;
} Stamp;

typedef struct Visit {
    Stamp stamp; /* at its start */
    bool was_blocked;
} Visit;

typedef struct Mapping {
    Bytes bytes;           /* aligned to MEMORY_ALIGNMENT */
    struct Region *region; /* NULL for a copy, which needs no visits */
    int file;
    Visit first;
    bool resting;
} Mapping;

/* Begins the first visit. Start from {0}, which may be closed too. */
Status mapping_open(const char *path, Mapping *mapping);
/* Ends it, and gives `status`; or in its place, a failure if the file has changed. */
Status mapping_close(Mapping *mapping, const char *path, Status status);
/* Ends it, and keeps the mapping for later visits, which may overlap. */
Status mapping_rest(Mapping *mapping, const char *path, Status status);

/* An empty arena that may give the mapping's pages back; see arena_page_out. */
Arena mapping_arena(const Mapping *mapping);

/* The rest are for a mapping that has a region. */

Visit mapping_enter(const Mapping *mapping);
void mapping_leave(Visit visit);
Stamp mapping_stamp(const Mapping *mapping);
/* Waits until the file's clock has moved on, so that the next write will change the stamp. */
void mapping_settle(const Mapping *mapping);
/* True once a read has failed. It is all zeros from then on. */
bool mapping_is_lost(const Mapping *mapping);
