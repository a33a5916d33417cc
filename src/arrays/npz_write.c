#include "arrays/npy.h"
#include "arrays/zip_stream.h"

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
Status npz_write(const char *path, Arrays arrays) {
    ZipStream draft = {0};
    zlib_filefunc64_def functions = zip_stream_functions(&draft);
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
