#include "backends/cpu/kernels/doubles/rows.h"

#include "backends/cpu/kernels/vec_doubles.h"

#define LOAD(row) doubles_load_some((row) + i, left)
#define STORE(row, value) doubles_store_some((row) + i, value, left)

/* `x` in its first `count` lanes, and `rest` in the others. */
INLINE Doubles first_doubles(Doubles x, int64_t count, double rest) {
    return count >= DOUBLE_LANES
               ? x
               : DOUBLES_SELECT((Doubles){LOW_LANES} < (double)count, x, doubles_splat(rest));
}

/* It passes over a NaN. */
static double largest(const double *x, int64_t length) {
    Doubles peaks = doubles_splat(-INFINITY);
    EACH_DOUBLES(length, {
        Doubles next = first_doubles(LOAD(x), left, -INFINITY);
        peaks = DOUBLES_SELECT(next > peaks, next, peaks);
    });
    double peak = peaks[0];
    for (int i = 1; i < DOUBLE_LANES; i++)
        peak = peaks[i] > peak ? peaks[i] : peak;
    return peak;
}

static void softmax(double *to, const double *x, int64_t length, SoftmaxForm form) {
    assert(length >= 0);
    double peak = largest(x, length);
    if (form == ATTENTION_SOFTMAX && peak == -INFINITY)
        peak = 0;
    Doubles sums = {0};
    EACH_DOUBLES(length, {
        Doubles e = first_doubles(doubles_exp(LOAD(x) - peak, FOR_DOUBLE), left, 0);
        sums += e;
        if (form != LOG_SOFTMAX)
            STORE(to, e);
    });
    double sum = doubles_sum(sums), factor = form == LOG_SOFTMAX ? log(sum) : 1 / sum;
    if (form == LOG_SOFTMAX)
        EACH_DOUBLES(length, STORE(to, LOAD(x) - peak - factor));
    else if (sum != 0)
        EACH_DOUBLES(length, STORE(to, LOAD(to) * factor));
}

static RowMoments measure(const double *x, int64_t length, double epsilon, bool centered) {
    assert(length > 0);
    Doubles sums = {0}, squares = {0};
    if (centered)
        EACH_DOUBLES(length, sums += LOAD(x));
    double mean = doubles_sum(sums) / (double)length;
    EACH_DOUBLES(length, {
        Doubles offset = first_doubles(LOAD(x) - mean, left, 0);
        squares += offset * offset;
    });
    return (RowMoments){mean, 1 / sqrt(doubles_sum(squares) / (double)length + epsilon)};
}

static void normalize(double *to, const double *x, int64_t length, RowMoments moments,
                      const double *weight, const double *bias, int64_t step) {
    assert(step == 0 || step == 1);
    const Doubles gain = doubles_splat(weight ? *weight : 1),
                  shift = doubles_splat(bias ? *bias : -0.0);
    EACH_DOUBLES(length, {
        Doubles y =
            (LOAD(x) - moments.mean) * moments.scale * (weight && step ? LOAD(weight) : gain);
        STORE(to, y + (bias && step ? LOAD(bias) : shift));
    });
}

static void fold(double *to, const double *x, int64_t length, bool maximum) {
    assert(to != x);
    EACH_DOUBLES(length, {
        Doubles a = LOAD(to), b = LOAD(x);
        STORE(to, maximum ? DOUBLES_SELECT((b > a) | (b != b), b, a) : a + b);
    });
}

const DoubleRowKernels ISA_NAME(double_row_kernels) = {softmax, measure, normalize, fold};
