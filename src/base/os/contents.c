/* What every system's mapping shares. */
#include "base/os/mapping.h"

#include <inttypes.h>
#include <string.h>

Status file_part_measure(FilePart part, uint64_t file_bytes, const char *name, size_t *bytes) {
    if (part.offset > file_bytes || part.length > file_bytes - part.offset)
        return fail(RUSH_INVALID_ARGUMENT,
                    "%s has %" PRIu64 " bytes, and so not %" PRIu64 " from %" PRIu64 " on", name,
                    file_bytes, part.length, part.offset);
    uint64_t length = part.length ? part.length : file_bytes - part.offset;
    if (length >= PTRDIFF_MAX)
        return fail(RUSH_UNSUPPORTED, "%s is too large for a 32-bit system", name);
    *bytes = (size_t)length;
    return NULL;
}

Status bytes_enlarge(Bytes *bytes, size_t capacity) {
    uint8_t *larger = memory_allocate(capacity);
    if (!larger)
        return out_of_memory();
    if (bytes->count)
        memcpy(larger, bytes->data, bytes->count);
    memory_release((void *)bytes->data);
    bytes->data = larger;
    return NULL;
}

Arena mapping_arena(const Mapping *mapping) {
    Bytes paged = mapping->region ? mapping->bytes : (Bytes){0};
    return (Arena){.mapping = paged.data, .mapping_bytes = paged.count};
}
