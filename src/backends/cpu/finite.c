#include "backends/cpu/finite.h"

#include "backends/cpu/planner.h"
#include "backends/cpu/product.h"

#include <math.h>

static const char all_finite[] = "finite 1";

static bool is_finite(const Value *weight) {
    const float *elements = weight->data;
    size_t bytes = weight->layout ? layout_bytes(weight->layout, weight) : BYTES(weight);
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        if (!isfinite(elements[i]))
            return false;
    return true;
}

static bool weights_are_finite(const Graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if ((node->op != &op_conv && node->op != &op_matmul) || !is_rectified(node->inputs[0]))
            continue;
        const Value *weight = node->inputs[1];
        if (weight->data && weight->dtype == RUSH_F32 && !is_finite(weight))
            return false;
    }
    return true;
}

Status finite_compile(const Graph *graph, const rush_settings *settings, void **cache,
                      size_t *cache_bytes) {
    (void)settings;
    if (!(*cache = memory_allocate(sizeof all_finite)))
        return out_of_memory();
    memcpy(*cache, all_finite, sizeof all_finite);
    *cache_bytes = weights_are_finite(graph) ? sizeof all_finite : 0;
    return NULL;
}

bool finite_load(const Graph *graph, const void *cache, size_t cache_bytes) {
    return (cache_bytes == sizeof all_finite && memcmp(cache, all_finite, cache_bytes) == 0) ||
           weights_are_finite(graph);
}

bool plan_weights_are_finite(const Planner *p) {
    return p->executable->finite_weights;
}
