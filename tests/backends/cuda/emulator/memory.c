/* Two GPUs, whose memory is the host's. Neither can reach the other's. */
#include "emulator.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>

#define DEVICE_BYTES ((size_t)8 << 30)
enum { GPUS = 2, PINNED = -1 };

typedef struct Allocation {
    struct Allocation *next;
    void *memory;
    size_t bytes;
    int gpu;
} Allocation;

static Allocation *allocations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int current;

cudaError_t cudaGetDevice(int *device) {
    *device = current;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= GPUS)
        return cudaErrorInvalidDevice;
    current = device;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    *available = *total = DEVICE_BYTES;
    return cudaSuccess;
}

/* Fresh memory holds NaNs. */
static cudaError_t allocate(void **memory, size_t bytes, int gpu) {
    if (bytes > DEVICE_BYTES || posix_memalign(memory, 256, bytes) != 0)
        return cudaErrorMemoryAllocation;
    memset(*memory, 0xff, bytes);
    Allocation *entry = malloc(sizeof *entry);
    pthread_mutex_lock(&lock);
    *entry = (Allocation){allocations, *memory, bytes, gpu};
    allocations = entry;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    return allocate(memory, bytes, current);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    return allocate(memory, bytes, PINNED);
}

cudaError_t cudaFree(void *memory) {
    finish_all_streams();
    pthread_mutex_lock(&lock);
    Allocation **link = &allocations;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    Allocation *entry = *link;
    *link = entry ? entry->next : NULL;
    pthread_mutex_unlock(&lock);
    free(entry);
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) {
    return cudaFree(memory);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes,
                                     const void *pointer) {
    pthread_mutex_lock(&lock);
    const Allocation *entry = allocations;
    while (entry && (uintptr_t)pointer - (uintptr_t)entry->memory >= entry->bytes)
        entry = entry->next;
    attributes->type = !entry                 ? cudaMemoryTypeUnregistered
                       : entry->gpu == PINNED ? cudaMemoryTypeHost
                                              : cudaMemoryTypeDevice;
    attributes->device = entry ? entry->gpu : cudaInvalidDeviceId;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

bool is_within_reach(const void *pointer) {
    struct cudaPointerAttributes found;
    cudaPointerGetAttributes(&found, pointer);
    return found.type != cudaMemoryTypeDevice || found.device == current;
}

/* What a test needs to play the caller. Under CUDA's names, PyTorch's runtime would answer. */

EXPORTED int emulator_use_gpu(int gpu) {
    int previous = current;
    cudaSetDevice(gpu);
    return previous;
}

EXPORTED void *emulator_allocate(int gpu, size_t bytes) {
    void *memory = NULL;
    allocate(&memory, bytes, gpu);
    return memory;
}
