/* The signal-to-noise ratio of a tensor against the one that it stands for. */
#pragma once

#include "quant/parts.h"

/* Sums of squares. */
typedef struct Noise {
    double signal, noise;
} Noise;

/* Both hold floats. An expected element that is not finite, or is a mask's, counts for nothing.
 * A result that is not finite, or has another shape, counts as 0. */
Noise noise_of(const Tensor *got, const Tensor *expected, Part part);
/* Infinite where there is no noise. */
double noise_decibels(Noise sum);

/* One sum for several calls, whose ratio is the mean of theirs, so that a loud call cannot hide the
 * noise of the rest. The noise of a quiet call is held against the median call's signal, since an
 * output may pass through 0. Sorts `calls`. */
Noise noise_of_calls(Noise *calls, size_t count);
