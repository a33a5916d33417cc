#include "tosa.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    size_t bytes;
} types[] = {{"INT8", 1}, {"INT16", 2}, {"INT32", 4}, {"INT48", 6}};

#define OPERATOR(name, attribute) [name] = {#name, #attribute}

static const struct {
    const char *name, *attribute;
} operators[] = {
    OPERATOR(ADD, Add),
    OPERATOR(ARGMAX, ArgMax),
    OPERATOR(CLAMP, Clamp),
    OPERATOR(CLZ, Clz),
    OPERATOR(CONCAT, Concat),
    OPERATOR(CONV2D, Conv2d),
    OPERATOR(DEPTHWISE_CONV2D, DepthwiseConv2d),
    OPERATOR(IDENTITY, Identity),
    OPERATOR(LOGICAL_LEFT_SHIFT, LogicalLeftShift),
    OPERATOR(MATMUL, MatMul),
    OPERATOR(MAXIMUM, Maximum),
    OPERATOR(MAX_POOL2D, MaxPool2d),
    OPERATOR(MINIMUM, Minimum),
    OPERATOR(MUL, Mul),
    OPERATOR(PAD, Pad),
    OPERATOR(REDUCE_MAX, ReduceMax),
    OPERATOR(REDUCE_MIN, ReduceMin),
    OPERATOR(REDUCE_SUM, ReduceSum),
    OPERATOR(RESCALE, Rescale),
    OPERATOR(RESHAPE, Reshape),
    OPERATOR(SLICE, Slice),
    OPERATOR(SUB, Sub),
    OPERATOR(TABLE, Table),
    OPERATOR(TILE, Tile),
    OPERATOR(TRANSPOSE, Transpose),
};

size_t type_bytes(Type type) {
    return types[type].bytes;
}

int64_t shape_product(Shape shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++)
        if (__builtin_mul_overflow(product, shape.sizes[axis], &product))
            return INT64_MAX;
    return product;
}

int64_t shape_elements(Shape shape) {
    return shape_product(shape, 0, shape.rank);
}

bool require(Tosa *t, bool condition, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!condition && !t->refusal[0])
        vsnprintf(t->refusal, sizeof t->refusal, format, args);
    va_end(args);
    return condition;
}

/* Little-endian. Weights come this way, and printf would take seconds over them. */
static void print_bytes(Buffer *text, int64_t value, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint8_t byte = (uint8_t)((uint64_t)value >> 8 * i);
        char digits[] = {'0' + byte / 100, '0' + byte / 10 % 10, '0' + byte % 10, ','};
        size_t skipped = (byte < 100) + (byte < 10);
        buffer_add(text, digits + skipped, sizeof digits - skipped);
    }
}

/* `rest` follows the tensor's shape in its table. */
static Tensor declare(Tosa *t, Type type, Shape shape, const char *rest) {
    require(t, shape_elements(shape) <= INT32_MAX / (int64_t)type_bytes(type),
            "it needs a tensor of 2 GiB or more");
    Tensor x = {++t->last_id, type, shape, shape};
    if (t->dry)
        return x;
    buffer_print(&t->tensors, "{name:\"t%d\",type:%s,shape:[", x.id, types[type].name);
    for (int axis = 0; axis < shape.rank; axis++)
        buffer_print(&t->tensors, "%" PRId64 ",", shape.sizes[axis]);
    buffer_print(&t->tensors, "]%s", rest);
    return x;
}

static void print_operator(Tosa *t, const char *name, const char *attribute, const char *fields,
                           Tensors inputs, int output) {
    if (t->dry)
        return;
    buffer_print(&t->operators, "{op:%s,attribute_type:%sAttribute,attribute:{%s},inputs:[", name,
                 attribute, fields);
    for (size_t i = 0; i < inputs.count; i++)
        buffer_print(&t->operators, "\"t%d\",", inputs.items[i].id);
    buffer_print(&t->operators, "],outputs:[\"t%d\"]},\n", output);
}

static Tensor add_operator(Tosa *t, Operator op, Type type, Shape shape, Tensors inputs,
                           const char *fields) {
    Tensor y = declare(t, type, shape, "},\n");
    print_operator(t, operators[op].name, operators[op].attribute, fields, inputs, y.id);
    return y;
}

Tensor settled(Tosa *t, Tensor x) {
    if (x.shape.rank == x.declared.rank &&
        memcmp(x.shape.sizes, x.declared.sizes, (size_t)x.shape.rank * sizeof(int64_t)) == 0)
        return x;
    Tensor sizes = tosa_sizes(t, x.shape.sizes, x.shape.rank);
    return add_operator(t, RESHAPE, x.type, x.shape, IN(x, sizes), "");
}

Tensor tosa_input(Tosa *t, Type type, Shape shape) {
    Tensor x = declare(t, type, shape, "},\n");
    if (!t->dry)
        buffer_print(&t->inputs, "\"t%d\",", x.id);
    return x;
}

int tosa_output(Tosa *t, Tensor x) {
    x = settled(t, x);
    /* Each output needs a tensor of its own. */
    char name[16];
    snprintf(name, sizeof name, "\"t%d\"", x.id);
    if ((t->inputs.data && strstr(t->inputs.data, name)) ||
        (t->outputs.data && strstr(t->outputs.data, name)))
        x = add_operator(t, IDENTITY, x.type, x.shape, IN(x), "");
    buffer_print(&t->outputs, "\"t%d\",", x.id);
    return x.id;
}

Tensor tosa_constant(Tosa *t, Type type, Shape shape) {
    Tensor x = declare(t, type, shape, ",data:[");
    print_operator(t, "CONST", "Const", "", (Tensors){0}, x.id);
    t->open_type = type;
    t->open_elements = shape_elements(shape);
    return x;
}

void tosa_element(Tosa *t, int64_t value) {
    if (t->dry)
        return;
    print_bytes(&t->tensors, value, type_bytes(t->open_type));
    if (--t->open_elements == 0)
        buffer_print(&t->tensors, "]},\n");
}

Tensor tosa_scalar(Tosa *t, Type type, int rank, int64_t value) {
    Tensor x = tosa_constant(t, type, (Shape){rank, {1, 1, 1, 1, 1, 1}});
    tosa_element(t, value);
    return x;
}

Tensor tosa_sizes(Tosa *t, const int64_t *sizes, int count) {
    Tensor x = {.id = ++t->last_id};
    if (t->dry)
        return x;
    buffer_print(&t->shapes, "{name:\"t%d\",rank:%d,data:[", x.id, count);
    for (int i = 0; i < count; i++)
        print_bytes(&t->shapes, sizes[i], sizeof *sizes);
    buffer_print(&t->shapes, "]},\n");
    print_operator(t, "CONST_SHAPE", "ConstShape", "", (Tensors){0}, x.id);
    return x;
}

Tensor tosa_operator_with(Tosa *t, Operator op, Type type, Shape shape, Tensors inputs,
                          const char *format, ...) {
    char fields[256];
    va_list args;
    va_start(args, format);
    vsnprintf(fields, sizeof fields, format, args);
    va_end(args);
    Tensor operands[TOSA_MAX_LIST];
    for (size_t i = 0; i < inputs.count; i++)
        operands[i] = settled(t, inputs.items[i]);
    return add_operator(t, op, type, shape, (Tensors){operands, inputs.count}, fields);
}

Tensor tosa_operator(Tosa *t, Operator op, Type type, Shape shape, Tensors inputs) {
    return tosa_operator_with(t, op, type, shape, inputs, "%s", "");
}

void tosa_finish(Tosa *t, Buffer *json) {
    const struct {
        const char *name;
        Buffer *text;
    } lists[] = {{"inputs", &t->inputs},
                 {"outputs", &t->outputs},
                 {"operators", &t->operators},
                 {"shapes", &t->shapes},
                 {"tensors", &t->tensors}};
    buffer_print(json, "{version:{_major:1,_minor:0,_patch:0,_draft:false},\n"
                       "regions:[{name:\"main\",blocks:[{name:\"main\",\n");
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        buffer_print(json, "%s:[", lists[i].name);
        buffer_add(json, lists[i].text->data, lists[i].text->size);
        buffer_print(json, "],\n");
        json->failed |= lists[i].text->failed;
        buffer_release(lists[i].text);
    }
    buffer_print(json, "}]}]}\n");
}
