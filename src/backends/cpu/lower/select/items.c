#include "backends/cpu/lower/select/items.h"
#include "base/counts.h"

#include <string.h>

enum { MAX_DIGIT_BITS = 11 };

/* A digit has about as many values as there are items, so that neither loop outweighs the other. */
static int digit_bits(int64_t count) {
    return (int)min_int(bit_length((uint64_t)count), MAX_DIGIT_BITS);
}

/* An item's place is the number of smaller ones, which takes no branch to find. */
static void sort_few(uint64_t *to, const uint64_t *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t smaller = 0;
#pragma GCC unroll 4
        for (int64_t j = 0; j < count; j++)
            smaller += items[j] < items[i];
        to[smaller] = items[i];
    }
}

static void sort_by_digit(uint64_t *to, const uint64_t *items, int64_t count, int shift, int bits) {
    uint32_t starts[1 << MAX_DIGIT_BITS], mask = (1U << bits) - 1;
    memset(starts, 0, sizeof *starts << bits);
    for (int64_t i = 0; i < count; i++)
        starts[items[i] >> shift & mask]++;
    for (uint32_t digit = 0, start = 0; digit <= mask; digit++) {
        uint32_t size = starts[digit];
        starts[digit] = start;
        start += size;
    }
    for (int64_t i = 0; i < count; i++)
        to[starts[items[i] >> shift & mask]++] = items[i];
}

void items_sort(uint64_t *items, uint64_t *spare, int64_t count) {
    if (count <= FEW_ITEMS) {
        sort_few(spare, items, count);
        memcpy(items, spare, (size_t)count * sizeof *items);
        return;
    }
    uint32_t varying = 0;
    for (int64_t i = 0; i < count; i++)
        varying |= item_key(items[i] ^ items[0]);
    if (!varying)
        return;
    int low = __builtin_ctz(varying), high = bit_length(varying);
    int bits = (int)even_block(high - low, digit_bits(count));
    uint64_t *from = items, *to = spare;
    for (int shift = low; shift < high; shift += bits) {
        sort_by_digit(to, from, count, 32 + shift, bits);
        uint64_t *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items)
        memcpy(items, from, (size_t)count * sizeof *items);
}

/* Each round cuts the range of the items into equal parts, and keeps the one that has the rank. */
uint64_t items_select(const uint64_t *items, uint64_t *spare, int64_t count, int64_t rank) {
    while (count > FEW_ITEMS / 2) {
        uint64_t low = UINT64_MAX, high = 0;
        for (int64_t i = 0; i < count; i++) {
            low = items[i] < low ? items[i] : low;
            high = items[i] > high ? items[i] : high;
        }
        int bits = digit_bits(count), shift = (int)max_int(bit_length(high - low) - bits, 0);
        uint32_t sizes[1 << MAX_DIGIT_BITS];
        memset(sizes, 0, sizeof *sizes << bits);
        for (int64_t i = 0; i < count; i++)
            sizes[(items[i] - low) >> shift]++;
        uint64_t part = 0;
        for (; rank >= sizes[part]; part++)
            rank -= sizes[part];
        int64_t kept = 0;
        for (int64_t i = 0; i < count; i++) {
            uint64_t item = spare[kept] = items[i];
            kept += (item - low) >> shift == part;
        }
        items = spare;
        count = kept;
    }
    uint64_t sorted[FEW_ITEMS / 2] = {0};
    sort_few(sorted, items, count);
    return sorted[rank];
}

int64_t items_keep(uint64_t *items, int64_t count, uint64_t limit) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t item = items[kept] = items[i];
        kept += item <= limit;
    }
    return kept;
}
