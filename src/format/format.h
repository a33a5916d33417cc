/* The .rush file. docs/format.md specifies it. */
#pragma once

#include "ir/module.h"

/* What a file's weights should hash to, block by block. In format 1 they are all one block. */
typedef struct Checksums {
    Bytes data;
    size_t block_bytes, count;
    const uint64_t *hashes;
    uint64_t header_hash;
} Checksums;

static inline Bytes checksums_block(const Checksums *checksums, size_t index) {
    size_t start = index * checksums->block_bytes, left = checksums->data.count - start;
    return (Bytes){checksums->data.data + start,
                   left < checksums->block_bytes ? left : checksums->block_bytes};
}

/* The image is from memory_allocate. Here alone a constant's data is row-major whatever its
 * `layout`, which says how to store it: so weights are packed once, straight into the image.
 * The constants that the module's arena owns are lost. */
Status format_write(const Module *module, Bytes *image);

/* The same image, from which `old` was read, with only the attachments of `new`. */
Status format_reattach(Bytes old_image, const Module *old, const Module *new, Bytes *image);

/* Fills an empty module and verifies it, but for its weights. Those alone stay in `image`, which is
 * aligned to 64; the hashes are in the module's arena too. */
Status format_read(Bytes image, Module *module, Checksums *checksums);

/* True if all but the weights of `image` is still what gave those checksums. */
bool format_keeps_description(Bytes image, const Checksums *checksums);
