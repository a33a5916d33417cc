#define _CRT_RAND_S
#include "base/os/process.h"

#include "base/os/error.h"
#include "base/os/thread.h"
#include "base/os/windows/system.h"

#include <corecrt_startup.h>
#include <fcntl.h>
#include <io.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POLL_MS = 5 };

static UINT console_page;

static void restore_console(void) {
    (void)fflush(NULL);
    SetConsoleOutputCP(console_page);
}

void process_begin(int *argc, char ***argv) {
    static Arena arena;
    _configure_wide_argv(_crt_argv_unexpanded_arguments);
    char **words = ARENA_NEW(&arena, char *, __argc + 1);
    int count = 0;
    while (words && count < __argc && (words[count] = narrow_text(&arena, __wargv[count])))
        count++;
    if (count == __argc)
        *argc = count, *argv = words;
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    if ((console_page = GetConsoleOutputCP()) && SetConsoleOutputCP(CP_UTF8))
        (void)atexit(restore_console);
}

int64_t process_id(void) {
    return GetCurrentProcessId();
}

const char *environment_get(Arena *arena, const char *name) {
    WideText key, value;
    DWORD length =
        wide_text(name, &key) ? GetEnvironmentVariableW(key.text, value.text, MOST_WIDE) : 0;
    return length && length < MOST_WIDE ? narrow_text(arena, value.text) : NULL;
}

/* The C library keeps a copy, and passes the change on to the system. */
void environment_set(const char *name, const char *value) {
    WideText key, wide;
    if (wide_text(name, &key) && wide_text(value, &wide))
        _wputenv_s(key.text, wide.text);
}

bool standard_input_is_terminal(void) {
    return GetConsoleMode(GetStdHandle(STD_INPUT_HANDLE), &(DWORD){0});
}

bool standard_error_is_terminal(void) {
    return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &(DWORD){0});
}

Status random_seed(uint64_t *seed) {
    unsigned low, high;
    if (rand_s(&low) != 0 || rand_s(&high) != 0)
        return fail_errno("cannot seed the random numbers");
    *seed = (uint64_t)high << 32 | low;
    return NULL;
}

/* ---- Ctrl-C comes on a thread of its own. The lock keeps a handler from outlasting its turn. ----
 */

typedef void (*InterruptHandler)(int number);
static InterruptHandler diverted;
static Lock diversion;

static BOOL WINAPI on_console_event(DWORD event) {
    lock_acquire(&diversion);
    bool handled = event == CTRL_C_EVENT && diverted;
    if (handled)
        diverted(SIGINT);
    lock_release(&diversion);
    return handled;
}

static InterruptHandler divert_to(InterruptHandler handler) {
    lock_acquire(&diversion);
    InterruptHandler before = diverted;
    diverted = handler;
    lock_release(&diversion);
    if (!handler != !before)
        SetConsoleCtrlHandler(on_console_event, handler != NULL);
    return before;
}

void interrupts_divert(void (*handler)(int number), Interrupts *before) {
    before->opaque[0] = (uint64_t)divert_to(handler);
}

void interrupts_restore(const Interrupts *before) {
    divert_to((InterruptHandler)before->opaque[0]);
}

/* ---- Other programs ---- */

/* As the C library will read it back: only the backslashes before a quote are escapes. */
static void add_quoted(Text *line, const char *word) {
    text_add(line, line->length ? " \"" : "\"");
    for (size_t slashes = 0;; slashes = *word++ == '\\' ? slashes + 1 : 0) {
        for (size_t i = 0; (*word == '"' || !*word) && i < slashes + (*word == '"'); i++)
            text_add(line, "\\");
        if (!*word)
            break;
        text_add_bytes(line, word, 1);
    }
    text_add(line, "\"");
}

/* On PATH alone: left to itself, the system would look in the working folder first. A batch file
 * is refused, since a shell would read its arguments. */
static bool find_program(const char *name, WideText *path) {
    WideText wide;
    const wchar_t *folders = _wgetenv(L"PATH");
    if (!wide_text(name, &wide) ||
        !SearchPathW(folders ? folders : L";", wide.text, L".exe", MOST_WIDE, path->text, NULL))
        return false;
    const wchar_t *suffix = wcsrchr(path->text, L'.');
    SetLastError(ERROR_BAD_EXE_FORMAT);
    return suffix && _wcsicmp(suffix, L".exe") == 0;
}

/* The child inherits `handles`, its input and its output, and no others. */
static bool spawn(const Process *process, HANDLE handles[2], PROCESS_INFORMATION *child) {
    WideText program, folder, words;
    Text line = {0};
    for (const char *const *word = process->arguments; *word; word++)
        add_quoted(&line, *word);
    SetLastError(ERROR_OUTOFMEMORY);
    bool ready = !line.failed && wide_text(line.chars, &words);
    text_release(&line);
    uint64_t room[32];
    STARTUPINFOEXW start = {{.cb = sizeof start,
                             .dwFlags = STARTF_USESTDHANDLES,
                             .hStdInput = handles[0],
                             .hStdOutput = handles[1],
                             .hStdError = handles[1]},
                            (LPPROC_THREAD_ATTRIBUTE_LIST)room};
    if (!ready || !find_program(process->arguments[0], &program) ||
        (process->folder && !wide_path(process->folder, &folder)) ||
        !InitializeProcThreadAttributeList(start.lpAttributeList, 1, 0, &(SIZE_T){sizeof room}))
        return false;
    bool started =
        UpdateProcThreadAttribute(start.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                                  (void *)handles, 2 * sizeof *handles, NULL, NULL) &&
        CreateProcessW(program.text, words.text, NULL, NULL, TRUE,
                       EXTENDED_STARTUPINFO_PRESENT | CREATE_NO_WINDOW, NULL,
                       process->folder ? folder.text : NULL, &start.StartupInfo, child);
    DeleteProcThreadAttributeList(start.lpAttributeList);
    return started;
}

/* Reads until the child closes its end. False if it was cancelled first. */
static bool drain(const Process *process, HANDLE from, Text *output) {
    const volatile int *cancelled = process->cancelled;
    while (!cancelled || !__atomic_load_n(cancelled, __ATOMIC_RELAXED)) {
        char block[4096];
        DWORD count = 0;
        if (!PeekNamedPipe(from, NULL, 0, NULL, &count, NULL) ||
            (count && !ReadFile(from, block, sizeof block, &count, NULL)))
            return true;
        if (process->echoes)
            (void)fwrite(block, 1, count, stderr);
        else
            text_add_bytes(output, block, count);
        if (!count)
            Sleep(POLL_MS);
    }
    return false;
}

static Status await(const Process *process, HANDLE child, HANDLE from, Text *output,
                    bool *succeeded) {
    bool finished = drain(process, from, output);
    if (!finished)
        TerminateProcess(child, 1);
    DWORD ending;
    if (WaitForSingleObject(child, INFINITE) != WAIT_OBJECT_0 ||
        !GetExitCodeProcess(child, &ending))
        return fail_system(RUSH_SYSTEM, "cannot wait for %s", process->arguments[0]);
    *succeeded = finished && ending == 0;
    return finished ? NULL : fail_cancelled();
}

Status process_run(const Process *process, Text *output, bool *succeeded) {
    *succeeded = false;
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    HANDLE from, theirs[2];
    if (!CreatePipe(&from, &theirs[1], &inherited, 1 << 16))
        return fail_system(RUSH_SYSTEM, "cannot make a pipe");
    theirs[0] = CreateFileW(L"NUL", GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE, &inherited,
                            OPEN_EXISTING, 0, NULL);
    PROCESS_INFORMATION child;
    bool started = theirs[0] != INVALID_HANDLE_VALUE && spawn(process, theirs, &child);
    handle_close(theirs[0]);
    handle_close(theirs[1]);
    Status status = NULL;
    if (started) {
        status = await(process, child.hProcess, from, output, succeeded);
        CloseHandle(child.hThread);
        CloseHandle(child.hProcess);
    } else {
        text_add(output, "cannot run %s: %s\n", process->arguments[0], system_cause().text);
    }
    CloseHandle(from);
    text_add_bytes(output, "", 0);
    return status || !output->failed ? status : out_of_memory();
}
