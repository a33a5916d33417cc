/* An entry is a file with its key for a name: the payload, then a digest of the key and that. So
 * one that another process is still writing counts as missing. */
#include "device/cache.h"

#include "backends/kit/tools.h"

#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

Digest digest(Digest seed, const void *bytes, size_t count) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(bytes, count, seed.low);
    return (Digest){hash.low64, hash.high64 ^ seed.high};
}

static Status transfer(Digest key, Text *entry, bool writes) {
    Arena arena = {0};
    Path folder;
    const char *root = folder_of_caches(&arena);
    Status status =
        root ? path_join(root, "rushlight/cuda", &folder) : fail(RUSH_SYSTEM, "no cache folder");
    arena_release(&arena);
    TRY(status);
    char name[2 * sizeof key + 1];
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, key.high, key.low);
    if (!writes)
        return folder_read(folder.text, name, entry);
    TRY(folder_create_private(folder.text));
    return folder_write(folder.text, name, entry);
}

Text cache_read(Digest key) {
    Text entry = {0};
    rush_status_free(transfer(key, &entry, false));
    if (entry.length > sizeof(Digest)) {
        entry.length -= sizeof(Digest);
        Digest sum = digest(key, entry.chars, entry.length);
        if (memcmp(&sum, entry.chars + entry.length, sizeof sum) == 0)
            return entry;
    }
    text_release(&entry);
    return entry;
}

void cache_write(Digest key, const void *data, size_t count) {
    Text entry = {0};
    Digest sum = digest(key, data, count);
    text_add_bytes(&entry, data, count);
    text_add_bytes(&entry, &sum, sizeof sum);
    rush_status_free(transfer(key, &entry, true));
    text_release(&entry);
}
