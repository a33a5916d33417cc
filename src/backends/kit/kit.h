/* What a plug-in needs beside the backend interface. docs/backends.md is the guide. */
#pragma once

#include "base/counts.h"
#include "base/memory.h"
#include "base/text.h"
#include "ir/blocks.h"
#include "ir/type.h"
#include "ir/window.h"

/* ---- The host ---- */

extern const rush_host *host;

/* Defines rush_plugin_open for one backend. It turns away a host that is older than the kit. */
#define KIT_PLUGIN(backend)                                                                        \
    const rush_plugin *rush_plugin_open(const rush_host *given) {                                  \
        static const rush_backend *const backends[] = {&(backend), NULL};                          \
        static const rush_plugin plugin = {sizeof plugin, RUSH_BACKEND_ABI, backends, NULL};       \
        __atomic_store_n(&host, given, __ATOMIC_RELAXED);                                          \
        return given->size >= sizeof *given ? &plugin : NULL;                                      \
    }

/* ---- Settings ---- */

/* The last value that was given for a key, or NULL. */
const char *backend_option(const rush_settings *settings, const char *key);
/* Finds `name` among a backend's choices, which end with NULL. No name is the first. */
Status choose_name(const char *backend, const char *kind, const char *name,
                   const char *const *names, size_t *index);

/* ---- Nodes ---- */

static inline bool is_op(const rush_node *node, const char *name) {
    return node && strcmp(node->op_name, name) == 0;
}
static inline bool attr_is(const rush_node *node, const char *name, const char *text) {
    return strcmp(rush_attr_text(node, name), text) == 0;
}
static inline bool has_kind(const rush_node *node, const char *kind) {
    return attr_is(node, "kind", kind);
}
/* False if an attribute holds a size that only a plan will know. */
bool attrs_known(const rush_node *node);

/* ---- Sizes ---- */

typedef struct Shape {
    int rank;
    int64_t sizes[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* Of the axes from `first` up to `end`. */
static inline int64_t shape_product(Shape shape, int first, int end) {
    return shape_elements(shape.sizes + first, end - first);
}
static inline int64_t shape_volume(Shape shape) {
    return shape_product(shape, 0, shape.rank);
}

/* Dense strides with `axis` innermost and `length` long, and the other axes in their order. */
View view_with_innermost(const rush_value *value, int axis, int64_t length);
/* Whether both put each element of `value` equally far from its first. */
bool same_strides(const rush_value *value, const View *a, const View *b);

/* ---- Elements ---- */

/* Signed, for arithmetic on offsets. */
static inline int64_t dtype_bytes(Dtype dtype) {
    return (int64_t)rush_dtype_size(dtype);
}

/* These read a constant that is stored row-major. */

/* Which of its scales and zero points an element has. */
size_t block_at(const rush_value *constant, int64_t index);
/* The number that an element stands for. The second is for a caller who knows its block. */
double real_at(const rush_value *constant, int64_t index);
double real_in_block(const rush_value *constant, int64_t index, size_t block);
int64_t integer_at(const void *data, Dtype dtype, int64_t index);
/* True of int8 weights with zero points of 0, and one scale in all or for each index of `axis`. */
bool is_symmetric_int8(const rush_value *weight, int axis);
