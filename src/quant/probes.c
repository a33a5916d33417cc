#include "quant/probes.h"

#include "ops/build.h"

#include <stdlib.h>

#define PROBE "probe" /* the origin's operator; its node is the id of the value */

/* A probe is a view that names its value. An output that takes none of its elements keeps it alive,
 * and the value out of any fused kernel, at no cost. */
static void add_probe(Builder *b, const void *const *watchers, Value *value) {
    if (!watchers[value->id])
        return;
    Origin *origin = ARENA_NEW(b->arena, Origin, 1);
    const char *id = arena_format(b->arena, "%zu", value->id);
    if (!origin || !id) {
        builder_fail(b, out_of_memory());
        return;
    }
    *origin = (Origin){id, PROBE, "", ""};
    value = build_convert(b, value, RUSH_F32);
    b->origin = origin;
    Attrs whole = ATTRS(A_INT("end", INT64_MAX), A_INT("step", 1));
    Value *probe = value->rank ? build(b, &op_slice, IN(value), whole)
                               : build(b, &op_reshape, IN(value), ATTRS(A_INT("shape", 1)));
    b->origin = NULL;
    build_output(b, build(b, &op_slice, IN(probe), ATTRS(A_INT("step", 1))));
}

/* The probes' outputs go between the method's own and the final values. */
Status add_probes(Arena *arena, Method *method, const void *const *watchers) {
    Graph *graph = method->graph, before = *graph;
    Builder b = {.arena = arena, .graph = graph};
    graph->nodes = NULL;
    graph->outputs = NULL;
    graph->node_count = graph->output_count = 0;
    for (size_t i = 0; i < method->output_count; i++)
        build_output(&b, before.outputs[i]);
    for (size_t i = 0; i < graph->input_count; i++)
        add_probe(&b, watchers, graph->inputs[i]);
    for (size_t i = 0; !b.status && i < before.node_count; i++) {
        b.status = graph_add_node(arena, graph, before.nodes[i]);
        for (size_t k = 0; k < before.nodes[i]->output_count; k++)
            add_probe(&b, watchers, before.nodes[i]->outputs[k]);
    }
    size_t count = graph->output_count;
    for (size_t i = method->output_count; i < before.output_count; i++)
        build_output(&b, before.outputs[i]);
    TRY(b.status);
    TensorInfo *infos = ARENA_NEW(arena, TensorInfo, count);
    if (!infos)
        return out_of_memory();
    for (size_t i = 0; i < count; i++)
        infos[i] = (TensorInfo){sizeof *infos, "", graph->outputs[i]->dtype,
                                .rank = graph->outputs[i]->rank};
    method->outputs = infos;
    method->output_count = count;
    graph_refresh(graph);
    return NULL;
}

bool is_probe(const Value *value, size_t *id) {
    const Origin *origin = value->producer ? value->producer->origin : NULL;
    if (!origin || strcmp(origin->op, PROBE) != 0 || !ELEMENTS(value))
        return false;
    *id = strtoul(origin->node, NULL, 10);
    return true;
}

const float *probe_rows(ProbeRows *rows, const Value *value, Dtype dtype, const void *data,
                        const View *view, int channels) {
    if (BYTES(value) > rows->capacity) {
        memory_release(rows->data);
        rows->data = memory_allocate(rows->capacity = BYTES(value));
    }
    if ((rows->out_of_memory |= !rows->data))
        return NULL;
    View from = view ? *view : view_row_major(value->shape, value->rank), moved = from;
    int64_t shape[MAX_RANK];
    for (int axis = 0, last = value->rank - 1; axis <= last; axis++) {
        int source = axis == last ? channels : axis + (axis >= channels);
        shape[axis] = value->shape[source];
        moved.strides[axis] = from.strides[source];
    }
    View to = view_row_major(shape, value->rank);
    view_copy(rows->data, &to, data, &moved, shape, value->rank, rush_dtype_size(dtype));
    return rows->data;
}
