/* Compiles and runs archives. Most mutations change one entry's JSON, and zip it all up again. */
#include "arrays/zip.h"
#include "import/archive/schema.h"
#include "places.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* The archive has no place for options, so its length chooses them. */
    const rush_compile_options variants[8] = {
        {.backends = (const char *[]){"reference", NULL}},
        {.precision = RUSH_BF16},
        {.quantize = "dynamic"},
        {.quantize = "int4"},
    };
    rush_compile_options options = variants[size % COUNT_OF(variants)];
    options.size = sizeof options;
    options.threads = 1;
    rush_program *program;
    if (succeeded(rush_compile_memory(data, size, &options, &program)))
        exercise(program);
    return 0;
}

static json_t *any_operator(Mutation *m) {
    static json_t *operators;
    char *report;
    if (!operators && succeeded(rush_ops(NULL, NULL, RUSH_JSON, &report))) {
        operators = json_loads(report, 0, NULL);
        rush_report_free(report);
    }
    const json_t *row = json_array_get(operators, below(&m->seed, json_array_size(operators)));
    return json_sprintf("torch.ops.%s", json_string_value(json_object_get(row, "op")));
}

static void replace_one(Mutation *m) {
    static const char *const keys[] = {NULL,       NULL,     "as_int",   "as_ints",    "as_ints",
                                       "as_float", "target", "arg",      "name",       "nodes",
                                       "sizes",    "inputs", "expr_str", "guards_code"};
    const Place *place = any_place(m, keys[below(&m->seed, COUNT_OF(keys))]);
    if (json_is_array(place->item) && json_array_size(place->item) && below(&m->seed, 4))
        place++; /* its first item is the more telling */
    bool is_operator = strcmp(place->key, "target") == 0 && below(&m->seed, 8);
    replace_at(m, place, is_operator ? any_operator(m) : variation(m, place));
}

/* A size or a dtype changes wherever it stands, so that the graph still agrees with itself. */
static void replace_all(Mutation *m, const char *key) {
    json_int_t old = json_integer_value(any_place(m, key)->item), new = vary(&m->seed, old);
    for (const Place *place = m->places; place < m->places + m->count; place++)
        if (strcmp(place->key, key) == 0 && json_integer_value(place->item) == old)
            json_integer_set(place->item, new);
}

/* A shape or a list of arguments loses some of its items, or repeats one up to MAX_RANK times. */
static void change_length(Mutation *m, const char *key) {
    const Place *place = any_place(m, key);
    json_t *list = json_is_array(place->item) ? place->item : place->parent;
    size_t length = below(&m->seed, below(&m->seed, 4) ? 5 : MAX_RANK + 2);
    while (json_array_size(list) > length)
        json_array_remove(list, below(&m->seed, json_array_size(list)));
    for (size_t i = json_array_size(list); i < length; i++)
        json_array_append_new(list, json_deep_copy(json_array_get(list, 0)));
}

/* The importer refuses a result that is not of its declared shape, unless that is symbolic. */
static void forget_shapes(const json_t *graph) {
    size_t i, j, axis;
    json_t *node, *output, *size;
    json_array_foreach(GET(graph, "nodes"), i, node) {
        json_array_foreach(GET(node, "outputs"), j, output) {
            const char *name = text_of(GET(output, "as_tensor", "name"));
            json_array_foreach(GET(graph, "tensor_values", name, "sizes"), axis, size) {
                json_object_clear(size);
                json_object_set_new(size, "as_expr", json_object());
            }
        }
    }
}

static Bytes mutate_json(Mutation *m, Bytes text) {
    json_t *root = json_loadb((const char *)text.data, text.count, 0, NULL);
    if (below(&m->seed, 2))
        forget_shapes(GET(root, "graph_module", "graph"));
    m->places = NULL;
    m->count = 0;
    /* Most changes go to the nodes, since the rest of the file is read by far less code. */
    json_t *nodes = GET(root, "graph_module", "graph", "nodes");
    static const char *const lists[] = {"sizes", "sizes", "as_ints", "inputs", "outputs"};
    size_t way = below(&m->seed, 16);
    list_places(m, nodes && way > 8 ? nodes : root, "nodes");
    if (m->count && way < 4)
        replace_all(m, way ? "as_int" : "dtype");
    else if (m->count && way < 7)
        change_length(m, lists[below(&m->seed, COUNT_OF(lists))]);
    else if (m->count)
        replace_one(m);
    return rewritten(m, root, text);
}

static void put(Text *text, size_t number, size_t bytes) {
    text_add_bytes(text, &number, bytes);
}

/* Stored, and with no checksum, as PyTorch can write it. */
static void add_entry(Text *file, Text *directory, const char *name, Bytes contents) {
    size_t offset = file->length;
    text_add_bytes(file, "PK\3\4", 4);
    text_add_bytes(directory, "PK\1\2\0\0", 6);
    for (Text *text = file; text; text = text == file ? directory : NULL) {
        put(text, 20, 6), put(text, 0, 8);
        put(text, contents.count, 4), put(text, contents.count, 4), put(text, strlen(name), 4);
    }
    put(directory, 0, 2), put(directory, 0, 8), put(directory, offset, 4);
    text_add(directory, "%s", name);
    text_add(file, "%s", name);
    text_add_bytes(file, contents.data, contents.count);
}

static void rezip(Mutation *m, Zip *zip, Text *file) {
    const char *chosen = below(&m->seed, 8) ? "/models/" : "_weights_config";
    Text directory = {0};
    size_t count = 0;
    for (size_t i = 0; i < zip->count; i++) {
        const char *name = zip->entries[i]->name;
        Bytes contents;
        if (strstr(name, "/sample_inputs/") || !succeeded(zip_read(zip, name, SIZE_MAX, &contents)))
            continue;
        add_entry(file, &directory, name,
                  strstr(name, chosen) ? mutate_json(m, contents) : contents);
        count++;
    }
    size_t start = file->length;
    text_add_bytes(file, directory.chars, directory.length);
    text_add_bytes(file, "PK\5\6\0\0\0\0", 8);
    put(file, count, 2), put(file, count, 2), put(file, directory.length, 4), put(file, start, 6);
    memory_release(text_finish(&directory));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (below(&seed, 10) == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    Mutation m = {.seed = seed};
    Zip zip;
    Text file = {0};
    if (succeeded(zip_open(&zip, (Bytes){data, size}, &m.arena)))
        rezip(&m, &zip, &file);
    bool made = file.length && file.length <= capacity && !file.failed;
    if (made)
        memcpy(data, file.chars, size = file.length);
    memory_release(text_finish(&file));
    arena_release(&m.arena);
    return made ? size : LLVMFuzzerMutate(data, size, capacity);
}
