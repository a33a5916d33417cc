/* Here a mutex cannot start as zeros, and POSIX's unnamed semaphores do not exist. */
#include "base/os/thread.h"

#include <assert.h>
#include <dispatch/dispatch.h>
#include <os/lock.h>

static_assert(sizeof(os_unfair_lock) <= sizeof(Lock) && sizeof(dispatch_once_t) <= sizeof(Once),
              "each must hold the system's own");

void lock_acquire(Lock *lock) {
    os_unfair_lock_lock((os_unfair_lock *)lock);
}

void lock_release(Lock *lock) {
    os_unfair_lock_unlock((os_unfair_lock *)lock);
}

static void call(void *function) {
    (*(void (**)(void))function)();
}

void run_once(Once *once, void (*function)(void)) {
    dispatch_once_f((dispatch_once_t *)once, &function, call);
}

static dispatch_semaphore_t system_semaphore(const Semaphore *semaphore) {
    return (dispatch_semaphore_t)semaphore->opaque[0];
}

void semaphore_open(Semaphore *semaphore) {
    semaphore->opaque[0] = (uint64_t)dispatch_semaphore_create(0);
}

void semaphore_close(Semaphore *semaphore) {
    dispatch_release(system_semaphore(semaphore));
}

void semaphore_post(Semaphore *semaphore) {
    dispatch_semaphore_signal(system_semaphore(semaphore));
}

void semaphore_await(Semaphore *semaphore) {
    dispatch_semaphore_wait(system_semaphore(semaphore), DISPATCH_TIME_FOREVER);
}
