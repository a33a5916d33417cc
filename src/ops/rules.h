/* What the operators' `infer` functions share. */
#pragma once

#include "ops/ops.h"

#include <inttypes.h>

/* Fails the calling function with a message unless `condition` holds. */
#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return fail(RUSH_INVALID_ARGUMENT, __VA_ARGS__);                                       \
    } while (0)

/* For the definition of an Op. */
#define INPUTS(least, most) .min_inputs = (least), .max_inputs = (most)
#define OUTPUTS(least, most) .min_outputs = (least), .max_outputs = (most)
#define ARITY(inputs, outputs) INPUTS(inputs, inputs), OUTPUTS(outputs, outputs)
#define ATTR_SPECS(...) ((const AttrSpec[]){__VA_ARGS__, {0}})
#define TRAITS(...) ((const TraitSpec[]){__VA_ARGS__, {0}})
#define NO_ATTR_SPECS ((const AttrSpec[]){{0}})

/* Sets of dtypes. */
enum {
    FLOATS = 1 << RUSH_F32 | 1 << RUSH_F64 | 1 << RUSH_F16 | 1 << RUSH_BF16,
    INTEGERS =
        1 << RUSH_I8 | 1 << RUSH_U8 | 1 << RUSH_I16 | 1 << RUSH_U16 | 1 << RUSH_I32 | 1 << RUSH_I64,
    BOOLS = 1 << RUSH_BOOL,
    INDICES = 1 << RUSH_I64,
    NUMBERS = FLOATS | INTEGERS,
    REALS = NUMBERS | BOOLS,
    COMPLEXES = 1 << RUSH_C64 | 1 << RUSH_C128,
    ANY_DTYPE = REALS | COMPLEXES,
};

void set_type(Value *out, Dtype dtype, const int64_t *shape, int rank);
/* The type that a node computes on when it reads `x`. */
void set_type_of(Value *out, const Value *x);

Status check_dtype(const Value *x, unsigned allowed);
/* The inputs that are present, from `first` to before `end`, have one of the allowed dtypes. */
Status check_operands(const Node *node, size_t first, size_t end, unsigned allowed);
/* `number` comes from an attribute. */
Status check_dtype_number(int64_t number, unsigned allowed);
/* Input 0, which has a dtype in `from`, with the one in the attribute "dtype". */
Status infer_cast(const Node *node, unsigned from, unsigned to, Value *out);
/* The attribute "axis" is one of x's. */
Status check_axis(const Node *node, const Value *x);
/* `x` is absent, or can have this shape. */
Status check_shape(const Value *x, const char *role, const int64_t *shape, int rank);
Status check_broadcasts_to(const Value *x, const int64_t *shape, int rank);
/* [batch, channels], then one to three more axes. */
Status check_image(const Value *x);

/* Where a text attribute stands in a table whose rows begin with a name, or -1. */
int find_choice(const Node *node, const char *attr, const void *table, size_t count, size_t stride);
Status check_choice(const Node *node, const char *attr, int choice);
#define CHOICE(node, attr, table) find_choice(node, attr, table, COUNT_OF(table), sizeof(table)[0])
#define CHECK_CHOICE(node, attr, table) check_choice(node, attr, CHOICE(node, attr, table))

static inline bool sizes_agree(int64_t a, int64_t b) {
    return a == b || a == UNKNOWN || b == UNKNOWN;
}

static inline int node_axis(const Node *node) {
    return (int)rush_attr_int(node, "axis");
}

/* Reads `count` entries of an attribute as sizes: UNKNOWN, or not negative. */
Status read_sizes(const Attr *attr, size_t first, size_t count, int64_t *sizes);
/* Sets the rank and shape from the attribute "shape". */
Status read_shape(const Node *node, Value *out);
/* Widens out's shape so that `shape` broadcasts to it. Start from rank 0. */
Status broadcast_with(Value *out, const int64_t *shape, int rank);

/* The attribute "start" or "end", as Python reads it on an axis of this size. */
int64_t slice_bound(const Node *node, const char *name, int64_t size);
/* The shape of the slice that a node's attributes cut from `x`, and its place. */
Status slice_shape(const Node *node, const Value *x, Value *out);
View slice_view(const Node *node, const int64_t *shape, const View *whole);

/* Op.multiplies, where each element of the output sums over the last axis of input 0. */
double matrix_multiplies(const Node *node);
