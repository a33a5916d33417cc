/* This process, and the programs that it runs. */
#pragma once

#include "base/status.h"
#include "base/text.h"

/* A fork has another. */
int64_t process_id(void);
void environment_set(const char *name, const char *value);
bool standard_error_is_terminal(void);
/* Different in every process. */
Status random_seed(uint64_t *seed);

/* How Ctrl-C was handled before. */
typedef struct Interrupts {
    uint64_t opaque[20];
} Interrupts;

/* Until they are restored, Ctrl-C calls `handler`, as a signal does. */
void interrupts_divert(void (*handler)(int number), Interrupts *before);
void interrupts_restore(const Interrupts *before);

typedef struct Process {
    const char *const *arguments;  /* the program first, and NULL last; no shell reads them */
    const char *folder;            /* to run it in; NULL is the current one */
    const volatile int *cancelled; /* optional: it is killed once this is set */
} Process;

/* Appends all that it prints to `output`. A program that cannot start or ends badly is no failure
 * here: that clears `succeeded`, and the caller makes a message of its output. */
Status process_run(const Process *process, Text *output, bool *succeeded);
