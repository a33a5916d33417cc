/* Random numbers by counting: each is a function of a key and of its own place in the stream, so
 * threads need share nothing else. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"

enum { RANDOM_BLOCK = 256 };

/* Each writes the RANDOM_BLOCK numbers of one block of the stream. */
typedef struct RandomKernels {
    void (*words)(uint32_t *to, uint64_t key, int64_t block);
    /* The multiples of 2^-bits in [0, 1), for at most 24 bits. */
    void (*uniform)(float *to, uint64_t key, int64_t block, int bits);
    void (*normal)(float *to, uint64_t key, int64_t block);
} RandomKernels;
ISA_DECLARE(RandomKernels, random_kernels);
