#include "backends/cpu/peak.h"

#include "backends/cpu/kernels/peak.h"
#include "base/memory.h"
#include "base/os/clock.h"

#include <math.h>
#include <string.h>

/* Long beside waking a thread, and short enough that some attempt runs undisturbed. */
enum { ROUNDS = 100000, LEAST_READ = 32 << 20, ATTEMPTS = 5 };

typedef struct Probe {
    double (*multiply)(int64_t rounds); /* or, if NULL: */
    double (*read)(const float *from, int64_t count);
    const float *buffer;
    int64_t count; /* of each thread's part of it */
    double work;   /* of each thread */
} Probe;

static void probe_task(void *user, size_t index, int thread) {
    (void)thread;
    Probe *probe = user;
    double work = probe->multiply ? probe->multiply(ROUNDS) : 0;
    while (probe->read && work < LEAST_READ)
        work += probe->read(probe->buffer + (int64_t)index * probe->count, probe->count);
    if (index == 0)
        probe->work = work;
}

static double best_rate(Pool *pool, Probe probe) {
    double best = 0;
    for (int i = 0; i < ATTEMPTS; i++) {
        double start = clock_seconds();
        pool_run(pool, (size_t)pool_threads(pool), probe_task, &probe);
        best = fmax(best, probe.work * pool_threads(pool) / (clock_seconds() - start));
    }
    return best;
}

static size_t buffer_bytes(int size) {
    return (size_t)PEAK_SMALLEST << size;
}

/* The largest buffer that is no larger, so that a peak is never measured in too slow a cache. */
static int size_within(double bytes) {
    int size = 0;
    while (size + 1 < PEAK_SIZES && (double)buffer_bytes(size + 1) <= bytes)
        size++;
    return size;
}

Status peaks_measure(Peaks *peaks, Pool *pool, double most_bytes) {
    Processor processor;
    TRY(processor_detect(&processor));
    const PeakKernels *kernels = ISA_SELECT(peak_kernels, processor.isa);
    *peaks = (Peaks){
        .float_multiplies = best_rate(pool, (Probe){.multiply = kernels->multiply_floats}),
        .byte_multiplies = best_rate(pool, (Probe){.multiply = kernels->multiply_bytes}),
    };
    size_t threads = (size_t)pool_threads(pool);
    for (int size = 0; size <= size_within(most_bytes); size++) {
        size_t count = (buffer_bytes(size) / sizeof(float) / threads / PEAK_GRAIN + 1) * PEAK_GRAIN;
        float *buffer = memory_allocate(threads * count * sizeof(float));
        if (!buffer)
            return out_of_memory();
        memset(buffer, 1, threads * count * sizeof(float)); /* untouched pages are all one page */
        peaks->bytes[size] = best_rate(
            pool, (Probe){.read = kernels->read, .buffer = buffer, .count = (int64_t)count});
        memory_release(buffer);
    }
    return NULL;
}

double peaks_bandwidth(const Peaks *peaks, double working_bytes) {
    return peaks->bytes[size_within(working_bytes)];
}
