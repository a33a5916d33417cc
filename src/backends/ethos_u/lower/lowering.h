/* What the lowerings of the core operators share. Each lowering is also its operator's validator:
 * `accept` runs it dry, so what is accepted is what can be written. Whatever a lowering computes
 * lands within one step of the reference kernel, or it refuses. */
#pragma once

#include "grid.h"

#include <inttypes.h>
#include <math.h>

/* The longest axis that the NPU's registers can describe. */
enum { MAX_AXIS = 65536 };

/* A value's tensor, and the last transpose that was made of it. A bool that the NPU has computed is
 * of the type TRUTH until something wants its integers, and is then kept so in `truth`. */
typedef struct Stored {
    TosaTensor tensor, transposed, truth;
    rush_order transposed_order;
} Stored;

typedef struct Lowerer {
    Tosa *t;
    bool u85; /* U55 and U65 take less */
    /* By value id. A dry run has neither, and takes every value to be row-major. */
    const rush_order *orders;
    Stored *stored;
} Lowerer;

/* Gives the elements of the node's result in their stored order, under any shape. */
typedef TosaTensor Lower(Lowerer *l, const rush_node *node);

Lower lower_adaptive_pool, lower_binary, lower_clamp, lower_concat, lower_conv,
    lower_conv_transpose, lower_convert, lower_expand, lower_gather, lower_group_norm, lower_index,
    lower_layer_norm, lower_matmul, lower_pad, lower_pool, lower_reduce, lower_resize,
    lower_same_bytes, lower_select, lower_slice, lower_slice_put, lower_softmax, lower_unary;

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!require(l->t, condition, __VA_ARGS__))                                                \
            return (TosaTensor){0};                                                                \
    } while (0)

/* ---- operands.c ---- */

rush_order row_major(void);
rush_order channels_last(int rank);
/* Where an order puts an axis. */
int stored_axis(rush_order order, int64_t axis);
/* A scalar has the shape [1]. */
Shape stored_shape(const rush_value *value, rush_order order);
rush_order result_order(const Lowerer *l, const rush_node *node);
rush_order operand_order(const Lowerer *l, const rush_node *node, size_t input);

/* The row-major position of the element that is stored at `index`. */
int64_t logical_index(const rush_value *value, rush_order order, int64_t index);
/* True unless it is a constant that has no single grid. */
bool is_on_grid(const rush_value *value);
/* The value on its own grid. */
TosaTensor fetch(Lowerer *l, const rush_value *value, rush_order order);
/* An operand on `grid`, in the order in which the node reads it. */
TosaTensor operand_on(Lowerer *l, const rush_node *node, size_t input, NpuGrid grid);
/* An operand that was read in that order, with the rank of the node's result. */
TosaTensor aligned(const Lowerer *l, const rush_node *node, size_t input, TosaTensor x);

/* Both of those at once. */
TosaTensor broadcast_operand(Lowerer *l, const rush_node *node, size_t input, NpuGrid grid);
/* The same as int32, widened to count in `unit`. */
TosaTensor widened(Lowerer *l, const rush_node *node, size_t input, double unit);
/* How large `of` a constant's elements gets; or how large any other value may be. */
double largest_real(const rush_value *value, double (*of)(double));

/* ---- arithmetic.c ---- */

/* A factor is multiplier / 2^shift. */
typedef struct FixedFactor {
    int64_t multiplier;
    int shift;
} FixedFactor;

FixedFactor scaling_for(TosaType input, double factor);
/* Refuses unless RESCALE is defined for every integer in [-reach, reach). */
void require_scaling(Lowerer *l, TosaType input, double factor, double reach);
/* Refuses an error, made before the last rounding, that could move the result by two steps. */
void require_precision(Lowerer *l, double error, NpuGrid result);

/* RESCALE, given the tensors of its multipliers and shifts. */
TosaTensor rescale_by(Lowerer *l, TosaTensor x, int64_t zero, TosaTensor multipliers,
                      TosaTensor shifts, NpuGrid to);
/* `x` moved to the nearest point of another grid. */
TosaTensor requantize(Lowerer *l, TosaTensor x, NpuGrid from, NpuGrid to);
/* The grid of an accumulator that stays within [-reach, reach). */
NpuGrid grid_within(TosaType type, double scale, double reach);
TosaTensor clamp(Lowerer *l, TosaTensor x, int64_t min, int64_t max);
/* These broadcast. */
TosaTensor combine(Lowerer *l, TosaOperator op, TosaTensor a, TosaTensor b);
TosaTensor combine_scalar(Lowerer *l, TosaOperator op, TosaTensor a, int64_t b);
/* Gives TRUTH, of two int32 or two TRUTH. */
TosaTensor decide(Lowerer *l, TosaOperator op, TosaTensor a, TosaTensor b);
TosaTensor choose(Lowerer *l, TosaTensor truth, TosaTensor a, TosaTensor b);
TosaTensor cast(Lowerer *l, TosaTensor x, TosaType type);
/* Of int32: a * b / 2^shift, rounded. */
TosaTensor multiply(Lowerer *l, TosaTensor a, TosaTensor b, int shift);

/* ---- tables.c ---- */

/* An integer for each int8, from -128 on. */
typedef struct Int8Entries {
    int64_t entries[256];
} Int8Entries;

/* The int32 entries, each below 2^29 in size, at an int8 index. */
TosaTensor look_up(Lowerer *l, TosaTensor index, Int8Entries table);
/* Splits an int32 from the range of int16 as 256 * high + low + 128. Both are int8. */
void split_bytes(Lowerer *l, TosaTensor x, TosaTensor *high, TosaTensor *low);

/* Of one real number: `unary`, or else `binary` with a constant on one side. */
typedef struct Function {
    double (*unary)(double);
    double (*binary)(double, double);
    double constant;
    bool constant_first;
} Function;

TosaTensor apply_function(Lowerer *l, TosaTensor x, NpuGrid from, NpuGrid to, Function function);

/* ---- conditions.c ---- */

/* For a unary or binary node, or a convert, whose result is a bool. */
Lower lower_condition;

/* ---- gathers.c ---- */

/* For an index that is not a constant. */
Lower lower_lookup;

/* ---- movement.c ---- */

/* Axis i of the result is axis axes[i] of `x`. */
TosaTensor transpose(Lowerer *l, TosaTensor x, rush_order axes);
TosaTensor slice_axis(Lowerer *l, TosaTensor x, int axis, int64_t start, int64_t count);
TosaTensor pad_axis(Lowerer *l, TosaTensor x, int axis, int64_t before, int64_t after,
                    int64_t value);
TosaTensor concat(Lowerer *l, TosaTensors parts, int axis);
/* Tiles the axes of size 1. */
TosaTensor broadcast(Lowerer *l, TosaTensor x, Shape shape);
/* [outer, size, 1, inner] around an axis, so that each element can gain neighbours. */
TosaTensor isolate_axis(TosaTensor x, int axis);

/* Says which position along an axis each of `count` new ones is a copy of. */
typedef struct Picker {
    int64_t (*source)(const struct Picker *picker, int64_t position);
    const rush_node *node;
    int axis; /* the node's */
    int64_t count;
} Picker;

TosaTensor pick(Lowerer *l, TosaTensor x, int axis, Picker picker);

/* ---- reductions.c ---- */

/* The axis stays, with a size of 1. */
TosaTensor reduce_axis(Lowerer *l, TosaOperator op, TosaTensor x, int axis);

/* ---- windows.c ---- */

/* The first operand of a node on images, as NHWC. One of a single axis has a height of 1. */
TosaTensor fetch_image(Lowerer *l, const rush_node *node);
/* The node's window over that height and width. A negative `before` crops. */
Window window_for(const rush_node *node);
bool fits_convolution(const Lowerer *l, const int64_t *kernel);
/* CONV2D or DEPTHWISE_CONV2D. Gives the accumulators. */
TosaTensor convolve(Lowerer *l, TosaOperator op, TosaTensor x, int64_t zero, TosaTensor weights,
                    int64_t weight_zero, TosaTensor bias, Window window);
TosaTensor zero_bias(Lowerer *l, TosaType input, int64_t count);
/* Each weight is 1, doubled for each `tapered` axis on which it is not at an end. */
TosaTensor weigh_windows(Lowerer *l, TosaTensor x, NpuGrid *grid, Window window,
                         const bool *tapered);
/* The sum of each window's real values, and its grid. */
TosaTensor sum_windows(Lowerer *l, TosaTensor x, NpuGrid *grid, Window window);
