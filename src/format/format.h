/* The .rush file. docs/format.md specifies it. */
#ifndef RUSH_FORMAT_FORMAT_H
#define RUSH_FORMAT_FORMAT_H

#include "ir/module.h"

/* The image is from memory_allocate. Here alone a constant's data is row-major whatever its
 * `layout`, which says how to store it: so weights are packed once, straight into the image.
 * The constants that the module's arena owns are lost. */
Status format_write(const Module *module, Bytes *image);

/* Fills an empty module and verifies it. It points into `image`, which is aligned to 64. */
Status format_read(Bytes image, Module *module);

/* Checks the weights of an image that has been read. */
Status format_check_data(Bytes image);

#endif
