#include "tosa_tools.h"

#include "lower/partition.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

rush_status tosa_tools_find(Package *tools) {
    TRY(package_find("tosa_tools", "ethos-u", tools));
    Path schema;
    TRY(path_join(&tools->folder, "bin/tosa.fbs", &schema));
    if (access(schema.text, R_OK) == 0)
        return NULL;
    return host->fail(RUSH_UNSUPPORTED, NULL,
                      "%s is missing\nhelp: pip install 'rushlight[ethos-u]'", schema.text);
}

static rush_status run_or_fail(const char *name, const Tool *tool) {
    Buffer output = {0};
    bool succeeded;
    rush_status status = tool_run(tool, &output, &succeeded);
    if (!status && !succeeded)
        status = host->fail(RUSH_SYSTEM, NULL, "%s failed:\n%s", name, output.data);
    buffer_release(&output);
    return status;
}

rush_status tosa_serialize(const Package *tools, const Path *folder, const rush_graph *graph,
                           size_t node_count, bool u85, Buffer *output_names) {
    Buffer json = {0};
    rush_status status = partition_write(graph, node_count, u85, &json, output_names);
    if (!status)
        status = folder_write(folder, "graph.json", json.data, json.size);
    buffer_release(&json);
    TRY(status);
    Path flatc, schema;
    TRY(path_join(&tools->folder, "bin/flatc", &flatc));
    TRY(path_join(&tools->folder, "bin/tosa.fbs", &schema));
    const char *arguments[] = {flatc.text, "--binary", schema.text, "graph.json", NULL};
    return run_or_fail("flatc", &(Tool){arguments, folder, NULL});
}

rush_status reference_prepare(Reference *r, const rush_graph *graph, bool u85) {
    *r = (Reference){.graph = graph};
    Path folder;
    TRY(tosa_tools_find(&r->tools));
    TRY(folder_create(&folder));
    rush_status status =
        tosa_serialize(&r->tools, &folder, graph, graph->node_count, u85, &r->output_names);
    if (!status)
        status = folder_read(&folder, TOSA_FILE, &r->tosa);
    folder_remove(&folder);
    return status;
}

void reference_release(Reference *r) {
    buffer_release(&r->tosa);
    buffer_release(&r->output_names);
}

static const rush_dtype held_dtypes[] = {[INT8] = RUSH_I8, [INT16] = RUSH_I16, [INT32] = RUSH_I32};

static rush_status write_npy(const Path *folder, const char *name, const rush_value *value,
                             const void *data) {
    enum { PREAMBLE = 10, HEADER = 118 };
    Type type = grid_of(value).type;
    int64_t count = value_elements(value);
    Buffer file = {0};
    buffer_add(&file, (uint8_t[PREAMBLE]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER}, PREAMBLE);
    buffer_print(&file, "{'descr': '%ci%zu', 'fortran_order': False, 'shape': (%" PRId64 ",), }",
                 type == INT8 ? '|' : '<', type_bytes(type), count);
    buffer_print(&file, "%*s", (int)(PREAMBLE + HEADER - file.size), "\n");
    void *held = buffer_add(&file, NULL, (size_t)count * type_bytes(type));
    for (int64_t i = 0; held && i < count; i++)
        host->store(held, held_dtypes[type], i,
                    host->load(data, value->dtype, i) - (double)dtype_offset(value->dtype));
    rush_status status = held ? folder_write(folder, name, file.data, file.size) : out_of_memory();
    buffer_release(&file);
    return status;
}

static rush_status read_npy(const Path *folder, const char *name, const rush_value *value,
                            void *data) {
    Type type = grid_of(value).type;
    int64_t count = value_elements(value);
    Buffer file = {0};
    rush_status status = folder_read(folder, name, &file);
    /* The header is one line, and two bytes of its length may look like the end of one. */
    const char *end = !status && file.size > 10 ? strchr(file.data + 10, '\n') : NULL;
    if (!status && (!end || end + 1 + (size_t)count * type_bytes(type) != file.data + file.size))
        status = host->fail(RUSH_SYSTEM, value->producer,
                            "the TOSA reference model gave a result of the wrong size");
    for (int64_t i = 0; !status && i < count; i++)
        host->store(data, value->dtype, i,
                    host->load(end + 1, held_dtypes[type], i) + (double)dtype_offset(value->dtype));
    buffer_release(&file);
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

static rush_status write_description(const Reference *r, const Path *folder) {
    const rush_graph *graph = r->graph;
    Buffer text = {0};
    buffer_print(&text, "{\"tosa_file\": \"" TOSA_FILE "\", \"ifm_name\": [");
    for (size_t i = 0; i < graph->input_count; i++)
        buffer_print(&text, "%s\"t%zu\"", i ? "," : "", i + 1);
    buffer_print(&text, "], \"ifm_file\": [");
    for (size_t i = 0; i < graph->input_count; i++)
        buffer_print(&text, "%s\"%s\"", i ? "," : "", file_name("in", i).text);
    buffer_print(&text, "], \"ofm_name\": [%s], \"ofm_file\": [", r->output_names.data);
    for (size_t i = 0; i < graph->output_count; i++)
        buffer_print(&text, "%s\"%s\"", i ? "," : "", file_name("out", i).text);
    buffer_print(&text, "]}");
    rush_status status =
        text.failed ? out_of_memory() : folder_write(folder, "test.json", text.data, text.size);
    buffer_release(&text);
    return status;
}

static rush_status run_in(const Reference *r, const Path *folder, const rush_call *call) {
    const rush_graph *graph = r->graph;
    TRY(folder_write(folder, TOSA_FILE, r->tosa.data, r->tosa.size));
    TRY(write_description(r, folder));
    for (size_t i = 0; i < graph->input_count; i++)
        TRY(write_npy(folder, file_name("in", i).text, graph->inputs[i], call->inputs[i]->data));
    Path model;
    TRY(path_join(&r->tools.folder, "bin/tosa_reference_model", &model));
    const char *arguments[] = {model.text, "--test_desc=./test.json", "--tosa_level=EIGHTK", NULL};
    TRY(run_or_fail("the TOSA reference model", &(Tool){arguments, folder, call->cancelled}));
    for (size_t i = 0; i < graph->output_count; i++)
        TRY(read_npy(folder, file_name("out", i).text, graph->outputs[i], call->outputs[i]->data));
    return NULL;
}

rush_status reference_run(const Reference *r, const rush_call *call) {
    Path folder;
    TRY(folder_create(&folder));
    rush_status status = run_in(r, &folder, call);
    folder_remove(&folder);
    return status;
}
