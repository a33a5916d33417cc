#include "import/archive/weights.h"

/* The key of weights that are one tensor. The caller releases it. */
static char *identity(const char *entry, const json_t *meta) {
    Text text = {0};
    text_add(&text, "%s %lld %lld", entry, json_integer_value(GET(meta, "dtype")),
             (long long)size_hint(GET(meta, "storage_offset")));
    for (size_t i = 0; i < json_array_size(GET(meta, "sizes")); i++)
        text_add(&text, " %lld:%lld", (long long)size_hint(meta_size(meta, i)),
                 (long long)size_hint(meta_stride(meta, i)));
    return text_finish(&text);
}

static Status intern(WeightSet *weights, Arena *arena, Weight like, Weight **weight) {
    if (!weights->index)
        weights->index = json_object();
    char *key =
        like.entry && like.name ? identity(like.entry, GET(like.config, "tensor_meta")) : NULL;
    const json_t *position = json_object_get(weights->index, key);
    *weight = position ? weights->items[json_integer_value(position)]
                       : arena_copy(arena, &like, sizeof like);
    bool kept =
        position || (*weight &&
                     json_object_set_new_nocheck(weights->index, key,
                                                 json_integer((json_int_t)weights->count)) == 0 &&
                     ARENA_PUSH(arena, weights->items, weights->count, *weight));
    memory_release(key);
    return kept ? NULL : out_of_memory();
}

Status weights_find(WeightSet *weights, Archive *archive, const Program *program,
                    const json_t *spec, Weight **weight) {
    const json_t *fields;
    const char *kind = union_tag(spec, &fields);
    bool is_parameter = strcmp(kind, "parameter") == 0, is_buffer = strcmp(kind, "buffer") == 0;
    const char *name = text_of(GET(fields, is_parameter ? "parameter_name"
                                           : is_buffer  ? "buffer_name"
                                                        : "tensor_constant_name"));
    const json_t *config = GET(program->weights, "config", name);
    const char *folder = "weights";
    if (!config || !(is_parameter || is_buffer)) {
        config = GET(program->constants, "config", name);
        folder = "constants";
    }
    if (!config)
        return fail(RUSH_INVALID_FILE, "the weight '%s' is missing from it", name);

    Arena *arena = archive->zip.arena;
    Weight like = {.name = arena_format(arena, "%s", name),
                   .entry = arena_format(arena, "%sdata/%s/%s", archive->root, folder,
                                         text_of(GET(config, "path_name"))),
                   .config = config};
    return intern(weights, arena, like, weight);
}

/* Where its elements lie. False if that is outside a storage of `count` elements. */
static bool place_weight(Weight *weight, int64_t count, View *view) {
    const json_t *meta = GET(weight->config, "tensor_meta");
    int64_t last = view->offset = size_hint(GET(meta, "storage_offset")), reach;
    for (int axis = 0; axis < weight->type.rank; axis++) {
        int64_t stride = size_hint(meta_stride(meta, axis));
        if (stride < 0 || __builtin_mul_overflow(stride, weight->type.shape[axis] - 1, &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
        view->strides[axis] = weight->type.shape[axis] == 1 ? 0 : stride;
    }
    if (view->offset < 0 || last >= count)
        return false;
    int64_t element_size = (int64_t)rush_dtype_size(weight->type.dtype);
    weight->start = view->offset * element_size;
    weight->end = (last + 1) * element_size;
    return true;
}

Status weight_load(Archive *archive, Weight *weight) {
    const Value *type = &weight->type;
    if (strcmp(text_of(GET(weight->config, "tensor_meta", "device", "type")), "meta") == 0)
        return fail(RUSH_INVALID_FILE,
                    "the weight '%s' has no values: it was on the meta device\n"
                    "help: load the model's weights before you export it",
                    weight->name);
    if (!SHAPE_KNOWN(type))
        return fail(RUSH_INVALID_FILE, "the weight '%s' has no fixed shape", weight->name);
    if (ELEMENTS(type) == 0) {
        weight->data = arena_data(archive->zip.arena, 1);
        return weight->data ? NULL : out_of_memory();
    }

    Bytes storage;
    View view = {0}, dense = view_row_major(type->shape, type->rank);
    size_t element_size = rush_dtype_size(type->dtype);
    TRY(status_prefix(zip_read(&archive->zip, weight->entry, UINT64_MAX, &storage),
                      "cannot read the weight '%s'", weight->name));
    if (!place_weight(weight, (int64_t)(storage.count / element_size), &view))
        return fail(RUSH_INVALID_FILE, "the weight '%s' reaches past the %zu bytes of %s",
                    weight->name, storage.count, weight->entry);

    bool is_dense = true;
    for (int axis = 0; axis < type->rank; axis++)
        is_dense &= type->shape[axis] == 1 || view.strides[axis] == dense.strides[axis];
    void *copy = NULL;
    if ((uintptr_t)storage.data % element_size != 0) { /* another zip tool does not align */
        size_t span = (size_t)(weight->end - weight->start);
        TRY(zip_allocate(&archive->zip, span, &copy));
        storage.data = memcpy(copy, storage.data + weight->start, span);
        view.offset = 0;
    }
    weight->data = storage.data + (size_t)view.offset * element_size;
    if (is_dense)
        return NULL;
    TRY(zip_allocate(&archive->zip, BYTES(type), &copy));
    view_copy(copy, &dense, storage.data, &view, type->shape, type->rank, element_size);
    weight->data = copy;
    return NULL;
}

const Weight *weights_overlap(const WeightSet *weights, const Weight *weight) {
    for (size_t i = 0; i < weights->count; i++) {
        const Weight *other = weights->items[i];
        if (other != weight && other->start < weight->end && weight->start < other->end &&
            strcmp(other->entry, weight->entry) == 0)
            return other;
    }
    return NULL;
}

void weights_release(WeightSet *weights) {
    json_decref(weights->index);
}
