#include "onnx.h"

#include <onnx.pb-c.h>
#include <stdio.h>

enum { IR_VERSION = 10, OPSET = 21 };
#define MICROSOFT "com.microsoft"

NameText name_text(Name name) {
    NameText result = {""};
    if (name)
        snprintf(result.text, sizeof result.text, "t%zu", name);
    return result;
}

int32_t onnx_type(Dtype dtype) {
#define TYPE(name) ONNX__TENSOR_PROTO__DATA_TYPE__##name
    static const int32_t types[] = {
        [RUSH_F32] = TYPE(FLOAT), [RUSH_F16] = TYPE(FLOAT16), [RUSH_BOOL] = TYPE(BOOL),
        [RUSH_I8] = TYPE(INT8),   [RUSH_U8] = TYPE(UINT8),    [RUSH_U16] = TYPE(UINT16),
        [RUSH_I16] = TYPE(INT16), [RUSH_I32] = TYPE(INT32),   [RUSH_I64] = TYPE(INT64),
    };
#undef TYPE
    return dtype < COUNT_OF(types) ? types[dtype] : 0;
}

static void push(Onnx *onnx, Text *list, void *item) {
    onnx->failed |= !item || !text_add_bytes(list, &item, sizeof item);
}

#define ITEMS(list) ((void *)(list).chars)
#define LENGTH(list) ((list).length / sizeof(void *))

void *onnx_allocate(Onnx *onnx, size_t bytes) {
    if (onnx->discards || onnx->failed)
        return NULL;
    void *memory = arena_array(&onnx->arena, bytes + 1, 1);
    onnx->failed = !memory;
    return memory;
}

static void *copy(Onnx *onnx, const void *data, size_t bytes) {
    void *memory = onnx_allocate(onnx, bytes);
    return memory && bytes ? memcpy(memory, data, bytes) : memory;
}

static char *copy_name(Onnx *onnx, Name name) {
    NameText text = name_text(name);
    return copy(onnx, text.text, strlen(text.text));
}

static char **copy_names(Onnx *onnx, const Name *names, size_t count) {
    char **texts = onnx_allocate(onnx, count * sizeof *texts);
    for (size_t i = 0; texts && i < count; i++)
        texts[i] = copy_name(onnx, names[i]);
    return texts;
}

static Onnx__AttributeProto *copy_attribute(Onnx *onnx, const Attribute *attribute) {
    Onnx__AttributeProto proto = ONNX__ATTRIBUTE_PROTO__INIT;
    proto.name = (char *)attribute->name;
    proto.has_type = true;
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
        proto.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        proto.has_i = true;
        proto.i = attribute->integer;
        break;
    case ATTRIBUTE_INTS:
        proto.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
        proto.n_ints = attribute->count;
        proto.ints = copy(onnx, attribute->data, attribute->count * sizeof(int64_t));
        break;
    case ATTRIBUTE_REAL:
        proto.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        proto.has_f = true;
        proto.f = attribute->real;
        break;
    case ATTRIBUTE_BYTES:
        proto.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        proto.has_s = true;
        proto.s.len = attribute->count;
        proto.s.data = copy(onnx, attribute->data, attribute->count);
        break;
    }
    return copy(onnx, &proto, sizeof proto);
}

void onnx_node(Onnx *onnx, const OnnxNode *node) {
    if (onnx->discards)
        return;
    Onnx__NodeProto proto = ONNX__NODE_PROTO__INIT;
    const char *dot = strrchr(node->op, '.');
    proto.op_type = (char *)(dot ? dot + 1 : node->op);
    proto.domain = dot ? MICROSOFT : "";
    proto.name = copy(onnx, node->name, strlen(node->name));
    proto.input = copy_names(onnx, node->inputs, proto.n_input = node->input_count);
    proto.output = copy_names(onnx, node->outputs, proto.n_output = node->output_count);
    while (node->attributes && node->attributes[proto.n_attribute].name)
        proto.n_attribute++;
    proto.attribute = onnx_allocate(onnx, proto.n_attribute * sizeof *proto.attribute);
    for (size_t i = 0; proto.attribute && i < proto.n_attribute; i++)
        proto.attribute[i] = copy_attribute(onnx, &node->attributes[i]);
    push(onnx, &onnx->nodes, copy(onnx, &proto, sizeof proto));
}

void *onnx_constant(Onnx *onnx, Name name, Dtype dtype, const Shape *shape) {
    if (onnx->discards)
        return NULL;
    Onnx__TensorProto proto = ONNX__TENSOR_PROTO__INIT;
    proto.name = copy_name(onnx, name);
    proto.has_data_type = proto.has_raw_data = true;
    proto.data_type = onnx_type(dtype);
    proto.n_dims = (size_t)shape->rank;
    proto.dims = copy(onnx, shape->sizes, proto.n_dims * sizeof *proto.dims);
    proto.raw_data.len = shape_volume(*shape) * rush_dtype_size(dtype);
    proto.raw_data.data = onnx_allocate(onnx, proto.raw_data.len);
    push(onnx, &onnx->constants, copy(onnx, &proto, sizeof proto));
    return proto.raw_data.data;
}

static void declare(Onnx *onnx, Text *list, Name name, Dtype dtype, const Shape *shape) {
    Onnx__TensorShapeProto sizes = ONNX__TENSOR_SHAPE_PROTO__INIT;
    sizes.n_dim = (size_t)shape->rank;
    sizes.dim = onnx_allocate(onnx, sizes.n_dim * sizeof *sizes.dim);
    for (size_t i = 0; sizes.dim && i < sizes.n_dim; i++) {
        Onnx__TensorShapeProto__Dimension size = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
        size.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        size.dim_value = shape->sizes[i];
        sizes.dim[i] = copy(onnx, &size, sizeof size);
    }
    Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
    tensor.has_elem_type = true;
    tensor.elem_type = onnx_type(dtype);
    tensor.shape = copy(onnx, &sizes, sizeof sizes);
    Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
    type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type.tensor_type = copy(onnx, &tensor, sizeof tensor);
    Onnx__ValueInfoProto info = ONNX__VALUE_INFO_PROTO__INIT;
    info.name = copy_name(onnx, name);
    info.type = copy(onnx, &type, sizeof type);
    push(onnx, list, copy(onnx, &info, sizeof info));
}

void onnx_input(Onnx *onnx, Name name, Dtype dtype, const Shape *shape) {
    declare(onnx, &onnx->inputs, name, dtype, shape);
}

void onnx_output(Onnx *onnx, Name name, Dtype dtype, const Shape *shape) {
    declare(onnx, &onnx->outputs, name, dtype, shape);
}

Status onnx_serialize(const Onnx *onnx, Text *bytes) {
    if (onnx->failed)
        return out_of_memory();
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.name = "partition";
    graph.node = ITEMS(onnx->nodes);
    graph.n_node = LENGTH(onnx->nodes);
    graph.initializer = ITEMS(onnx->constants);
    graph.n_initializer = LENGTH(onnx->constants);
    graph.input = ITEMS(onnx->inputs);
    graph.n_input = LENGTH(onnx->inputs);
    graph.output = ITEMS(onnx->outputs);
    graph.n_output = LENGTH(onnx->outputs);

    Onnx__OperatorSetIdProto standard = ONNX__OPERATOR_SET_ID_PROTO__INIT, microsoft = standard;
    standard.has_version = microsoft.has_version = true;
    standard.version = OPSET;
    microsoft.domain = MICROSOFT;
    microsoft.version = 1;
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.has_ir_version = true;
    model.ir_version = IR_VERSION;
    model.opset_import = (Onnx__OperatorSetIdProto *[]){&standard, &microsoft};
    model.n_opset_import = 2;
    model.graph = &graph;

    size_t size = onnx__model_proto__get_packed_size(&model);
    if (size > INT32_MAX)
        return fail(RUSH_UNSUPPORTED, "a qnn partition cannot hold more than 2 GiB");
    uint8_t *packed = text_add_bytes(bytes, NULL, size);
    if (!packed)
        return out_of_memory();
    onnx__model_proto__pack(&model, packed);
    return NULL;
}

void onnx_release(Onnx *onnx) {
    arena_release(&onnx->arena);
    Text *lists[] = {&onnx->nodes, &onnx->constants, &onnx->inputs, &onnx->outputs};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        text_release(lists[i]);
}

static void *allocate_in(void *onnx, size_t bytes) {
    return onnx_allocate(onnx, bytes);
}

static void keep(void *onnx, void *memory) {
    (void)onnx, (void)memory;
}

Status onnx_read_attribute(const Text *model, const char *name, Text *value) {
    Onnx arena = {0};
    ProtobufCAllocator allocator = {allocate_in, keep, &arena};
    Onnx__ModelProto *proto = onnx__model_proto__unpack(&allocator, model->length, ITEMS(*model));
    bool found = false;
    if (proto && proto->graph && proto->graph->n_node == 1) {
        const Onnx__NodeProto *node = proto->graph->node[0];
        for (size_t i = 0; !found && i < node->n_attribute; i++)
            if ((found = strcmp(node->attribute[i]->name, name) == 0))
                text_add_bytes(value, node->attribute[i]->s.data, node->attribute[i]->s.len);
    }
    bool failed = arena.failed || value->failed;
    onnx_release(&arena);
    if (failed)
        return out_of_memory();
    return found ? NULL : fail(RUSH_UNSUPPORTED, "the result is not one QNN graph");
}
