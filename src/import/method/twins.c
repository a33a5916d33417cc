#include "import/method/twins.h"

#include "import/formulas/complex_numbers.h"

/* The example is a zip with an entry for each distinct storage, so it need not be unpickled. */
static Status example_repeats(Archive *archive, const Program *program, size_t tensor_count,
                              bool *repeats) {
    Arena *arena = archive->zip.arena;
    const char *entry =
        arena_format(arena, "%sdata/sample_inputs/%s.pt", archive->root, program->name);
    if (!entry)
        return out_of_memory();
    Bytes bytes = {0};
    if (zip_has(&archive->zip, entry))
        TRY(zip_read(&archive->zip, entry, UINT64_MAX, &bytes));
    *repeats = false;
    if (!bytes.count)
        return NULL;
    Zip example;
    TRY(status_prefix(zip_open(&example, bytes, arena), "its example inputs"));
    size_t storages = 0;
    for (size_t i = 0; i < example.count; i++)
        storages += strstr(example.entries[i]->name, "/data/") != NULL;
    *repeats = storages < tensor_count;
    return NULL;
}

static bool looks_alike(const Scope *scope, const UserInput *a, const UserInput *b) {
    const json_t *of_a = scope_meta(scope, a->item.name), *of_b = scope_meta(scope, b->item.name);
    bool alike = of_a && of_b && a->info.dtype == b->info.dtype && a->info.rank == b->info.rank &&
                 size_hint(GET(of_a, "storage_offset")) == size_hint(GET(of_b, "storage_offset"));
    for (size_t axis = 0; alike && axis < (size_t)a->info.rank; axis++)
        alike = size_hint(meta_size(of_a, axis)) == size_hint(meta_size(of_b, axis));
    return alike && meta_same_order(of_a, of_b);
}

/* The first input after `after` that is read, and may have had the unread one's example. */
static size_t next_twin(const Scope *scope, const UserInput *inputs, size_t count, size_t unread,
                        size_t after) {
    size_t i = after + 1;
    while (i < count && !(scope_reads(scope, inputs[i].item.name) &&
                          looks_alike(scope, &inputs[unread], &inputs[i])))
        i++;
    return i;
}

static Value *build_all_equal(Builder *b, Value *x, Value *y) {
    Value *same = build_binary(b, "eq", x, y);
    if (dtype_is_float(x->dtype))
        same = build_binary(
            b, "or", same,
            build_binary(b, "and", build_unary(b, "isnan", x), build_unary(b, "isnan", y)));
    same = build_reduce(b, "prod", same, ~0U, false);
    for (int axis = 0; axis < x->rank; axis++)
        if (x->shape[axis] == UNKNOWN || y->shape[axis] == UNKNOWN)
            same =
                build_binary(b, "and", same,
                             build_binary(b, "eq", build_size(b, x, axis), build_size(b, y, axis)));
    return same;
}

Status twins_check(Scope *scope, Archive *archive, const Program *program, const UserInput *inputs,
                   size_t count) {
    Builder *b = scope->b;
    size_t tensor_count = 0;
    for (size_t i = 0; i < count; i++)
        tensor_count += inputs[i].item.kind == ITEM_TENSOR;
    bool repeats = false;
    b->respell = complex_respell;
    for (size_t i = 0; i < count && !b->status; i++) {
        size_t twin =
            scope_reads(scope, inputs[i].item.name) ? count : next_twin(scope, inputs, count, i, i);
        if (twin == count)
            continue;
        if (!repeats)
            TRY(example_repeats(archive, program, tensor_count, &repeats));
        if (!repeats)
            break;
        const char *message = builder_format(
            b,
            "one tensor was the example for '%s' and another input, so the export took them for "
            "the same, and here they differ; export with a tensor of its own for each",
            inputs[i].leaf.name);
        Value *any = build_int(b, RUSH_BOOL, false);
        for (; twin < count; twin = next_twin(scope, inputs, count, i, twin))
            any =
                build_binary(b, "or", any, build_all_equal(b, inputs[i].value, inputs[twin].value));
        build_check(b, any, message);
    }
    return NULL;
}
