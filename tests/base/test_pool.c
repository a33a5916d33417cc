#include "../harness/scratch.h"

enum { THREADS = 5, MOST_TASKS = 70 };

/* In place of the machine's count. */
#define allowed_cpus pretended_cpus
#include "base/pool.c" /* NOLINT(bugprone-suspicious-include) */
int pretended_cpus(void) {
    return THREADS;
}

#include <setjmp.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <cmocka.h>

typedef struct Tally {
    int runs[MOST_TASKS];
    atomic_int busy[THREADS], faults;
} Tally;

static void count_run(void *user, size_t index, int thread) {
    Tally *tally = user;
    assert_in_range(thread, 0, THREADS - 1);
    tally->faults += tally->busy[thread]++ != 0;
    tally->runs[index]++;
    tally->busy[thread]--;
}

/* Returns NULL if each task of many calls ran once, and no two had one thread index at once. */
static void *make_calls(void *pool) {
    for (size_t call = 0; call < 3000; call++) {
        Tally tally = {0};
        size_t count = call % MOST_TASKS;
        pool_run(pool, count, count_run, &tally);
        for (size_t i = 0; i < MOST_TASKS; i++)
            if (tally.runs[i] != (i < count) || tally.faults)
                return "wrong";
    }
    return NULL;
}

static void call_from_a_thread(void *pool) {
    if (make_calls(pool))
        abort();
}

static void callers_share_a_pool(void **pool) {
    Thread other;
    assert_null(thread_start(&other, call_from_a_thread, *pool));
    assert_null(make_calls(*pool));
    thread_join(&other);
}

static void pause_briefly(void) {
    wait_seconds(0.005);
}

/* The first task that a worker takes lasts until all the others are done. */
static void dawdle(void *user, size_t index, int thread) {
    atomic_int *counts = user; /* of the tasks that are done, and that workers took */
    (void)index;
    if (thread > 0 && counts[1]++ == 0)
        while (counts[0] < MOST_TASKS - 1)
            thread_yield();
    while (!counts[1])
        thread_yield();
    counts[0]++;
}

static void the_others_take_over_a_slow_threads_share(void **pool) {
    atomic_int counts[2] = {0, 0};
    pool_run(*pool, MOST_TASKS, dawdle, counts);
    assert_int_equal(counts[0], MOST_TASKS);
}

/* Ends only when every thread holds a task. */
static void meet(void *arrived, size_t index, int thread) {
    (void)index, (void)thread;
    for (++*(atomic_int *)arrived; *(atomic_int *)arrived < THREADS;)
        pause_briefly();
}

static void sleeping_workers_wake(void **pool) {
    for (int round = 0; round < 5; round++) {
        atomic_int arrived = 0;
        pause_briefly();
        pool_run(*pool, THREADS, meet, &arrived);
        assert_int_equal(arrived, THREADS);
    }
}

static void a_forked_child_can_use_and_destroy_it(void **pool) {
#ifdef _WIN32
    (void)pool;
    print_message("Windows has no fork\n");
    skip();
#else
    pid_t child = fork();
    if (child == 0) {
        bool failed = make_calls(*pool) != NULL;
        rush_pool_destroy(*pool);
        _exit(failed);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
#endif
}

static void threads_beyond_the_cpus_are_not_started(void **unused) {
    (void)unused;
    Pool *pool;
    assert_null(rush_pool_create(64, &pool));
    assert_in_range(pool_threads(pool), THREADS, 8);
    assert_null(make_calls(pool)); /* its tally has room for THREADS */
    rush_pool_destroy(pool);
}

static void a_negative_count_is_refused(void **unused) {
    (void)unused;
    Pool *pool;
    Status status = rush_pool_create(-1, &pool);
    assert_int_equal(rush_status_code(status), RUSH_INVALID_ARGUMENT);
    rush_status_free(status);
}

static int create(void **pool) {
    return rush_pool_create(THREADS, (Pool **)pool) != NULL;
}

static int destroy(void **pool) {
    rush_pool_destroy(*pool);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_share_a_pool),
        cmocka_unit_test(the_others_take_over_a_slow_threads_share),
        cmocka_unit_test(sleeping_workers_wake),
        cmocka_unit_test(a_forked_child_can_use_and_destroy_it),
        cmocka_unit_test(threads_beyond_the_cpus_are_not_started),
        cmocka_unit_test(a_negative_count_is_refused),
    };
    return cmocka_run_group_tests(tests, create, destroy);
}
