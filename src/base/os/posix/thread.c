#define _GNU_SOURCE 1
#include "base/os/thread.h"

#include "base/os/error.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>

enum { STACK_BYTES = 8 << 20 }; /* as on Linux; others give as little as 512 KB */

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
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = pthread_create(&handle, &attributes, thread_main, thread);
    pthread_attr_destroy(&attributes);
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
