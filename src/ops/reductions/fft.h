/* What the attributes of `fft`, `rfft` and `irfft` mean. */
#pragma once

#include "ops/ops.h"

/* The attribute "scaling". These are also the values of ATen's `normalization`. */
typedef enum FftScaling { FFT_UNSCALED, FFT_BY_ROOT, FFT_BY_LENGTH } FftScaling;

/* Of a node whose sizes are known: the length of the signal, and what multiplies the result. */
int64_t fft_length(const Node *node);
double fft_gain(const Node *node);
