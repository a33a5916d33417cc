#include "import/zip.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unzip.h>

enum { MAX_NAME = 1024, MAX_DEFLATE_RATIO = 1032, ENCRYPTED = 1, CHUNK = 1 << 30 };

enum { LOCAL_SIGNATURE = 0x04034b50, LOCAL_HEADER = 30, DIRECTORY_HEADER = 46, ZIP64_FIELD = 1 };

typedef struct ZipEntry {
    uint64_t offset; /* of its local header */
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

/* Little-endian, and 0 outside the file. */
static uint64_t number_at(const Zip *zip, uint64_t position, size_t bytes) {
    uint64_t number = 0;
    if (position <= zip->bytes.count && bytes <= zip->bytes.count - position)
        memcpy(&number, zip->bytes.data + position, bytes);
    return number;
}

/* Past 4 GB an entry's sizes and offset are in an extra field of its directory record. minizip 1.1
 * overlooks that field on a 64-bit machine, so it only lists the entries. */
static void read_extent(const Zip *zip, uint64_t record, ZipEntry *entry) {
    uint64_t field = record + DIRECTORY_HEADER + entry->info.size_filename;
    uint64_t end = field + entry->info.size_file_extra;
    while (field < end && number_at(zip, field, 2) != ZIP64_FIELD)
        field += 4 + number_at(zip, field + 2, 2);
    static const uint64_t places[] = {24, 20, 42};
    uint64_t numbers[COUNT_OF(places)], wide = field + 4;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        numbers[i] = number_at(zip, record + places[i], 4);
        if (numbers[i] == UINT32_MAX && field < end) {
            numbers[i] = number_at(zip, wide, 8);
            wide += 8;
        }
    }
    entry->info.uncompressed_size = numbers[0];
    entry->info.compressed_size = numbers[1];
    entry->offset = numbers[2];
}

Status zip_open(Zip *zip, Bytes bytes, Arena *arena) {
    *zip = (Zip){.bytes = bytes, .arena = arena, .index = json_object()};
    zlib_filefunc64_def stream = {.zopen64_file = stream_open,
                                  .zread_file = stream_read,
                                  .ztell64_file = stream_tell,
                                  .zseek64_file = stream_seek,
                                  .zclose_file = stream_nothing,
                                  .zerror_file = stream_nothing,
                                  .opaque = zip};
    errno = 0;
    zip->reader = unzOpen2_64("", &stream);
    if (!zip->reader && errno == ENOMEM)
        return out_of_memory();
    int result = zip->reader ? unzGoToFirstFile(zip->reader) : UNZ_BADZIPFILE;
    for (; result == UNZ_OK; result = unzGoToNextFile(zip->reader)) {
        ZipEntry entry = {0};
        unz64_file_pos place;
        char name[MAX_NAME + 1] = {0};
        if (unzGetCurrentFileInfo64(zip->reader, &entry.info, name, MAX_NAME, NULL, 0, NULL, 0) ||
            unzGetFilePos64(zip->reader, &place))
            break;
        read_extent(zip, place.pos_in_zip_directory, &entry);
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

Status zip_count(Zip *zip, uint64_t bytes) {
    if (bytes > MAX_UNPACKED_BYTES - zip->unpacked_bytes)
        return fail(RUSH_UNSUPPORTED, "it unpacks to more than the limit of %" PRIu64 " GiB",
                    MAX_UNPACKED_BYTES >> 30);
    zip->unpacked_bytes += bytes;
    return NULL;
}

Status zip_allocate(Zip *zip, uint64_t bytes, void **memory) {
    TRY(zip_count(zip, bytes));
    *memory = arena_data(zip->arena, bytes);
    return *memory ? NULL : out_of_memory();
}

static Status damaged(const char *name) {
    return fail(RUSH_INVALID_FILE, "its entry %s is damaged\nhelp: copy or download it again",
                name);
}

static Status inflate_whole(const char *name, Bytes from, void *to, uint64_t size) {
    z_stream stream = {.next_in = (Bytef *)from.data, .next_out = to};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK && stream.total_out < size) {
        uint64_t unread = from.count - stream.total_in, unwritten = size - stream.total_out;
        stream.avail_in = unread < CHUNK ? (uInt)unread : CHUNK;
        stream.avail_out = unwritten < CHUNK ? (uInt)unwritten : CHUNK;
        result = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    if (stream.total_out == size)
        return NULL;
    return result == Z_MEM_ERROR ? out_of_memory() : damaged(name);
}

static Status unpack(Zip *zip, const char *name, const ZipEntry *entry, Bytes *contents) {
    const unz_file_info64 *info = &entry->info;
    if (number_at(zip, entry->offset, 4) != LOCAL_SIGNATURE)
        return damaged(name);
    uint64_t start = entry->offset + LOCAL_HEADER + number_at(zip, entry->offset + 26, 2) +
                     number_at(zip, entry->offset + 28, 2);
    uint64_t size = info->uncompressed_size;
    if (start > zip->bytes.count || info->compressed_size > zip->bytes.count - start)
        return damaged(name);
    /* Entries that overlap could make a small file any amount of work. */
    zip->read_bytes += info->compressed_size;
    if (zip->read_bytes > zip->bytes.count)
        return damaged(name);
    Bytes stored = *contents = (Bytes){zip->bytes.data + start, info->compressed_size};
    if (info->compression_method != 0) {
        if (size / MAX_DEFLATE_RATIO > stored.count)
            return damaged(name);
        void *memory = NULL;
        TRY(zip_allocate(zip, size, &memory));
        TRY(inflate_whole(name, stored, memory, size));
        *contents = (Bytes){memory, size};
    }
    /* torch.serialization.set_crc32_options(False) leaves the checksums 0. */
    if (contents->count != size || (info->crc && crc32_z(0, contents->data, size) != info->crc))
        return damaged(name);
    arena_page_out(zip->arena, stored.data, stored.count);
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
    TRY(unpack(zip, name, entry, contents));
    entry->contents = *contents;
    return NULL;
}
