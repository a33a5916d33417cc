/* Moves of the rows that indices have chosen. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

/* How a value meets the element that it is written to. NaN passes, and a tie keeps the element. */
typedef enum Merge { MERGE_SUM, MERGE_PROD, MERGE_MAX, MERGE_MIN, MERGE_SET } Merge;

enum { LISTED_ROWS = 512, WIDENED_COLUMNS = 64 };

/* Row i goes from the byte offset from[i] to to[i], in that order. Two rows that are written are
 * the same or apart, and none overlaps one that is read. */
typedef struct RowList {
    int64_t to[LISTED_ROWS], from[LISTED_ROWS];
    float factors[LISTED_ROWS];
    int64_t count;
} RowList;

/* Row i lies at `first + i * step`, plus `stride` times its index if there are any. */
typedef struct RowPlaces {
    int64_t first, step, stride;
    const char *indices;
    int64_t index_step; /* in bytes */
    int64_t wrap;       /* what a negative index has added to it */
} RowPlaces;

static inline int64_t wrapped_index(const char *index, int64_t wrap) {
    int64_t given = *(const int64_t *)index;
    return given + (given >> 63 & wrap);
}

typedef struct IndexedKernels {
    /* True if each of these neighbours is at least `least`, and below `end`. */
    bool (*within)(const int64_t *indices, int64_t count, int64_t least, int64_t end);
    void (*locate)(int64_t *offsets, const RowPlaces *places, int64_t count);
    void (*copy_rows)(char *to, const char *from, const RowList *rows, int64_t bytes);
    /* Rows of floats, by any merge but MERGE_SET. A sum may be `scaled` by the list's factors, and
     * each product is then rounded before it is added. */
    void (*merge_rows)(char *to, const char *from, const RowList *rows, int64_t width, Merge merge,
                       bool scaled);
    /* Listed rows of 16-bit floats, to neighbouring ones that each have room for WIDENED_COLUMNS.
     */
    void (*widen_rows)(float *to, const char *from, const RowList *rows, int64_t width, bool bf16);
    /* to[i] = last[-i], for elements of four bytes. */
    void (*reverse)(void *to, const void *last, int64_t count);
} IndexedKernels;

ISA_DECLARE(IndexedKernels, indexed_kernels);
