#define _GNU_SOURCE 1
#include "base/os/process.h"

#include "base/os/error.h"
#include "base/os/posix/dialect.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CANCEL_POLL_MS = 50, MOST_ARGUMENTS = 64 };

/* NOLINTNEXTLINE(readability-non-const-parameter): Windows changes them */
void process_begin(int *argc, char ***argv) {
    (void)argc, (void)argv;
}

int64_t process_id(void) {
    return getpid();
}

const char *environment_get(Arena *arena, const char *name) {
    (void)arena;
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

void environment_set(const char *name, const char *value) {
    setenv(name, value, true);
}

bool standard_input_is_terminal(void) {
    return isatty(STDIN_FILENO);
}

bool standard_error_is_terminal(void) {
    return isatty(STDERR_FILENO);
}

Status random_seed(uint64_t *seed) {
    return getentropy(seed, sizeof *seed) == 0 ? NULL
                                               : fail_errno("cannot seed the random numbers");
}

static_assert(sizeof(struct sigaction) <= sizeof(Interrupts), "it must hold the system's own");

void interrupts_divert(void (*handler)(int number), Interrupts *before) {
    struct sigaction ours = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaction(SIGINT, &ours, (struct sigaction *)before);
}

void interrupts_restore(const Interrupts *before) {
    sigaction(SIGINT, (const struct sigaction *)before, NULL);
}

/* Gives 0 or an error number. Only recent C libraries can start a program in another folder, so a
 * shell does that, which is handed the words and never reads them. */
static int spawn(const Process *process, int output, pid_t *child) {
    const char *moved[MOST_ARGUMENTS] = {"/bin/sh", "-c", "CDPATH= cd -- \"$0\" && exec \"$@\"",
                                         process->folder};
    for (size_t i = 0, count = 4; process->arguments[i]; i++) {
        if (count + 1 == MOST_ARGUMENTS)
            return E2BIG;
        moved[count++] = process->arguments[i];
    }
    const char *const *arguments = process->folder ? moved : process->arguments;
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawnp(child, arguments[0], &actions, NULL, (char *const *)arguments,
                             process_environment());
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Reads until the child closes its end. False if it was cancelled first. */
static bool drain(const Process *process, int from, Text *output) {
    const volatile int *cancelled = process->cancelled;
    while (!cancelled || !__atomic_load_n(cancelled, __ATOMIC_RELAXED)) {
        if (poll(&(struct pollfd){.fd = from, .events = POLLIN}, 1, CANCEL_POLL_MS) <= 0)
            continue;
        char block[4096];
        ssize_t count = read(from, block, sizeof block);
        if (count > 0 && process->echoes)
            (void)fwrite(block, 1, (size_t)count, stderr);
        else if (count > 0)
            text_add_bytes(output, block, (size_t)count);
        else if (count == 0 || errno != EINTR)
            return true;
    }
    return false;
}

static Status await(const Process *process, pid_t child, int from, Text *output, bool *succeeded) {
    bool finished = drain(process, from, output);
    if (!finished)
        kill(child, SIGKILL);
    int ending;
    while (waitpid(child, &ending, 0) < 0)
        if (errno != EINTR)
            return fail_errno("cannot wait for %s", process->arguments[0]);
    if (!finished)
        return fail_cancelled();
    if (WIFSIGNALED(ending))
        text_add(output, "(ended by a signal: %s)\n", strsignal(WTERMSIG(ending)));
    *succeeded = WIFEXITED(ending) && WEXITSTATUS(ending) == 0;
    return NULL;
}

Status process_run(const Process *process, Text *output, bool *succeeded) {
    *succeeded = false;
    int ends[2];
    if (!open_pipe(ends))
        return fail_errno("cannot make a pipe");
    pid_t child;
    int error = spawn(process, ends[1], &child);
    close(ends[1]);
    if (error)
        text_add(output, "cannot run %s: %s\n", process->arguments[0], strerror(error));
    Status status = error ? NULL : await(process, child, ends[0], output, succeeded);
    close(ends[0]);
    text_add_bytes(output, "", 0);
    return status || !output->failed ? status : out_of_memory();
}
