/* Writes a TOSA 1.0 graph as the JSON that flatc reads, so the schema stays in Arm's package. */
#pragma once

#include "backends/kit/kit.h"

/* Limits of TOSA's level 8K. */
enum { TOSA_MAX_RANK = 6, TOSA_MAX_LIST = 64, TOSA_MAX_KERNEL = 8192 };

typedef enum TosaType { INT8, INT16, INT32, INT48, TRUTH } TosaType;

typedef enum TosaOperator {
    ADD,
    ARGMAX,
    CAST,
    CLAMP,
    CLZ,
    CONCAT,
    CONV2D,
    DEPTHWISE_CONV2D,
    EQUAL,
    GATHER,
    GREATER,
    GREATER_EQUAL,
    IDENTITY,
    LOGICAL_AND,
    LOGICAL_LEFT_SHIFT,
    LOGICAL_NOT,
    LOGICAL_OR,
    LOGICAL_XOR,
    MATMUL,
    MAXIMUM,
    MAX_POOL2D,
    MINIMUM,
    MUL,
    PAD,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_SUM,
    RESCALE,
    RESHAPE,
    SELECT,
    SLICE,
    SUB,
    TABLE,
    TILE,
    TRANSPOSE,
} TosaOperator;

/* To reshape a tensor, change its `shape`. A RESHAPE is written only if an operator reads it so. */
typedef struct TosaTensor {
    int id; /* its name is t<id> */
    TosaType type;
    Shape shape, declared;
} TosaTensor;

typedef struct TosaTensors {
    const TosaTensor *items;
    size_t count;
} TosaTensors;

#define IN(...)                                                                                    \
    ((TosaTensors){(TosaTensor[]){__VA_ARGS__}, COUNT_OF(((TosaTensor[]){__VA_ARGS__}))})

/* Start from {0}. After a refusal, calls go on giving tensors of the shapes that were asked for. */
typedef struct Tosa {
    bool dry;          /* write nothing, and only find the refusal */
    char refusal[200]; /* the first */
    int last_id;
    Text operators, tensors, shapes, inputs, outputs;
    TosaType open_type; /* of the constant that is being filled */
    int64_t open_elements;
} Tosa;

size_t type_bytes(TosaType type);

static inline TosaTensor reshaped(TosaTensor x, Shape shape) {
    x.shape = shape;
    return x;
}

/* Gives `condition`, and records the reason if it is false. */
bool require(Tosa *t, bool condition, const char *format, ...) PRINTF(3);

/* The tensor, declared with the shape that it now has. */
TosaTensor settled(Tosa *t, TosaTensor x);

TosaTensor tosa_input(Tosa *t, TosaType type, Shape shape);
/* Gives the id of the output. */
int tosa_output(Tosa *t, TosaTensor x);

/* Give it each of its elements by tosa_element, before any other call. A dry run needs none. */
TosaTensor tosa_constant(Tosa *t, TosaType type, Shape shape);
void tosa_element(Tosa *t, int64_t value);
/* One element, of that rank. */
TosaTensor tosa_scalar(Tosa *t, TosaType type, int rank, int64_t value);
/* An operand of TOSA's type `shape_t`. */
TosaTensor tosa_sizes(Tosa *t, const int64_t *sizes, int count);

TosaTensor tosa_operator(Tosa *t, TosaOperator op, TosaType type, Shape shape, TosaTensors inputs);
/* The same, with the fields of the operator's attribute: "axis:%d". */
TosaTensor tosa_operator_with(Tosa *t, TosaOperator op, TosaType type, Shape shape,
                              TosaTensors inputs, const char *format, ...) PRINTF(6);

/* Appends the graph to `json`, and frees the writer's memory. */
void tosa_finish(Tosa *t, Text *json);
