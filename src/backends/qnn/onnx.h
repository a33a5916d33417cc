/* Builds an ONNX model in memory. Once memory has run out every call does nothing, and
 * onnx_serialize fails. */
#ifndef RUSH_QNN_ONNX_H
#define RUSH_QNN_ONNX_H

#include "vendor.h"

/* Names a tensor of the model. 0 is an input that is absent. */
typedef size_t Name;

typedef struct NameText {
    char text[24];
} NameText;

NameText name_text(Name name);

typedef struct Shape {
    int32_t rank;
    int64_t sizes[RUSH_MAX_RANK];
} Shape;

size_t shape_elements(const Shape *shape);

/* A list of these ends with a NULL name. */
typedef struct Attribute {
    const char *name;
    enum { ATTRIBUTE_INT, ATTRIBUTE_INTS, ATTRIBUTE_REAL, ATTRIBUTE_BYTES } kind;
    int64_t integer;
    float real;
    const void *data;
    size_t count;
} Attribute;

#define INT(name, value)                                                                           \
    { name, ATTRIBUTE_INT, .integer = (value) }
#define INTS(name, values, length)                                                                 \
    { name, ATTRIBUTE_INTS, .data = (values), .count = (length) }
#define REAL(name, value)                                                                          \
    { name, ATTRIBUTE_REAL, .real = (float)(value) }
#define BYTES(name, bytes, size)                                                                   \
    { name, ATTRIBUTE_BYTES, .data = (bytes), .count = (size) }
#define TEXT(name, text) BYTES(name, text, strlen(text))
#define ATTRIBUTES(...) ((const Attribute[]){__VA_ARGS__, {0}})

typedef struct OnnxNode {
    const char *op; /* "Conv", or with its domain, "com.microsoft.EPContext" */
    const char *name;
    const Name *inputs, *outputs;
    size_t input_count, output_count;
    const Attribute *attributes; /* may be NULL */
} OnnxNode;

/* Start from {0}. */
typedef struct Onnx {
    bool discards; /* keeps nothing, for a caller that only wants to know if it could go on */
    bool failed;
    Buffer allocations, nodes, constants, inputs, outputs; /* of pointers */
} Onnx;

/* Zeroed memory that lasts as long as the model, or NULL. */
void *onnx_allocate(Onnx *onnx, size_t bytes);
void onnx_node(Onnx *onnx, const OnnxNode *node);
/* Gives the elements for the caller to fill in, or NULL. */
void *onnx_constant(Onnx *onnx, Name name, rush_dtype dtype, const Shape *shape);
void onnx_input(Onnx *onnx, Name name, rush_dtype dtype, const Shape *shape);
void onnx_output(Onnx *onnx, Name name, rush_dtype dtype, const Shape *shape);
rush_status onnx_serialize(const Onnx *onnx, Buffer *bytes);
void onnx_release(Onnx *onnx);

/* TensorProto.DataType, which ONNX Runtime's element types repeat. */
int32_t onnx_type(rush_dtype dtype);
size_t onnx_element_bytes(rush_dtype dtype);

/* Appends an attribute of the only node of a serialized model. */
rush_status onnx_read_attribute(const Buffer *model, const char *name, Buffer *value);

#endif
