#include "backends/cpu/kernels/elementwise/quantize.h"

#include "backends/cpu/kernels/vec_doubles.h"
#include "backends/cpu/kernels/vec_math.h"

INLINE Doubles double_steps(Vec x, const double *scales, const double *zeros, int64_t at,
                            int half) {
    at += (int64_t)half * DOUBLE_LANES;
    Doubles steps = doubles_from_half(x, half) * (1 / doubles_load(scales + at));
    return doubles_round(zeros ? steps + doubles_load(zeros + at) : steps);
}

/* Rounded, with the zero points if those are real. */
INLINE Vec steps_of(const QuantizeForm *form, Vec x, const void *scales, const void *zeros,
                    int64_t at) {
    zeros = form->real_zeros ? zeros : NULL;
    if (form->scaling == DOUBLE_SCALES)
        return vec_from_doubles(double_steps(x, scales, zeros, at, 0),
                                double_steps(x, scales, zeros, at, 1));
    if (form->scaling == ONE_DOUBLE_SCALE)
        return vec_round(x * (float)(1 / *(const double *)scales));
    Vec steps = x * (1 / vec_load((const float *)scales + at));
    return vec_round(zeros ? steps + vec_load((const float *)zeros + at) : steps);
}

static bool quantize(const QuantizeForm *shared, int32_t *integers, const float *reals,
                     const void *scales, const void *zeros, int64_t count) {
    const QuantizeForm form = *shared;
    assert(form.min <= form.max && !(form.real_zeros && form.scaling == ONE_DOUBLE_SCALE));
    VecInt nans = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        Vec x = vec_load_some(reals + i, min_int(count - i, LANES));
        Vec q = steps_of(&form, x, scales, zeros, i);
        if (!form.real_zeros)
            q += vec_from_int(ints_load((const int32_t *)zeros + i));
        nans |= vec_is_nan(x);
        ints_store(integers + i,
                   vec_to_int(vec_min(vec_max(q, vec_splat(form.min)), vec_splat(form.max))));
    }
    for (int64_t i = 0; vec_any(nans) && i < count; i++)
        if (isnan(reals[i]) && isfinite(form.scaling == FLOAT_SCALES ? ((const float *)scales)[i]
                                                                     : ((const double *)scales)[i]))
            return false;
    return true;
}

static void dequantize(float *reals, const int32_t *integers, const float *scales,
                       const int32_t *zeros, int64_t count) {
    assert(count >= 0);
    for (int64_t i = 0; i < count; i += LANES) {
        Vec steps = vec_from_int(ints_load(integers + i)) - vec_from_int(ints_load(zeros + i));
        vec_store_part(reals + i, steps * vec_load(scales + i), min_int(count - i, LANES));
    }
}

const QuantizeKernels ISA_NAME(quantize_kernels) = {quantize, dequantize};
