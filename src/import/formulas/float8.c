#include "import/formulas/float8.h"

#include "import/formulas/arithmetic.h"
#include "import/graph/nodes.h"
#include "ops/element.h"

#include <math.h>

enum { SIGN = 0x80, FRACTION_BITS = 23, BIAS = 127 /* these two of float32 */ };

/* The codes are those of positive numbers. Where NaN has the code SIGN, there is no -0. */
typedef struct Float8 {
    int fraction_bits, bias;
    int largest, overflow, nan;
} Float8;

/* The format of a tensor_meta, or NULL if it has another dtype. */
static const Float8 *float8_of(const json_t *meta) {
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

static Value *decoded(Builder *b, const Float8 *f, Value *codes, Dtype dtype) {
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
    Value *inverse =
        build_binary(b, "sub", build_int(b, RUSH_I32, 2 * BIAS + f->fraction_bits), exponent);
    Value *scale = build_bits_as(b, build_by(b, "shift_left", inverse, FRACTION_BITS), RUSH_F32);
    Value *steps = build_unary(b, "round", build_binary(b, "mul", magnitude, scale));
    steps = build_convert(b, build_by(b, "min", steps, SIGN), RUSH_I32);
    Value *start = build_by(b, "shift_left", build_by(b, "sub", exponent, least), f->fraction_bits);
    return build_binary(b, "add", start, steps);
}

static Value *encoded(Builder *b, const Float8 *f, Value *x) {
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

static const Float8 *result_format(const Call *c) {
    return c->result_count ? float8_of(scope_meta(c->scope, c->results[0].name)) : NULL;
}

Value *float8_cast(Call *c, const char *name, Dtype dtype) {
    const Float8 *from = float8_of(scope_meta(c->scope, arg_item(c, name).name));
    const Float8 *to = dtype == RUSH_U8 ? result_format(c) : NULL;
    if (!from && !to)
        return NULL;
    Value *x = arg_tensor(c, name);
    if (from == to)
        return x;
    x = from ? decoded(c->b, from, x, to ? RUSH_F32 : dtype) : x;
    return to ? encoded(c->b, to, x) : x;
}

Value *as_result_dtype(Call *c, Value *x) {
    const Float8 *format = result_format(c);
    return format ? encoded(c->b, format, x) : build_convert(c->b, x, c->dtype);
}

/* ---- What may see the bits ---- */

/* `op` is one of the space-separated names, in any overload, in place or not. */
static bool is_among(const char *op, const char *names) {
    const char *own = starts_with(op, "aten.") ? op + strlen("aten.") : "";
    for (const char *name = names; *name; name += strspn(name, " ")) {
        size_t length = strcspn(name, " ");
        if (strncmp(own, name, length) == 0 &&
            (starts_with(own + length, ".") || starts_with(own + length, "_.")))
            return true;
        name += length;
    }
    return false;
}

static bool only_moves(Call *c) {
    static const char movers[] =
        "_assert_tensor_metadata sym_size sym_numel _to_copy clone copy lift_fresh_copy cat concat "
        "stack repeat tile repeat_interleave flip roll embedding index index_select gather "
        "index_put "
        "index_copy slice_scatter select_scatter where masked_fill fill full full_like new_full "
        "empty empty_like new_empty zeros zeros_like new_zeros zero";
    const char *op = c->b->origin->op;
    if (c->row->flags & (ALIASES | MAY_ALIAS))
        return !is_among(op, "einsum");
    return starts_with(op, "higher_order.") ||
           (is_among(op, movers) && !arg_bool(c, "accumulate", false));
}

static bool holds_float8(const Call *c, const json_t *argument) {
    for (size_t i = 0; i < argument_count(argument); i++)
        if (float8_of(scope_meta(c->scope, argument_item(argument, i).name)))
            return true;
    return false;
}

void float8_check_call(Call *c) {
    bool found = false;
    size_t i;
    const json_t *argument;
    json_array_foreach(GET(c->node, "inputs"), i, argument) {
        found = found || holds_float8(c, GET(argument, "arg"));
    }
    json_array_foreach(GET(c->node, "outputs"), i, argument) {
        found = found || holds_float8(c, argument);
    }
    require(c, !found || only_moves(c) || is_among(c->b->origin->op, "_scaled_mm _scaled_mm_v2"),
            "it does not compute in float8; cast to a wider float first");
}

Status float8_check_public(const json_t *meta) {
    if (!float8_of(meta))
        return NULL;
    return fail(RUSH_UNSUPPORTED, "an input or output cannot be float8; pass its bits, and use "
                                  "view(torch.uint8) or view(dtype) inside the model");
}
