/* What each command does. */
#pragma once

#include "job.h"

Status command_export(Job *job);
Status command_generate(Job *job);
Status command_transcribe(Job *job);
Status command_embed(Job *job);
Status command_attachments(Job *job);
Status command_compile(Job *job);
Status command_run(Job *job);
Status command_explain(Job *job);
Status command_compare(Job *job);
Status command_bench(Job *job);
Status command_ops(Job *job);

/* For `run`, after open_task: a classifier's likeliest labels for each picture or text. */
Status print_labels(Job *job);
