/* Where the elements of a value lie. */
#pragma once

#include "ops/ops.h"

/* A place in memory, whose address is known only during a run. {0} stands for NULL. */
typedef struct Ref {
    size_t buffer;
    int64_t offset; /* in bytes */
} Ref;

/* Where a value's elements lie. The stride of an axis of size 1 means nothing. */
typedef struct Strided {
    Ref at;
    int64_t strides[MAX_RANK]; /* in elements */
} Strided;

/* One order, and any of the flags after them. */
typedef enum Storage {
    ANY_STRIDES = 0,   /* for an output: dense, in the order that the value's hint asks for */
    ROW_MAJOR = 1,     /* dense */
    CHANNELS_LAST = 2, /* dense, with axis 1 innermost */
    UNIT_INNER = 3,    /* the last axis has stride 1; for an output, as ROW_MAJOR */
    ORDER_MASK = 3,
    WITH_SLACK = 4, /* an input: the SLACK_BYTES after its last element can be read */
} Storage;
enum { SLACK_BYTES = 64, ALL_AXES = (1 << MAX_RANK) - 1 };

static inline Strided strided_advance(Strided where, int axis, int64_t count, size_t size) {
    where.at.offset += count * where.strides[axis] * (int64_t)size;
    return where;
}

/* The strides of a dense value. */
Strided strided_dense(Ref at, const Value *value, Storage order);
/* Dense strides, with the axes in the bit mask `inner` moved innermost. */
Strided strided_rows(Ref at, const Value *value, unsigned inner);
/* Dense strides, with the axes in the order of those of `like`. */
Strided strided_like(const Value *value, const Strided *like);
/* The strides of `value`, broadcast to `rank` axes. */
Strided strided_broadcast(Strided where, const Value *value, int rank);
/* As node_view, and also for a bitcast between complex numbers and their pairs of parts. `output`
 * may be `input`. */
bool strided_view(const Node *node, const Strided *input, Strided *output);
/* The axes whose strides an order fixes, as a bit mask. */
unsigned fixed_axes(const Value *value, Storage order);
bool strided_agree(const Strided *a, const Strided *b, const Value *value, unsigned axes);
bool strided_is(const Strided *where, const Value *value, Storage order);

/* A View's offset counts from `Strided.at`. */
View strided_to_view(const Strided *where);

/* The part of `x` that a slice_put node replaces, and its shape. */
Strided slice_put_target(const Node *put, const Strided *x, int64_t shape[MAX_RANK]);
/* True if the node's values already lie in that part. */
bool slice_put_is_done(const Node *put, const Strided *x, const Strided *values);
