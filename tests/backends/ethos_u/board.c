/* What emitted firmware meets on a board, but for the NPU, whose part a test plays.
 *
 * The core has a write-back data cache that holds everything. The firmware's arrays are what the
 * core sees, and the NPU sees a copy that only a flush brings into step. The driver refuses what
 * Arm's does, and has that one's default cache hooks, which do nothing. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { LINE = 32, MOST_RANGES = 4, FAST_REGION = 2 };

/* `fetched` is what the cache held after the last flush, so a line that differs from it is dirty.
 */
typedef struct Range {
    uint8_t *cache, *fetched, *memory;
    size_t bytes;
} Range;

static Range ranges[MOST_RANGES];

int (*npu_part)(const void *commands, int command_bytes, void *scratch, int region_count);
size_t fast_memory_bytes; /* as given to ethosu_init */

int model_flush_cache(const void *data, size_t bytes);
int ethosu_invoke_v3(void *driver, const void *commands, int command_bytes, uint64_t *bases,
                     const size_t *sizes, int count, void *user);

static Range *find_range(uintptr_t address) {
    for (Range *range = ranges; range < ranges + MOST_RANGES; range++)
        if ((uintptr_t)range->cache == address)
            return range;
    return NULL;
}

int model_flush_cache(const void *data, size_t bytes) {
    if ((uintptr_t)data % LINE || bytes % LINE)
        return -1;
    Range *range = find_range((uintptr_t)data);
    if (!range) {
        range = find_range(0);
        *range = (Range){(uint8_t *)data, malloc(bytes), malloc(bytes), bytes};
        memcpy(range->fetched, data, bytes);
        memcpy(range->memory, data, bytes);
    }
    for (size_t at = 0; at < bytes; at += LINE) {
        if (memcmp(range->cache + at, range->fetched + at, LINE) != 0)
            memcpy(range->memory + at, range->cache + at, LINE);
        else if (memcmp(range->cache + at, range->memory + at, LINE) != 0)
            memcpy(range->cache + at, range->memory + at, LINE);
    }
    memcpy(range->fetched, data, bytes);
    return 0;
}

/* A dirty line hides its bytes from the NPU, or is written back over the NPU's own. */
static int is_clean(uintptr_t address, size_t bytes) {
    const Range *range = find_range(address);
    return range && bytes <= range->bytes && memcmp(range->cache, range->fetched, bytes) == 0;
}

int ethosu_invoke_v3(void *driver, const void *commands, int command_bytes, uint64_t *bases,
                     const size_t *sizes, int count, void *user) {
    (void)driver, (void)user;
    if (memcmp(commands, "COP1", 4) != 0 || command_bytes % 4 ||
        !is_clean((uintptr_t)commands, (size_t)command_bytes))
        return -1;
    for (int i = 0; i < count; i++)
        if (bases[i] % 16 || !is_clean((uintptr_t)bases[i], sizes[i]))
            return -1;
    /* Some of Arm's releases look at this region even when they are given only two. */
    if (fast_memory_bytes && count >= FAST_REGION && sizes[FAST_REGION] > fast_memory_bytes)
        return -1;
    return npu_part(commands, command_bytes, find_range((uintptr_t)bases[1])->memory, count);
}
