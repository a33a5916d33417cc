#include "base/os/folder.h"

#include <stdlib.h>
#include <string.h>

bool listing_add(Listing *listing, Arena *arena, const char *name) {
    if (*name == '.')
        return true;
    const char *copy = arena_format(arena, "%s", name);
    return copy && ARENA_PUSH(arena, listing->names, listing->count, copy);
}

/* Of two numbers, the one with more digits is the later. */
static int in_natural_order(const void *left, const void *right) {
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    for (;; a++, b++) {
        size_t digits = strspn(a, "0123456789"), others = strspn(b, "0123456789");
        if (digits && others && digits != others)
            return digits < others ? -1 : 1;
        if (*a != *b || !*a)
            return (unsigned char)*a - (unsigned char)*b;
    }
}

void listing_sort(Listing *listing) {
    if (listing->count)
        qsort((void *)listing->names, listing->count, sizeof *listing->names, in_natural_order);
}
