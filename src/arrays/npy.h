/* NumPy's .npy and .npz files. */
#pragma once

#include "base/memory.h"
#include "base/os/file.h"
#include "base/text.h"

typedef struct Array {
    const char *name; /* NULL if it is given by position */
    const char *file; /* for messages */
    rush_tensor tensor;
} Array;

typedef struct Arrays {
    Array *items;
    size_t count;
} Arrays;

/* How a .npy file stores its elements. */
typedef struct NpyHeader {
    const struct NpyFormat *format;
    bool big_endian, fortran_order;
    size_t element_bytes;
} NpyHeader;

bool is_npy(Bytes bytes);
/* Sets all of the tensor but its data, and leaves `bytes` at the elements. */
Status npy_read_header(Bytes *bytes, Arena *arena, NpyHeader *header, rush_tensor *tensor);
/* Copies the elements to `arena`, row-major and in this machine's byte order. */
Status npy_read_elements(Bytes bytes, const NpyHeader *header, Arena *arena, rush_tensor *tensor);
/* Both of those. */
Status npy_decode(Bytes bytes, Arena *arena, rush_tensor *tensor);
/* NumPy has no bfloat16, so that is written as float32. */
void npy_encode(const rush_tensor *tensor, Text *bytes);

/* Appends each array of a file, in the order in which they were saved. `path` is for messages. */
Status npz_read(Bytes bytes, const char *path, Arena *arena, Arrays *arrays);
/* The same, but the elements are left in `bytes`, to be read a part at a time: each tensor's `data`
 * is a stream. */
Status npz_open(Bytes bytes, const char *path, Arena *arena, Arrays *arrays);
/* Gives `part`, which has its shape, the next elements of the array whose `data` this is. */
Status npz_read_part(void *data, Arena *arena, rush_tensor *part);
/* Replaces `path` in one step, or leaves it as it was. */
Status npz_write(const char *path, Arrays arrays);
