#include "libraries.h"

#include "backends/kit/kit.h"
#include "base/os/library.h"
#include "base/os/path.h"

#define FOLDER "RUSHLIGHT_QNN_LIBRARIES"
#ifdef _WIN32
#define LIBRARY(name) name ".dll"
#else
#define LIBRARY(name) "lib" name ".so"
#endif
#define HTP LIBRARY("QnnHtp")

/* The name of the file that is found may go on, with its version. */
static Status find_file(const char *folder, const char *stem, Path *path) {
    Arena arena = {0};
    Listing listing = {0};
    const char *name = NULL;
    Status status = folder_list(folder, &arena, &listing);
    for (size_t i = 0; !name && i < listing.count; i++)
        if (starts_with(listing.names[i], stem))
            name = listing.names[i];
    if (!status)
        status = name ? path_join(folder, name, path)
                      : fail(RUSH_UNSUPPORTED,
                             "%s has no %s\nhelp: `make qnn-kit` gathers all that a device needs",
                             folder, stem);
    arena_release(&arena);
    return status;
}

static Status find_in(const char *runtime_folder, const char *folder, VendorFiles *files) {
    TRY(find_file(runtime_folder, LIBRARY("onnxruntime"), &files->onnxruntime));
    TRY(find_file(folder, LIBRARY("onnxruntime_providers_qnn"), &files->provider));
    TRY(find_file(folder, HTP, &files->htp));
    return path_join(folder, "", &files->folder);
}

static Status find_in_python(VendorFiles *files) {
    Package runtime, provider;
    Path folder;
    TRY(package_find("onnxruntime", REQUIREMENT, &runtime));
    TRY(package_find("onnxruntime_qnn", REQUIREMENT, &provider));
    TRY(path_join(runtime.folder.text, "capi", &folder));
    return find_in(folder.text, provider.folder.text, files);
}

/* NULL unless Qualcomm's libraries are there. */
static const char *folder_beside_plugin(Arena *arena) {
    const char *plugin = library_path_of(&host), *slash = plugin ? strrchr(plugin, '/') : NULL;
    const char *folder =
        slash ? arena_format(arena, "%.*s", (int)(slash + 1 - plugin), plugin) : NULL;
    const char *htp = folder ? arena_format(arena, "%s" HTP, folder) : NULL;
    return htp && path_exists(htp) ? folder : NULL;
}

Status vendor_files_find(VendorFiles *files) {
    Arena arena = {0};
    const char *named = environment_get(&arena, FOLDER);
    const char *folder = named ? named : folder_beside_plugin(&arena);
    /* ONNX Runtime would take a relative path from its own folder. */
    Status status = folder ? path_resolve(folder, &arena, &folder) : NULL;
    if (!status)
        status = folder ? find_in(folder, folder, files) : find_in_python(files);
    arena_release(&arena);
    return status;
}
