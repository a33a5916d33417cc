#include "backends/cpu/kernels/image/regions.h"

#include "backends/cpu/kernels/vec_math.h"

#include <float.h>

enum { STRIP = 4, STRIP_FLOATS = STRIP * LANES };

/* `vectors` of channels, with `part` lanes each. */
INLINE void fold_strip(bool max, float *to, const float *x, const BinTaps *bin, float divisor,
                       int vectors, int64_t part) {
    Vec totals[STRIP], row[STRIP];
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = vec_splat(max ? -FLT_MAX : 0);
    for (int64_t i = 0; i < bin->row_count; i++) {
        UNROLL for (int v = 0; v < vectors; v++) row[v] = max ? totals[v] : (Vec){0};
        for (int64_t j = 0; j < bin->column_count; j++) {
            const float *pixel = x + bin->rows[i].offset + bin->columns[j].offset;
            UNROLL for (int64_t v = 0; v < vectors; v++) {
                Vec tap = vec_load_some(pixel + v * LANES, part);
                row[v] = max ? vec_max(tap, row[v])
                             : vec_fma(tap, vec_splat(bin->columns[j].weight), row[v]);
            }
        }
        UNROLL for (int v = 0; v < vectors; v++) totals[v] =
            max ? row[v] : vec_fma(row[v], vec_splat(bin->rows[i].weight), totals[v]);
    }
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        Vec result = max ? totals[v] : totals[v] / divisor;
        if (vectors > 1)
            vec_store(to + v * LANES, result);
        else
            vec_store_part(to, result, part);
    }
}

INLINE void fold_bin(bool max, float *to, const float *x, int64_t channels, const BinTaps *bin,
                     float divisor) {
    assert(channels >= 0 && bin->row_count >= 0 && bin->column_count >= 0);
    int64_t c = 0;
    for (; c + STRIP_FLOATS <= channels; c += STRIP_FLOATS)
        fold_strip(max, to + c, x + c, bin, divisor, STRIP, LANES);
    for (; c < channels; c += LANES)
        fold_strip(max, to + c, x + c, bin, divisor, 1, min_int(LANES, channels - c));
}

static void bin_mean(float *to, const float *x, int64_t channels, const BinTaps *bin,
                     float divisor) {
    fold_bin(false, to, x, channels, bin, divisor);
}

static void bin_max(float *to, const float *x, int64_t channels, const BinTaps *bin,
                    float divisor) {
    fold_bin(true, to, x, channels, bin, divisor);
}

const RegionKernels ISA_NAME(region_kernels) = {bin_mean, bin_max};
