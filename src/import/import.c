#include "import/import.h"

#include "import/graph/registry.h"
#include "import/method/inputs.h"
#include "import/method/method.h"

static Status warn_of_used_state(Importer *importer) {
    const Module *module = importer->module;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < module->state_count; i++)
        if (!arena_is_zero(&module->arena, module->states[i].initial,
                           state_bytes(&module->states[i])) &&
            count++ == 0)
            first = module->states[i].info.name;
    if (!first)
        return NULL;
    return importer_warn(importer,
                         "the state '%s'%s does not start at zero. If the model was called "
                         "before it was saved, as in a warm-up, every context starts from "
                         "what that call left: reset the buffers, then export",
                         first, count > 1 ? ", like others," : "");
}

static Status check_pin(const Module *module, const char *option) {
    Text names = {0};
    bool found = false;
    for (size_t i = 0; i < module->method_count; i++) {
        const Method *method = &module->methods[i];
        for (size_t j = 0; j < method->input_count; j++) {
            found = found || pinned_shape(option, method->inputs[j].name);
            text_add(&names, "%s%s", names.length ? ", " : "", method->inputs[j].name);
        }
    }
    char *list = text_finish(&names);
    Status status = found ? NULL
                          : fail(RUSH_INVALID_ARGUMENT,
                                 "--shape %s: expected INPUT=1x128, where the inputs are: %s",
                                 option, list ? list : "");
    memory_release(list);
    return status;
}

/* Which weights are state shows only as the nodes are converted, and converters may look into a
 * constant. So if a pass finds state, another follows, which takes it as an input from the start.
 */
static Status import_methods(Importer *importer) {
    Module *module = importer->module;
    size_t known_states;
    do {
        known_states = module->state_count;
        module->methods = NULL;
        module->method_count = 0;
        importer->warnings = NULL;
        importer->warning_count = 0;
        for (size_t i = 0; i < importer->archive->program_count; i++)
            TRY(method_import(importer, &importer->archive->programs[i]));
    } while (module->state_count > known_states && !importer->problems.node_count);
    return NULL;
}

Status import_pt2(Bytes archive, const ImportOptions *options, Module *module) {
    Archive opened;
    Importer importer = {.pins = options->shapes,
                         .custom_ops = options->custom_ops,
                         .archive = &opened,
                         .module = module};

    Status status = archive_open(&opened, archive, &module->arena);
    if (!status)
        status = import_methods(&importer);
    archive_close(&opened);
    TRY(status_prefix(status, "%s", options->name));
    TRY(problems_report(&importer.problems, options->name));
    for (const char *const *option = options->shapes; option && *option; option++)
        TRY(check_pin(module, *option));

    TRY(warn_of_used_state(&importer));
    for (size_t i = 0; i < importer.warning_count; i++)
        options->warn(options->user, importer.warnings[i]);
    return NULL;
}

const char *import_op_name(size_t index) {
    const char *op;
    return converter_at(index, &op) ? op : NULL;
}

const char *import_op_core(size_t index) {
    const char *op;
    const Converter *row = converter_at(index, &op);
    return row && row->core ? row->core : "";
}
