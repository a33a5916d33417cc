#include "base/os/cpus.h"

#include "base/os/thread.h"
#include "base/os/windows/system.h"

typedef SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX Relation;

/* Read once. Masks are of the first group of 64 processors. */
static struct {
    KAFFINITY least_class; /* the cores of the lowest class of efficiency, which are the slowest */
    size_t cache_bytes[3];
} topology;

static void note_relation(const Relation *relation) {
    if (relation->Relationship == RelationProcessorCore &&
        relation->Processor.EfficiencyClass == 0 && relation->Processor.GroupMask[0].Group == 0)
        topology.least_class |= relation->Processor.GroupMask[0].Mask;
    const CACHE_RELATIONSHIP *cache = &relation->Cache;
    if (relation->Relationship != RelationCache || cache->Level > 2 ||
        cache->Type == CacheInstruction)
        return;
    /* Two that share it are the threads of one core. The largest share is a fast core's. */
    size_t sharers = (size_t)__builtin_popcountll(cache->GroupMask.Mask);
    size_t bytes = cache->CacheSize / (sharers > 2 ? sharers : 1);
    if (bytes > topology.cache_bytes[cache->Level])
        topology.cache_bytes[cache->Level] = bytes;
}

static void read_topology(void) {
    DWORD bytes = 0;
    GetLogicalProcessorInformationEx(RelationAll, NULL, &bytes);
    char *list = HeapAlloc(GetProcessHeap(), 0, bytes);
    if (list && GetLogicalProcessorInformationEx(RelationAll, (Relation *)list, &bytes))
        for (char *at = list; at < list + bytes; at += ((Relation *)at)->Size)
            note_relation((Relation *)at);
    HeapFree(GetProcessHeap(), 0, list);
}

static void need_topology(void) {
    static Once once;
    run_once(&once, read_topology);
}

/* 0 if the process spans several groups. */
static KAFFINITY allowed_mask(void) {
    DWORD_PTR own = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
    return own;
}

int allowed_cpus(void) {
    KAFFINITY mask = allowed_mask();
    return mask ? __builtin_popcountll(mask) : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

/* Intel's efficient cores have over half of the others' speed, and are worth their threads. */
int usable_cpus(void) {
#ifdef __aarch64__
    need_topology();
    KAFFINITY fast = allowed_mask() & ~topology.least_class;
    if (fast)
        return __builtin_popcountll(fast);
#endif
    return allowed_cpus();
}

size_t cpu_cache_bytes(int level, size_t usual) {
    need_topology();
    return topology.cache_bytes[level] ? topology.cache_bytes[level] : usual;
}

#if defined __x86_64__

/* Windows makes room for a thread's tiles when it first uses them. */
bool cpu_request_tiles(void) {
    enum { TILE_DATA = 18 };
    return GetEnabledXStateFeatures() >> TILE_DATA & 1;
}

#elif defined __aarch64__

bool cpu_has_dotprod(void) {
    return IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE);
}

bool cpu_has_i8mm(void) {
    return IsProcessorFeaturePresent(PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE);
}

#endif
