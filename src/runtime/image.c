#include "runtime/image.h"

#include "base/checksum.h"

enum BlockFlags { CHECKED = 1, IN_TABLE = 2, NEEDED = 4 };
typedef enum ImageFault { DAMAGED = 1, REWRITTEN } ImageFault;
enum { BLOCKS_PER_TASK = 16 };

static uint64_t summary(Stamp stamp) {
    return stamp.written ^ stamp.changed;
}

Status image_distrust(Image *image, const Checksums *checksums, Arena *arena) {
    image->checksums = *checksums;
    image->seen = summary(image->mapping.first.stamp);
    image->blocks = ARENA_NEW(arena, atomic_uchar, checksums->count);
    return image->blocks ? NULL : out_of_memory();
}

void image_close(Image *image) {
    rush_status_free(mapping_close(&image->mapping, image->name, NULL));
    memory_release(image->copy);
}

static Status verdict(const Image *image) {
    if (!image->fault)
        return NULL;
    if (image->fault == DAMAGED)
        return fail(RUSH_INVALID_FILE,
                    "%s is damaged: its weights do not match their checksum\n"
                    "help: copy or download it again",
                    image->name);
    return fail(RUSH_INVALID_FILE,
                "%s was changed after it was loaded\nhelp: load it again; to replace a file that "
                "is in use, write the new one beside it and rename that",
                image->name);
}

static Status condemn(Image *image, ImageFault fault) {
    image->fault = (int)fault;
    return verdict(image);
}

/* ---- Blocks ---- */

typedef struct BlockRange {
    size_t first, end;
} BlockRange;

/* The blocks that a range touches, or those that it covers. */
static BlockRange blocks_of(const Image *image, Bytes range, bool covered) {
    Bytes data = image->checksums.data;
    size_t start = (uintptr_t)range.data - (uintptr_t)data.data,
           size = image->checksums.block_bytes;
    if (!image->blocks || !range.count || start >= data.count || range.count > data.count - start)
        return (BlockRange){0};
    return (BlockRange){(start + (covered ? size - 1 : 0)) / size,
                        (start + range.count + (covered ? 0 : size - 1)) / size};
}

static unsigned flags_of(const Image *image, size_t block) {
    return atomic_load_explicit(&image->blocks[block], memory_order_relaxed);
}

static void add_flag(Image *image, BlockRange span, unsigned flag) {
    for (size_t i = span.first; i < span.end; i++)
        atomic_store_explicit(&image->blocks[i], flags_of(image, i) | flag, memory_order_relaxed);
}

void image_mark_table(Image *image, Bytes table) {
    add_flag(image, blocks_of(image, table, true), IN_TABLE);
}

void image_mark_needed(Image *image, Bytes range) {
    add_flag(image, blocks_of(image, range, false), NEEDED);
}

static bool block_is_whole(Image *image, size_t block) {
    const Checksums *sums = &image->checksums;
    if (checksum(checksums_block(sums, block)) != sums->hashes[block])
        return false;
    add_flag(image, (BlockRange){block, block + 1}, CHECKED);
    return true;
}

Status image_check_range(Image *image, Bytes range) {
    BlockRange span = blocks_of(image, range, false);
    for (size_t i = span.first; i < span.end; i++)
        if (!(flags_of(image, i) & CHECKED) && !block_is_whole(image, i))
            return condemn(image, DAMAGED);
    return NULL;
}

typedef struct BlockCheck {
    Image *image;
    bool everything;  /* tables too, and what has been checked before */
    ImageFault fault; /* what a mismatch means */
} BlockCheck;

static void check_task(void *user, size_t index, int thread) {
    (void)thread;
    const BlockCheck *check = user;
    Image *image = check->image;
    size_t first = index * BLOCKS_PER_TASK;
    for (size_t i = first; i < first + BLOCKS_PER_TASK && i < image->checksums.count; i++) {
        unsigned flags = flags_of(image, i);
        bool spared = (flags & CHECKED) || flags == IN_TABLE;
        if (!image->fault && (check->everything || !spared) && !block_is_whole(image, i))
            image->fault = (int)check->fault;
    }
}

static Status check_blocks(Pool *pool, BlockCheck check) {
    size_t tasks = align_up(check.image->checksums.count, BLOCKS_PER_TASK) / BLOCKS_PER_TASK;
    pool_run(pool, tasks, check_task, &check);
    return verdict(check.image);
}

Status image_check_most(Image *image, Pool *pool) {
    if (!image->vouched)
        TRY(check_blocks(pool, (BlockCheck){image, false, DAMAGED}));
    image->vouched = true;
    return NULL;
}

Status image_check_all(Image *image, Pool *pool) {
    return check_blocks(pool, (BlockCheck){image, true, DAMAGED});
}

/* ---- A mapped file ---- */

/* A change of name, mode or time leaves the file as good as it was. But until the weights have been
 * vouched for, a write may have mended what the backends had already loaded. */
static Status accept_stamp(Image *image, Pool *pool, Stamp stamp) {
    if (summary(stamp) == image->seen)
        return NULL;
    if (!image->vouched && stamp.written != image->mapping.first.stamp.written)
        return condemn(image, REWRITTEN);
    mapping_settle(&image->mapping);
    /* One long write changes the stamp once, and the check could overtake it. It begins here. */
    if (!format_keeps_description(image->bytes, &image->checksums))
        return condemn(image, REWRITTEN);
    TRY(check_blocks(pool, (BlockCheck){image, true, REWRITTEN}));
    image->seen = summary(stamp);
    return NULL;
}

Status image_look(Image *image, Pool *pool) {
    return image->mapping.region ? accept_stamp(image, pool, mapping_stamp(&image->mapping)) : NULL;
}

Status image_enter(Image *image, Pool *pool, Visit *visit) {
    TRY(verdict(image));
    if (!image->mapping.region)
        return NULL;
    *visit = mapping_enter(&image->mapping);
    Status status = accept_stamp(image, pool, visit->stamp);
    if (status)
        mapping_leave(*visit);
    return status;
}

Status image_leave(Image *image, Pool *pool, Visit visit, bool derived, Status status) {
    if (!image->mapping.region)
        return status;
    Stamp stamp = mapping_stamp(&image->mapping);
    bool written = stamp.written != visit.stamp.written;
    Status change = NULL;
    if (mapping_is_lost(&image->mapping) || (written && (derived || image->fault)))
        change = condemn(image, REWRITTEN);
    else if (written) /* It may be whole again, which the next visit will find. */
        change = fail(RUSH_INVALID_FILE, "%s was changed during the call", image->name);
    else if (stamp.changed != visit.stamp.changed)
        change = accept_stamp(image, pool, stamp);
    mapping_leave(visit);
    return status_first(change, status);
}
