#include "base/pool.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

enum { THREADS = 5, MOST_TASKS = 70 };

/* The linker puts this in place of the machine's count. */
int __wrap_allowed_cpus(void);
int __wrap_allowed_cpus(void) {
    return THREADS;
}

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

static void callers_share_a_pool(void **pool) {
    pthread_t other;
    void *fault;
    assert_int_equal(pthread_create(&other, NULL, make_calls, *pool), 0);
    assert_null(make_calls(*pool));
    pthread_join(other, &fault);
    assert_null(fault);
}

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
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
    pid_t child = fork();
    if (child == 0) {
        bool failed = make_calls(*pool) != NULL;
        rush_pool_destroy(*pool);
        _exit(failed);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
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
        cmocka_unit_test(sleeping_workers_wake),
        cmocka_unit_test(a_forked_child_can_use_and_destroy_it),
        cmocka_unit_test(threads_beyond_the_cpus_are_not_started),
        cmocka_unit_test(a_negative_count_is_refused),
    };
    alarm(60); /* a lost wake-up would otherwise hang */
    return cmocka_run_group_tests(tests, create, destroy);
}
