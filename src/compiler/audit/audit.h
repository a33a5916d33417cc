/* Runs a program's partitions before it ships, where their backends ask for it. See RUSH_AUDITED.
 */
#pragma once

#include "compiler/audit/inspect.h"

typedef struct Audit {
    const rush_compile_options *options;
    Bytes archive; /* for its example inputs */
    Vetoes vetoes;
    size_t rounds;
} Audit;

/* Adds vetoes if the program is wrong. Compiled again under them, it needs another audit. */
Status audit_program(Audit *audit, rush_program *program);
