/* How many threads a pool has by default, and what they do when there is no work. The linker puts
 * the two functions below in place of the system's. */
#include "base/pool.h"

#include <glob.h>
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum { ALLOWED_CPUS = 6 };

/* Paths and contents in turn. No other file exists. */
static const char *const *files;

FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);
int __wrap_sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *set);

FILE *__wrap_fopen(const char *path, const char *mode) {
    for (const char *const *file = files; file && *file; file += 2)
        if (strcmp(file[0], path) == 0)
            return fmemopen((void *)file[1], strlen(file[1]), "r");
    return files ? NULL : __real_fopen(path, mode);
}

int __wrap_sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *set) {
    (void)process;
    memset(set, 0, bytes);
    for (int i = 0; i < ALLOWED_CPUS; i++)
        CPU_SET(2 * i + 1, set);
    return 0;
}

#define GROUPS "/proc/self/cgroup"
#define V2 "/sys/fs/cgroup"
#define V1 "/sys/fs/cgroup/cpu"
#define CORE(number, capacity) "/sys/devices/system/cpu/cpu" #number "/cpu_capacity", #capacity "\n"

static void the_default_respects_affinity_and_quotas(void **state) {
    (void)state;
    static const struct {
        int threads;
        const char *files[13];
    } cases[] = {
        {ALLOWED_CPUS, {NULL}},
        /* A phone's little cores are left out, and its middling ones are not. */
        {3, {CORE(1, 280), CORE(3, 280), CORE(5, 280), CORE(7, 498), CORE(9, 855), CORE(11, 1024)}},
        {6, {CORE(1, 280), CORE(3, 280), CORE(5, 280), CORE(7, 280), CORE(9, 280), CORE(11, 280)}},
        {ALLOWED_CPUS, {GROUPS, "0::/\n", V2 "/cpu.max", "max 100000\n"}},
        {ALLOWED_CPUS, {GROUPS, "0::/\n", V2 "/cpu.max", "900000 100000\n"}},
        {3, {GROUPS, "0::/\n", V2 "/cpu.max", "250000 100000\n"}},
        {1, {GROUPS, "0::/a/b\n", V2 "/a/b/cpu.max", "1000 100000\n"}},
        {2, {GROUPS, "0::/a/b\n", V2 "/a/b/cpu.max", "4000 1000\n", V2 "/a/cpu.max", "2000 1000"}},
        {4,
         {GROUPS, "5:memory:/m\n4:cpu,cpuacct:/a\n", V1 "/a/cpu.cfs_quota_us", "200000\n",
          V1 "/a/cpu.cfs_period_us", "50000\n"}},
        {2,
         {GROUPS, "4:cpu,cpuacct:/docker/1\n", V1 "/cpu.cfs_quota_us", "200000\n",
          V1 "/cpu.cfs_period_us", "100000\n"}},
        {ALLOWED_CPUS, {V1 "/cpu.cfs_quota_us", "-1\n", V1 "/cpu.cfs_period_us", "100000\n"}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Pool *pool;
        files = cases[i].files;
        Status status = rush_pool_create(0, &pool);
        files = NULL;
        assert_null(status);
        assert_int_equal(pool_threads(pool), cases[i].threads);
        rush_pool_destroy(pool);
    }
}

/* A thread that spins or yields is in state R, as is the one that looks. */
static int runnable_threads(void) {
    glob_t threads;
    int runnable = 0;
    assert_int_equal(glob("/proc/self/task/*/stat", 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[128];
        FILE *file = fopen(threads.gl_pathv[i], "r");
        runnable += file && fgets(line, sizeof line, file) && strstr(line, ") R ");
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return runnable;
}

static void do_nothing(void *user, size_t index, int thread) {
    (void)user, (void)index, (void)thread;
}

static void idle_workers_sleep(void **state) {
    (void)state;
    Pool *pool;
    assert_null(rush_pool_create(4, &pool));
    pool_run(pool, 100, do_nothing, NULL);
    for (int look = 0; look < 1000 && runnable_threads() > 1; look++)
        usleep(20000);
    assert_int_equal(runnable_threads(), 1);
    rush_pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_respects_affinity_and_quotas),
        cmocka_unit_test(idle_workers_sleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
