/* Writes a node as ONNX operators that Qualcomm's provider maps onto the HTP, or refuses it. The
 * validator is this same code with its output discarded, so the two cannot disagree.
 *
 * A refusal sticks, and emitting goes on harmlessly, so that only the end needs a check. */
#ifndef RUSH_QNN_EMITTER_H
#define RUSH_QNN_EMITTER_H

#include "emit/graph.h"

typedef struct Tensor {
    Name name;
    Type type;
} Tensor;

/* What a node computes in. */
typedef enum Domain {
    FLOAT = 1,
    QUANTIZED_8 = 2,
    QUANTIZED_16 = 4, /* if any value that is not a constant has 16 bits */
    INTEGER = 8,
    BOOLEAN = 16,
    QUANTIZED = QUANTIZED_8 | QUANTIZED_16,
    REALS = FLOAT | QUANTIZED,
    NUMBERS = REALS | INTEGER,
    ANY = NUMBERS | BOOLEAN,
} Domain;

/* Whether a mask has lost anything by saturating: see Excess.blurred. */
typedef enum Blur { SHARP, AS_THE_INPUTS, BLURRED } Blur;

typedef struct Emitter {
    Onnx onnx;
    bool strict;    /* refuses what earlier releases took, too: see rush_backend.admit */
    Tensor *values; /* by id; NULL while validating */
    Blur *blurs;    /* likewise */
    Watch *watches;
    size_t watch_count;
    Name last_name;
    const rush_node *node;
    Domain domain;
    Type result; /* of the node's first output, as it is computed */
    char reason[200];
} Emitter;

typedef struct Tensors {
    const Tensor *items;
    size_t count;
} Tensors;

#define IN(...)                                                                                    \
    ((Tensors){(const Tensor[]){__VA_ARGS__}, sizeof((Tensor[]){__VA_ARGS__}) / sizeof(Tensor)})
#define ABSENT ((Tensor){0})

Tensor refuse(Emitter *e, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Refuses, naming `what`, unless the node's domain is one of these. */
void require_domain(Emitter *e, Domain domains, const char *what);
bool attr_is(const Emitter *e, const char *name, const char *text);

/* ---- Operators ---- */

/* One operator as it stands, with quantized operands and result in ONNX's QDQ form. `second`, if
 * given, names a further output. */
Tensor apply_with(Emitter *e, const char *op, Type type, Tensors inputs,
                  const Attribute *attributes, Name *second);
Tensor apply(Emitter *e, const char *op, Type type, Tensors inputs, const Attribute *attributes);
/* For an operator that wants one width throughout: if anything has 16 bits, it all does. */
Tensor compute(Emitter *e, const char *op, Type type, Tensors inputs, const Attribute *attributes);
/* Computes in the type of the node's result. */
Tensor step(Emitter *e, const char *op, Tensor a, Tensor b);
/* The same real values in another type. */
Tensor as_type(Emitter *e, Tensor x, Type type);
/* Two of the ways that as_type chooses from: to or from a quantized type, and between plain ones.
 */
Tensor convert(Emitter *e, Tensor x, Type type);
Tensor cast(Emitter *e, Tensor x, rush_dtype dtype);
/* -x of a quantized x, exactly. */
Tensor mirror(Emitter *e, Tensor x);
Tensor clip(Emitter *e, Tensor x, Type type, double low, double high);
/* The same values. Qualcomm's compiler will not fuse what computes them with what reads them. */
Tensor kept_apart(Emitter *e, Tensor x);
Tensor exponential(Emitter *e, Tensor x);
Tensor reshape(Emitter *e, Tensor x, Shape shape);
Tensor transpose(Emitter *e, Tensor x, const int64_t *axes, size_t rank);
Tensor slice(Emitter *e, Tensor x, int64_t axis, int64_t start, int64_t end, int64_t step);
Tensor expand(Emitter *e, Tensor x, Shape shape);
/* The type for a step inside a node whose values lie in this range: 16 bits, or else a float. */
Type intermediate(const Emitter *e, double low, double high);

/* ---- Operands ---- */

/* True of [n, 1, n] and [1, n, 1, n]. The HTP takes some transposes of these for reshapes. */
bool is_split_square(const rush_value *value);
/* An input of the node, in the node's domain. A constant keeps its precision. */
Tensor operand(Emitter *e, size_t input);
/* The same in a given type, to which a constant is rounded directly. */
Tensor operand_as(Emitter *e, size_t input, Type type);
Tensor constant(Emitter *e, Type type, Shape shape, void **data);
Tensor filled(Emitter *e, Type type, Shape shape, double value);
Tensor scalar_as(Emitter *e, Type type, double value);
/* In the node's domain, and exact. */
Tensor scalar(Emitter *e, double value);
Tensor int64s(Emitter *e, const int64_t *values, size_t count);
/* Integers with a scale for each index of `axis`, or for all if there is one scale. Every zero
 * point is 0. Like constant(), it gives the elements to fill in, and the scales too. */
Tensor scaled_constant(Emitter *e, rush_dtype dtype, Shape shape, int64_t axis, size_t scale_count,
                       void **data, float **scales);
/* Gives the node's further output its tensor. */
void define(Emitter *e, size_t output, Tensor tensor);

#endif
