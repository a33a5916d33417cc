#include "backends/cpu/kernels/select/keys.h"
#include "backends/cpu/kernels/vec_math.h"

static void of_floats(uint32_t *keys, const float *x, int64_t count, bool descending) {
    assert(count >= 0);
    int32_t flip = descending ? -1 : 0;
    for (int64_t i = 0; i < count; i += LANES) {
        VecInt bits = (VecInt)vec_load_some(x + i, min_int(count - i, LANES));
        VecInt magnitude = bits & INT32_MAX, sign = bits >> 31;
        VecInt key = ((magnitude ^ sign) - sign) ^ INT32_MIN;
        ints_store(keys + i, (key | (magnitude > (VecInt)vec_splat(INFINITY))) ^ flip);
    }
}

static int64_t keep(uint64_t *items, const uint32_t *keys, int64_t count, int64_t first,
                    uint32_t limit) {
    assert(count >= 0 && first + count <= UINT32_MAX);
    if (limit == UINT32_MAX) {
        for (int64_t i = 0; i < count; i++)
            items[i] = make_item(keys[i], first + i);
        return count;
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i += LANES) {
        uint32_t lanes = vec_bits((VecBits)ints_load(keys + i) <= limit);
        if (count - i < LANES)
            lanes &= (1U << (count - i)) - 1;
        for (; lanes; lanes &= lanes - 1) {
            int64_t at = i + __builtin_ctz(lanes);
            items[kept++] = make_item(keys[at], first + at);
        }
    }
    return kept;
}

const KeyKernels ISA_NAME(key_kernels) = {of_floats, keep};
