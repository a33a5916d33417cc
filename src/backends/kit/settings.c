#include "backends/kit/kit.h"

const char *backend_option(const rush_settings *settings, const char *key) {
    const char *value = NULL;
    for (const char *const *pair = settings->options; *pair; pair++)
        if (starts_with(*pair, key) && (*pair)[strlen(key)] == '=')
            value = *pair + strlen(key) + 1;
    return value;
}

Status choose_name(const char *backend, const char *kind, const char *name,
                   const char *const *names, size_t *index) {
    for (*index = 0; names[*index]; ++*index)
        if (!name || strcmp(name, names[*index]) == 0)
            return NULL;
    Text list = {0};
    for (size_t i = 0; names[i]; i++)
        text_add(&list, "%s%s", i ? ", " : "", names[i]);
    Status status = list.failed
                        ? out_of_memory()
                        : fail(RUSH_INVALID_ARGUMENT, "`%s` has no %s `%s`\nhelp: choose from %s",
                               backend, kind, name, list.chars);
    text_release(&list);
    return status;
}
