/* Bytes in memory, as minizip reads or writes them in place of a file. */
#pragma once

#include "base/text.h"

#include <unzip.h>

typedef struct ZipStream {
    Text text; /* may be borrowed, if it is only read */
    size_t position;
} ZipStream;

zlib_filefunc64_def zip_stream_functions(ZipStream *stream);
