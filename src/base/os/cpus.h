#ifndef RUSH_BASE_OS_CPUS_H
#define RUSH_BASE_OS_CPUS_H

/* The CPUs of this thread's affinity mask, within the quota of its cgroup. At least 1. */
int usable_cpus(void);

#endif
