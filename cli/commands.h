/* What each command does. */
#ifndef RUSH_CLI_COMMANDS_H
#define RUSH_CLI_COMMANDS_H

#include "options.h"

/* One run of the program. Start from {0}; a command fills in what it needs. */
typedef struct Job {
    Arena arena;
    Options options;
    bool misused; /* the failure lies in the command line itself */
    rush_load_options load;
    rush_program *program, *float_program;
    const rush_method_info *method;
    rush_context *context;
    char *report; /* for standard output, even after a failure */
} Job;

void job_release(Job *job);
/* Marks a failure as wrong usage; passes success through. */
Status misuse(Job *job, Status status);

Status command_compile(Job *job);
Status command_run(Job *job);
Status command_explain(Job *job);
Status command_compare(Job *job);
Status command_bench(Job *job);
Status command_ops(Job *job);

#endif
