/* This process, and the programs that it runs. */
#pragma once

#include "base/memory.h"
#include "base/text.h"

/* The command, its file, and where an environment keeps it, from the folder of its packages. */
#ifdef _WIN32
#define PYTHON_COMMAND "python"
#define PYTHON_FILE "python.exe"
#define PYTHON_FROM_PACKAGES "../../Scripts/python.exe"
#else
#define PYTHON_COMMAND "python3"
#define PYTHON_FILE "python3"
#define PYTHON_FROM_PACKAGES "../../../bin/python3"
#endif

/* The first call of a `main`. Afterwards its arguments and what it prints are UTF-8, and its
 * standard streams carry bytes as they are. */
void process_begin(int *argc, char ***argv);

/* A fork has another. */
int64_t process_id(void);
/* NULL if it is unset or empty, or if memory ran out. */
const char *environment_get(Arena *arena, const char *name);
void environment_set(const char *name, const char *value);
bool standard_input_is_terminal(void);
bool standard_error_is_terminal(void);
/* Different in every process. */
Status random_seed(uint64_t *seed);

/* How Ctrl-C was handled before. */
typedef struct Interrupts {
    uint64_t opaque[20];
} Interrupts;

/* Until they are restored, Ctrl-C calls `handler`, as a signal does or from another thread. */
void interrupts_divert(void (*handler)(int number), Interrupts *before);
void interrupts_restore(const Interrupts *before);

typedef struct Process {
    const char *const *arguments;  /* the program first, and NULL last; no shell reads them */
    const char *folder;            /* to run it in; NULL is the current one */
    const volatile int *cancelled; /* optional: it is killed once this is set */
    bool echoes; /* what it prints goes to standard error as it comes, and is not kept */
} Process;

/* Appends all that it prints to `output`. A program that cannot start or ends badly is no failure
 * here: that clears `succeeded`, and the caller makes a message of its output. */
Status process_run(const Process *process, Text *output, bool *succeeded);
