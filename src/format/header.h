/* What the reader and the writer agree on. */
#pragma once

#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the file is mapped as it is");

#define FORMAT_MAGIC "RUSH\x89\r\n\x1a"
#define FORMAT_RELEASE "0.2.0" /* the first that reads FORMAT_VERSION */
enum { FORMAT_VERSION = 2, FORMAT_ALIGNMENT = 64, FORMAT_MAX_NESTING = 32 };
enum { FORMAT_BLOCK_BYTES = 1 << 14 }; /* of data, for each checksum */

typedef struct Header {
    char magic[8];
    uint64_t version;
    char release[16];
    uint64_t description_bytes, description_hash;
    uint64_t data_bytes, data_hash; /* of the checksums; in format 1, of the data itself */
} Header;
_Static_assert(sizeof(Header) == FORMAT_ALIGNMENT, "the header has no padding");

static inline size_t format_blocks(size_t data_bytes) {
    return (data_bytes + FORMAT_BLOCK_BYTES - 1) / FORMAT_BLOCK_BYTES;
}

enum StateForm { STATE_PLAIN, STATE_QUANTIZED, STATE_CACHE };
enum { NO_DATA = -1 }; /* in place of the offset of a state of zeros */

enum ValueFlags { VALUE_QUANTIZED = 1, VALUE_CONSTANT = 2 };
