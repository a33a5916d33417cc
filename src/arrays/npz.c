#include "arrays/npy.h"

#include "arrays/zip.h"
#include "ir/type.h"

#include <string.h>

#define SUFFIX ".npy"

enum { MAX_HEADER = 1 << 16 }; /* of a .npy file */

/* One array of a .npz file. */
typedef struct Stream {
    const char *path, *name;
    NpyHeader header;
    ZipReader *reader;   /* at the next elements */
    const char *decoded; /* or those of an array that had to be read whole */
} Stream;

static Status blame(Status status, const Stream *stream) {
    return status_prefix(status, "cannot read %s in %s", stream->name, stream->path);
}

static Status read_elements(Stream *stream, Arena *arena, Tensor *part) {
    size_t count = (size_t)ELEMENTS(part) * stream->header.element_bytes;
    count = count < zip_left(stream->reader) ? count : zip_left(stream->reader);
    uint8_t *bytes = memory_allocate(count);
    Status status = bytes ? zip_next(stream->reader, bytes, count) : out_of_memory();
    if (!status)
        status = npy_read_elements((Bytes){bytes, count}, &stream->header, arena, part);
    memory_release(bytes);
    return blame(status, stream);
}

/* The header's length is found in it, so the entry is begun twice. */
static Status read_header(const Zip *zip, const ZipEntry *entry, Stream *stream, Tensor *tensor) {
    uint8_t start[MAX_HEADER];
    Bytes bytes = {start, entry->bytes < sizeof start ? entry->bytes : sizeof start};
    TRY(zip_start(zip, entry, zip->arena, &stream->reader));
    TRY(zip_next(stream->reader, start, bytes.count));
    TRY(npy_read_header(&bytes, zip->arena, &stream->header, tensor));
    TRY(zip_start(zip, entry, zip->arena, &stream->reader));
    return zip_next(stream->reader, start, (size_t)(bytes.data - start));
}

static Status open_array(const Zip *zip, const ZipEntry *entry, Array *array) {
    const char *suffix = strrchr(entry->name, '.');
    if (!suffix || strcmp(suffix, SUFFIX) != 0)
        return fail(RUSH_INVALID_FILE,
                    "%s is not a .npz file: it holds %s\nhelp: save tensors "
                    "with numpy.savez(path, tensor.numpy(), ...)",
                    array->file, entry->name);
    array->name = arena_format(zip->arena, "%.*s", (int)(suffix - entry->name), entry->name);
    Stream *stream = ARENA_NEW(zip->arena, Stream, 1);
    if (!array->name || !stream)
        return out_of_memory();
    *stream = (Stream){.path = array->file, .name = array->name};
    TRY(blame(read_header(zip, entry, stream, &array->tensor), stream));
    if (stream->header.fortran_order) {
        TRY(read_elements(stream, zip->arena, &array->tensor));
        stream->decoded = array->tensor.data;
    }
    array->tensor.data = stream;
    return NULL;
}

Status npz_open(Bytes bytes, const char *path, Arena *arena, Arrays *arrays) {
    if (bytes.count >= 4 && memcmp(bytes.data, "PK\5\6", 4) == 0) /* the end record comes first */
        return fail(RUSH_INVALID_FILE, "%s holds no arrays", path);
    Zip zip;
    TRY(status_prefix(zip_open(&zip, bytes, arena), "cannot read %s", path));
    for (size_t i = 0; i < zip.count; i++) {
        Array array = {.file = path};
        TRY(open_array(&zip, zip.entries[i], &array));
        if (!ARENA_PUSH(arena, arrays->items, arrays->count, array))
            return out_of_memory();
    }
    return NULL;
}

Status npz_read_part(void *data, Arena *arena, Tensor *part) {
    Stream *stream = data;
    if (!stream->decoded)
        return read_elements(stream, arena, part);
    part->data = arena_copy(arena, stream->decoded, BYTES(part));
    stream->decoded += BYTES(part);
    return part->data ? NULL : out_of_memory();
}

Status npz_read(Bytes bytes, const char *path, Arena *arena, Arrays *arrays) {
    size_t first = arrays->count;
    TRY(npz_open(bytes, path, arena, arrays));
    for (size_t i = first; i < arrays->count; i++)
        TRY(npz_read_part(arrays->items[i].tensor.data, arena, &arrays->items[i].tensor));
    return NULL;
}
