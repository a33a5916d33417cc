/* What every part of the plug-in needs: the host, arenas, text and facts about types. */
#ifndef RUSH_CUDA_SUPPORT_H
#define RUSH_CUDA_SUPPORT_H

#include "rushlight_backend.h"

#include <setjmp.h>
#include <stdarg.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#define TRY(call)                                                                                  \
    do {                                                                                           \
        rush_status failure_ = (call);                                                             \
        if (failure_)                                                                              \
            return failure_;                                                                       \
    } while (0)

/* The widest access of a thread. Every buffer on the device is aligned to it. */
enum { VECTOR_BYTES = 16 };

/* Set once, when the plug-in is opened. */
extern const rush_host *host;

rush_status out_of_memory(void);

/* The axis in the Fault of a kernel that would round a NaN. */
enum { NAN_AXIS = -1 };

/* An arena owns all that planning builds, so planning has nothing to unwind: when memory runs out,
 * the arena jumps to `escape`. */
typedef struct Arena {
    struct Chunk *chunks;
    jmp_buf *escape;
} Arena;

/* Zeroed. */
void *arena_take(Arena *arena, size_t bytes);
void arena_free(Arena *arena);
#define NEW(arena, Type, count) ((Type *)arena_take(arena, sizeof(Type) * (count)))

char *format(Arena *arena, const char *pattern, ...) PRINTF(2);
char *format_list(Arena *arena, const char *pattern, va_list arguments);

typedef struct Digest {
    uint64_t low, high;
} Digest;

/* Continues `seed` over the bytes. */
Digest digest(Digest seed, const void *bytes, size_t count);

static inline bool same_digest(Digest a, Digest b) {
    return a.low == b.low && a.high == b.high;
}

/* Runs the tasks on every CPU, and gives the first failure. Planning has no pool to borrow. */
rush_status run_tasks(size_t count, rush_status (*task)(void *user, size_t index), void *user);

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}
static inline int64_t round_up(int64_t a, int64_t b) {
    return divide_up(a, b) * b;
}

static inline bool is_op(const rush_node *node, const char *name) {
    return node && strcmp(node->op_name, name) == 0;
}
static inline bool attr_is(const rush_node *node, const char *name, const char *text) {
    return strcmp(rush_attr_text(node, name), text) == 0;
}

static inline bool is_half(rush_dtype dtype) {
    return dtype == RUSH_F16 || dtype == RUSH_BF16;
}
static inline bool is_float(rush_dtype dtype) {
    return dtype == RUSH_F32 || dtype == RUSH_F64 || is_half(dtype);
}
/* The type of the numbers that a value stands for. */
static inline rush_dtype real_dtype(const rush_value *value) {
    return value->quant ? RUSH_F32 : value->dtype;
}

int64_t dtype_bytes(rush_dtype dtype);
int64_t shape_elements(int rank, const int64_t *shape);
static inline int64_t elements(const rush_value *value) {
    return shape_elements(value->rank, value->shape);
}
bool same_shape(const rush_value *a, const rush_value *b);

/* Dense strides with `axis` innermost and `length` long, and the other axes in their order. */
rush_view view_with_innermost(const rush_value *value, int axis, int64_t length);
rush_view view_row_major(const rush_value *value);
/* Whether both put each element of `value` equally far from its first. */
bool same_strides(const rush_value *value, const rush_view *a, const rush_view *b);

#endif
