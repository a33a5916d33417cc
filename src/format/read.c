/* Trusts nothing in the file. The first failure sticks, and every later read gives zero. */
#include "base/table.h"
#include "format/format.h"
#include "format/header.h"
#include "ir/layout.h"
#include "ops/ops.h"

#include <inttypes.h>

typedef struct FileReader {
    Module *module;
    Arena *arena;
    const uint8_t *next, *end;
    Bytes data;
    int nesting;
    Status status;
} FileReader;

static bool check(FileReader *r, Status status) {
    r->status = status_first(r->status, status);
    return !r->status;
}

static bool require(FileReader *r, bool condition, const char *otherwise) {
    if (!condition && !r->status)
        r->status = fail(RUSH_INVALID_FILE, "%s", otherwise);
    return !r->status;
}

static int64_t get_int(FileReader *r) {
    uint64_t bits = 0;
    for (int shift = 0; require(r, r->next < r->end && shift < 64, "a number has no end");
         shift += 7) {
        uint8_t byte = *r->next++;
        bits |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return (int64_t)((bits >> 1) ^ (0 - (bits & 1)));
    }
    return 0;
}

static int64_t get_between(FileReader *r, int64_t least, int64_t most) {
    int64_t number = get_int(r);
    return require(r, least <= number && number <= most, "a number is out of range") ? number : 0;
}

/* Reads a count and makes room for that many items. Each takes a byte of the file at least, so a
 * small file cannot ask for much memory. There is one spare, for a terminator. */
static void *get_array(FileReader *r, size_t *count, size_t item_size) {
    *count = (size_t)get_between(r, 0, r->end - r->next);
    void *items = arena_array(r->arena, *count + 1, item_size);
    if (!check(r, items ? NULL : out_of_memory()))
        *count = 0;
    return items;
}

static const char *get_text(FileReader *r) {
    const uint8_t *text = r->next, *stop = memchr(text, 0, r->end - text);
    if (!require(r, stop, "a text has no end"))
        return "";
    r->next = stop + 1;
    return (const char *)text;
}

static Dtype get_dtype(FileReader *r) {
    Dtype dtype = (Dtype)get_between(r, 0, INT32_MAX);
    require(r, rush_dtype_size(dtype), "a dtype is unknown");
    return dtype;
}

static const void *data_at(FileReader *r, size_t offset, size_t bytes) {
    bool inside = offset % FORMAT_ALIGNMENT == 0 && bytes <= r->data.count - offset;
    return require(r, inside, "data lies outside the file") ? r->data.data + offset : NULL;
}

static const void *get_data(FileReader *r, size_t bytes) {
    return data_at(r, (size_t)get_between(r, 0, (int64_t)r->data.count), bytes);
}

/* What a 64-bit system could hold is no sign of damage. */
static bool require_room(FileReader *r, const int64_t *shape, int rank) {
    return SIZE_MAX > UINT32_MAX || shape_elements(shape, rank) <= MAX_ELEMENTS ||
           check(r, fail(RUSH_UNSUPPORTED, "a tensor of shape %s is past " ELEMENT_LIMIT,
                         shape_text(shape, rank).text));
}

static const Quant *get_quant(FileReader *r, const Value *value) {
    Quant quant = {0};
    quant.min = (int32_t)get_between(r, INT32_MIN, INT32_MAX);
    quant.max = (int32_t)get_between(r, INT32_MIN, INT32_MAX);
    for (int axis = 0; axis < value->rank; axis++)
        quant.block[axis] = get_between(r, 0, MAX_SIZE);
    int64_t count = quant_block_count(quant.block, value->shape, value->rank);
    quant.count = require(r, count >= 0, "blocks lie along an unknown size") ? (size_t)count : 0;
    quant.scales = get_data(r, quant.count * sizeof *quant.scales);
    quant.zero_points = get_data(r, quant.count * sizeof *quant.zero_points);
    const Quant *copy = arena_copy(r->arena, &quant, sizeof quant);
    check(r, copy ? NULL : out_of_memory());
    return copy;
}

static void get_constant(FileReader *r, Value *value) {
    Layout layout = {.count = (int32_t)get_between(r, 0, MAX_RANK)};
    for (int i = 0; i < layout.count; i++) {
        layout.levels[i].axis = (int32_t)get_between(r, 0, MAX_RANK);
        layout.levels[i].size = get_int(r);
    }
    if (layout.count)
        layout.bits = (int32_t)get_between(r, 0, INT32_MAX);
    if (!require(r, SHAPE_KNOWN(value) && (!layout.count || layout_fits(&layout, value)),
                 "a constant has an invalid shape"))
        return;
    if (layout.count && !(value->layout = arena_copy(r->arena, &layout, sizeof layout)))
        check(r, out_of_memory());
    value->data = get_data(r, layout_bytes(value->layout, value));
}

static void get_value(FileReader *r, Graph *graph) {
    Value like = {.dtype = get_dtype(r)};
    like.rank = (int32_t)get_between(r, 0, MAX_RANK);
    for (int axis = 0; axis < like.rank; axis++)
        like.shape[axis] = get_between(r, UNKNOWN, MAX_SIZE);
    require_room(r, like.shape, like.rank);
    int64_t flags = get_between(r, 0, VALUE_QUANTIZED | VALUE_CONSTANT);
    if (flags & VALUE_QUANTIZED)
        like.quant = get_quant(r, &like);
    Value *value = graph_add_value(r->arena, graph, &like);
    if (check(r, value ? NULL : out_of_memory()) && (flags & VALUE_CONSTANT))
        get_constant(r, value);
}

static Value **get_references(FileReader *r, const Graph *graph, bool optional, size_t *count) {
    Value **values = get_array(r, count, sizeof(Value *));
    for (size_t i = 0; i < *count; i++) {
        int64_t id = get_between(r, optional ? -1 : 0, (int64_t)graph->value_count - 1);
        values[i] = r->status || id < 0 ? NULL : graph->values[id];
    }
    return values;
}

static const Origin *get_origin(FileReader *r) {
    Origin origin;
    origin.node = get_text(r);
    origin.op = get_text(r);
    origin.module = get_text(r);
    origin.source = get_text(r);
    const Origin *copy = arena_copy(r->arena, &origin, sizeof origin);
    check(r, copy ? NULL : out_of_memory());
    return copy;
}

static Graph *get_graph(FileReader *r);

static void get_attr(FileReader *r, const Graph *graph, Attr *attr) {
    attr->name = get_text(r);
    attr->kind = (rush_attr_kind)get_between(r, RUSH_ATTR_INTS, RUSH_ATTR_GRAPH);
    if (attr->kind == RUSH_ATTR_TEXT) {
        attr->text = get_text(r);
    } else if (attr->kind == RUSH_ATTR_GRAPH) {
        attr->graph = get_graph(r);
    } else if (attr->kind == RUSH_ATTR_REALS) {
        double *reals = get_array(r, &attr->count, sizeof *reals);
        size_t bytes = attr->count * sizeof *reals;
        if (require(r, bytes <= (size_t)(r->end - r->next), "a list has no end")) {
            attr->reals = memcpy(reals, r->next, bytes);
            r->next += bytes;
        }
    } else {
        int64_t *ints = get_array(r, &attr->count, sizeof *ints);
        for (size_t i = 0; i < attr->count; i++)
            ints[i] = get_int(r);
        attr->ints = ints;
        size_t size_count;
        Value **sizes = get_references(r, graph, true, &size_count);
        attr->sizes = size_count ? sizes : NULL;
        require(r, !size_count || size_count == attr->count, "an attribute has stray sizes");
    }
}

static void get_node(FileReader *r, Graph *graph) {
    const char *name = get_text(r);
    Node *node = ARENA_NEW(r->arena, Node, 1);
    if (!check(r, node ? NULL : out_of_memory()))
        return;
    if (!(node->op = op_find(name)))
        check(r, fail(RUSH_INVALID_FILE, "the operator `%s` is unknown", name));
    node->origin = get_origin(r);
    node->inputs = get_references(r, graph, true, &node->input_count);
    node->outputs = get_references(r, graph, false, &node->output_count);
    size_t attr_count;
    Attr *attrs = get_array(r, &attr_count, sizeof *attrs);
    for (size_t i = 0; i < attr_count && !r->status; i++)
        get_attr(r, graph, &attrs[i]);
    if (!r->status && check(r, node_set_attrs(r->arena, node, attrs, attr_count)))
        check(r, graph_add_node(r->arena, graph, node));
}

/* Checks that nodes [first, end) belong inside a partition, or outside all. */
static void require_placed(FileReader *r, const Graph *graph, size_t first, size_t end,
                           bool inside) {
    size_t placed = 0;
    for (size_t i = first; i < end && !r->status; i++) {
        const Node *node = graph->nodes[i];
        bool dynamic = node->op->flags & OP_DYNAMIC;
        placed += !node_is_size(node);
        require(r, node_is_size(node) || dynamic != inside, "a node is in the wrong partition");
    }
    require(r, placed || !inside, "a partition is empty");
}

static void get_partitions(FileReader *r, const Graph *graph) {
    size_t covered = 0;
    for (int64_t count = get_between(r, 0, (int64_t)graph->node_count); count > 0; count--) {
        Partition partition = {.graph = graph, .backend = get_text(r)};
        partition.first = (size_t)get_between(r, (int64_t)covered, (int64_t)graph->node_count);
        partition.end = (size_t)get_between(r, 0, (int64_t)graph->node_count);
        partition.cache.count = (size_t)get_between(r, 0, PTRDIFF_MAX);
        partition.cache.data = get_data(r, partition.cache.count);
        require_placed(r, graph, covered, partition.first, false);
        require_placed(r, graph, partition.first, partition.end, true);
        covered = partition.end;
        if (!ARENA_PUSH(r->arena, r->module->partitions, r->module->partition_count, partition))
            check(r, out_of_memory());
    }
    require_placed(r, graph, covered, graph->node_count, false);
}

static Graph *get_graph(FileReader *r) {
    Graph *graph = ARENA_NEW(r->arena, Graph, 1);
    if (!check(r, graph ? NULL : out_of_memory()) ||
        !require(r, r->nesting < FORMAT_MAX_NESTING, "graphs nest too deeply"))
        return NULL;
    r->nesting++;
    for (int64_t count = get_between(r, 0, INT64_MAX); count > 0 && !r->status; count--)
        get_value(r, graph);
    graph->inputs = get_references(r, graph, false, &graph->input_count);
    graph->outputs = get_references(r, graph, false, &graph->output_count);
    for (int64_t count = get_between(r, 0, INT64_MAX); count > 0 && !r->status; count--)
        get_node(r, graph);
    r->nesting--;
    if (r->status || !check(r, graph_verify(graph)))
        return NULL;
    graph_refresh(graph);
    get_partitions(r, graph);
    return graph;
}

static void get_info(FileReader *r, TensorInfo *info) {
    *info = (TensorInfo){.size = sizeof *info, .name = get_text(r)};
    info->dtype = get_dtype(r);
    info->rank = (int32_t)get_between(r, 0, MAX_RANK);
    for (int axis = 0; axis < info->rank; axis++)
        info->min_shape[axis] = get_between(r, 0, MAX_SIZE);
    for (int axis = 0; axis < info->rank; axis++)
        info->max_shape[axis] = get_between(r, info->min_shape[axis], INT64_MAX);
}

static TensorInfo *get_infos(FileReader *r, size_t *count) {
    TensorInfo *infos = get_array(r, count, sizeof *infos);
    for (size_t i = 0; i < *count; i++)
        get_info(r, &infos[i]);
    return infos;
}

static size_t *get_indices(FileReader *r, size_t bound, size_t *count) {
    size_t *indices = get_array(r, count, sizeof *indices);
    for (size_t i = 0; i < *count; i++)
        indices[i] = (size_t)get_between(r, 0, (int64_t)bound - 1);
    return indices;
}

static void get_method(FileReader *r, Method *method) {
    method->name = get_text(r);
    method->structure = get_text(r);
    method->inputs = get_infos(r, &method->input_count);
    method->outputs = get_infos(r, &method->output_count);
    method->states = get_indices(r, r->module->state_count, &method->state_count);
    method->updates =
        get_indices(r, method->input_count + method->state_count, &method->update_count);
    method->graph = get_graph(r);
    if (r->status || !check(r, method_verify(r->module, method)))
        return;
    for (size_t i = 0; i < method->update_count; i++)
        if (method->updates[i] < method->input_count)
            method->inputs[method->updates[i]].written = true;
}

static void get_state(FileReader *r, State *state) {
    TensorInfo *info = &state->info;
    get_info(r, info);
    require(r, shape_equal(info->min_shape, info->rank, info->max_shape, info->rank),
            "the size of a state is not fixed");
    require_room(r, info->min_shape, info->rank);
    require(r, shape_elements(info->min_shape, info->rank) <= MAX_ELEMENTS, "a state is too large");
    int64_t form = get_between(r, STATE_PLAIN, STATE_CACHE);
    if (form == STATE_QUANTIZED &&
        require(r, info->dtype == RUSH_F32, "a quantized state is not float32")) {
        Value element = {.dtype = state->storage = get_dtype(r)};
        element.quant = state->quant = get_quant(r, &element);
        check(r, r->status ? NULL : value_verify(&element));
    } else if (form == STATE_CACHE) {
        Dtype storage = get_dtype(r);
        CacheAxes axes;
        axes.head = (int)get_between(r, -1, info->rank - 1);
        axes.slot = (int)get_between(r, 0, info->rank - 1);
        axes.width = (int)get_between(r, 0, info->rank - 1);
        if (require(r, state_set_cache(state, axes, storage), "a cache is invalid"))
            require_room(r, (int64_t[]){cache_bytes(&state->cache)}, 1);
    }
    int64_t offset = get_between(r, NO_DATA, (int64_t)r->data.count);
    state->initial = offset == NO_DATA ? NULL : data_at(r, (size_t)offset, state_bytes(state));
}

static void get_module(FileReader *r, Module *module) {
    const uint8_t *start = r->next;
    module->settings.target = get_text(r);
    module->settings.precision = get_dtype(r);
    size_t option_count;
    const char **options = get_array(r, &option_count, sizeof *options);
    for (size_t i = 0; i < option_count; i++)
        options[i] = get_text(r);
    module->settings.options = options;

    module->states = get_array(r, &module->state_count, sizeof(State));
    for (size_t i = 0; i < module->state_count; i++)
        get_state(r, &module->states[i]);
    module->methods = get_array(r, &module->method_count, sizeof(Method));
    require(r, module->method_count > 0, "there is no method");
    for (size_t i = 0; i < module->method_count && !r->status; i++)
        get_method(r, &module->methods[i]);
    module->refusals = get_array(r, &module->refusal_count, sizeof(Refusal));
    for (size_t i = 0; i < module->refusal_count && !r->status; i++) {
        module->refusals[i].origin = get_origin(r);
        module->refusals[i].backend = get_text(r);
        module->refusals[i].reason = get_text(r);
    }
    module->rewrites = get_array(r, &module->rewrite_count, sizeof(Rewrite));
    for (size_t i = 0; i < module->rewrite_count && !r->status; i++) {
        module->rewrites[i].origin = get_origin(r);
        module->rewrites[i].backend = get_text(r);
        module->rewrites[i].pattern = get_text(r);
        module->rewrites[i].reason = get_text(r);
    }
    module->attachments_offset = (size_t)(r->next - start);
    if (r->next < r->end)
        module->attachments = get_array(r, &module->attachment_count, sizeof(Attachment));
    for (size_t i = 0; i < module->attachment_count && !r->status; i++) {
        Attachment *attachment = &module->attachments[i];
        attachment->name = get_text(r);
        attachment->bytes.count = (size_t)get_between(r, 0, PTRDIFF_MAX);
        attachment->bytes.data = get_data(r, attachment->bytes.count);
    }
    require(r, r->next == r->end, "the description has trailing bytes");
}

static bool has_prefix(Bytes image, const char *prefix) {
    return image.count >= strlen(prefix) && memcmp(image.data, prefix, strlen(prefix)) == 0;
}

static Status read_header(Bytes image, Header *header) {
    if (has_prefix(image, "PK\3\4"))
        return fail(RUSH_INVALID_FILE, "this is a zip archive, not a .rush file; if it is a .pt2, "
                                       "`rushlight compile` makes one from it");
    if (has_prefix(image, "version https://git-lfs"))
        return fail(RUSH_INVALID_FILE,
                    "this is a Git LFS pointer, not the model; fetch it with `git lfs pull`");
    if (!has_prefix(image, "RUSH"))
        return fail(RUSH_INVALID_FILE, image.count ? "this is not a .rush file" : "it is empty");
    if (image.count < sizeof *header)
        return fail(RUSH_INVALID_FILE, "the file is cut short, inside its header");
    if (!has_prefix(image, FORMAT_MAGIC))
        return fail(RUSH_INVALID_FILE, "the file is damaged, as if it had been copied as text");
    memcpy(header, image.data, sizeof *header);
    if (header->version > FORMAT_VERSION)
        return fail(RUSH_UNSUPPORTED,
                    "the file has format %" PRIu64 ", which needs Rushlight %.16s or later; "
                    "this is " RUSH_VERSION,
                    header->version, header->release);
    if (header->version == 0 || header->description_bytes > INT64_MAX / 2 ||
        header->data_bytes > INT64_MAX / 2)
        return fail(RUSH_INVALID_FILE, "the file is damaged: its header is invalid");
    if (header->description_bytes + header->data_bytes > PTRDIFF_MAX)
        return fail(RUSH_UNSUPPORTED, "the model is too large for a 32-bit system");
    return NULL;
}

static size_t header_data_offset(const Header *header) {
    return align_up(sizeof *header + header->description_bytes, FORMAT_ALIGNMENT);
}

/* Of the checksums that follow the data. */
static size_t trailer_bytes(const Header *header) {
    return header->version == 1 ? 0 : format_blocks(header->data_bytes) * sizeof(uint64_t);
}

static bool hashes_match(const Header *header, const void *description, const void *trailer) {
    return hash_bytes(0, description, header->description_bytes) == header->description_hash &&
           (header->version == 1 ||
            hash_bytes(0, trailer, trailer_bytes(header)) == header->data_hash);
}

bool format_keeps_description(Bytes image, const Checksums *checksums) {
    Header header;
    memcpy(&header, image.data, sizeof header);
    return hash_bytes(0, &header, sizeof header) == checksums->header_hash &&
           hashes_match(&header, image.data + sizeof header,
                        image.data + header_data_offset(&header) + header.data_bytes);
}

/* All but the weights is copied, since a mapped file may change once it has been verified. */
Status format_read(Bytes image, Module *module, Checksums *checksums) {
    Header header = {0};
    TRY(read_header(image, &header));
    size_t data_offset = header_data_offset(&header);
    size_t length = data_offset + header.data_bytes + trailer_bytes(&header);
    if (image.count < length)
        return fail(RUSH_INVALID_FILE, "the file is cut short: it has %zu of its %zu bytes",
                    image.count, length);
    Arena *arena = &module->arena;
    Bytes data = {image.data + data_offset, header.data_bytes};
    *checksums = (Checksums){data, FORMAT_BLOCK_BYTES, format_blocks(data.count),
                             .header_hash = hash_bytes(0, &header, sizeof header)};
    const void *hashes = data.data + data.count;
    if (header.version == 1) {
        checksums->block_bytes = data.count;
        checksums->count = 1;
        hashes = &header.data_hash;
    }
    checksums->hashes = arena_copy(arena, hashes, checksums->count * sizeof(uint64_t));
    const uint8_t *description =
        arena_copy(arena, image.data + sizeof header, header.description_bytes);
    if (!checksums->hashes || !description)
        return out_of_memory();
    FileReader r = {
        .module = module,
        .arena = arena,
        .next = description,
        .end = description + header.description_bytes,
        .data = data,
    };
    if (require(&r, hashes_match(&header, description, checksums->hashes),
                "its checksum does not match"))
        get_module(&r, module);
    rush_code code = rush_status_code(r.status);
    if (!r.status || code == RUSH_OUT_OF_MEMORY ||
        (code == RUSH_UNSUPPORTED && SIZE_MAX == UINT32_MAX))
        return r.status;
    Status status =
        fail(RUSH_INVALID_FILE, "the file is damaged: %s", rush_status_message(r.status));
    rush_status_free(r.status);
    return status;
}
