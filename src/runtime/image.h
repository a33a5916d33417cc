/* The bytes of a program's .rush file, and whether they are still those that were compiled.
 *
 * Each block of weights is held to its checksum once, before a result depends on it: when the first
 * context is made or, within a table, when a row is first looked up. A mapped file is also watched,
 * and all of it is checked again whenever its stamp changes. Once a check fails, all later ones do.
 *
 * Threads share an image without a lock. At worst two of them check one block. */
#pragma once

#include "base/os/mapping.h"
#include "base/pool.h"
#include "format/format.h"

#include <stdatomic.h>

typedef struct Image {
    Bytes bytes;
    Mapping mapping;  /* holds the bytes, unless they are borrowed */
    const char *name; /* for messages */
    Checksums checksums;
    atomic_uchar *blocks;  /* the flags of each; NULL if the compiler has just made the bytes */
    atomic_bool vouched;   /* image_check_most has passed */
    atomic_int fault;      /* why it can no longer be used, or 0 */
    _Atomic uint64_t seen; /* the stamp under which the blocks were checked */
    uint8_t *_Atomic copy; /* for rush_program_bytes */
} Image;

/* Has the weights checked from now on. */
Status image_distrust(Image *image, const Checksums *checksums, Arena *arena);
void image_close(Image *image);

/* Before the first check, these say what image_check_most may leave out: the blocks that lie within
 * a table, and that nothing else needs. Ranges outside the weights are passed over, here and below.
 */
void image_mark_table(Image *image, Bytes table);
void image_mark_needed(Image *image, Bytes range);

/* Weights are read, and checked, only between these two. Skip the second if the first fails. It
 * gives `status`, or a failure if the file has changed. If the visit `derived` something from the
 * weights that outlasts it, that failure is for good. */
Status image_enter(Image *image, Pool *pool, Visit *visit);
Status image_leave(Image *image, Pool *pool, Visit visit, bool derived, Status status);

/* During a long visit: fails if the weights have changed. */
Status image_look(Image *image, Pool *pool);

Status image_check_range(Image *image, Bytes range);
Status image_check_most(Image *image, Pool *pool);
Status image_check_all(Image *image, Pool *pool);
