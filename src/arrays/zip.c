#include "arrays/zip.h"

#include "arrays/zip_stream.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unzip.h>

enum { MAX_NAME = 4200, MAX_DEFLATE_RATIO = 1032, ENCRYPTED = 1, CHUNK = 1 << 30 };

enum { LOCAL_SIGNATURE = 0x04034b50, LOCAL_HEADER = 30, DIRECTORY_HEADER = 46, ZIP64_FIELD = 1 };

static Status damaged(const char *name) {
    return fail(RUSH_INVALID_FILE, "its entry %s is damaged\nhelp: copy or download it again",
                name);
}

/* Little-endian, and 0 outside the file. */
static uint64_t number_at(const Zip *zip, uint64_t position, size_t bytes) {
    uint64_t number = 0;
    if (position <= zip->bytes.count && bytes <= zip->bytes.count - position)
        memcpy(&number, zip->bytes.data + position, bytes);
    return number;
}

/* ---- The directory ---- */

/* In a large file an entry's sizes and offset are in an extra field of its directory record.
 * minizip 1.1 overlooks that field on a 64-bit machine, so it only lists the entries. */
static void read_extent(const Zip *zip, uint64_t record, const unz_file_info64 *info,
                        ZipEntry *entry) {
    uint64_t field = record + DIRECTORY_HEADER + info->size_filename;
    uint64_t end = field + info->size_file_extra;
    while (field < end && number_at(zip, field, 2) != ZIP64_FIELD)
        field += 4 + number_at(zip, field + 2, 2);
    static const uint64_t places[] = {24, 20, 42};
    uint64_t *numbers[] = {&entry->bytes, &entry->stored_bytes, &entry->offset}, wide = field + 4;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        *numbers[i] = number_at(zip, record + places[i], 4);
        if (*numbers[i] == UINT32_MAX && field < end) {
            *numbers[i] = number_at(zip, wide, 8);
            wide += 8;
        }
    }
}

static bool same_name(const void *a, const void *b) {
    return strcmp(((const ZipEntry *)a)->name, ((const ZipEntry *)b)->name) == 0;
}

static uint64_t hash_name(const char *name) {
    return hash_bytes(0, name, strlen(name));
}

static Status add_entry(Zip *zip, ZipEntry entry) {
    ZipEntry *copy = entry.name ? arena_copy(zip->arena, &entry, sizeof entry) : NULL;
    ZipEntry *kept =
        copy ? table_intern(&zip->index, zip->arena, hash_name(entry.name), copy) : NULL;
    if (!kept || (kept == copy && !ARENA_PUSH(zip->arena, zip->entries, zip->count, kept)))
        return out_of_memory();
    *kept = entry;
    return NULL;
}

static Status list_entries(Zip *zip, unzFile directory) {
    uint64_t unclaimed = zip->bytes.count;
    int result = directory ? unzGoToFirstFile(directory) : UNZ_BADZIPFILE;
    for (; result == UNZ_OK; result = unzGoToNextFile(directory)) {
        unz_file_info64 info;
        unz64_file_pos place;
        char name[MAX_NAME + 1] = {0};
        if (unzGetCurrentFileInfo64(directory, &info, name, MAX_NAME, NULL, 0, NULL, 0) ||
            unzGetFilePos64(directory, &place))
            break;
        ZipEntry entry = {.name = arena_copy(zip->arena, name, strlen(name) + 1),
                          .crc = (uint32_t)info.crc,
                          .deflated = info.compression_method == Z_DEFLATED};
        entry.readable = !(info.flag & ENCRYPTED) && (entry.deflated || !info.compression_method);
        read_extent(zip, place.pos_in_zip_directory, &info, &entry);
        /* Entries that overlap could make a small file any amount of work. */
        if (__builtin_sub_overflow(unclaimed, entry.stored_bytes, &unclaimed))
            return damaged(name);
        TRY(add_entry(zip, entry));
    }
    if (result != UNZ_END_OF_LIST_OF_FILE)
        return fail(RUSH_INVALID_FILE,
                    "it is cut short, or the zip directory at its end is damaged\n"
                    "help: copy or download it again");
    return NULL;
}

Status zip_open(Zip *zip, Bytes bytes, Arena *arena) {
    *zip = (Zip){.bytes = bytes, .arena = arena, .index = {.equal = same_name}};
    ZipStream stream = {.text = {.chars = (char *)bytes.data, .length = bytes.count}};
    zlib_filefunc64_def functions = zip_stream_functions(&stream);
    errno = 0;
    unzFile directory = bytes.count ? unzOpen2_64("", &functions) : NULL;
    if (!directory && errno == ENOMEM)
        return out_of_memory();
    Status status = list_entries(zip, directory);
    unzClose(directory);
    return status;
}

const char *zip_search(const Zip *zip, const char *part) {
    for (size_t i = 0; i < zip->count; i++)
        if (strstr(zip->entries[i]->name, part))
            return zip->entries[i]->name;
    return NULL;
}

static ZipEntry *find_entry(const Zip *zip, const char *name) {
    return table_find(&zip->index, hash_name(name), &(ZipEntry){.name = name});
}

bool zip_has(const Zip *zip, const char *name) {
    return find_entry(zip, name) != NULL;
}

/* ---- An entry, in parts ---- */

struct ZipReader {
    const ZipEntry *entry;
    const Arena *pages;          /* the zip's */
    const uint8_t *paged, *next; /* the stored bytes that were read, and are still in memory */
    const uint8_t *end;
    uint64_t left; /* of the contents */
    uLong crc;
    z_stream inflater;
};

static void *inflater_allocate(void *arena, uInt count, uInt size) {
    return arena_array(arena, count, size);
}

static void inflater_release(void *arena, void *memory) {
    (void)arena, (void)memory;
}

Status zip_start(const Zip *zip, const ZipEntry *entry, Arena *arena, ZipReader **reader) {
    if (!entry->readable)
        return fail(RUSH_UNSUPPORTED,
                    "its entry %s is encrypted, or compressed with something other than deflate",
                    entry->name);
    uint64_t start = entry->offset + LOCAL_HEADER + number_at(zip, entry->offset + 26, 2) +
                     number_at(zip, entry->offset + 28, 2);
    bool possible = entry->deflated ? entry->bytes / MAX_DEFLATE_RATIO <= entry->stored_bytes
                                    : entry->bytes == entry->stored_bytes;
    if (!possible || number_at(zip, entry->offset, 4) != LOCAL_SIGNATURE ||
        start > zip->bytes.count || entry->stored_bytes > zip->bytes.count - start)
        return damaged(entry->name);
    ZipReader *r = *reader = ARENA_NEW(arena, ZipReader, 1);
    if (!r)
        return out_of_memory();
    const uint8_t *stored = zip->bytes.data + start;
    *r = (ZipReader){
        entry,
        zip->arena,
        stored,
        stored,
        stored + entry->stored_bytes,
        entry->bytes,
        .inflater = {.zalloc = inflater_allocate, .zfree = inflater_release, .opaque = arena}};
    if (entry->deflated && inflateInit2(&r->inflater, -MAX_WBITS) != Z_OK)
        return out_of_memory();
    return NULL;
}

uint64_t zip_left(const ZipReader *reader) {
    return reader->left;
}

/* zlib counts bytes in an int. */
static uInt chunk(const uint8_t *from, const uint8_t *end) {
    return end - from < CHUNK ? (uInt)(end - from) : CHUNK;
}

static Status inflate_next(ZipReader *r, uint8_t *to, size_t count) {
    z_stream *z = &r->inflater;
    z->next_in = (Bytef *)r->next;
    z->next_out = to;
    int result = Z_OK;
    while (result == Z_OK && z->next_out < to + count) {
        z->avail_in = chunk(z->next_in, r->end);
        z->avail_out = chunk(z->next_out, to + count);
        result = inflate(z, Z_NO_FLUSH);
    }
    r->next = z->next_in;
    if (result == Z_MEM_ERROR)
        return out_of_memory();
    return z->next_out == to + count ? NULL : damaged(r->entry->name);
}

/* Takes the next part of the contents as read. */
static Status check_part(ZipReader *r, const void *part, size_t count) {
    /* torch.serialization.set_crc32_options(False) leaves the checksums 0. */
    if (r->entry->crc)
        r->crc = crc32_z(r->crc, part, count);
    r->left -= count;
    if (r->next - r->paged >= WORTH_PAGING) {
        arena_page_out(r->pages, r->paged, (size_t)(r->next - r->paged));
        r->paged = r->next;
    }
    return r->left || r->crc == r->entry->crc ? NULL : damaged(r->entry->name);
}

Status zip_next(ZipReader *reader, void *to, size_t count) {
    if (reader->entry->deflated) {
        TRY(inflate_next(reader, to, count));
    } else {
        memcpy(to, reader->next, count);
        reader->next += count;
    }
    return check_part(reader, to, count);
}

/* ---- An entry, whole ---- */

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

static Status unpack(Zip *zip, ZipEntry *entry, Arena *scratch) {
    ZipReader *reader;
    TRY(zip_start(zip, entry, scratch, &reader));
    void *contents = (void *)reader->next;
    if (entry->deflated) {
        TRY(zip_allocate(zip, entry->bytes, &contents));
        TRY(inflate_next(reader, contents, entry->bytes));
    }
    reader->next = reader->end;
    TRY(check_part(reader, contents, entry->bytes));
    entry->contents = (Bytes){contents, entry->bytes};
    return NULL;
}

Status zip_read(Zip *zip, const char *name, uint64_t max_bytes, Bytes *contents) {
    ZipEntry *entry = find_entry(zip, name);
    if (!entry)
        return fail(RUSH_INVALID_FILE, "its entry %s is missing", name);
    if (entry->bytes > max_bytes)
        return fail(RUSH_UNSUPPORTED, "its entry %s is larger than the limit of %" PRIu64 " MiB",
                    name, max_bytes >> 20);
    Arena scratch = {0};
    Status status = entry->contents.data ? NULL : unpack(zip, entry, &scratch);
    arena_release(&scratch);
    *contents = entry->contents;
    return status;
}
