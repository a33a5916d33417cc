/* Writes a node as ONNX operators that Qualcomm's provider maps onto the HTP, or refuses it. The
 * validator is this same code with its output discarded, so the two cannot disagree.
 *
 * A refusal sticks, and emitting goes on harmlessly, so that only the end needs a check. */
#pragma once

#include "chips.h"
#include "emit/graph.h"

typedef struct HtpTensor {
    Name name;
    HtpType type;
} HtpTensor;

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

typedef struct OnnxEmitter {
    Onnx onnx;
    const Chip *chip;
    bool strict;       /* refuses what earlier releases took, too: see rush_backend.admit */
    HtpTensor *values; /* by id; NULL while validating */
    Blur *blurs;       /* likewise */
    Watch *watches;
    size_t watch_count;
    Name last_name;
    const rush_node *node;
    Domain domain;
    HtpType result; /* of the node's first output, as it is computed */
    char reason[200];
} OnnxEmitter;

typedef struct HtpTensors {
    const HtpTensor *items;
    size_t count;
} HtpTensors;

#define IN(...)                                                                                    \
    ((HtpTensors){(const HtpTensor[]){__VA_ARGS__},                                                \
                  sizeof((HtpTensor[]){__VA_ARGS__}) / sizeof(HtpTensor)})
#define ABSENT ((HtpTensor){0})

HtpTensor refuse(OnnxEmitter *e, const char *format, ...) PRINTF(2);
/* Refuses, naming `what`, unless the node's domain is one of these. */
void require_domain(OnnxEmitter *e, Domain domains, const char *what);

/* ---- Operators ---- */

/* One operator as it stands, with quantized operands and result in ONNX's QDQ form. `second`, if
 * given, names a further output. */
HtpTensor apply_with(OnnxEmitter *e, const char *op, HtpType type, HtpTensors inputs,
                     const Attribute *attributes, Name *second);
HtpTensor apply(OnnxEmitter *e, const char *op, HtpType type, HtpTensors inputs,
                const Attribute *attributes);
/* For an operator that wants one width throughout: if anything has 16 bits, it all does. */
HtpTensor compute(OnnxEmitter *e, const char *op, HtpType type, HtpTensors inputs,
                  const Attribute *attributes);
/* Computes in the type of the node's result. */
HtpTensor step(OnnxEmitter *e, const char *op, HtpTensor a, HtpTensor b);
/* The same real values in another type. */
HtpTensor as_type(OnnxEmitter *e, HtpTensor x, HtpType type);
/* Two of the ways that as_type chooses from: to or from a quantized type, and between plain ones.
 */
HtpTensor convert(OnnxEmitter *e, HtpTensor x, HtpType type);
HtpTensor cast(OnnxEmitter *e, HtpTensor x, Dtype dtype);
/* -x of a quantized x, exactly. */
HtpTensor mirror(OnnxEmitter *e, HtpTensor x);
HtpTensor clip(OnnxEmitter *e, HtpTensor x, HtpType type, double low, double high);
/* The same values. Qualcomm's compiler will not fuse what computes them with what reads them. */
HtpTensor kept_apart(OnnxEmitter *e, HtpTensor x);
HtpTensor exponential(OnnxEmitter *e, HtpTensor x);
HtpTensor reshape(OnnxEmitter *e, HtpTensor x, Shape shape);
HtpTensor transpose(OnnxEmitter *e, HtpTensor x, const int64_t *axes, size_t rank);
HtpTensor slice(OnnxEmitter *e, HtpTensor x, int64_t axis, int64_t start, int64_t end,
                int64_t step);
HtpTensor expand(OnnxEmitter *e, HtpTensor x, Shape shape);
/* The type for a step inside a node whose values lie in this range: 16 bits, or else a float. */
HtpType intermediate(const OnnxEmitter *e, double low, double high);

/* ---- Operands ---- */

/* True of [n, 1, n] and [1, n, 1, n]. The HTP takes some transposes of these for reshapes. */
bool is_split_square(const rush_value *value);
/* An input of the node, in the node's domain. A constant keeps its precision. */
HtpTensor operand(OnnxEmitter *e, size_t input);
/* The same in a given type, to which a constant is rounded directly. */
HtpTensor operand_as(OnnxEmitter *e, size_t input, HtpType type);
HtpTensor constant(OnnxEmitter *e, HtpType type, Shape shape, void **data);
HtpTensor filled(OnnxEmitter *e, HtpType type, Shape shape, double value);
HtpTensor scalar_as(OnnxEmitter *e, HtpType type, double value);
/* In the node's domain, and exact. */
HtpTensor scalar(OnnxEmitter *e, double value);
HtpTensor int64s(OnnxEmitter *e, const int64_t *values, size_t count);
/* Integers with a scale for each index of `axis`, or for all if there is one scale. Every zero
 * point is 0. Like constant(), it gives the elements to fill in, and the scales too. */
HtpTensor scaled_constant(OnnxEmitter *e, Dtype dtype, Shape shape, int64_t axis,
                          size_t scale_count, void **data, float **scales);
/* Gives the node's further output its tensor. */
void define(OnnxEmitter *e, size_t output, HtpTensor tensor);
