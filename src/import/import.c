#include "import/import.h"

#include "import/graph/registry.h"
#include "import/method/method.h"
#include "import/pins.h"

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

static bool same_shapes(const Method *a, const Method *b) {
    for (size_t i = 0; i < a->input_count; i++)
        if (memcmp(a->inputs[i].min_shape, b->inputs[i].min_shape, sizeof a->inputs->min_shape) !=
                0 ||
            memcmp(a->inputs[i].max_shape, b->inputs[i].max_shape, sizeof a->inputs->max_shape) !=
                0)
            return false;
    return true;
}

/* A method whose inputs the sets do not tell apart is kept once. */
static Status import_sizes(Importer *importer, const Program *program, PinSets pins) {
    Module *module = importer->module;
    size_t first = module->method_count;
    for (size_t k = 0; k < pins.count && (k == 0 || !importer->problems.node_count); k++) {
        size_t added = module->method_count;
        importer->pins = pins.sets[k];
        TRY(method_import(importer, program));
        for (size_t i = first; i < added && added < module->method_count; i++)
            if (same_shapes(&module->methods[i], &module->methods[added]))
                module->method_count--;
        if (k > 0 && added < module->method_count)
            TRY(method_verify(module, &module->methods[added]));
    }
    return NULL;
}

/* Which weights are state shows only as the nodes are converted, and converters may look into a
 * constant. So if a pass finds state, another follows, which takes it as an input from the start.
 */
static Status import_methods(Importer *importer, PinSets pins) {
    Module *module = importer->module;
    size_t known_states;
    do {
        known_states = module->state_count;
        module->methods = NULL;
        module->method_count = 0;
        importer->warnings = NULL;
        importer->warning_count = 0;
        for (size_t i = 0; i < importer->archive->program_count; i++)
            TRY(import_sizes(importer, &importer->archive->programs[i], pins));
    } while (module->state_count > known_states && !importer->problems.node_count);
    return NULL;
}

Status import_pt2(Bytes archive, const ImportOptions *options, Module *module) {
    Archive opened;
    PinSets pins;
    TRY(pins_divide(options->shapes, &module->arena, &pins));
    Importer importer = {.custom_ops = options->custom_ops, .archive = &opened, .module = module};

    Status status = archive_open(&opened, archive, &module->arena);
    if (!status)
        status = import_methods(&importer, pins);
    archive_close(&opened);
    TRY(status_prefix(status, "%s", options->name));
    TRY(problems_report(&importer.problems, options->name));
    TRY(pins_check(options->shapes, module));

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
