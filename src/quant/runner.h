/* Runs a copy of a module that is still being compiled. */
#pragma once

#include "quant/quant.h"

/* Start from {0}, and close it whatever happens. */
typedef struct Runner {
    Module module; /* the copy, which may be changed until it is opened */
    rush_program *program;
    rush_context *context;
    Tensor *outputs; /* of the last call */
    Arena call;
} Runner;

/* Values keep their ids. Constants' elements are shared. */
Status runner_copy(Runner *runner, const Module *module);
Status runner_open(Runner *runner, const Request *request, rush_pool *pool);
/* Leaves the inputs as they are. */
Status runner_call(Runner *runner, size_t method_index, const Tensor *inputs);
void runner_close(Runner *runner);
