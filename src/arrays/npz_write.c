#include "arrays/npy.h"

#include <minizip/zip.h>
#include <stdio.h>
#include <string.h>

enum {
    CHUNK = 1 << 30,     /* minizip counts bytes in an int */
    UTF8_NAME = 1 << 11, /* a flag of a zip entry */
};

static unsigned next_chunk(size_t left) {
    return left < CHUNK ? (unsigned)left : CHUNK;
}

static bool write_entry(zipFile zip, const Array *array) {
    char name[4096];
    snprintf(name, sizeof name, "%.*s.npy", (int)(sizeof name - sizeof ".npy"), array->name);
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

/* minizip goes back to fill in each entry's header, so the archive is put together in memory. */
typedef struct ZipDraft {
    Text text;
    size_t position;
} ZipDraft;

static void *draft_open(void *draft, const void *name, int mode) {
    (void)name, (void)mode;
    return draft;
}

static uLong draft_write(void *user, void *stream, const void *bytes, uLong count) {
    (void)user;
    ZipDraft *draft = stream;
    if (draft->position == draft->text.length)
        text_add_bytes(&draft->text, bytes, count);
    else if (count <= draft->text.length - draft->position)
        memcpy(draft->text.chars + draft->position, bytes, count);
    else
        draft->text.failed = true;
    count = draft->text.failed ? 0 : count;
    draft->position += count;
    return count;
}

static ZPOS64_T draft_tell(void *user, void *stream) {
    (void)user;
    return ((ZipDraft *)stream)->position;
}

static long draft_seek(void *user, void *stream, ZPOS64_T offset, int origin) {
    (void)user;
    ZipDraft *draft = stream;
    if (origin != ZLIB_FILEFUNC_SEEK_SET || offset > draft->text.length)
        return -1;
    draft->position = offset;
    return 0;
}

static int draft_nothing(void *user, void *stream) {
    (void)user, (void)stream;
    return 0;
}

Status npz_write(const char *path, Arrays arrays) {
    ZipDraft draft = {0};
    zlib_filefunc64_def functions = {.zopen64_file = draft_open,
                                     .zwrite_file = draft_write,
                                     .ztell64_file = draft_tell,
                                     .zseek64_file = draft_seek,
                                     .zclose_file = draft_nothing,
                                     .zerror_file = draft_nothing,
                                     .opaque = &draft};
    zipFile zip = zipOpen2_64("", APPEND_STATUS_CREATE, NULL, &functions);
    bool written = zip;
    for (size_t i = 0; written && i < arrays.count; i++)
        written = write_entry(zip, &arrays.items[i]);
    written = zipClose(zip, NULL) == ZIP_OK && written;
    Bytes bytes = {.count = draft.text.length};
    bytes.data = (const uint8_t *)text_finish(&draft.text);
    Status status = written && bytes.data ? file_replace(path, bytes) : out_of_memory();
    memory_release((void *)bytes.data);
    return status;
}
