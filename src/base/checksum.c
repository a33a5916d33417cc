#include "base/checksum.h"

#include "base/os/isa.h"
#include "base/table.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* xxHash chooses its instructions as it is compiled, so this copy of it is for AVX2. */
#ifdef __x86_64__
#include <immintrin.h>
#define XXH_VECTOR XXH_AVX2
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2")
#endif
#endif

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048 /* the default suits data that is in a cache */
#include <xxhash.h>

static uint64_t vector_checksum(Bytes bytes) {
    return XXH3_64bits(bytes.data, bytes.count);
}

#if defined __x86_64__ && defined __clang__
#pragma clang attribute pop
#elif defined __x86_64__
#pragma GCC pop_options
#endif

uint64_t checksum(Bytes bytes) {
#ifdef __x86_64__
    if (isa_best(ISA_AVX2) != ISA_AVX2)
        return hash_bytes(0, bytes.data, bytes.count);
#endif
    return vector_checksum(bytes);
}

typedef struct Sum {
    const Bytes *ranges;
    _Atomic uint64_t total;
} Sum;

static void add_range(void *user, size_t index, int thread) {
    (void)thread;
    Sum *sum = user;
    uint64_t part = checksum(sum->ranges[index]);
    sum->total += hash_bytes(index, &part, sizeof part);
}

uint64_t checksum_ranges(const Bytes *ranges, size_t count, Pool *pool) {
    Sum sum = {.ranges = ranges};
    pool_run(pool, count, add_range, &sum);
    return sum.total;
}
