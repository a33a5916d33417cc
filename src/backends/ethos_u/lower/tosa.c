#include "tosa.h"

#include <inttypes.h>
#include <stdio.h>

static const struct {
    const char *name;
    size_t bytes;
} types[] = {{"INT8", 1}, {"INT16", 2}, {"INT32", 4}, {"INT48", 6}, {"BOOL", 1}};

#define OPERATOR(name, attribute) [name] = {#name, #attribute}

static const struct {
    const char *name, *attribute;
} operators[] = {
    OPERATOR(ADD, Add),
    OPERATOR(ARGMAX, ArgMax),
    OPERATOR(CAST, Cast),
    OPERATOR(CLAMP, Clamp),
    OPERATOR(CLZ, Clz),
    OPERATOR(CONCAT, Concat),
    OPERATOR(CONV2D, Conv2d),
    OPERATOR(DEPTHWISE_CONV2D, DepthwiseConv2d),
    OPERATOR(EQUAL, Equal),
    OPERATOR(GATHER, Gather),
    OPERATOR(GREATER, Greater),
    OPERATOR(GREATER_EQUAL, GreaterEqual),
    OPERATOR(IDENTITY, Identity),
    OPERATOR(LOGICAL_AND, LogicalAnd),
    OPERATOR(LOGICAL_LEFT_SHIFT, LogicalLeftShift),
    OPERATOR(LOGICAL_NOT, LogicalNot),
    OPERATOR(LOGICAL_OR, LogicalOr),
    OPERATOR(LOGICAL_XOR, LogicalXor),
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
    OPERATOR(SELECT, Select),
    OPERATOR(SLICE, Slice),
    OPERATOR(SUB, Sub),
    OPERATOR(TABLE, Table),
    OPERATOR(TILE, Tile),
    OPERATOR(TRANSPOSE, Transpose),
};

size_t type_bytes(TosaType type) {
    return types[type].bytes;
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
static void print_bytes(Text *text, int64_t value, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint8_t byte = (uint8_t)((uint64_t)value >> 8 * i);
        char digits[] = {'0' + byte / 100, '0' + byte / 10 % 10, '0' + byte % 10, ','};
        size_t skipped = (byte < 100) + (byte < 10);
        text_add_bytes(text, digits + skipped, sizeof digits - skipped);
    }
}

/* `rest` follows the tensor's shape in its table. */
static TosaTensor declare(Tosa *t, TosaType type, Shape shape, const char *rest) {
    require(t, shape_volume(shape) <= INT32_MAX / (int64_t)type_bytes(type),
            "it needs a tensor of 2 GiB or more");
    TosaTensor x = {++t->last_id, type, shape, shape};
    if (t->dry)
        return x;
    text_add(&t->tensors, "{name:\"t%d\",type:%s,shape:[", x.id, types[type].name);
    for (int axis = 0; axis < shape.rank; axis++)
        text_add(&t->tensors, "%" PRId64 ",", shape.sizes[axis]);
    text_add(&t->tensors, "]%s", rest);
    return x;
}

static void print_operator(Tosa *t, const char *name, const char *attribute, const char *fields,
                           TosaTensors inputs, int output) {
    if (t->dry)
        return;
    text_add(&t->operators, "{op:%s,attribute_type:%sAttribute,attribute:{%s},inputs:[", name,
             attribute, fields);
    for (size_t i = 0; i < inputs.count; i++)
        text_add(&t->operators, "\"t%d\",", inputs.items[i].id);
    text_add(&t->operators, "],outputs:[\"t%d\"]},\n", output);
}

static TosaTensor add_operator(Tosa *t, TosaOperator op, TosaType type, Shape shape,
                               TosaTensors inputs, const char *fields) {
    TosaTensor y = declare(t, type, shape, "},\n");
    print_operator(t, operators[op].name, operators[op].attribute, fields, inputs, y.id);
    return y;
}

TosaTensor settled(Tosa *t, TosaTensor x) {
    if (x.shape.rank == x.declared.rank &&
        memcmp(x.shape.sizes, x.declared.sizes, (size_t)x.shape.rank * sizeof(int64_t)) == 0)
        return x;
    TosaTensor sizes = tosa_sizes(t, x.shape.sizes, x.shape.rank);
    return add_operator(t, RESHAPE, x.type, x.shape, IN(x, sizes), "");
}

TosaTensor tosa_input(Tosa *t, TosaType type, Shape shape) {
    TosaTensor x = declare(t, type, shape, "},\n");
    if (!t->dry)
        text_add(&t->inputs, "\"t%d\",", x.id);
    return x;
}

int tosa_output(Tosa *t, TosaTensor x) {
    x = settled(t, x);
    /* Each output needs a tensor of its own. */
    char name[16];
    snprintf(name, sizeof name, "\"t%d\"", x.id);
    if ((t->inputs.chars && strstr(t->inputs.chars, name)) ||
        (t->outputs.chars && strstr(t->outputs.chars, name)))
        x = add_operator(t, IDENTITY, x.type, x.shape, IN(x), "");
    text_add(&t->outputs, "\"t%d\",", x.id);
    return x.id;
}

TosaTensor tosa_constant(Tosa *t, TosaType type, Shape shape) {
    TosaTensor x = declare(t, type, shape, ",data:[");
    print_operator(t, "CONST", "Const", "", (TosaTensors){0}, x.id);
    t->open_type = type;
    t->open_elements = shape_volume(shape);
    return x;
}

void tosa_element(Tosa *t, int64_t value) {
    if (t->dry)
        return;
    print_bytes(&t->tensors, value, type_bytes(t->open_type));
    if (--t->open_elements == 0)
        text_add(&t->tensors, "]},\n");
}

TosaTensor tosa_scalar(Tosa *t, TosaType type, int rank, int64_t value) {
    TosaTensor x = tosa_constant(t, type, (Shape){rank, {1, 1, 1, 1, 1, 1}});
    tosa_element(t, value);
    return x;
}

TosaTensor tosa_sizes(Tosa *t, const int64_t *sizes, int count) {
    TosaTensor x = {.id = ++t->last_id};
    if (t->dry)
        return x;
    text_add(&t->shapes, "{name:\"t%d\",rank:%d,data:[", x.id, count);
    for (int i = 0; i < count; i++)
        print_bytes(&t->shapes, sizes[i], sizeof *sizes);
    text_add(&t->shapes, "]},\n");
    print_operator(t, "CONST_SHAPE", "ConstShape", "", (TosaTensors){0}, x.id);
    return x;
}

TosaTensor tosa_operator_with(Tosa *t, TosaOperator op, TosaType type, Shape shape,
                              TosaTensors inputs, const char *format, ...) {
    char fields[256];
    va_list args;
    va_start(args, format);
    vsnprintf(fields, sizeof fields, format, args);
    va_end(args);
    TosaTensor operands[TOSA_MAX_LIST];
    for (size_t i = 0; i < inputs.count; i++)
        operands[i] = settled(t, inputs.items[i]);
    return add_operator(t, op, type, shape, (TosaTensors){operands, inputs.count}, fields);
}

TosaTensor tosa_operator(Tosa *t, TosaOperator op, TosaType type, Shape shape, TosaTensors inputs) {
    return tosa_operator_with(t, op, type, shape, inputs, "%s", "");
}

void tosa_finish(Tosa *t, Text *json) {
    const struct {
        const char *name;
        Text *text;
    } lists[] = {{"inputs", &t->inputs},
                 {"outputs", &t->outputs},
                 {"operators", &t->operators},
                 {"shapes", &t->shapes},
                 {"tensors", &t->tensors}};
    text_add(json, "{version:{_major:1,_minor:0,_patch:0,_draft:false},\n"
                   "regions:[{name:\"main\",blocks:[{name:\"main\",\n");
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        text_add(json, "%s:[", lists[i].name);
        text_add_bytes(json, lists[i].text->chars, lists[i].text->length);
        text_add(json, "],\n");
        json->failed |= lists[i].text->failed;
        text_release(lists[i].text);
    }
    text_add(json, "}]}]}\n");
}
