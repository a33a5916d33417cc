#include "support.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { CHUNK_BYTES = 64 << 10, MAX_THREADS = 64 };

const rush_host *host;

rush_status out_of_memory(void) {
    return host->fail(RUSH_OUT_OF_MEMORY, NULL, "out of memory");
}

typedef struct Chunk {
    struct Chunk *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
} Chunk;

void *arena_take(Arena *arena, size_t bytes) {
    bytes = (size_t)round_up((int64_t)bytes, alignof(max_align_t));
    Chunk *chunk = arena->chunks;
    if (!chunk || bytes > chunk->capacity - chunk->used) {
        size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = host->allocate(sizeof *chunk + capacity);
        if (!chunk)
            longjmp(*arena->escape, 1);
        *chunk = (Chunk){.next = arena->chunks, .capacity = capacity};
        arena->chunks = chunk;
    }
    chunk->used += bytes;
    return memset(chunk->bytes + chunk->used - bytes, 0, bytes);
}

void arena_free(Arena *arena) {
    while (arena->chunks) {
        Chunk *chunk = arena->chunks;
        arena->chunks = chunk->next;
        host->release(chunk);
    }
}

char *format_list(Arena *arena, const char *pattern, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    size_t capacity = (size_t)vsnprintf(NULL, 0, pattern, copy) + 1;
    va_end(copy);
    char *text = arena_take(arena, capacity);
    vsnprintf(text, capacity, pattern, arguments);
    return text;
}

char *format(Arena *arena, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    char *text = format_list(arena, pattern, arguments);
    va_end(arguments);
    return text;
}

Digest digest(Digest seed, const void *bytes, size_t count) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(bytes, count, seed.low);
    return (Digest){hash.low64, hash.high64 ^ seed.high};
}

typedef struct Tasks {
    size_t count;
    rush_status (*task)(void *, size_t);
    void *user;
    atomic_size_t next;
    atomic_bool failed;
    rush_status failure;
} Tasks;

static void *work(void *argument) {
    Tasks *tasks = argument;
    for (size_t i = tasks->next++; i < tasks->count && !tasks->failed; i = tasks->next++) {
        rush_status status = tasks->task(tasks->user, i);
        if (status && !atomic_exchange(&tasks->failed, true))
            tasks->failure = status;
        else if (status)
            host->dismiss(status);
    }
    return NULL;
}

rush_status run_tasks(size_t count, rush_status (*task)(void *, size_t), void *user) {
    Tasks tasks = {.count = count, .task = task, .user = user};
    cpu_set_t cpus;
    int64_t available = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    int64_t helpers = smaller(smaller(available, MAX_THREADS), (int64_t)count) - 1;
    pthread_t threads[MAX_THREADS];
    int started = 0;
    while (started < helpers && pthread_create(&threads[started], NULL, work, &tasks) == 0)
        started++;
    work(&tasks);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return tasks.failure;
}

int64_t dtype_bytes(rush_dtype dtype) {
    static const int8_t bytes[] = {
        [RUSH_F32] = 4,  [RUSH_F64] = 8, [RUSH_F16] = 2, [RUSH_BF16] = 2,
        [RUSH_BOOL] = 1, [RUSH_I8] = 1,  [RUSH_U8] = 1,  [RUSH_I16] = 2,
        [RUSH_U16] = 2,  [RUSH_I32] = 4, [RUSH_I64] = 8,
    };
    return bytes[dtype];
}

int64_t shape_elements(int rank, const int64_t *shape) {
    int64_t count = 1;
    for (int i = 0; i < rank; i++)
        count *= shape[i];
    return count;
}

bool same_shape(const rush_value *a, const rush_value *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

rush_view view_with_innermost(const rush_value *value, int axis, int64_t length) {
    rush_view view = {0};
    view.strides[axis] = 1;
    for (int i = value->rank - 1; i >= 0; i--) {
        if (i == axis)
            continue;
        view.strides[i] = length;
        length *= value->shape[i];
    }
    return view;
}

rush_view view_row_major(const rush_value *value) {
    int last = value->rank - 1;
    return last < 0 ? (rush_view){0} : view_with_innermost(value, last, value->shape[last]);
}

bool same_strides(const rush_value *value, const rush_view *a, const rush_view *b) {
    for (int i = 0; i < value->rank; i++)
        if (value->shape[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}
