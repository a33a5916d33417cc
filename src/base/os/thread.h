/* Threads, and what they wait on. None of these may move while it is in use. */
#pragma once

#include "base/status.h"

typedef struct Thread {
    uint64_t handle;
    void (*run)(void *user);
    void *user;
} Thread;

/* The application's signals are left to its own threads. */
Status thread_start(Thread *thread, void (*run)(void *user), void *user);
void thread_join(Thread *thread);
/* Lets another thread have this CPU. */
void thread_yield(void);

/* Start from {0}. It needs no closing. */
typedef struct Lock {
    uint64_t opaque[8];
} Lock;

void lock_acquire(Lock *lock);
void lock_release(Lock *lock);

/* Start from {0}. */
typedef struct Once {
    uint64_t opaque[2];
} Once;

/* The first caller runs the function, and the others wait for it. */
void run_once(Once *once, void (*function)(void));

typedef struct Semaphore {
    uint64_t opaque[4];
} Semaphore;

/* Its count starts at 0. A fork may not use it. */
void semaphore_open(Semaphore *semaphore);
void semaphore_close(Semaphore *semaphore);
void semaphore_post(Semaphore *semaphore);
void semaphore_await(Semaphore *semaphore);
