/* On x86-64 this file is compiled for AVX2, but for its last function. */
#include "base/checksum.h"

#include "base/isa.h"
#include "base/table.h"

#include <stdlib.h>
#include <string.h>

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
