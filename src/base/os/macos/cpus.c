#include "base/os/cpus.h"

#include <stdint.h>
#include <sys/sysctl.h>

/* 0 if the system lacks it. An answer of 32 bits fills the low half. */
static int64_t fact(const char *name) {
    int64_t value = 0;
    return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 ? value : 0;
}

int allowed_cpus(void) {
    int64_t cpus = fact("hw.logicalcpu");
    return cpus > 0 ? (int)cpus : 1;
}

/* Level 0 is the fastest kind of core, and the last of several is the efficient kind. */
int usable_cpus(void) {
    int64_t fast = fact("hw.perflevel0.logicalcpu");
    if (fact("hw.nperflevels") > 2)
        fast += fact("hw.perflevel1.logicalcpu");
    return fast > 0 ? (int)fast : allowed_cpus();
}

size_t cpu_cache_bytes(int level, size_t usual) {
    int64_t bytes = fact(level == 1 ? "hw.perflevel0.l1dcachesize" : "hw.perflevel0.l2cachesize");
    int64_t sharers = level == 2 ? fact("hw.perflevel0.cpusperl2") : 0;
    if (bytes <= 0)
        bytes = fact(level == 1 ? "hw.l1dcachesize" : "hw.l2cachesize");
    return bytes > 0 ? (size_t)(sharers > 2 ? bytes / sharers : bytes) : usual;
}

#if defined __x86_64__

bool cpu_request_tiles(void) {
    return false;
}

#elif defined __aarch64__

bool cpu_has_dotprod(void) {
    return fact("hw.optional.arm.FEAT_DotProd");
}

bool cpu_has_i8mm(void) {
    return fact("hw.optional.arm.FEAT_I8MM");
}

#endif
