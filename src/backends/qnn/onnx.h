/* Builds an ONNX model in memory. Once memory has run out every call does nothing, and
 * onnx_serialize fails. */
#pragma once

#include "backends/kit/kit.h"

/* Names a tensor of the model. 0 is an input that is absent. */
typedef size_t Name;

typedef struct NameText {
    char text[24];
} NameText;

NameText name_text(Name name);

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
#define BLOB(name, bytes, size)                                                                    \
    { name, ATTRIBUTE_BYTES, .data = (bytes), .count = (size) }
#define TEXT(name, text) BLOB(name, text, strlen(text))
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
    Arena arena;
    Text nodes, constants, inputs, outputs; /* of pointers */
} Onnx;

/* Zeroed memory that lasts as long as the model, or NULL. */
void *onnx_allocate(Onnx *onnx, size_t bytes);
void onnx_node(Onnx *onnx, const OnnxNode *node);
/* Gives the elements for the caller to fill in, or NULL. */
void *onnx_constant(Onnx *onnx, Name name, Dtype dtype, const Shape *shape);
void onnx_input(Onnx *onnx, Name name, Dtype dtype, const Shape *shape);
void onnx_output(Onnx *onnx, Name name, Dtype dtype, const Shape *shape);
Status onnx_serialize(const Onnx *onnx, Text *bytes);
void onnx_release(Onnx *onnx);

/* TensorProto.DataType, which ONNX Runtime's element types repeat. */
int32_t onnx_type(Dtype dtype);

/* Appends an attribute of the only node of a serialized model. */
Status onnx_read_attribute(const Text *model, const char *name, Text *value);
