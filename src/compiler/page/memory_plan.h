/* Where a run keeps its tensors, as the backends themselves report it. */
#ifndef RUSH_COMPILER_PAGE_MEMORY_PLAN_H
#define RUSH_COMPILER_PAGE_MEMORY_PLAN_H

#include "compiler/report.h"

/* Runs once, and sets "memory" in the findings. */
Status find_memory_plan(const Trial *trial, json_t *findings);

#endif
