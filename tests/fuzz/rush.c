/* Loads and runs .rush files, whose checksums are taken for right, as a hostile file's would be.
 * Most mutations change the graph and then mend its shapes, so as to reach the kernels. */
#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "base/table.h"
#include "format/format.h"
#include "format/header.h"
#include "fuzz.h"
#include "ir/layout.h"
#include "passes/passes.h"
#include "runtime/program.h"

static Bytes with_checksum(const uint8_t *data, size_t size, Arena *arena) {
    uint8_t *image = memcpy(arena_data(arena, size), data, size);
    Header *header = (Header *)image;
    if (size >= sizeof *header && header->description_bytes <= size - sizeof *header)
        header->description_hash = hash_bytes(0, header + 1, header->description_bytes);
    return (Bytes){image, size};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Arena arena = {0};
    rush_program *program;
    if (succeeded(program_open(with_checksum(data, size, &arena), IMAGE_BORROWED, NULL, &program)))
        exercise(program);
    arena_release(&arena);
    return 0;
}

typedef struct Mutation {
    Module module;
    Method *method;
    Graph *graph;
    unsigned seed;
} Mutation;

#define ONE_OF(m, items, count) (items)[below(&(m)->seed, count)]

/* A copy that may be written to, repeated or cut to `bytes`. The cap on memory is far away. */
static void *stretched(Mutation *m, const void *data, size_t old_bytes, size_t bytes) {
    char *copy = arena_array(&m->module.arena, bytes, 1);
    for (size_t i = 0; old_bytes && i < bytes; i++)
        copy[i] = ((const char *)data)[i % old_bytes];
    return copy;
}

static void change_attribute(Mutation *m, Node *node) {
    if (!node->attr_count)
        return;
    Attr *attr = &ONE_OF(m, node->attrs, node->attr_count);
    const Attr *other =
        rush_attr_find(ONE_OF(m, m->graph->nodes, m->graph->node_count), attr->name);
    if (attr->kind == RUSH_ATTR_TEXT && other && other->kind == attr->kind) {
        attr->text = other->text;
    } else if (attr->kind == RUSH_ATTR_REALS && attr->count) {
        double *reals = stretched(m, attr->reals, attr->count * 8, attr->count * 8);
        ONE_OF(m, reals, attr->count) = vary_real(&m->seed);
        attr->reals = reals;
    } else if (attr->kind == RUSH_ATTR_INTS && attr->count) {
        int64_t *ints = stretched(m, attr->ints, attr->count * 8, attr->count * 8);
        int64_t *number = &ONE_OF(m, ints, attr->count);
        *number = vary(&m->seed, *number);
        attr->ints = ints;
    }
}

static void change_operand(Mutation *m, Node *node) {
    Value *value = ONE_OF(m, m->graph->values, m->graph->value_count);
    if (node->input_count && (!value->producer || value->producer->index < node->index))
        ONE_OF(m, node->inputs, node->input_count) = below(&m->seed, 8) ? value : NULL;
}

/* Gives an input or a constant another type, unless that would make a large constant. */
static void retype(Mutation *m, Value *value, Value type) {
    enum { MOST = 8192 };
    int64_t blocks =
        value->quant ? quant_block_count(value->quant->block, type.shape, type.rank) : 0;
    if (value->data && (!SHAPE_KNOWN(&type) || ELEMENTS(&type) > MOST || blocks > MOST))
        return;
    if (value->data)
        type.data = stretched(m, value->data, BYTES(value), BYTES(&type));
    if (value->quant) {
        Quant *quant = stretched(m, value->quant, sizeof *quant, sizeof *quant);
        size_t old = quant->count * 4;
        quant->count = (size_t)blocks;
        quant->scales = stretched(m, quant->scales, old, quant->count * 4);
        quant->zero_points = stretched(m, quant->zero_points, old, quant->count * 4);
        type.quant = quant;
    }
    *value = type;
}

/* UNKNOWN if the operand that is chosen has none. */
static int64_t any_size(Mutation *m, const Node *node) {
    const Value *value = node->input_count ? ONE_OF(m, node->inputs, node->input_count) : NULL;
    return value && value->rank ? ONE_OF(m, value->shape, (size_t)value->rank) : UNKNOWN;
}

/* A size mostly changes wherever it stands, so that the operands of a node still agree. */
static void replace_size(Mutation *m, int64_t old, int64_t size) {
    bool everywhere = below(&m->seed, 4);
    for (size_t i = 0; size >= UNKNOWN && i < m->graph->value_count; i++) {
        Value *value = m->graph->values[i], type = *value;
        for (int axis = 0; axis < type.rank; axis++)
            if (type.shape[axis] == old && (everywhere || below(&m->seed, 2)))
                type.shape[axis] = size;
        if (!value->producer)
            retype(m, value, type);
    }
}

static void change_size(Mutation *m, Node *node) {
    int64_t old = any_size(m, node);
    replace_size(m, old, below(&m->seed, 2) ? (int64_t)below(&m->seed, 70) : vary(&m->seed, old));
}

/* An empty tensor takes no memory, so nothing stops a loop over one of its other axes. */
static void make_empty_and_huge(Mutation *m, Node *node) {
    replace_size(m, any_size(m, node), 0);
    replace_size(m, any_size(m, node), (int64_t)1 << (30 + below(&m->seed, 8)));
}

static void change_dtype(Mutation *m, Node *node) {
    const Value *model = node->input_count ? ONE_OF(m, node->inputs, node->input_count) : NULL;
    Dtype old = model ? model->dtype : RUSH_F32, dtype = (Dtype)(1 + below(&m->seed, RUSH_C128));
    for (size_t i = 0; i < m->graph->value_count; i++) {
        Value *value = m->graph->values[i], type = *value;
        type.dtype = dtype;
        if (!value->producer && value->dtype == old)
            retype(m, value, type);
    }
}

static void change_rank(Mutation *m, Node *node) {
    Value *value = node->input_count ? ONE_OF(m, node->inputs, node->input_count) : NULL;
    if (!value || value->producer || value->quant)
        return;
    Value type = *value;
    type.rank = (int32_t)below(&m->seed, below(&m->seed, 4) ? 6 : MAX_RANK + 1);
    for (int axis = value->rank; axis < type.rank; axis++)
        type.shape[axis] = 1;
    retype(m, value, type);
}

/* Gives a node's output a reader that is like some other node, and makes that the last output. */
static void add_reader(Mutation *m, Node *node) {
    Arena *arena = &m->module.arena;
    Node *reader = node_copy(arena, ONE_OF(m, m->graph->nodes, m->graph->node_count));
    if (!node->output_count || !reader->input_count || reader->output_count != 1 ||
        node_subgraph(reader, 0) || !m->graph->output_count)
        return;
    reader->inputs[0] = node->outputs[0];
    reader->outputs[0] = graph_add_value(arena, m->graph, reader->outputs[0]);
    m->graph->outputs[m->graph->output_count - 1] = reader->outputs[0];
    succeeded(graph_add_node(arena, m->graph, reader));
}

static void describe(TensorInfo *info, const Value *value) {
    info->dtype = value->dtype;
    info->rank = value->rank;
    for (int axis = 0; axis < value->rank; axis++) {
        bool known = value->shape[axis] != UNKNOWN;
        info->min_shape[axis] = known ? value->shape[axis] : 0;
        info->max_shape[axis] = known ? value->shape[axis] : INT64_MAX;
    }
}

static Status mend_shapes(Arena *arena, const Graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++)
        TRY(value_verify(graph->values[i]));
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        Value *inferred = ARENA_NEW(arena, Value, node->output_count);
        TRY(inferred ? node_infer(node, inferred) : out_of_memory());
        for (size_t k = 0; k < node->output_count; k++) {
            Value *output = node->outputs[k];
            output->rank = inferred[k].rank;
            output->dtype = output->quant ? output->dtype : inferred[k].dtype;
            memcpy(output->shape, inferred[k].shape, sizeof output->shape);
            TRY(value_verify(output));
        }
    }
    return graph_verify(graph);
}

/* The writer takes constants row-major. */
static Status unpack_constants(void *arena, Graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++) {
        Value *value = graph->values[i];
        if (value->layout && !(value->data = constant_in_layout(value, NULL, arena)))
            return out_of_memory();
        value->layout = NULL;
    }
    return NULL;
}

static Status place_again(void *placement, Graph *graph) {
    graph_refresh(graph);
    TRY(partition_graph(placement, graph));
    return prepare_backends(placement, graph);
}

static Status mend(Mutation *m) {
    Module *module = &m->module;
    TRY(mend_shapes(&module->arena, m->graph));
    for (size_t i = 0; i < m->method->output_count; i++)
        describe(&m->method->outputs[i], m->graph->outputs[i]);
    const rush_backend *backends[] = {&backend_cpu, &backend_reference};
    size_t skipped = below(&m->seed, 4) == 0;
    Placement placement = {.backends = backends + skipped, .count = 2 - skipped, .module = module};
    module->partitions = NULL;
    module->refusals = NULL;
    module->partition_count = module->refusal_count = 0;
    return module_each_graph(module, place_again, &placement);
}

static Status mutate_module(Mutation *m, Bytes original, Bytes *image) {
    static void (*const changes[])(Mutation *, Node *) = {
        change_attribute, change_attribute, change_attribute,   change_size,
        change_size,      change_size,      change_operand,     change_dtype,
        change_rank,      add_reader,       make_empty_and_huge};
    TRY(format_read(original, &m->module, &(Checksums){0}));
    TRY(module_each_graph(&m->module, unpack_constants, &m->module.arena));
    m->method = &ONE_OF(m, m->module.methods, m->module.method_count);
    m->graph = m->method->graph;
    if (m->graph->node_count)
        ONE_OF(m, changes, COUNT_OF(changes))(m, ONE_OF(m, m->graph->nodes, m->graph->node_count));
    for (size_t i = 0; i < m->method->input_count; i++)
        describe(&m->method->inputs[i], m->graph->inputs[i]);
    /* Some are left to the loader: a crash in here leaves no file to replay. */
    if (below(&m->seed, 8))
        TRY(mend(m));
    return format_write(&m->module, image);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    Mutation m = {.seed = seed};
    Bytes image = {0};
    bool made = below(&m.seed, 4) &&
                succeeded(mutate_module(&m, with_checksum(data, size, &m.module.arena), &image)) &&
                image.count <= capacity;
    if (made)
        memcpy(data, image.data, size = image.count);
    memory_release((void *)image.data);
    arena_release(&m.module.arena);
    if (made)
        return size;
    /* Most of a file is weights, and a change of length would move them all. */
    Header header = {0};
    memcpy(&header, data, size < sizeof header ? 0 : sizeof header);
    size_t described = header.description_bytes;
    if (described == 0 || described > size - sizeof header || below(&m.seed, 8) == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    size_t start = below(&m.seed, described), span = 1 + below(&m.seed, 8);
    span = span < described - start ? span : described - start;
    LLVMFuzzerMutate(data + sizeof header + start, span, span);
    return size;
}
