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
    intptr_t file;
    Visit first;
    bool resting;
} Mapping;

/* Begins the first visit. Start from {0}, which may be closed too. */
Status mapping_open(const char *path, Mapping *mapping);
/* A part of an open file. A `length` of 0 is all that follows the offset. */
typedef struct FilePart {
    int descriptor;
    uint64_t offset, length;
} FilePart;

/* Likewise, and leaves the descriptor as it was. Only an aligned part can be mapped. */
Status mapping_open_part(FilePart part, const char *name, Mapping *mapping);
/* Ends it, and gives `status`; or in its place, a failure if the file has changed. */
Status mapping_close(Mapping *mapping, const char *path, Status status);
/* Ends it, and keeps the mapping for later visits, which may overlap. */
Status mapping_rest(Mapping *mapping, const char *path, Status status);

/* An empty arena that may give the mapping's pages back; see arena_page_out. */
Arena mapping_arena(const Mapping *mapping);

/* What each system's are made of. The first gives the length of a part that lies in the file. */
Status file_part_measure(FilePart part, uint64_t file_bytes, const char *name, size_t *bytes);
Status bytes_enlarge(Bytes *bytes, size_t capacity);
enum { FEWEST_MAPPED_BYTES = 1 << 20, FIRST_STREAM_BYTES = 1 << 16 };

/* The rest are for a mapping that has a region. */

Visit mapping_enter(const Mapping *mapping);
void mapping_leave(Visit visit);
Stamp mapping_stamp(const Mapping *mapping);
/* Waits until the file's clock has moved on, so that the next write will change the stamp. */
void mapping_settle(const Mapping *mapping);
/* True once a read has failed. It is all zeros from then on. */
bool mapping_is_lost(const Mapping *mapping);
