/* Sums, products and extremes of any real type. A few elements at a time are widened to totals,
 * which are doubles for floats, and otherwise 64-bit integers that wrap around. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "ir/type.h"

typedef union Total {
    double real;
    int64_t integer;
} Total;

typedef enum TotalKind { TOTAL_SUM, TOTAL_PROD, TOTAL_MAX, TOTAL_MIN, TOTAL_KINDS } TotalKind;

/* `merge` and `compete` may go on to the next multiple of this. */
enum { TOTAL_BLOCK = 8 };

/* NaN is more extreme than any number. */
typedef struct Totaler {
    Total identity;
    /* Takes all of `x` into one total. */
    void (*fold)(Total *total, const Total *x, int64_t count);
    /* The same, and writes each total so far. `to` may be `x`. Of equal extremes the last counts.
     */
    void (*run)(Total *total, Total *to, const Total *x, int64_t count);
    /* Takes each element into its own total, which stays if it is an equal extreme. */
    void (*merge)(Total *totals, const Total *x, int64_t count);
    /* As `merge`, for extremes, and writes `position` wherever the element wins. */
    void (*compete)(Total *totals, Total *positions, const Total *x, int64_t count,
                    int64_t position);
} Totaler;

/* Strides are in stored elements. */
typedef void (*TotalLoad)(void *totals, const void *from, int64_t stride, int64_t count);
typedef void (*TotalStore)(void *to, int64_t stride, const Total *totals, int64_t count);

typedef struct TotalKernels {
    /* The first index is whether the totals are real. A load is NULL unless it is exact. */
    Totaler totalers[2][TOTAL_KINDS];
    TotalLoad loads[2][RUSH_I64 + 1];
    TotalStore stores[RUSH_I64 + 1]; /* NULL for 16-bit floats */
} TotalKernels;

ISA_DECLARE(TotalKernels, total_kernels);
