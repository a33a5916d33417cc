/* Arithmetic on counts of elements, blocks and tasks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline int64_t min_int(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_int(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return divide_up(a, b) * b;
}

/* Where part `index` begins, when `units` are cut into even `parts`. */
static inline int64_t share(int64_t units, size_t parts, size_t index) {
    return units * (int64_t)index / (int64_t)parts;
}

/* The size of the fewest equal blocks, of at most `limit`, that cover `total`. */
static inline int64_t even_block(int64_t total, int64_t limit) {
    return total ? divide_up(total, divide_up(total, max_int(limit, 1))) : 1;
}
