#include "tasks/media/libraries.h"

#include <string.h>

Status media_library_load(const MediaLibrary *wanted, void *pointers) {
    Library *library;
    Status status = library_find_version(wanted->name, wanted->version, &library);
    for (size_t i = 0; !status && wanted->functions[i]; i++) {
        LibraryFunction function = library_function(library, wanted->functions[i]);
        memcpy((char *)pointers + i * sizeof function, &function, sizeof function);
        status = function
                     ? NULL
                     : fail(RUSH_UNSUPPORTED, "it is too old to have %s", wanted->functions[i]);
    }
    return status_append(status_prefix(status, "%s needs lib%s", wanted->purpose, wanted->name),
                         "\nhelp: install it; in Debian and Ubuntu it is %s", wanted->package);
}
