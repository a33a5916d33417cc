#include "import/pins.h"

#include "base/options.h"
#include "import/method/inputs.h"

static int name_length(const char *option) {
    const char *equals = strrchr(option, '=');
    return equals ? (int)(equals - option) : (int)strlen(option);
}

/* How many of the first `end` options name the same input as this one. */
static size_t count_named(const char *const *options, size_t end, const char *option) {
    size_t count = 0;
    for (size_t i = 0; i < end; i++)
        count += name_length(options[i]) == name_length(option) &&
                 strncmp(options[i], option, (size_t)name_length(option)) == 0;
    return count;
}

Status pins_divide(const char *const *options, Arena *arena, PinSets *pins) {
    size_t length = list_length(options);
    const char *repeated = NULL;
    pins->count = 1;
    for (size_t i = 0; i < length; i++) {
        size_t count = count_named(options, length, options[i]);
        if (count > 1 && repeated && count != pins->count)
            return fail(RUSH_INVALID_ARGUMENT,
                        "--shape gives '%.*s' %zu sizes, and '%.*s' %zu; give each input one, or "
                        "as many as the others",
                        name_length(repeated), repeated, pins->count, name_length(options[i]),
                        options[i], count);
        repeated = count > 1 ? options[i] : repeated;
        pins->count = count > 1 ? count : pins->count;
    }
    if (!(pins->sets = ARENA_NEW(arena, const char *const *, pins->count)))
        return out_of_memory();
    for (size_t k = 0; k < pins->count; k++) {
        const char **set = ARENA_NEW(arena, const char *, length + 1);
        if (!(pins->sets[k] = set))
            return out_of_memory();
        for (size_t i = 0; i < length; i++)
            if (count_named(options, length, options[i]) == 1 ||
                count_named(options, i, options[i]) == k)
                *set++ = options[i];
    }
    return NULL;
}

static Status check_pin(const Module *module, const char *option) {
    Text names = {0};
    bool found = false;
    for (size_t i = 0; i < module->method_count;
         i += method_size_count(module, &module->methods[i])) {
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

Status pins_check(const char *const *options, const Module *module) {
    for (size_t i = 0; i < list_length(options); i++)
        TRY(check_pin(module, options[i]));
    return NULL;
}
