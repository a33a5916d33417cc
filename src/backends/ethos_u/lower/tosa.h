/* Writes a TOSA 1.0 graph as the JSON that flatc reads, so the schema stays in Arm's package. */
#ifndef RUSH_ETHOS_U_TOSA_H
#define RUSH_ETHOS_U_TOSA_H

#include "vendor.h"

/* Limits of TOSA's level 8K. */
enum { TOSA_MAX_RANK = 6, TOSA_MAX_LIST = 64, TOSA_MAX_KERNEL = 8192 };

typedef enum Type { INT8, INT16, INT32, INT48 } Type;

typedef enum Operator {
    ADD,
    ARGMAX,
    CLAMP,
    CLZ,
    CONCAT,
    CONV2D,
    DEPTHWISE_CONV2D,
    IDENTITY,
    LOGICAL_LEFT_SHIFT,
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
    SLICE,
    SUB,
    TABLE,
    TILE,
    TRANSPOSE,
} Operator;

typedef struct Shape {
    int rank;
    int64_t sizes[TOSA_MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* To reshape a tensor, change its `shape`. A RESHAPE is written only if an operator reads it so. */
typedef struct Tensor {
    int id; /* its name is t<id> */
    Type type;
    Shape shape, declared;
} Tensor;

typedef struct Tensors {
    const Tensor *items;
    size_t count;
} Tensors;

#define IN(...) ((Tensors){(Tensor[]){__VA_ARGS__}, COUNT_OF(((Tensor[]){__VA_ARGS__}))})

/* Start from {0}. After a refusal, calls go on giving tensors of the shapes that were asked for. */
typedef struct Tosa {
    bool dry;          /* write nothing, and only find the refusal */
    char refusal[200]; /* the first */
    int last_id;
    Buffer operators, tensors, shapes, inputs, outputs;
    Type open_type; /* of the constant that is being filled */
    int64_t open_elements;
} Tosa;

size_t type_bytes(Type type);
int64_t shape_product(Shape shape, int first, int end);
int64_t shape_elements(Shape shape);

static inline Tensor reshaped(Tensor x, Shape shape) {
    x.shape = shape;
    return x;
}

/* Gives `condition`, and records the reason if it is false. */
bool require(Tosa *t, bool condition, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The tensor, declared with the shape that it now has. */
Tensor settled(Tosa *t, Tensor x);

Tensor tosa_input(Tosa *t, Type type, Shape shape);
/* Gives the id of the output. */
int tosa_output(Tosa *t, Tensor x);

/* Give it each of its elements by tosa_element, before any other call. A dry run needs none. */
Tensor tosa_constant(Tosa *t, Type type, Shape shape);
void tosa_element(Tosa *t, int64_t value);
/* One element, of that rank. */
Tensor tosa_scalar(Tosa *t, Type type, int rank, int64_t value);
/* An operand of TOSA's type `shape_t`. */
Tensor tosa_sizes(Tosa *t, const int64_t *sizes, int count);

Tensor tosa_operator(Tosa *t, Operator op, Type type, Shape shape, Tensors inputs);
/* The same, with the fields of the operator's attribute: "axis:%d". */
Tensor tosa_operator_with(Tosa *t, Operator op, Type type, Shape shape, Tensors inputs,
                          const char *format, ...) __attribute__((format(printf, 6, 7)));

/* Appends the graph to `json`, and frees the writer's memory. */
void tosa_finish(Tosa *t, Buffer *json);

#endif
