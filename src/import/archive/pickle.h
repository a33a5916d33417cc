/* Reads the shape of a pickle as torch.save writes it, as plain data. Nothing that it names is
 * looked up or called. */
#pragma once

#include "base/memory.h"
#include "base/os/file.h"

typedef enum PickledKind {
    PICKLED_OTHER,
    PICKLED_INTEGER,
    PICKLED_TEXT, /* a string, or a global's module and name with a newline after each */
    PICKLED_LIST, /* a tuple, a list, or a dict's keys and values in turn */
    PICKLED_CALL, /* its items are what is called, its arguments, and whatever is added later */
} PickledKind;

/* An item may be in several others, and in itself. */
typedef struct Pickled {
    PickledKind kind;
    int64_t integer;
    Bytes text;
    const struct Pickled **items;
    size_t count;
} Pickled;

/* The result points into `bytes`. */
Status pickle_read(Bytes bytes, Arena *arena, const Pickled **root);

/* Never NULL: what is not there is PICKLED_OTHER. */
const Pickled *pickled_item(const Pickled *list, size_t index);
