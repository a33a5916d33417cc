#define _GNU_SOURCE 1
#include "base/os/thread.h"

#include "base/os/error.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>

/* The initializers of a mutex and of a once are all zeros in each of Linux's C libraries. */
static_assert(sizeof(pthread_mutex_t) <= sizeof(Lock) && sizeof(pthread_once_t) <= sizeof(Once) &&
                  sizeof(sem_t) <= sizeof(Semaphore),
              "each must hold the system's own");

static void *thread_main(void *argument) {
    Thread *thread = argument;
    thread->run(thread->user);
    return NULL;
}

Status thread_start(Thread *thread, void (*run)(void *user), void *user) {
    *thread = (Thread){.run = run, .user = user};
    /* The thread inherits the mask. A bus error is its own; see bus_errors.h. */
    sigset_t all, previous;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t handle = 0;
    int error = pthread_create(&handle, NULL, thread_main, thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    thread->handle = (uint64_t)handle;
    return error ? (errno = error, fail_errno("cannot start a thread")) : NULL;
}

void thread_join(Thread *thread) {
    pthread_join((pthread_t)thread->handle, NULL);
}

void thread_yield(void) {
    sched_yield();
}

void lock_acquire(Lock *lock) {
    pthread_mutex_lock((pthread_mutex_t *)lock);
}

void lock_release(Lock *lock) {
    pthread_mutex_unlock((pthread_mutex_t *)lock);
}

void run_once(Once *once, void (*function)(void)) {
    pthread_once((pthread_once_t *)once, function);
}

void semaphore_open(Semaphore *semaphore) {
    sem_init((sem_t *)semaphore, 0, 0);
}

void semaphore_close(Semaphore *semaphore) {
    sem_destroy((sem_t *)semaphore);
}

void semaphore_post(Semaphore *semaphore) {
    sem_post((sem_t *)semaphore);
}

void semaphore_wait(Semaphore *semaphore) {
    while (sem_wait((sem_t *)semaphore) != 0 && errno == EINTR)
        continue;
}
