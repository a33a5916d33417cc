/* Fourier transforms of float32 lines, of any length.
 *
 * Short lines go side by side, one in each lane. A line that is transformed alone is folded into a
 * matrix, whose columns and then rows are such short lines. A real line of even length is
 * transformed as half as many complex numbers. A length with a large prime factor becomes a
 * convolution with a chirp (Bluestein's method), which takes two transforms of an easier length.
 *
 * Every table is of complex numbers, as pairs, and FFT_PADDING more can be read after its end. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

enum { FFT_LARGEST_RADIX = 61, FFT_PADDING = 16 };

typedef enum FftForm { FFT_COMPLEX, FFT_FROM_REAL, FFT_TO_REAL } FftForm;

/* A transform of short lines, with a pass for each factor of their length. */
typedef struct FftPasses {
    int64_t length;
    uint8_t radices[32]; /* 2, 4 or odd; ends with 0 */
    const float *roots;  /* the `length` roots of unity */
} FftPasses;

typedef struct Fft {
    FftForm form;
    bool inverse, alone;
    float gain;
    int64_t length; /* of the signal. A real one's spectrum has length / 2 + 1 elements */
    int64_t points; /* of the complex transform that stands for it */
    int64_t work;   /* of the transform that is computed: `points`, or that of the convolution */
    FftPasses columns, rows; /* `rows` only if `alone`, and then their lengths multiply to `work` */
    const float *twiddles;   /* if `alone`: root i * j of `work`, in row i and column j */
    const float *chirp, *response; /* or NULL: its `points`, and the spectrum of its conjugate */
    const float *turns; /* if halved: `points` + 1 roots of `length`, times -i from real, or i */
} Fft;

/* Strides, in floats: between the elements of a line, and between lines. */
typedef struct FftStrides {
    int64_t along, across;
} FftStrides;

typedef struct FftKernels {
    int64_t lanes;
    size_t (*scratch_bytes)(const Fft *fft);
    /* Of up to `lanes` lines, or of one if `alone`. */
    void (*transform)(const Fft *fft, float *to, FftStrides to_strides, const float *from,
                      FftStrides from_strides, int64_t lines, void *scratch);
} FftKernels;

ISA_DECLARE(FftKernels, fft_kernels);
