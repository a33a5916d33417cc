/* What a command holds, and how it comes by its models. */
#pragma once

#include "options.h"

#include "base/os/mapping.h"
#include "rushlight_tasks.h"

/* A model's file. A pipe can be read only once, so its contents are kept. */
typedef struct ModelFile {
    const char *path;
    bool compiled; /* by its contents, not its name. The importer says what any other file is */
    Mapping piped;
    bool keep_piped; /* past compiling */
} ModelFile;

/* One run of the program. Start from {0}; a command fills in what it needs. */
typedef struct Job {
    Arena arena;
    Options options;
    bool misused;   /* the failure lies in the command line itself */
    bool explained; /* it has been printed already */
    rush_load_options load;
    ModelFile model, float_model;
    rush_program *program, *float_program;
    const rush_method_info *method;
    rush_context *context;
    rush_task *task;
    const char *prepared_samples; /* a temporary folder */
    char *report;                 /* for standard output, even after a failure */
} Job;

void job_release(Job *job);
/* Marks a failure as wrong usage; passes success through. */
Status misuse(Job *job, Status status);

const rush_load_options *load_options(Job *job);

/* Sets `model` from MODEL. */
Status find_model(Job *job);
/* find_model, unless that is done, and then `program` from either kind of file. */
Status open_model(Job *job);
/* open_model, and then `task`, which says of any program what it is for. */
Status open_task(Job *job);
/* open_task, and then `method` and `context`. */
Status open_context(Job *job);
/* After open_context. Leaves `*inputs` NULL if the model is compiled, or has no example that fits.
 */
Status read_example(Job *job, rush_tensor **inputs);
/* Its outputs are the truth, so it takes none of the options that would change them. */
Status open_float_model(Job *job);
