/* The most that this processor can do, measured with the instruction set in use. */
#pragma once

#include "base/pool.h"

enum { PEAK_SIZES = 15, PEAK_SMALLEST = 16 << 10 };

/* All are for each second, on all of a pool's threads together. */
typedef struct Peaks {
    double float_multiplies, byte_multiplies;
    double bytes[PEAK_SIZES]; /* read from a buffer of PEAK_SMALLEST bytes, then twice as many... */
} Peaks;

/* Takes some hundredths of a second. Leaves out the buffers that are larger than `most_bytes`. */
Status peaks_measure(Peaks *peaks, Pool *pool, double most_bytes);

/* From the nearest cache that can hold a working set of this size. */
double peaks_bandwidth(const Peaks *peaks, double working_bytes);
