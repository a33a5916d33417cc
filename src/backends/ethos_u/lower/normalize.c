/* layer_norm and group_norm. Each row is scaled up until it fills 30 bits, so a faint row is as
 * exact as a loud one. Epsilon counts as one more element of the row. */
#include "lowering.h"

enum { MOST_LENGTH_BITS = 15 };

typedef struct Deviations {
    TosaTensor each, bound; /* no deviation is larger than its row's bound, and one is half of it */
    double unit;
} Deviations;

static TosaTensor times(Lowerer *l, TosaTensor x, int64_t factor, int shift) {
    return multiply(l, x, tosa_scalar(l->t, INT32, x.shape.rank, factor), shift);
}

/* From each row's mean, exactly; or else from 0. */
static Deviations deviations_of(Lowerer *l, TosaTensor x, NpuGrid grid, bool centered) {
    NpuGrid wide = grid_of_type(INT32, grid.scale);
    int64_t length = x.shape.sizes[1];
    TosaTensor most = reduce_axis(l, REDUCE_MAX, x, 1), least = reduce_axis(l, REDUCE_MIN, x, 1);
    /* Widened apart, each is fused by Vela into a reduction that the NPU does not have. */
    TosaTensor ends = requantize(l, concat(l, IN(most, least), 1), grid, wide);
    most = slice_axis(l, ends, 1, 0, 1);
    least = slice_axis(l, ends, 1, 1, 1);
    x = requantize(l, x, grid, wide);
    if (!centered)
        return (Deviations){x, combine(l, MAXIMUM, most, times(l, least, -1, 0)), grid.scale};
    require(l->t, (grid.max - grid.min) * length < 1 << 30, "the sum of a row could overflow");
    TosaTensor sum = reduce_axis(l, REDUCE_SUM, x, 1);
    return (Deviations){combine(l, SUB, times(l, x, length, 0), sum),
                        times(l, combine(l, SUB, most, least), length, 0),
                        grid.scale / (double)length};
}

/* The power of two that brings a positive `x` just below 2^30; or the root of such a power of four.
 */
static TosaTensor headroom(Lowerer *l, TosaTensor x, bool root) {
    TosaTensor bits = combine_scalar(l, SUB, tosa_operator(l->t, CLZ, INT32, x.shape, IN(x)), 2);
    if (root) /* a product is rounded up from a half */
        bits = times(l, combine_scalar(l, SUB, bits, 1), 1, 1);
    return combine(l, LOGICAL_LEFT_SHIFT, combine_scalar(l, MINIMUM, x, 1), bits);
}

/* 2^44 / sqrt(x), for x from about 2^28 to 2^30: a table's 6 bits, and two of Newton's steps. */
static TosaTensor inverse_root(Lowerer *l, TosaTensor x) {
    Int8Entries guesses;
    for (int i = 0; i < 256; i++)
        guesses.entries[i] = llrint(63 / sqrt(0.25 + 0.75 * i / 256));
    TosaTensor index = requantize(l, combine_scalar(l, SUB, x, 5 << 27),
                                  grid_within(INT32, 1, 0x1p29), grid_of_type(INT8, 3 << 20));
    TosaTensor r = times(l, look_up(l, index, guesses), (1 << 29) / 63, 0);
    for (int i = 0; i < 2; i++) {
        TosaTensor three = tosa_scalar(l->t, INT32, x.shape.rank, 3 << 29);
        r = multiply(l, r, combine(l, SUB, three, multiply(l, multiply(l, x, r, 30), r, 29)), 30);
    }
    return r;
}

/* Each row over its standard deviation, which then counts in `*unit`. */
static TosaTensor standardize(Lowerer *l, Deviations d, double epsilon, double *unit) {
    double length = (double)d.each.shape.sizes[1], extra = sqrt(length * epsilon) / d.unit;
    int bits = ilogb(length) + 1, root_bits = (bits + 3) / 2;
    REQUIRE(bits <= MOST_LENGTH_BITS, "it normalizes fewer than %d elements at once",
            1 << MOST_LENGTH_BITS);
    REQUIRE(extra > 0x1p-30 && extra < 0x1p29, "its epsilon is 0, or far from its operand's scale");
    TosaTensor gain = headroom(l, combine_scalar(l, MAXIMUM, d.bound, llrint(ceil(extra))), false);
    TosaTensor x = multiply(l, d.each, gain, 0);
    int extra_bits = 29 - ilogb(extra);
    TosaTensor last = times(l, gain, llrint(ldexp(extra, extra_bits)), extra_bits);

    /* The sum of squares has more than 32 bits: it is high * 2^bits + low + last. */
    TosaTensor squares = multiply(l, x, x, 30), high = times(l, squares, 1, bits);
    TosaTensor low = combine(l, SUB, squares, times(l, high, 1 << bits, 0));
    high = reduce_axis(l, REDUCE_SUM, high, 1);
    low = combine(l, ADD, reduce_axis(l, REDUCE_SUM, low, 1), multiply(l, last, last, 30));
    TosaTensor rough = combine(l, ADD, high, times(l, low, 1, bits));
    /* Only a row with no deviation at all is below either of the two floors. */
    TosaTensor root = headroom(l, clamp(l, rough, 1 << (26 - bits), (1 << 30) - 1), true);
    TosaTensor power = multiply(l, root, root, 0);
    TosaTensor sum = combine(l, ADD, multiply(l, high, power, 0), multiply(l, low, power, bits));
    TosaTensor inverse = inverse_root(l, clamp(l, sum, 127 << 21, INT32_MAX));
    *unit = sqrt(length) * exp2(root_bits - 29 - bits / 2.0);
    return multiply(l, x, multiply(l, inverse, root, root_bits), 30);
}

static double largest_size(const rush_value *constant, double if_absent) {
    return constant ? largest_real(constant, fabs) : if_absent;
}

static TosaTensor parameter_in(Lowerer *l, const rush_value *constant, double unit, Shape shape) {
    TosaTensor x = tosa_constant(l->t, INT32, shape);
    for (int64_t i = 0; !l->t->dry && i < ELEMENTS(constant); i++)
        tosa_element(l->t, llrint(real_at(constant, i) / unit));
    return x;
}

/* Rows of `length` elements. Under the shape `served`, the parameters lie along axis 1. */
static TosaTensor normalize(Lowerer *l, const rush_node *node, int64_t length, bool centered,
                            Shape served) {
    enum { WEIGHT_BITS = 27 };
    const rush_value *value = node->inputs[0], *weight = node->inputs[1], *bias = node->inputs[2];
    REQUIRE((!weight || weight->data) && (!bias || bias->data), "its weights are not constant");
    NpuGrid from = grid_of(value), to = grid_of(node->outputs[0]);
    REQUIRE(from.type != INT32, "it normalizes only 8- and 16-bit integers");
    double gain = largest_size(weight, 1), offset = largest_size(bias, 0), unit = 1;
    double largest = sqrt((double)length) * gain, fine = fmax(largest + offset, to.scale) * 0x1p-30;
    REQUIRE(isfinite(fine), "its weights are not finite");
    /* Each square is off by half a unit at most, and their sum is at least 2^26. */
    double share = ((double)length + 2) * 0x1p-28 + 0x1p-20;
    require_precision(l, share * fmin(largest, grid_reach(to) * to.scale + offset) + 8 * fine, to);

    TosaTensor x = reshaped(fetch(l, value, row_major()), SHAPE(ELEMENTS(value) / length, length));
    x = standardize(l, deviations_of(l, settled(l->t, x), from, centered),
                    rush_attr_real(node, "epsilon"), &unit);
    if (l->t->refusal[0])
        return x;
    x = reshaped(x, served);
    double weight_unit = ldexp(fine / unit, -WEIGHT_BITS);
    Shape along = served.rank == 2 ? SHAPE(1, length) : SHAPE(1, served.sizes[1], 1);
    x = weight ? multiply(l, x, parameter_in(l, weight, weight_unit, along), WEIGHT_BITS)
               : times(l, x, llrint(1 / weight_unit), WEIGHT_BITS);
    x = bias ? combine(l, ADD, x, parameter_in(l, bias, fine, along)) : x;
    x = requantize(l, x, grid_within(INT32, fine, 0x1.01p30), to);
    return transpose(l, reshaped(x, stored_shape(value, row_major())), result_order(l, node));
}

TosaTensor lower_layer_norm(Lowerer *l, const rush_node *node) {
    Shape shape = stored_shape(node->inputs[0], row_major());
    int64_t rows = shape_product(shape, 0, (int)rush_attr_int(node, "axis"));
    int64_t length = shape_volume(shape) / rows;
    return normalize(l, node, length, !rush_attr_int(node, "rms"), SHAPE(rows, length));
}

TosaTensor lower_group_norm(Lowerer *l, const rush_node *node) {
    Shape shape = stored_shape(node->inputs[0], row_major());
    int64_t pixels = shape_product(shape, 2, shape.rank);
    return normalize(l, node, shape.sizes[1] / rush_attr_int(node, "groups") * pixels, true,
                     SHAPE(shape.sizes[0], shape.sizes[1], pixels));
}
