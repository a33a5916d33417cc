#include "backends/kit/tools.h"

#include "backends/kit/kit.h"
#include "base/os/file.h"
#include "base/os/library.h"

#include <stdio.h>

static bool path_print(Path *path, const char *format, ...) PRINTF(2);
static bool path_print(Path *path, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path->text, sizeof path->text, format, args);
    va_end(args);
    return length < (int)sizeof path->text;
}

Status path_join(const char *folder, const char *name, Path *path) {
    if (path_print(path, "%s/%s", folder, name))
        return NULL;
    return fail(RUSH_SYSTEM, "the path of %s in %s is too long", name, folder);
}

Status folder_for_tools(Path *folder) {
    Arena arena = {0};
    const char *created;
    Status status = folder_create_temporary(&arena, &created);
    if (!status) /* The system has taken this path, so it fits. */
        path_print(folder, "%s", created);
    arena_release(&arena);
    return status;
}

Status folder_write(const char *folder, const char *name, const Text *contents) {
    Path path;
    TRY(contents->failed ? out_of_memory() : path_join(folder, name, &path));
    return file_write(path.text, (Bytes){(const uint8_t *)contents->chars, contents->length});
}

Status folder_read(const char *folder, const char *name, Text *contents) {
    Path path;
    TRY(path_join(folder, name, &path));
    return file_read(path.text, contents);
}

static Status ask_python(const char *python, const char *name, Package *package, bool *found) {
    /* Zero bytes set the two paths apart from any warning. -P keeps the current folder, which may
     * have come with a model, off the module path. */
    static const char script[] =
        "import importlib.util, os, sys\n"
        "folder, *_ = importlib.util.find_spec(sys.argv[1]).submodule_search_locations\n"
        "os.write(1, os.fsencode(f'\\0{sys.executable}\\0{os.path.abspath(folder)}\\0'))";
    const char *arguments[] = {python, "-P", "-c", script, name, NULL};
    Text output = {0};
    Status status = process_run(&(Process){.arguments = arguments}, &output, found);
    Path *answers[] = {&package->python, &package->folder};
    size_t at = 0;
    for (size_t i = 0; !status && *found && i < COUNT_OF(answers); i++) {
        at += strlen(output.chars + at) + 1;
        *found = at < output.length && path_print(answers[i], "%s", output.chars + at);
    }
    text_release(&output);
    return status;
}

/* A wheel puts the plug-in under the site-packages of its environment. */
static bool python_beside_plugin(Path *python) {
    const char *plugin = library_path_of(&host);
    const char *site = plugin ? strstr(plugin, "/site-packages/") : NULL;
    return site && path_print(python, "%.*s/site-packages/" PYTHON_FROM_PACKAGES,
                              (int)(site - plugin), plugin);
}

static Status find_with(const char *chosen, const char *name, const char *requirement,
                        Package *package) {
    const char *python = chosen ? chosen : PYTHON_COMMAND;
    bool found = false;
    Path beside;
    if (!chosen && python_beside_plugin(&beside))
        TRY(ask_python(beside.text, name, package, &found));
    if (!found)
        TRY(ask_python(python, name, package, &found));
    if (found)
        return NULL;
    return fail(RUSH_UNSUPPORTED,
                "%s cannot be run, or does not have the package `%s`\n"
                "help: pip install '%s', or set RUSHLIGHT_PYTHON to a Python "
                "that has it",
                python, name, requirement);
}

Status package_find(const char *name, const char *requirement, Package *package) {
    Arena arena = {0};
    Status status =
        find_with(environment_get(&arena, "RUSHLIGHT_PYTHON"), name, requirement, package);
    arena_release(&arena);
    return status;
}
