/* What each command does. */
#ifndef RUSH_CLI_COMMANDS_H
#define RUSH_CLI_COMMANDS_H

#include "job.h"

Status command_compile(Job *job);
Status command_run(Job *job);
Status command_explain(Job *job);
Status command_compare(Job *job);
Status command_bench(Job *job);
Status command_ops(Job *job);

#endif
