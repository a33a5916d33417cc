#include "import/formulas/float8.h"

#include "import/formulas/complex_numbers.h"
#include "import/formulas/indices.h"
#include "ops/element.h"

#include <math.h>

enum { SIGN = 0x80, FRACTION_BITS = 23, BIAS = 127 /* these two of float32 */ };

/* The codes are those of positive numbers. Where NaN has the code SIGN, there is no -0. */
struct Float8 {
    int fraction_bits, bias;
    int largest, overflow, nan;
};

const Float8 *float8_of(const json_t *meta) {
    static const Float8 formats[] = {
        {3, 7, 0x7e, 0x7e, 0x7f},   /* e4m3fn, which saturates */
        {2, 15, 0x7b, 0x7c, 0x7f},  /* e5m2, the only one with infinities */
        {3, 8, 0x7f, SIGN, SIGN},   /* e4m3fnuz */
        {2, 16, 0x7f, SIGN, SIGN},  /* e5m2fnuz */
        {0, BIAS, 0xfe, 0xff, 0xff} /* e8m0fnu: powers of two, with no sign and no zero */
    };
    uint64_t index = (uint64_t)json_integer_value(GET(meta, "dtype")) - FIRST_FLOAT8_CODE;
    return index < COUNT_OF(formats) ? &formats[index] : NULL;
}

static double number_of(const Float8 *f, int code) {
    if (code == f->nan)
        return NAN;
    if (f->fraction_bits == 0)
        return ldexp(1, code - f->bias);
    if (code >= SIGN)
        return -number_of(f, code - SIGN);
    if (code > f->largest)
        return code == f->overflow ? INFINITY : NAN;
    int one = 1 << f->fraction_bits, exponent = code / one, fraction = code % one;
    return exponent ? ldexp(one + fraction, exponent - f->bias - f->fraction_bits)
                    : ldexp(fraction, 1 - f->bias - f->fraction_bits);
}

Value *float8_decode(Builder *b, const Float8 *f, Value *codes, Dtype dtype) {
    size_t size = rush_dtype_size(dtype);
    char *table = arena_array(b->arena, 256, size);
    for (int code = 0; table && code < 256; code++)
        store_real(table + code * size, dtype_part(dtype), 0, number_of(f, code));
    if (!table || !codes->data || codes->dtype != RUSH_U8)
        return build_take(b, build_constant(b, dtype, (int64_t[]){256}, 1, table), 0,
                          build_convert(b, codes, RUSH_I64));
    /* Folding that would spend eight bytes on the index of each weight. */
    char *numbers = arena_data(b->arena, ELEMENTS(codes) * size);
    for (int64_t i = 0, count = ELEMENTS(codes); numbers && i < count; i++)
        memcpy(numbers + i * size, table + ((const uint8_t *)codes->data)[i] * size, size);
    return build_constant(b, dtype, codes->shape, codes->rank, numbers);
}

/* The code of the nearest magnitude, which may be past the largest. */
static Value *nearest_code(Builder *b, const Float8 *f, Value *magnitude) {
    Value *bits = build_bits_as(b, magnitude, RUSH_I32);
    if (f->fraction_bits == 0) {
        /* Ties go up, except the one between the two least. */
        const int half = 1 << (FRACTION_BITS - 1);
        bits = build_masked(b, bits, build_by(b, "eq", bits, half), 0);
        return build_by(b, "shift_right", build_by(b, "add", bits, half), FRACTION_BITS);
    }
    /* Subnormal numbers have the steps of the least exponent. */
    int least = BIAS + 1 - f->bias;
    Value *exponent = build_by(b, "max", build_by(b, "shift_right", bits, FRACTION_BITS), least);
    Value *inverse = build_sub(b, build_int(b, RUSH_I32, 2 * BIAS + f->fraction_bits), exponent);
    Value *scale = build_bits_as(b, build_by(b, "shift_left", inverse, FRACTION_BITS), RUSH_F32);
    Value *steps = build_unary(b, "round", build_mul(b, magnitude, scale));
    steps = build_convert(b, build_by(b, "min", steps, SIGN), RUSH_I32);
    Value *start = build_by(b, "shift_left", build_by(b, "sub", exponent, least), f->fraction_bits);
    return build_add(b, start, steps);
}

Value *float8_encode(Builder *b, const Float8 *f, Value *x) {
    x = build_cast(b, x, RUSH_F32);
    Value *code = nearest_code(b, f, build_unary(b, "abs", x));
    code = build_masked(b, code, build_by(b, "gt", code, f->largest), f->overflow);
    code = build_masked(b, code, build_unary(b, "isnan", x), f->nan);
    Value *negative = build_sign_bit(b, x);
    if (f->nan == SIGN)
        negative = build_binary(b, "and", negative, build_by(b, "ne", code, 0));
    if (f->fraction_bits > 0)
        code = build_where(b, negative, build_by(b, "or", code, SIGN), code);
    return build_convert(b, code, RUSH_U8);
}

Status float8_check_public(const json_t *meta) {
    if (!float8_of(meta))
        return NULL;
    return fail(RUSH_UNSUPPORTED, "an input or output cannot be float8; pass its bits, and use "
                                  "view(torch.uint8) or view(dtype) inside the model");
}
