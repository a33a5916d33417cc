/* A thread is a worker with an instance of its own, over the same memory. A page's own thread may
 * not sleep, so only a semaphore does, which only workers wait on. */
#include "base/os/thread.h"

#include "base/heap.h"
#include "base/os/web/host.h"

#include <stdatomic.h>

enum { STACK_BYTES = 1 << 20 };

/* Has a worker set its stack pointer, and call run_thread. */
FROM_HOST(start_thread) void host_start_thread(Thread *thread, void *stack_end);
FOR_HOST(run_thread) void run_thread(Thread *thread);

static atomic_int *word_of(void *opaque) {
    return opaque;
}

Status thread_start(Thread *thread, void (*run)(void *user), void *user) {
    char *stack = memory_allocate(STACK_BYTES);
    if (!stack)
        return out_of_memory();
    *thread = (Thread){(uintptr_t)stack, run, user};
    host_start_thread(thread, stack + STACK_BYTES);
    return NULL;
}

void run_thread(Thread *thread) {
    thread->run(thread->user);
}

/* A worker may not start before its creator has returned to the event loop, so it cannot be waited
 * for. The host ends the workers, with the whole instance. */
void thread_join(Thread *thread) {
    (void)thread;
    __builtin_trap();
}

void thread_yield(void) {}

void lock_acquire(Lock *lock) {
    while (atomic_exchange(word_of(lock), 1))
        continue;
}

void lock_release(Lock *lock) {
    *word_of(lock) = 0;
}

void run_once(Once *once, void (*function)(void)) {
    enum { WAITING, RUNNING, DONE };
    if (atomic_compare_exchange_strong(word_of(once), &(int){WAITING}, RUNNING)) {
        function();
        *word_of(once) = DONE;
    }
    while (*word_of(once) != DONE)
        continue;
}

void semaphore_open(Semaphore *semaphore) {
    *word_of(semaphore) = 0;
}

void semaphore_close(Semaphore *semaphore) {
    (void)semaphore;
}

void semaphore_post(Semaphore *semaphore) {
    ++*word_of(semaphore);
    __builtin_wasm_memory_atomic_notify((int *)semaphore, 1);
}

void semaphore_await(Semaphore *semaphore) {
    for (;;) {
        int count = *word_of(semaphore);
        if (!count)
            __builtin_wasm_memory_atomic_wait32((int *)semaphore, 0, -1);
        else if (atomic_compare_exchange_weak(word_of(semaphore), &count, count - 1))
            return;
    }
}
