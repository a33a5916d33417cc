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

int usable_cpus(void) {
    long cpus = allowed_cpus();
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

bool cpu_has_dotprod(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

bool cpu_has_i8mm(void) {
    return getauxval(AT_HWCAP2) & HWCAP2_I8MM;
}

#endif
