#include "protect.h"

#include "quant/samples.h"

#include <string.h>
#include <sys/stat.h>

static bool same_file(const char *path, const char *other_path) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other_path, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static Status protect(Job *job, const char *path) {
    const char *output = job->options.output;
    if (!output || !path || !same_file(output, path))
        return NULL;
    return misuse(job, fail(RUSH_INVALID_ARGUMENT,
                            "writing %s would overwrite a file that this command reads", output));
}

/* A folder's files may be links to files elsewhere, so each is looked at. */
static Status protect_calibration(Job *job) {
    Samples samples = {0};
    if (job->options.calibration && job->options.output)
        TRY(samples_list(job->options.calibration, &job->arena, &samples));
    for (size_t i = 0; i < samples.file_count; i++)
        TRY(protect(job, samples.files[i]));
    return NULL;
}

Status protect_operands(Job *job) {
    for (const char *const *operand = job->options.operands; *operand; operand++) {
        const char *equals = strchr(*operand, '=');
        TRY(protect(job, *operand));
        TRY(protect(job, equals ? equals + 1 : NULL));
    }
    TRY(protect_calibration(job));
    return protect(job, job->options.float_model);
}
