#define _GNU_SOURCE 1
#include "base/os/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The rest of the first line that has `marker` in it; empty if none has. */
static void read_after(const char *path, const char *marker, char rest[PATH_MAX]) {
    char line[PATH_MAX];
    const char *found = NULL;
    FILE *file = fopen(path, "re");
    while (file && !found && fgets(line, sizeof line, file))
        found = strstr(line, marker);
    if (file)
        (void)fclose(file);
    found = found ? found + strlen(marker) : "";
    snprintf(rest, PATH_MAX, "%.*s", (int)strcspn(found, "\n"), found);
}

/* Where each version of cgroups keeps a group's share of the time. */
typedef struct Hierarchy {
    const char *marker; /* before the group's name in /proc/self/cgroup */
    const char *root, *quota, *period;
} Hierarchy;

static const Hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "cpu.max", "cpu.max"},
    {"cpu,cpuacct:", "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"},
};

/* Returns `cpus`, or fewer if the group's own quota is less. */
static long within_quota(long cpus, const Hierarchy *hierarchy, const char *group) {
    char path[2 * PATH_MAX], text[PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", hierarchy->root, group, hierarchy->quota);
    read_after(path, "", text);
    long quota = strtol(text, NULL, 10);
    snprintf(path, sizeof path, "%s%s/%s", hierarchy->root, group, hierarchy->period);
    read_after(path, "", text);
    const char *last_word = strrchr(text, ' ');
    long period = strtol(last_word ? last_word : text, NULL, 10);
    return quota > 0 && period > 0 && quota / period < cpus ? (quota + period - 1) / period : cpus;
}

int allowed_cpus(void) {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
}

/* Of the allowed CPUs, those that have over two fifths of the fastest one's capacity. 0 if the
 * system does not rate them. */
static int count_fast_cpus(void) {
    cpu_set_t set;
    long capacities[CPU_SETSIZE], most = 0;
    int count = 0, fast = 0;
    if (sched_getaffinity(0, sizeof set, &set) != 0)
        return 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &set))
            continue;
        char path[64], text[PATH_MAX];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/cpu_capacity", cpu);
        read_after(path, "", text);
        long capacity = capacities[count++] = strtol(text, NULL, 10);
        if (capacity <= 0)
            return 0;
        most = capacity > most ? capacity : most;
    }
    for (int i = 0; i < count; i++)
        fast += 5 * capacities[i] > 2 * most;
    return fast;
}

int usable_cpus(void) {
    int fast = count_fast_cpus();
    long cpus = fast ? fast : allowed_cpus();
    /* A quota on any group above ours binds too. A container sees its own group as the root. */
    for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++) {
        char group[PATH_MAX];
        read_after("/proc/self/cgroup", hierarchies[i].marker, group);
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            *end = '\0';
            cpus = within_quota(cpus, &hierarchies[i], group);
        }
    }
    return (int)cpus;
}

size_t cpu_cache_bytes(int level, size_t usual) {
    long bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
    return bytes > 0 ? (size_t)bytes : usual;
}

#if defined __x86_64__

/* Linux grants the tiles to the whole process, unless some signal stack is too small for them. */
bool cpu_request_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA) == 0;
}

#elif defined __aarch64__

/* As the kernel numbers them, which older C libraries do not know. */
enum { CAPABILITY_DOTPROD = 1 << 20, SECOND_CAPABILITY_I8MM = 1 << 13 };

bool cpu_has_dotprod(void) {
    return getauxval(AT_HWCAP) & CAPABILITY_DOTPROD;
}

bool cpu_has_i8mm(void) {
    return getauxval(AT_HWCAP2) & SECOND_CAPABILITY_I8MM;
}

#endif
