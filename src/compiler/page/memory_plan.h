/* Where a run keeps its tensors, as the backends themselves report it. */
#pragma once

#include "compiler/report.h"

/* Runs once, and sets "memory" in the findings. */
Status find_memory_plan(const Trial *trial, json_t *findings);
