#include "import/zip.h"

#include <inttypes.h>
#include <string.h>
#include <unzip.h>

enum { MAX_NAME = 1024, MAX_DEFLATE_RATIO = 1032, ENCRYPTED = 1, CHUNK = 1 << 30 };

typedef struct ZipEntry {
    unz64_file_pos place;
    unz_file_info64 info;
    Bytes contents; /* once it has been read */
} ZipEntry;

/* ---- minizip's view of the bytes ---- */

static void *stream_open(void *zip, const void *name, int mode) {
    (void)name, (void)mode;
    return zip;
}

static uLong stream_read(void *user, void *stream, void *to, uLong count) {
    (void)user;
    Zip *zip = stream;
    uint64_t left = zip->bytes.count - zip->position;
    count = count < left ? count : left;
    memcpy(to, zip->bytes.data + zip->position, count);
    zip->position += count;
    return count;
}

static ZPOS64_T stream_tell(void *user, void *stream) {
    (void)user;
    return ((Zip *)stream)->position;
}

static long stream_seek(void *user, void *stream, ZPOS64_T offset, int origin) {
    (void)user;
    Zip *zip = stream;
    offset += origin == ZLIB_FILEFUNC_SEEK_END   ? zip->bytes.count
              : origin == ZLIB_FILEFUNC_SEEK_CUR ? zip->position
                                                 : 0;
    if (offset > zip->bytes.count)
        return -1;
    zip->position = offset;
    return 0;
}

static int stream_nothing(void *user, void *stream) {
    (void)user, (void)stream;
    return 0;
}

/* ---- Entries ---- */

Status zip_open(Zip *zip, Bytes bytes, Arena *arena) {
    *zip = (Zip){.bytes = bytes, .arena = arena, .index = json_object()};
    zlib_filefunc64_def stream = {.zopen64_file = stream_open,
                                  .zread_file = stream_read,
                                  .ztell64_file = stream_tell,
                                  .zseek64_file = stream_seek,
                                  .zclose_file = stream_nothing,
                                  .zerror_file = stream_nothing,
                                  .opaque = zip};
    zip->reader = unzOpen2_64("", &stream);
    int result = zip->reader ? unzGoToFirstFile(zip->reader) : UNZ_BADZIPFILE;
    for (; result == UNZ_OK; result = unzGoToNextFile(zip->reader)) {
        ZipEntry entry = {0};
        char name[MAX_NAME + 1] = {0};
        if (unzGetCurrentFileInfo64(zip->reader, &entry.info, name, MAX_NAME, NULL, 0, NULL, 0) ||
            unzGetFilePos64(zip->reader, &entry.place))
            break;
        if (json_object_set_new_nocheck(zip->index, name, json_integer((json_int_t)zip->count)) ||
            !ARENA_PUSH(arena, zip->entries, zip->count, entry))
            return out_of_memory();
    }
    if (result != UNZ_END_OF_LIST_OF_FILE)
        return fail(RUSH_INVALID_FILE,
                    "it is cut short, or the zip directory at its end is damaged\n"
                    "help: copy or download it again");
    return NULL;
}

void zip_close(Zip *zip) {
    if (zip->reader)
        unzClose(zip->reader);
    json_decref(zip->index);
}

const char *zip_search(const Zip *zip, const char *part) {
    const char *name;
    json_t *position;
    json_object_foreach(zip->index, name, position) {
        if (strstr(name, part))
            return name;
    }
    return NULL;
}

bool zip_has(const Zip *zip, const char *name) {
    return json_object_get(zip->index, name) != NULL;
}

Status zip_allocate(Zip *zip, uint64_t bytes, void **memory) {
    if (bytes > MAX_UNPACKED_BYTES - zip->unpacked_bytes)
        return fail(RUSH_UNSUPPORTED, "it unpacks to more than the limit of %" PRIu64 " GiB",
                    MAX_UNPACKED_BYTES >> 30);
    zip->unpacked_bytes += bytes;
    *memory = arena_data(zip->arena, bytes);
    return *memory ? NULL : out_of_memory();
}

static Status damaged(const char *name) {
    return fail(RUSH_INVALID_FILE, "its entry %s is damaged\nhelp: copy or download it again",
                name);
}

/* Of the entry that is open. */
static Status unpack(Zip *zip, const char *name, const unz_file_info64 *info, uint64_t start,
                     Bytes *contents) {
    uint64_t size = info->uncompressed_size;
    if (start > zip->bytes.count || info->compressed_size > zip->bytes.count - start)
        return damaged(name);
    if (info->compression_method == 0) {
        *contents = (Bytes){zip->bytes.data + start, info->compressed_size};
        return size == info->compressed_size ? NULL : damaged(name);
    }
    if (size / MAX_DEFLATE_RATIO > info->compressed_size)
        return damaged(name);
    void *memory = NULL;
    TRY(zip_allocate(zip, size, &memory));
    for (uint64_t done = 0; done < size;) {
        unsigned wanted = size - done < CHUNK ? (unsigned)(size - done) : CHUNK;
        int count = unzReadCurrentFile(zip->reader, (char *)memory + done, wanted);
        if (count <= 0)
            return damaged(name);
        done += (uint64_t)count;
    }
    *contents = (Bytes){memory, size};
    return NULL;
}

Status zip_read(Zip *zip, const char *name, uint64_t max_bytes, Bytes *contents) {
    if (!zip_has(zip, name))
        return fail(RUSH_INVALID_FILE, "its entry %s is missing", name);
    ZipEntry *entry = &zip->entries[json_integer_value(json_object_get(zip->index, name))];
    const unz_file_info64 *info = &entry->info;
    if (info->uncompressed_size > max_bytes)
        return fail(RUSH_UNSUPPORTED, "its entry %s is larger than the limit of %" PRIu64 " MiB",
                    name, max_bytes >> 20);
    *contents = entry->contents;
    if (contents->data)
        return NULL;

    if ((info->flag & ENCRYPTED) ||
        (info->compression_method != 0 && info->compression_method != Z_DEFLATED))
        return fail(RUSH_UNSUPPORTED,
                    "its entry %s is encrypted, or compressed with something other than deflate",
                    name);
    if (unzGoToFilePos64(zip->reader, &entry->place) || unzOpenCurrentFile(zip->reader))
        return damaged(name);
    uint64_t start = unzGetCurrentFileZStreamPos64(zip->reader);
    Status status = unpack(zip, name, info, start, contents);
    unzCloseCurrentFile(zip->reader);
    TRY(status);
    /* torch.serialization.set_crc32_options(False) leaves the checksums 0. */
    if (info->crc && crc32_z(0, contents->data, contents->count) != info->crc)
        return damaged(name);
    arena_page_out(zip->arena, zip->bytes.data + start, info->compressed_size);
    entry->contents = *contents;
    return NULL;
}
