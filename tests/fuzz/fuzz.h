/* What the libFuzzer targets share. docs/safety.md says how to run them. */
#ifndef RUSH_TESTS_FUZZ_H
#define RUSH_TESTS_FUZZ_H

#include "base/memory.h"

#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

/* True of success. Aborts on a failure that does not explain itself. */
bool succeeded(Status status);
/* Explains and runs each method, and closes the program. */
void exercise(rush_program *program);

static inline size_t below(unsigned *seed, size_t count) {
    return count ? (size_t)rand_r(seed) % count : 0;
}

/* A neighbour of `number`, a small number, or one at the edge of a type. */
int64_t vary(unsigned *seed, int64_t number);
double vary_real(unsigned *seed);

#endif
