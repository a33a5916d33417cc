/* What the lowerings of the core operators share. Each lowering is also its operator's validator:
 * `accept` runs it dry, so what is accepted is what can be written. Whatever a lowering computes
 * lands within one step of the reference kernel, or it refuses. */
#ifndef RUSH_ETHOS_U_LOWERING_H
#define RUSH_ETHOS_U_LOWERING_H

#include "grid.h"

#include <inttypes.h>
#include <math.h>

/* The longest axis that the NPU's registers can describe. */
enum { MAX_AXIS = 65536 };

/* A value's tensor, and the last transpose that was made of it. */
typedef struct Stored {
    Tensor tensor, transposed;
    rush_order transposed_order;
} Stored;

typedef struct Lowering {
    Tosa *t;
    bool u85; /* U55 and U65 take less */
    /* By value id. A dry run has neither, and takes every value to be row-major. */
    const rush_order *orders;
    Stored *stored;
} Lowering;

/* Gives the elements of the node's result in their stored order, under any shape. */
typedef Tensor Lower(Lowering *l, const rush_node *node);

Lower lower_adaptive_pool, lower_binary, lower_clamp, lower_concat, lower_conv,
    lower_conv_transpose, lower_convert, lower_expand, lower_index, lower_matmul, lower_pad,
    lower_pool, lower_reduce, lower_resize, lower_same_bytes, lower_slice, lower_slice_put,
    lower_softmax, lower_unary;

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!require(l->t, condition, __VA_ARGS__))                                                \
            return (Tensor){0};                                                                    \
    } while (0)

static inline bool has_kind(const rush_node *node, const char *kind) {
    return strcmp(rush_attr_text(node, "kind"), kind) == 0;
}

/* ---- operands.c ---- */

rush_order row_major(void);
rush_order channels_last(int rank);
/* Where an order puts an axis. */
int stored_axis(rush_order order, int64_t axis);
/* A scalar has the shape [1]. */
Shape stored_shape(const rush_value *value, rush_order order);
rush_order result_order(const Lowering *l, const rush_node *node);
rush_order operand_order(const Lowering *l, const rush_node *node, size_t input);

/* The row-major position of the element that is stored at `index`. */
int64_t logical_index(const rush_value *value, rush_order order, int64_t index);
/* True unless it is a constant that has no single grid. */
bool is_on_grid(const rush_value *value);
/* The value on its own grid. */
Tensor fetch(Lowering *l, const rush_value *value, rush_order order);
/* An operand on `grid`, in the order in which the node reads it. */
Tensor operand_on(Lowering *l, const rush_node *node, size_t input, Grid grid);
/* An operand that was read in that order, with the rank of the node's result. */
Tensor aligned(const Lowering *l, const rush_node *node, size_t input, Tensor x);

/* ---- arithmetic.c ---- */

/* A factor is multiplier / 2^shift. */
typedef struct Scaling {
    int64_t multiplier;
    int shift;
} Scaling;

Scaling scaling_for(Type input, double factor);
/* Refuses unless RESCALE is defined for every integer in [-reach, reach). */
void require_scaling(Lowering *l, Type input, double factor, double reach);
/* Refuses an error, made before the last rounding, that could move the result by two steps. */
void require_precision(Lowering *l, double error, Grid result);

/* RESCALE, given the tensors of its multipliers and shifts. */
Tensor rescale_by(Lowering *l, Tensor x, int64_t zero, Tensor multipliers, Tensor shifts, Grid to);
/* `x` moved to the nearest point of another grid. */
Tensor requantize(Lowering *l, Tensor x, Grid from, Grid to);
/* The grid of an accumulator that stays within [-reach, reach). */
Grid grid_within(Type type, double scale, double reach);
Tensor clamp(Lowering *l, Tensor x, int64_t min, int64_t max);
/* These broadcast. */
Tensor combine(Lowering *l, Operator op, Tensor a, Tensor b);
Tensor combine_scalar(Lowering *l, Operator op, Tensor a, int64_t b);
/* Of int32: a * b / 2^shift, rounded. */
Tensor multiply(Lowering *l, Tensor a, Tensor b, int shift);

/* ---- tables.c ---- */

/* An integer for each int8, from -128 on. */
typedef struct Table {
    int64_t entries[256];
} Table;

/* The int32 entries, each below 2^29 in size, at an int8 index. */
Tensor look_up(Lowering *l, Tensor index, Table table);
/* Splits an int32 from the range of int16 as 256 * high + low + 128. Both are int8. */
void split_bytes(Lowering *l, Tensor x, Tensor *high, Tensor *low);

/* Of one real number: `unary`, or else `binary` with a constant on one side. */
typedef struct Function {
    double (*unary)(double);
    double (*binary)(double, double);
    double constant;
    bool constant_first;
} Function;

Tensor apply_function(Lowering *l, Tensor x, Grid from, Grid to, Function function);

/* ---- movement.c ---- */

/* Axis i of the result is axis axes[i] of `x`. */
Tensor transpose(Lowering *l, Tensor x, rush_order axes);
Tensor slice_axis(Lowering *l, Tensor x, int axis, int64_t start, int64_t count);
Tensor pad_axis(Lowering *l, Tensor x, int axis, int64_t before, int64_t after, int64_t value);
Tensor concat(Lowering *l, Tensors parts, int axis);
/* Tiles the axes of size 1. */
Tensor broadcast(Lowering *l, Tensor x, Shape shape);
/* [outer, size, 1, inner] around an axis, so that each element can gain neighbours. */
Tensor isolate_axis(Tensor x, int axis);

/* Says which position along an axis each of `count` new ones is a copy of. */
typedef struct Picker {
    int64_t (*source)(const struct Picker *picker, int64_t position);
    const rush_node *node;
    int axis; /* the node's */
    int64_t count;
} Picker;

Tensor pick(Lowering *l, Tensor x, int axis, Picker picker);

/* ---- windows.c ---- */

/* Over the height and width of an NHWC tensor. `before` pads, or crops if it is negative. */
typedef struct Window {
    int64_t kernel[2], stride[2], dilation[2], before[2], steps[2];
} Window;

/* The first operand of a node on images, as NHWC. One of a single axis has a height of 1. */
Tensor fetch_image(Lowering *l, const rush_node *node);
/* The 1x1 window that leaves the node's result its size. */
Window window_for(const rush_node *node);
/* Fills one pair of a window from a list of one or two. */
void read_pair(const int64_t *list, const rush_node *node, int64_t *pair);
bool fits_convolution(const Lowering *l, const int64_t *kernel);
/* CONV2D or DEPTHWISE_CONV2D. Gives the accumulators. */
Tensor convolve(Lowering *l, Operator op, Tensor x, int64_t zero, Tensor weights,
                int64_t weight_zero, Tensor bias, Window window);
/* The sum of each window's real values, and its grid. */
Tensor sum_windows(Lowering *l, Tensor x, Grid *grid, Window window);

#endif
