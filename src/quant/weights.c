#include "quant/weights.h"

#include "ops/element.h"
#include "rewrite/forms.h"
#include "rewrite/match.h"

#include <float.h>
#include <math.h>

bool is_finite_f32(const Value *value) {
    return value && value->dtype == RUSH_F32 && is_finite_constant(value);
}

const Value *finite_floats(Builder *b, Arena *arena, const Value *value) {
    if (value && value->data && dtype_is_half(value->dtype)) {
        int64_t count = ELEMENTS(value);
        Value *wide = arena_copy(arena, value, sizeof *value);
        float *data = arena_data(arena, (size_t)count * sizeof *data);
        if (!wide || !data) {
            builder_fail(b, out_of_memory());
            return NULL;
        }
        for (int64_t i = 0; i < count; i++)
            data[i] = (float)load_real(value->data, value->dtype, i);
        wide->dtype = RUSH_F32;
        wide->data = data;
        value = wide;
    }
    return is_finite_f32(value) ? value : NULL;
}

Value *build_linear_like(Builder *b, const Node *node, Value *x, Value *weights) {
    Value *bias = node->inputs[2];
    bias = bias ? build_like(b, bias, &(Value){.dtype = RUSH_F32}) : NULL;
    Value *y = build_again(b, node, IN(x, weights, bias));
    return build_convert(b, y, node->outputs[0]->dtype);
}

bool has_weights(const Node *node) {
    bool linear =
        node->op == &op_matmul && node->inputs[1]->rank == 2 && rush_attr_int(node, "transpose_b");
    return (linear || node->op == &op_conv) && !node->inputs[0]->data &&
           is_finite_f32(node->inputs[1]);
}

int channel_axis(const Node *node) {
    return node->op == &op_matmul ? node->inputs[0]->rank - 1 : 1;
}

static float peak_of(const float *x, int64_t count, float peak) {
    for (int64_t i = 0; i < count; i++)
        peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
    return peak;
}

/* A channel of zeros takes the largest scale of the others. A tiny one would be as exact, but a
 * bias that is counted in its steps would overflow. */
static void peaks_to_scales(float *scales, int64_t count) {
    const float smallest = INT8_MAX * FLT_MIN, largest = peak_of(scales, count, 0);
    for (int64_t i = 0; i < count; i++) {
        float peak = scales[i] >= smallest ? scales[i] : largest >= smallest ? largest : 1;
        scales[i] = peak / INT8_MAX;
    }
}

Value *quantize_weights(Builder *b, const Value *weights, int axis, WeightLimits limits) {
    const float *reals = weights->data;
    int64_t count = ELEMENTS(weights), channels = weights->shape[axis];
    int64_t run = shape_elements(weights->shape + axis + 1, weights->rank - axis - 1);
    int8_t *integers = arena_data(b->arena, (size_t)count);
    float *scales = ARENA_NEW(b->arena, float, (size_t)channels);
    if (!integers || !scales)
        return builder_fail(b, out_of_memory());

    for (int64_t at = 0; at < count; at += run)
        scales[at / run % channels] = peak_of(reals + at, run, scales[at / run % channels]);
    peaks_to_scales(scales, channels);
    for (int64_t i = 0; limits.bias && i < channels; i++)
        scales[i] =
            fmaxf(scales[i], fminf(fabsf(limits.bias[i]) / 0x1p30F / limits.input_scale, FLT_MAX));
    for (int64_t at = 0; at < count; at += run) {
        float inverse = 1 / scales[at / run % channels];
        for (int64_t i = at; i < at + run; i++)
            integers[i] = (int8_t)lrintf(reals[i] * inverse);
    }
    return build_int8_weights(b, weights->shape, weights->rank, axis, integers, scales);
}

Value *quantize_rows(Builder *b, const Value *matrix) {
    Arena arena = {0};
    const Value *floats = finite_floats(b, &arena, matrix);
    Value *integers = floats ? quantize_weights(b, floats, 0, (WeightLimits){0}) : NULL;
    arena_release(&arena);
    return integers;
}

Value *correct_bias(Builder *b, const Node *node, const Value *reals, const Statistics *input) {
    const Value *weights = node->inputs[1], *old = node->inputs[2];
    int64_t outputs = reals->shape[0], inputs = reals->shape[1];
    int64_t taps = ELEMENTS(reals) / outputs / inputs, groups = input->channels / inputs;
    const float *real = reals->data;
    const int8_t *integer = weights->data;
    float *bias = ARENA_NEW(b->arena, float, (size_t)outputs);
    for (int64_t n = 0; bias && n < outputs; n++) {
        const double *sums = input->sums + n / (outputs / groups) * inputs;
        double lost = 0;
        for (int64_t k = 0; k < inputs; k++) {
            float error = 0;
            for (int64_t tap = 0; tap < taps; tap++)
                error += *real++ - (float)*integer++ * weights->quant->scales[n];
            lost += error * sums[k];
        }
        bias[n] = old ? ((const float *)old->data)[n] : 0;
        bias[n] += isfinite(lost) ? (float)(lost / (double)input->rows) : 0;
    }
    return build_constant(b, RUSH_F32, &outputs, 1, bias);
}
