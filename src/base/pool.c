/* A call deals its tasks into one range for each thread. A thread takes from the front of its own,
 * so that it meets the same data as in the last call, and then from the back of the others'.
 *
 * The caller waits for tasks, never for threads. So a worker that is asleep, that has lost its CPU,
 * or that a fork left behind costs only the help that it would have given. */
#include "base/pool.h"

#include "base/counts.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/os/cpus.h"
#include "base/os/process.h"
#include "base/os/thread.h"

#include <stdatomic.h>
#include <string.h>

enum { MAX_THREADS = 1024, CACHE_LINE = 64, SPINS_BEFORE_YIELD = 512 };
/* Threads beyond the CPUs would only take turns, so they are not started. Work is still divided for
 * up to this many, which costs little, and lets a small machine try a larger one's plans. */
enum { FREE_THREADS = 8 };
/* Longer than the gaps within a run, and too short to show between runs. */
#define SECONDS_BEFORE_SLEEP 1e-3

typedef struct Seat {
    _Alignas(CACHE_LINE) _Atomic uint64_t range; /* the next index, below the end << 32 */
    _Alignas(CACHE_LINE) atomic_bool asleep;
    Semaphore alarm;
    Thread thread;
    Pool *pool;
} Seat;

struct rush_pool {
    int planned_threads, threads, started;
    int64_t process;
    _Alignas(CACHE_LINE) atomic_uint calls;
    atomic_bool closing;
    Task task; /* with `user`, read only by a thread that holds one of the call's tasks */
    void *user;
    _Alignas(CACHE_LINE) atomic_size_t unfinished;
    _Alignas(CACHE_LINE) atomic_bool in_use;
    Seat seats[]; /* the first is the caller's */
};

/* One turn of a wait. Yielding lets the awaited thread run if the two share a CPU. */
static void relax(unsigned turn) {
    if (turn >= SPINS_BEFORE_YIELD) {
        thread_yield();
        return;
    }
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("yield");
#endif
}

static bool take(Seat *seat, bool front, size_t *index) {
    uint64_t range = atomic_load(&seat->range);
    while ((uint32_t)range < range >> 32) {
        *index = front ? (uint32_t)range : (range >> 32) - 1;
        if (atomic_compare_exchange_weak(&seat->range, &range,
                                         front ? range + 1 : range - ((uint64_t)1 << 32)))
            return true;
    }
    return false;
}

static void work(Pool *pool, int thread) {
    size_t finished = 0, index;
    for (int i = 0; i < pool->threads; i++)
        for (; take(&pool->seats[(thread + i) % pool->threads], i == 0, &index); finished++)
            pool->task(pool->user, index, thread);
    if (finished)
        atomic_fetch_sub(&pool->unfinished, finished);
}

static void await_call(Seat *seat, unsigned seen) {
    double deadline = 0;
    for (unsigned turn = 0; atomic_load(&seat->pool->calls) == seen; turn++) {
        relax(turn);
        if (turn == SPINS_BEFORE_YIELD)
            deadline = clock_seconds() + SECONDS_BEFORE_SLEEP;
        if (turn > SPINS_BEFORE_YIELD && clock_seconds() > deadline) {
            atomic_store(&seat->asleep, true);
            /* Whoever clears the flag decides: if the caller does, it also posts. */
            if (atomic_load(&seat->pool->calls) == seen || !atomic_exchange(&seat->asleep, false))
                semaphore_await(&seat->alarm);
            return;
        }
    }
}

static void worker_main(void *argument) {
    Seat *seat = argument;
    Pool *pool = seat->pool;
    for (;;) {
        unsigned seen = atomic_load(&pool->calls);
        if (atomic_load(&pool->closing))
            return;
        work(pool, (int)(seat - pool->seats));
        await_call(seat, seen);
    }
}

static void wake(Pool *pool, size_t threads) {
    atomic_fetch_add(&pool->calls, 1);
    for (size_t i = 1; i < threads; i++)
        if (atomic_load(&pool->seats[i].asleep) && atomic_exchange(&pool->seats[i].asleep, false) &&
            pool->process == process_id())
            semaphore_post(&pool->seats[i].alarm);
}

int pool_threads(const Pool *pool) {
    return pool ? pool->planned_threads : 1;
}

void pool_run(Pool *pool, size_t count, Task task, void *user) {
    /* A caller that finds the pool in use has a CPU of its own, and works rather than waits. */
    if (count < 2 || count > UINT32_MAX || !pool || pool->threads == 1 ||
        atomic_exchange(&pool->in_use, true)) {
        for (size_t index = 0; index < count; index++)
            task(user, index, 0);
        return;
    }
    size_t threads = count < (size_t)pool->threads ? count : (size_t)pool->threads;
    pool->task = task;
    pool->user = user;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    for (uint64_t i = 0; i < threads; i++)
        atomic_store_explicit(&pool->seats[i].range,
                              count * i / threads | count * (i + 1) / threads << 32,
                              memory_order_release);
    wake(pool, threads);
    work(pool, 0);
    for (unsigned turn = 0; atomic_load(&pool->unfinished); turn++)
        relax(turn);
    atomic_store_explicit(&pool->in_use, false, memory_order_release);
}

rush_status rush_pool_create(int threads, rush_pool **result) {
    if (!result)
        return fail(RUSH_INVALID_ARGUMENT, "rush_pool_create needs somewhere to put the pool");
    *result = NULL;
    if (threads < 0 || threads > MAX_THREADS)
        return fail(RUSH_INVALID_ARGUMENT, "threads must be from 0 to %d, not %d", MAX_THREADS,
                    threads);
    if (threads == 0)
        threads = usable_cpus();
    int cpus = allowed_cpus(), planned = (int)min_int(threads, max_int(cpus, FREE_THREADS));
    threads = (int)min_int(threads, cpus);
    size_t bytes = sizeof(Pool) + (size_t)threads * sizeof(Seat);
    Pool *pool = memory_allocate(bytes);
    if (!pool)
        return out_of_memory();
    memset(pool, 0, bytes);
    pool->planned_threads = planned;
    pool->threads = threads;
    pool->process = process_id();
    for (int i = 1; i < threads; i++, pool->started++) {
        Seat *seat = &pool->seats[i];
        seat->pool = pool;
        semaphore_open(&seat->alarm);
        Status status = thread_start(&seat->thread, worker_main, seat);
        if (status) {
            semaphore_close(&seat->alarm);
            rush_pool_destroy(pool);
            return status;
        }
    }
    *result = pool;
    return NULL;
}

void rush_pool_destroy(rush_pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    wake(pool, (size_t)pool->started + 1);
    for (int i = 1; i <= pool->started && pool->process == process_id(); i++) {
        thread_join(&pool->seats[i].thread);
        semaphore_close(&pool->seats[i].alarm);
    }
    memory_release(pool);
}
