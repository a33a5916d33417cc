#include "protect.h"

#include "base/os/folder.h"
#include "base/os/path.h"
#include "media.h"

#include <string.h>

static Status protect(Job *job, const char *path) {
    const char *output = job->options.output;
    if (!output || !path || !paths_are_one_file(output, path))
        return NULL;
    return misuse(job, fail(RUSH_INVALID_ARGUMENT,
                            "writing %s would overwrite a file that this command reads", output));
}

/* A folder's files may be links to files elsewhere, so each is looked at. */
static Status protect_calibration(Job *job) {
    Listing listing = {0};
    const char *path = job->options.calibration;
    TRY(protect(job, path));
    if (path && job->options.output && path_is_folder(path))
        TRY(folder_list(path, &job->arena, &listing));
    for (size_t i = 0; i < listing.count; i++)
        if (wildcards_match("*.npz", listing.names[i]) || is_medium(listing.names[i]))
            TRY(protect(job, arena_format(&job->arena, "%s/%s", path, listing.names[i])));
    return NULL;
}

Status protect_operands(Job *job) {
    for (const char *const *operand = job->options.operands; *operand; operand++) {
        const char *equals = strchr(*operand, '=');
        /* A compiled model may be given attachments in place. */
        if (operand == job->options.operands && job->model.compiled)
            continue;
        TRY(protect(job, *operand));
        TRY(protect(job, equals ? equals + 1 : NULL));
    }
    for (size_t i = 0; i < job->options.plugins.count; i++)
        TRY(protect(job, job->options.plugins.items[i]));
    for (size_t i = 0; i < job->options.attachments.count; i++)
        TRY(protect(job, strchr(job->options.attachments.items[i], '=') + 1));
    TRY(protect_calibration(job));
    return protect(job, job->options.float_model);
}
