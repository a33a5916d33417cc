#include "arrays/zip_stream.h"

#include <string.h>

static void *stream_open(void *stream, const void *name, int mode) {
    (void)name, (void)mode;
    return stream;
}

static uLong stream_read(void *user, void *opened, void *to, uLong count) {
    (void)user;
    ZipStream *stream = opened;
    size_t left = stream->text.length - stream->position;
    count = count < left ? count : left;
    memcpy(to, stream->text.chars + stream->position, count);
    stream->position += count;
    return count;
}

static uLong stream_write(void *user, void *opened, const void *bytes, uLong count) {
    (void)user;
    ZipStream *stream = opened;
    if (stream->position == stream->text.length)
        text_add_bytes(&stream->text, bytes, count);
    else if (count <= stream->text.length - stream->position)
        memcpy(stream->text.chars + stream->position, bytes, count);
    else
        stream->text.failed = true;
    count = stream->text.failed ? 0 : count;
    stream->position += count;
    return count;
}

static ZPOS64_T stream_tell(void *user, void *opened) {
    (void)user;
    return ((ZipStream *)opened)->position;
}

static long stream_seek(void *user, void *opened, ZPOS64_T offset, int origin) {
    (void)user;
    ZipStream *stream = opened;
    offset += origin == ZLIB_FILEFUNC_SEEK_END   ? stream->text.length
              : origin == ZLIB_FILEFUNC_SEEK_CUR ? stream->position
                                                 : 0;
    if (offset > stream->text.length)
        return -1;
    stream->position = offset;
    return 0;
}

static int stream_nothing(void *user, void *opened) {
    (void)user, (void)opened;
    return 0;
}

zlib_filefunc64_def zip_stream_functions(ZipStream *stream) {
    return (zlib_filefunc64_def){.zopen64_file = stream_open,
                                 .zread_file = stream_read,
                                 .zwrite_file = stream_write,
                                 .ztell64_file = stream_tell,
                                 .zseek64_file = stream_seek,
                                 .zclose_file = stream_nothing,
                                 .zerror_file = stream_nothing,
                                 .opaque = stream};
}
