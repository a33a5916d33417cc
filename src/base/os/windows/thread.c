#include "base/os/thread.h"

#include "base/os/error.h"
#include "base/os/windows/system.h"

#include <assert.h>
#include <process.h>

enum { STACK_BYTES = 8 << 20 };

typedef struct Counted {
    SRWLOCK lock;
    CONDITION_VARIABLE posted;
    uint64_t count;
} Counted;

static_assert(sizeof(SRWLOCK) <= sizeof(Lock) && sizeof(INIT_ONCE) <= sizeof(Once) &&
                  sizeof(Counted) <= sizeof(Semaphore),
              "each must hold the system's own");

static unsigned __stdcall thread_main(void *argument) {
    Thread *thread = argument;
    thread->run(thread->user);
    return 0;
}

Status thread_start(Thread *thread, void (*run)(void *user), void *user) {
    *thread = (Thread){.run = run, .user = user};
    thread->handle = _beginthreadex(NULL, STACK_BYTES, thread_main, thread,
                                    STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle ? NULL : fail_errno("cannot start a thread");
}

void thread_join(Thread *thread) {
    WaitForSingleObject((HANDLE)thread->handle, INFINITE);
    CloseHandle((HANDLE)thread->handle);
}

void thread_yield(void) {
    SwitchToThread();
}

void lock_acquire(Lock *lock) {
    AcquireSRWLockExclusive((SRWLOCK *)lock);
}

void lock_release(Lock *lock) {
    ReleaseSRWLockExclusive((SRWLOCK *)lock);
}

void run_once(Once *once, void (*function)(void)) {
    BOOL first = FALSE;
    if (InitOnceBeginInitialize((INIT_ONCE *)once, 0, &first, NULL) && first) {
        function();
        InitOnceComplete((INIT_ONCE *)once, 0, NULL);
    }
}

void semaphore_open(Semaphore *semaphore) {
    *(Counted *)semaphore = (Counted){SRWLOCK_INIT, CONDITION_VARIABLE_INIT, 0};
}

void semaphore_close(Semaphore *semaphore) {
    (void)semaphore;
}

void semaphore_post(Semaphore *semaphore) {
    Counted *counted = (Counted *)semaphore;
    AcquireSRWLockExclusive(&counted->lock);
    counted->count++;
    ReleaseSRWLockExclusive(&counted->lock);
    WakeConditionVariable(&counted->posted);
}

void semaphore_await(Semaphore *semaphore) {
    Counted *counted = (Counted *)semaphore;
    AcquireSRWLockExclusive(&counted->lock);
    while (!counted->count)
        SleepConditionVariableSRW(&counted->posted, &counted->lock, INFINITE, 0);
    counted->count--;
    ReleaseSRWLockExclusive(&counted->lock);
}
