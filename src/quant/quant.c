#include "quant/quant.h"

#include "base/options.h"
#include "quant/scheme.h"

typedef struct Scheme {
    const char *name;
    int activation_bits; /* of a static scheme, which calibration finds the scales for */
    Status (*quantize)(const Recipe *recipe, Graph *graph); /* any other scheme */
} Scheme;

static const Scheme schemes[] = {
    {"dynamic", 0, quantize_dynamic},
};

static Status find_scheme(const char *name, const Scheme **scheme) {
    for (*scheme = schemes; *scheme < schemes + COUNT_OF(schemes); ++*scheme)
        if (strcmp((*scheme)->name, name) == 0)
            return NULL;
    Status status = fail(RUSH_INVALID_ARGUMENT, "there is no quantization scheme `%s`", name);
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        status = status_append(status, "%s %s", i ? "," : "; there are", schemes[i].name);
    return status;
}

Status quantize_check(const rush_compile_options *options) {
    const Scheme *scheme;
    return options->quantize ? find_scheme(options->quantize, &scheme) : NULL;
}

bool keeps_float(const Recipe *recipe, const Node *node) {
    for (size_t i = 0; i < list_length(recipe->keep_float); i++)
        if (glob_matches(recipe->keep_float[i], node))
            return true;
    return false;
}

typedef struct Application {
    const Scheme *scheme;
    Recipe recipe;
} Application;

static Status apply(void *user, Graph *graph) {
    const Application *application = user;
    return application->scheme->quantize(&application->recipe, graph);
}

Status quantize_module(const Request *request) {
    const rush_compile_options *options = request->options;
    if (!options->quantize)
        return NULL;
    Module *module = request->placement->module;
    Application application = {.recipe = {&module->arena, request->placement, options->keep_float, NULL}};
    TRY(find_scheme(options->quantize, &application.scheme));
    return module_each_graph(module, apply, &application);
}
