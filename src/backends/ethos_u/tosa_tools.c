#include "tosa_tools.h"

#include "base/os/path.h"
#include "lower/partition.h"

#include <inttypes.h>

Status tosa_tools_find(Package *tools) {
    TRY(package_find("tosa_tools", REQUIREMENT, tools));
    Path schema;
    TRY(path_join(tools->folder.text, "bin/tosa.fbs", &schema));
    if (path_exists(schema.text))
        return NULL;
    return fail(RUSH_UNSUPPORTED, "%s is missing\nhelp: pip install '" REQUIREMENT "'",
                schema.text);
}

static Status run_or_fail(const char *name, const Process *tool) {
    Text output = {0};
    bool succeeded;
    Status status = process_run(tool, &output, &succeeded);
    if (!status && !succeeded)
        status = fail(RUSH_SYSTEM, "%s failed:\n%s", name, output.chars);
    text_release(&output);
    return status;
}

Status tosa_serialize(const Package *tools, const char *folder, const rush_graph *graph,
                      size_t node_count, bool u85, Text *output_names) {
    Text json = {0};
    Status status = partition_write(graph, node_count, u85, &json, output_names);
    if (!status)
        status = folder_write(folder, "graph.json", &json);
    text_release(&json);
    TRY(status);
    Path flatc, schema;
    TRY(path_join(tools->folder.text, "bin/flatc", &flatc));
    TRY(path_join(tools->folder.text, "bin/tosa.fbs", &schema));
    const char *arguments[] = {flatc.text, "--binary", schema.text, "graph.json", NULL};
    return run_or_fail("flatc", &(Process){arguments, .folder = folder});
}

Status reference_prepare(Reference *r, const rush_graph *graph, bool u85) {
    *r = (Reference){.graph = graph};
    Path folder;
    TRY(tosa_tools_find(&r->tools));
    TRY(folder_for_tools(&folder));
    Status status =
        tosa_serialize(&r->tools, folder.text, graph, graph->node_count, u85, &r->output_names);
    if (!status)
        status = folder_read(folder.text, TOSA_FILE, &r->tosa);
    folder_remove(folder.text);
    return status;
}

void reference_release(Reference *r) {
    text_release(&r->tosa);
    text_release(&r->output_names);
}

static const Dtype held_dtypes[] = {[INT8] = RUSH_I8, [INT16] = RUSH_I16, [INT32] = RUSH_I32};

static Status write_npy(const char *folder, const char *name, const rush_value *value,
                        const void *data) {
    enum { PREAMBLE = 10, HEADER = 118 };
    TosaType type = grid_of(value).type;
    int64_t count = ELEMENTS(value);
    Text file = {0};
    text_add_bytes(&file, (uint8_t[PREAMBLE]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER},
                   PREAMBLE);
    text_add(&file, "{'descr': '%ci%zu', 'fortran_order': False, 'shape': (%" PRId64 ",), }",
             type == INT8 ? '|' : '<', type_bytes(type), count);
    text_add(&file, "%*s", (int)(PREAMBLE + HEADER - file.length), "\n");
    void *held = text_add_bytes(&file, NULL, (size_t)count * type_bytes(type));
    for (int64_t i = 0; held && i < count; i++)
        host->store(held, held_dtypes[type], i,
                    host->load(data, value->dtype, i) - (double)dtype_offset(value->dtype));
    Status status = folder_write(folder, name, &file);
    text_release(&file);
    return status;
}

static Status read_npy(const char *folder, const char *name, const rush_value *value, void *data) {
    TosaType type = grid_of(value).type;
    int64_t count = ELEMENTS(value);
    Text file = {0};
    Status status = folder_read(folder, name, &file);
    /* The header is one line, and two bytes of its length may look like the end of one. */
    const char *end = !status && file.length > 10 ? strchr(file.chars + 10, '\n') : NULL;
    if (!status && (!end || end + 1 + (size_t)count * type_bytes(type) != file.chars + file.length))
        status = host->fail(RUSH_SYSTEM, value->producer,
                            "the TOSA reference model gave a result of the wrong size");
    for (int64_t i = 0; !status && i < count; i++)
        host->store(data, value->dtype, i,
                    host->load(end + 1, held_dtypes[type], i) + (double)dtype_offset(value->dtype));
    text_release(&file);
    return status;
}

typedef struct FileName {
    char text[32];
} FileName;

static FileName file_name(const char *side, size_t index) {
    FileName name;
    snprintf(name.text, sizeof name.text, "%s%zu.npy", side, index);
    return name;
}

static Status write_description(const Reference *r, const char *folder) {
    const rush_graph *graph = r->graph;
    Text text = {0};
    text_add(&text, "{\"tosa_file\": \"" TOSA_FILE "\", \"ifm_name\": [");
    for (size_t i = 0; i < graph->input_count; i++)
        text_add(&text, "%s\"t%zu\"", i ? "," : "", i + 1);
    text_add(&text, "], \"ifm_file\": [");
    for (size_t i = 0; i < graph->input_count; i++)
        text_add(&text, "%s\"%s\"", i ? "," : "", file_name("in", i).text);
    text_add(&text, "], \"ofm_name\": [%s], \"ofm_file\": [", r->output_names.chars);
    for (size_t i = 0; i < graph->output_count; i++)
        text_add(&text, "%s\"%s\"", i ? "," : "", file_name("out", i).text);
    text_add(&text, "]}");
    Status status = folder_write(folder, "test.json", &text);
    text_release(&text);
    return status;
}

static Status run_in(const Reference *r, const char *folder, const rush_call *call) {
    const rush_graph *graph = r->graph;
    TRY(folder_write(folder, TOSA_FILE, &r->tosa));
    TRY(write_description(r, folder));
    for (size_t i = 0; i < graph->input_count; i++)
        TRY(write_npy(folder, file_name("in", i).text, graph->inputs[i], call->inputs[i]->data));
    Path model;
    TRY(path_join(r->tools.folder.text, "bin/tosa_reference_model", &model));
    const char *arguments[] = {model.text, "--test_desc=./test.json", "--tosa_level=EIGHTK", NULL};
    TRY(run_or_fail("the TOSA reference model",
                    &(Process){arguments, folder, .cancelled = call->cancelled}));
    for (size_t i = 0; i < graph->output_count; i++)
        TRY(read_npy(folder, file_name("out", i).text, graph->outputs[i], call->outputs[i]->data));
    return NULL;
}

Status reference_run(const Reference *r, const rush_call *call) {
    Path folder;
    TRY(folder_for_tools(&folder));
    Status status = run_in(r, folder.text, call);
    folder_remove(folder.text);
    return status;
}
