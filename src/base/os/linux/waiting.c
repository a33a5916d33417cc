#define _GNU_SOURCE 1
#include "base/os/thread.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

/* The initializers of a mutex and of a once are all zeros in each of Linux's C libraries. */
static_assert(sizeof(pthread_mutex_t) <= sizeof(Lock) && sizeof(pthread_once_t) <= sizeof(Once) &&
                  sizeof(sem_t) <= sizeof(Semaphore),
              "each must hold the system's own");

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

void semaphore_await(Semaphore *semaphore) {
    while (sem_wait((sem_t *)semaphore) != 0 && errno == EINTR)
        continue;
}
