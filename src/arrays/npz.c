#include "arrays/npy.h"

#include "ir/type.h"

#include <errno.h>
#include <limits.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".npy"

enum {
    CHUNK = 1 << 30,        /* minizip counts bytes in an int */
    DEFLATE_LIMIT = 1032,   /* no stream expands by more than this factor */
    MAX_HEADER = 1 << 16,   /* of a .npy file */
    UTF8_NAME = 1 << 11,    /* a flag of a zip entry */
    READER_BYTES = 1 << 17, /* what minizip and zlib allocate to read one entry */
};

static unsigned next_chunk(size_t left) {
    return left < CHUNK ? (unsigned)left : CHUNK;
}

/* One array of a .npz file. minizip reads one entry at a time, so each has a reader of its own. */
typedef struct Stream {
    unzFile zip;
    const char *path, *name;
    NpyHeader header;
    uint64_t left;       /* of the entry's bytes */
    const char *decoded; /* or the next elements of an array that had to be read whole */
} Stream;

static Status read_bytes(Stream *stream, void *to, size_t count) {
    size_t done = 0;
    int got = 1;
    for (; done < count && got > 0; done += got > 0 ? (size_t)got : 0)
        got = unzReadCurrentFile(stream->zip, (char *)to + done, next_chunk(count - done));
    if (got == Z_MEM_ERROR)
        return out_of_memory();
    stream->left -= done;
    /* Closing checks the CRC. */
    if (done < count || (count && !stream->left && unzCloseCurrentFile(stream->zip) != UNZ_OK))
        return fail(RUSH_INVALID_FILE, "it is damaged");
    return NULL;
}

static Status read_elements(Stream *stream, Arena *arena, Tensor *part) {
    size_t count = (size_t)ELEMENTS(part) * stream->header.element_bytes;
    count = count < stream->left ? count : stream->left;
    uint8_t *bytes = memory_allocate(count);
    Status status = bytes ? read_bytes(stream, bytes, count) : out_of_memory();
    if (!status)
        status = npy_read_elements((Bytes){bytes, count}, &stream->header, arena, part);
    memory_release(bytes);
    return status;
}

static Status read_start(Stream *stream, uint64_t entry_bytes, uint8_t *to, size_t count) {
    stream->left = entry_bytes;
    errno = 0;
    if (unzOpenCurrentFile(stream->zip) != UNZ_OK)
        return errno == ENOMEM ? out_of_memory() : fail(RUSH_INVALID_FILE, "it is damaged");
    return read_bytes(stream, to, count);
}

/* Leaves the stream at the elements. */
static Status read_header(Stream *stream, uint64_t entry_bytes, Arena *arena, Tensor *tensor) {
    uint8_t start[MAX_HEADER];
    Bytes bytes = {start, entry_bytes < sizeof start ? entry_bytes : sizeof start};
    TRY(read_start(stream, entry_bytes, start, bytes.count));
    TRY(npy_read_header(&bytes, arena, &stream->header, tensor));
    return read_start(stream, entry_bytes, start, (size_t)(bytes.data - start));
}

static Status blame(Status status, const Stream *stream) {
    return status_prefix(status, "cannot read %s in %s", stream->name, stream->path);
}

/* Of the entry that the stream's reader is at. */
static Status open_entry(Stream *stream, Arena *arena, Array *array) {
    unz_file_info64 info;
    char name[PATH_MAX] = "";
    if (unzGetCurrentFileInfo64(stream->zip, &info, name, sizeof name - 1, NULL, 0, NULL, 0))
        return fail(RUSH_INVALID_FILE, "%s is damaged", stream->path);
    char *suffix = strrchr(name, '.');
    if (!suffix || strcmp(suffix, SUFFIX) != 0)
        return fail(RUSH_INVALID_FILE,
                    "%s is not a .npz file: it holds %s\nhelp: save tensors "
                    "with numpy.savez(path, tensor.numpy(), ...)",
                    stream->path, name);
    *suffix = '\0';
    *array = (Array){.name = stream->name = arena_format(arena, "%s", name), .file = stream->path};
    if (!array->name)
        return out_of_memory();
    return blame(read_header(stream, info.uncompressed_size, arena, &array->tensor), stream);
}

static Status read_entry(unzFile zip, const char *path, Arena *arena, Arrays *arrays) {
    Stream stream = {.zip = zip, .path = path};
    Array array = {0};
    TRY(open_entry(&stream, arena, &array));
    TRY(blame(read_elements(&stream, arena, &array.tensor), &stream));
    return ARENA_PUSH(arena, arrays->items, arrays->count, array) ? NULL : out_of_memory();
}

static Status start_stream(Stream *stream, unzFile zip, Arena *arena, Array *array) {
    unz64_file_pos place;
    if (!stream->zip || unzGetFilePos64(zip, &place) || unzGoToFilePos64(stream->zip, &place))
        return errno == ENOMEM ? out_of_memory() : fail_errno("cannot read %s", stream->path);
    TRY(open_entry(stream, arena, array));
    if (stream->header.fortran_order) {
        TRY(blame(read_elements(stream, arena, &array->tensor), stream));
        stream->decoded = array->tensor.data;
    }
    return NULL;
}

static Status stream_entry(unzFile zip, const char *path, Arena *arena, Arrays *arrays) {
    Stream *stream = ARENA_NEW(arena, Stream, 1);
    if (!stream || !arena_reserve(arena, READER_BYTES) ||
        !ARENA_PUSH(arena, arrays->items, arrays->count, (Array){0}))
        return out_of_memory();
    *stream = (Stream){.zip = unzOpen64(path), .path = path};
    Array *array = &arrays->items[arrays->count - 1];
    Status status = start_stream(stream, zip, arena, array);
    array->tensor.data = stream;
    return status;
}

/* Takes the current entry's bytes from those of the file. Entries that overlap, or claim more than
 * there is, could make a small file any amount of memory. */
static bool claim_entry(unzFile zip, uint64_t *unclaimed) {
    unz_file_info64 info;
    if (unzGetCurrentFileInfo64(zip, &info, NULL, 0, NULL, 0, NULL, 0) ||
        info.compressed_size > *unclaimed)
        return false;
    *unclaimed -= info.compressed_size;
    return info.uncompressed_size / DEFLATE_LIMIT <= info.compressed_size;
}

static Status each_entry(const char *path, Arena *arena, Arrays *arrays,
                         Status (*visit)(unzFile, const char *, Arena *, Arrays *)) {
    struct stat file;
    if (stat(path, &file) != 0)
        return fail_errno("cannot open %s", path);
    errno = 0;
    unzFile zip = unzOpen64(path);
    if (!zip && errno == ENOMEM)
        return out_of_memory();
    if (!zip)
        return fail(RUSH_INVALID_FILE, "%s is cut short or damaged, or holds no arrays", path);
    Status status = NULL;
    int found = unzGoToFirstFile(zip);
    uint64_t unclaimed = (uint64_t)file.st_size;
    for (; found == UNZ_OK && !status && claim_entry(zip, &unclaimed); found = unzGoToNextFile(zip))
        status = visit(zip, path, arena, arrays);
    if (!status && found != UNZ_END_OF_LIST_OF_FILE)
        status = fail(RUSH_INVALID_FILE, "%s is damaged", path);
    unzClose(zip);
    return status;
}

Status npz_read(const char *path, Arena *arena, Arrays *arrays) {
    return each_entry(path, arena, arrays, read_entry);
}

Status npz_open(const char *path, Arena *arena, Arrays *arrays) {
    return each_entry(path, arena, arrays, stream_entry);
}

Status npz_read_part(void *data, Arena *arena, Tensor *part) {
    Stream *stream = data;
    if (!stream->decoded)
        return blame(read_elements(stream, arena, part), stream);
    part->data = arena_copy(arena, stream->decoded, BYTES(part));
    stream->decoded += BYTES(part);
    return part->data ? NULL : out_of_memory();
}

void npz_close(Arrays arrays) {
    for (size_t i = 0; i < arrays.count; i++)
        unzClose(((Stream *)arrays.items[i].tensor.data)->zip);
}

static bool write_entry(zipFile zip, const Array *array) {
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s" SUFFIX, (int)(sizeof name - sizeof SUFFIX), array->name);
    Text text = {0};
    npy_encode(&array->tensor, &text);
    size_t count = text.length;
    char *bytes = text_finish(&text);
    zip_fileinfo info = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    bool written =
        bytes && zipOpenNewFileInZip4_64(zip, name, &info, NULL, 0, NULL, 0, NULL, 0, 0, 0, 0, 0, 0,
                                         NULL, 0, 0, UTF8_NAME, count >= UINT32_MAX) == ZIP_OK;
    for (size_t done = 0; written && done < count; done += CHUNK)
        written = zipWriteInFileInZip(zip, bytes + done, next_chunk(count - done)) == ZIP_OK;
    memory_release(bytes);
    return written && zipCloseFileInZip(zip) == ZIP_OK;
}

Status npz_write(const char *path, Arrays arrays) {
    /* minizip writes to a path and seeks in it, so the archive is put together in memory. */
    int file = memfd_create("npz", MFD_CLOEXEC);
    if (file < 0)
        return fail_errno("cannot write %s", path);
    char draft[32];
    snprintf(draft, sizeof draft, "/proc/self/fd/%d", file);
    zipFile zip = zipOpen64(draft, APPEND_STATUS_CREATE);
    bool written = zip;
    for (size_t i = 0; written && i < arrays.count; i++)
        written = write_entry(zip, &arrays.items[i]);
    written = zipClose(zip, NULL) == ZIP_OK && written;

    Bytes bytes = {0};
    Status status = written ? file_map(draft, &bytes) : fail_errno("cannot write %s", path);
    if (!status)
        status = file_replace(path, bytes);
    file_unmap(bytes);
    close(file);
    return status;
}
