#include "base/checksum.h"
#include "base/options.h"
#include "base/table.h"
#include "format/format.h"
#include "format/header.h"
#include "ir/layout.h"

/* A range of the data section. */
typedef struct Blob {
    Value source;         /* row-major */
    const Layout *layout; /* as stored */
    size_t offset;
} Blob;

typedef struct Writer {
    const Module *module;
    Arena arena;
    Text description; /* its `failed` stands for any lack of memory */
    Table distinct;
    Blob **blobs;
    size_t blob_count, data_bytes;
} Writer;

static void put_int(Writer *w, int64_t number) {
    uint64_t bits = ((uint64_t)number << 1) ^ (number < 0 ? UINT64_MAX : 0);
    do {
        uint8_t byte = (bits & 0x7f) | (bits > 0x7f ? 0x80 : 0);
        text_add_bytes(&w->description, &byte, 1);
        bits >>= 7;
    } while (bits);
}

static void put_size(Writer *w, size_t size) {
    put_int(w, (int64_t)size);
}

static void put_ints(Writer *w, const int64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++)
        put_int(w, numbers[i]);
}

static void put_text(Writer *w, const char *text) {
    text_add_bytes(&w->description, text, strlen(text) + 1);
}

static bool same_blob(const void *left, const void *right) {
    const Blob *a = left, *b = right;
    return BYTES(&a->source) == BYTES(&b->source) && layout_equal(a->layout, b->layout) &&
           (!a->layout || SAME_SHAPE(&a->source, &b->source)) &&
           (a->source.data == b->source.data ||
            memcmp(a->source.data, b->source.data, BYTES(&a->source)) == 0);
}

/* Equal contents are stored once, which is how methods come to share their weights. */
static void put_constant(Writer *w, const Value *value) {
    Blob *blob = arena_copy(&w->arena, &(Blob){*value, value->layout, w->data_bytes}, sizeof *blob);
    uint64_t hash = hash_bytes(0, value->data, BYTES(value));
    Blob *first = blob ? table_intern(&w->distinct, &w->arena, hash, blob) : NULL;
    if (!first || (first == blob && !ARENA_PUSH(&w->arena, w->blobs, w->blob_count, blob))) {
        w->description.failed = true;
        return;
    }
    arena_page_out(&w->module->arena, value->data, BYTES(value));
    blob->source.layout = NULL;
    if (first == blob)
        w->data_bytes += align_up(layout_bytes(value->layout, value), FORMAT_ALIGNMENT);
    put_size(w, first->offset);
}

static void put_data(Writer *w, const void *data, size_t bytes) {
    Value flat = {
        .dtype = RUSH_U8, .rank = 1, .shape = {(int64_t)bytes}, .data = bytes ? data : ""};
    put_constant(w, &flat);
}

static void put_quant(Writer *w, const Quant *quant, int rank) {
    put_int(w, quant->min);
    put_int(w, quant->max);
    put_ints(w, quant->block, rank);
    put_data(w, quant->scales, quant->count * sizeof *quant->scales);
    put_data(w, quant->zero_points, quant->count * sizeof *quant->zero_points);
}

static void put_value(Writer *w, const Value *value) {
    put_int(w, value->dtype);
    put_int(w, value->rank);
    put_ints(w, value->shape, value->rank);
    put_int(w, (value->quant ? VALUE_QUANTIZED : 0) | (value->data ? VALUE_CONSTANT : 0));
    if (value->quant)
        put_quant(w, value->quant, value->rank);
    if (value->data) {
        const Layout *layout = value->layout;
        put_int(w, layout ? layout->count : 0);
        for (int i = 0; layout && i < layout->count; i++) {
            put_int(w, layout->levels[i].axis);
            put_int(w, layout->levels[i].size);
        }
        if (layout)
            put_int(w, layout->bits);
        put_constant(w, value);
    }
}

static void put_references(Writer *w, Value *const *values, size_t count) {
    put_size(w, count);
    for (size_t i = 0; i < count; i++)
        put_int(w, values[i] ? (int64_t)values[i]->id : -1);
}

static void put_origin(Writer *w, const Origin *origin) {
    put_text(w, origin->node);
    put_text(w, origin->op);
    put_text(w, origin->module);
    put_text(w, origin->source);
}

static void put_graph(Writer *w, const Graph *graph);

static void put_attr(Writer *w, const Attr *attr) {
    put_text(w, attr->name);
    put_int(w, attr->kind);
    if (attr->kind == RUSH_ATTR_TEXT) {
        put_text(w, attr->text);
    } else if (attr->kind == RUSH_ATTR_GRAPH) {
        put_graph(w, attr->graph);
    } else if (attr->kind == RUSH_ATTR_REALS) {
        put_size(w, attr->count);
        text_add_bytes(&w->description, attr->reals, attr->count * sizeof *attr->reals);
    } else {
        put_size(w, attr->count);
        put_ints(w, attr->ints, attr->count);
        put_references(w, attr->sizes, attr->sizes ? attr->count : 0);
    }
}

static void put_partitions(Writer *w, const Graph *graph) {
    size_t count;
    const Partition *partitions = module_partitions(w->module, graph, &count);
    put_size(w, count);
    for (size_t i = 0; i < count; i++) {
        put_text(w, partitions[i].backend);
        put_size(w, partitions[i].first);
        put_size(w, partitions[i].end);
        put_size(w, partitions[i].cache.count);
        put_data(w, partitions[i].cache.data, partitions[i].cache.count);
    }
}

static void put_graph(Writer *w, const Graph *graph) {
    put_size(w, graph->value_count);
    for (size_t i = 0; i < graph->value_count; i++)
        put_value(w, graph->values[i]);
    put_references(w, graph->inputs, graph->input_count);
    put_references(w, graph->outputs, graph->output_count);
    put_size(w, graph->node_count);
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        put_text(w, node->op_name);
        put_origin(w, node->origin);
        put_references(w, node->inputs, node->input_count);
        put_references(w, node->outputs, node->output_count);
        put_size(w, node->attr_count);
        for (size_t k = 0; k < node->attr_count; k++)
            put_attr(w, &node->attrs[k]);
    }
    put_partitions(w, graph);
}

static void put_infos(Writer *w, const TensorInfo *infos, size_t count) {
    for (size_t i = 0; i < count; i++) {
        put_text(w, infos[i].name);
        put_int(w, infos[i].dtype);
        put_int(w, infos[i].rank);
        put_ints(w, infos[i].min_shape, infos[i].rank);
        put_ints(w, infos[i].max_shape, infos[i].rank);
    }
}

static void put_indices(Writer *w, const size_t *indices, size_t count) {
    put_size(w, count);
    for (size_t i = 0; i < count; i++)
        put_size(w, indices[i]);
}

static void put_state(Writer *w, const State *state) {
    put_infos(w, &state->info, 1);
    put_int(w, state->quant ? STATE_QUANTIZED : state->cache.rows ? STATE_CACHE : STATE_PLAIN);
    if (state->quant) {
        put_int(w, state->storage);
        put_quant(w, state->quant, 0);
    } else if (state->cache.rows) {
        const CacheAxes *axes = &state->cache_axes;
        put_ints(w, (int64_t[]){state->cache.dtype, axes->head, axes->slot, axes->width}, 4);
    }
    if (!state->initial || arena_is_zero(&w->module->arena, state->initial, state_bytes(state)))
        put_int(w, NO_DATA);
    else
        put_data(w, state->initial, state_bytes(state));
}

static void put_module(Writer *w, const Module *module) {
    const rush_settings *settings = &module->settings;
    put_text(w, settings->target);
    put_int(w, settings->precision);
    size_t option_count = list_length(settings->options);
    put_size(w, option_count);
    for (size_t i = 0; i < option_count; i++)
        put_text(w, settings->options[i]);

    put_size(w, module->state_count);
    for (size_t i = 0; i < module->state_count; i++)
        put_state(w, &module->states[i]);
    put_size(w, module->method_count);
    for (size_t i = 0; i < module->method_count; i++) {
        const Method *method = &module->methods[i];
        put_text(w, method->name);
        put_text(w, method->structure);
        put_size(w, method->input_count);
        put_infos(w, method->inputs, method->input_count);
        put_size(w, method->output_count);
        put_infos(w, method->outputs, method->output_count);
        put_indices(w, method->states, method->state_count);
        put_indices(w, method->updates, method->update_count);
        put_graph(w, method->graph);
    }
    put_size(w, module->refusal_count);
    for (size_t i = 0; i < module->refusal_count; i++) {
        put_origin(w, module->refusals[i].origin);
        put_text(w, module->refusals[i].backend);
        put_text(w, module->refusals[i].reason);
    }
    put_size(w, module->rewrite_count);
    for (size_t i = 0; i < module->rewrite_count; i++) {
        put_origin(w, module->rewrites[i].origin);
        put_text(w, module->rewrites[i].backend);
        put_text(w, module->rewrites[i].pattern);
        put_text(w, module->rewrites[i].reason);
    }
}

/* Unlike a constant, it is never shared. */
static void append_blob(Writer *w, Bytes bytes) {
    Value flat = {.dtype = RUSH_U8,
                  .rank = 1,
                  .shape = {(int64_t)bytes.count},
                  .data = bytes.count ? (const void *)bytes.data : ""};
    Blob *blob = arena_copy(&w->arena, &(Blob){flat, NULL, w->data_bytes}, sizeof *blob);
    w->description.failed |= !blob || !ARENA_PUSH(&w->arena, w->blobs, w->blob_count, blob);
    w->data_bytes += align_up(bytes.count, FORMAT_ALIGNMENT);
}

/* They end the description and the data, so that they can be changed without the rest. */
static void put_attachments(Writer *w, const Module *module) {
    if (module->attachment_count)
        put_size(w, module->attachment_count);
    for (size_t i = 0; i < module->attachment_count; i++) {
        put_text(w, module->attachments[i].name);
        put_size(w, module->attachments[i].bytes.count);
        put_size(w, w->data_bytes);
        append_blob(w, module->attachments[i].bytes);
    }
}

/* As the image fills, its sources go, so that no weight is in memory twice. */
static void discard_source(const Writer *w, size_t index) {
    const Value *source = &w->blobs[index]->source;
    uintptr_t start = (uintptr_t)source->data, end = start + BYTES(source);
    for (size_t i = index + 1; end - start >= WORTH_PAGING && i < w->blob_count; i++) {
        const Value *later = &w->blobs[i]->source;
        if ((uintptr_t)later->data < end && start < (uintptr_t)later->data + BYTES(later))
            return;
    }
    arena_discard(&w->module->arena, source->data, end - start);
}

static Status assemble(const Writer *w, uint8_t *image, size_t data_offset) {
    uint8_t *data = image + data_offset;
    memset(image, 0, data_offset);
    memcpy(image + sizeof(Header), w->description.chars, w->description.length);
    for (size_t i = 0; i < w->blob_count; i++) {
        const Blob *blob = w->blobs[i];
        size_t bytes = layout_bytes(blob->layout, &blob->source);
        TRY(constant_pack(&blob->source, blob->layout, data + blob->offset));
        memset(data + blob->offset + bytes, 0, align_up(bytes, FORMAT_ALIGNMENT) - bytes);
        discard_source(w, i);
    }
    Checksums sums = {
        {data, w->data_bytes}, FORMAT_BLOCK_BYTES, .count = format_blocks(w->data_bytes)};
    uint64_t *hashes = (uint64_t *)(data + w->data_bytes);
    for (size_t i = 0; i < sums.count; i++)
        hashes[i] = checksum(checksums_block(&sums, i));
    Header header = {
        .version = FORMAT_VERSION,
        .release = FORMAT_RELEASE,
        .description_bytes = w->description.length,
        .description_hash = hash_bytes(0, w->description.chars, w->description.length),
        .data_bytes = w->data_bytes,
        .data_hash = hash_bytes(0, hashes, sums.count * sizeof *hashes),
    };
    memcpy(header.magic, FORMAT_MAGIC, sizeof header.magic);
    memcpy(image, &header, sizeof header);
    return NULL;
}

static Status finish(Writer *w, Bytes *image) {
    put_attachments(w, w->module);
    size_t data_offset = align_up(sizeof(Header) + w->description.length, FORMAT_ALIGNMENT);
    size_t length = data_offset + w->data_bytes + format_blocks(w->data_bytes) * sizeof(uint64_t);
    uint8_t *bytes = w->description.failed ? NULL : memory_allocate(length);
    Status status = bytes ? assemble(w, bytes, data_offset) : out_of_memory();
    if (status)
        memory_release(bytes);
    else
        *image = (Bytes){bytes, length};
    memory_release(text_finish(&w->description));
    arena_release(&w->arena);
    return status;
}

Status format_write(const Module *module, Bytes *image) {
    Writer w = {.module = module, .distinct = {.equal = same_blob}};
    put_module(&w, module);
    return finish(&w, image);
}

Status format_reattach(Bytes old_image, const Module *old, const Module *new, Bytes *image) {
    Header header;
    memcpy(&header, old_image.data, sizeof header);
    Bytes data = {old_image.data +
                      align_up(sizeof header + header.description_bytes, FORMAT_ALIGNMENT),
                  header.data_bytes};
    if (old->attachment_count)
        data.count = (size_t)(old->attachments[0].bytes.data - data.data);
    Writer w = {.module = new};
    text_add_bytes(&w.description, old_image.data + sizeof header, old->attachments_offset);
    append_blob(&w, data);
    return finish(&w, image);
}
