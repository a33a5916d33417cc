/* Stands in for libFuzzer in an ordinary build: `fuzz_pt2 ROUNDS FILE...` runs each file, and then
 * that many seeded mutations of it. */
#include "base/os/mapping.h"
#include "fuzz.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { CAPACITY = 1 << 17, GENERATIONS = 3, HUNG_SECONDS = 60 };

static unsigned random_state;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity) {
    (void)capacity;
    if (size == 0 || below(&random_state, 8) == 0)
        return below(&random_state, size);
    data[below(&random_state, size)] ^= (uint8_t)(1 << below(&random_state, 8));
    return size;
}

/* A copy of just the right size, so that the sanitizer sees a read past its end. */
static void try_input(const uint8_t *data, size_t size) {
    uint8_t *copy = malloc(size + !size);
    if (!copy)
        abort();
    alarm(HUNG_SECONDS);
    LLVMFuzzerTestOneInput(memcpy(copy, data, size), size);
    free(copy);
}

static void try_mutations(Bytes file, long rounds) {
    static uint8_t data[CAPACITY];
    size_t size = 0;
    random_state = (unsigned)file.count;
    for (long round = 0; round < rounds; round++) {
        if (round % GENERATIONS == 0)
            memcpy(data, file.data, size = file.count);
        size = LLVMFuzzerCustomMutator(data, size, sizeof data, (unsigned)rand_r(&random_state));
        try_input(data, size);
    }
}

int main(int argc, char **argv) {
    if (argc < 3 || LLVMFuzzerInitialize(&argc, &argv))
        return 2;
    for (int i = 2; i < argc; i++) {
        (void)fprintf(stderr, "%s\n", argv[i]);
        Mapping file;
        if (!succeeded(mapping_open(argv[i], &file)) || file.bytes.count > CAPACITY)
            return 2;
        try_input(file.bytes.data, file.bytes.count);
        try_mutations(file.bytes, strtol(argv[1], NULL, 10));
        succeeded(mapping_close(&file, argv[i], NULL));
    }
    return 0;
}
