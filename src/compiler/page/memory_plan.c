#include "compiler/page/memory_plan.h"

#include "runtime/runtime.h"

typedef struct ArenaUse {
    const rush_context *context;
    json_t *tensors;
    size_t steps; /* the kernels that have run, which need not be in the order of their nodes */
    size_t arena_bytes;
    Status status; /* of an observer's call, which cannot return it */
    Arena arena;
    json_t **rows; /* by id, for the stored values of the partition that is running */
    size_t *ran;   /* for each of its nodes, the step that computed it */
} ArenaUse;

static void on_step(void *user, const char *kernel, const Node *const *nodes, size_t count,
                    double seconds) {
    (void)kernel, (void)seconds;
    ArenaUse *s = user;
    for (size_t i = 0; i < count; i++)
        s->ran[nodes[i]->index] = s->steps;
    s->steps += count > 0;
}

static void on_value(void *user, const Value *value, Dtype dtype, const void *data,
                     const View *view) {
    ArenaUse *s = user;
    Bytes scratch = context_scratch(s->context);
    size_t width = rush_dtype_size(dtype);
    uintptr_t offset = (uintptr_t)data + (size_t)view->offset * width - (uintptr_t)scratch.data;
    if (s->status || !value->producer || value->producer->op->view || s->rows[value->id] ||
        offset >= scratch.count)
        return;
    json_t *row = with_origin(json_pack("{sI sI sI ss}", "offset", (json_int_t)offset, "bytes",
                                        (json_int_t)(ELEMENTS(value) * width), "first",
                                        (json_int_t)(s->steps ? s->steps - 1 : 0), "shape",
                                        SHAPE_TEXT(value)),
                              value->producer->origin);
    if (!(s->status = report_append(s->tensors, row)))
        s->rows[value->id] = row;
}

static Status on_enter(void *user, const char *backend, const Graph *graph,
                       const Tensor *const *inputs) {
    (void)backend, (void)inputs;
    ArenaUse *s = user;
    arena_release(&s->arena);
    s->rows = ARENA_NEW(&s->arena, json_t *, graph->value_count);
    s->ran = ARENA_NEW(&s->arena, size_t, graph->node_count);
    return s->rows && s->ran ? NULL : out_of_memory();
}

/* A value that is not stored is a view or is fused, so its operands live as long as it would. */
static Status on_leave(void *user, const Graph *graph, const Tensor *const *outputs,
                       double seconds) {
    (void)seconds;
    ArenaUse *s = user;
    size_t *lasts = ARENA_NEW(&s->arena, size_t, graph->value_count);
    if (!lasts)
        return out_of_memory();
    /* An output that was copied elsewhere is not needed where it was made. */
    for (size_t i = 0; i < graph->output_count; i++) {
        const json_t *offset = json_object_get(s->rows[graph->outputs[i]->id], "offset");
        if (offset &&
            context_scratch(s->context).data + json_integer_value(offset) == outputs[i]->data)
            lasts[graph->outputs[i]->id] = s->steps ? s->steps - 1 : 0;
    }
    for (size_t i = graph->node_count; i-- > 0;) {
        const Node *node = graph->nodes[i];
        size_t last = s->ran[i];
        for (size_t k = 0; k < node->output_count; k++) {
            size_t id = node->outputs[k]->id, end = lasts[id] > s->ran[i] ? lasts[id] : s->ran[i];
            if (s->rows[id])
                TRY(report_set(s->rows[id], "last", json_integer((json_int_t)end)));
            else if (end > last)
                last = end;
        }
        for (size_t k = 0; k < node->input_count; k++)
            if (node->inputs[k] && lasts[node->inputs[k]->id] < last)
                lasts[node->inputs[k]->id] = last;
    }
    s->arena_bytes = context_scratch(s->context).count;
    return NULL;
}

Status find_memory_plan(const Trial *trial, json_t *findings) {
    json_t *memory = json_pack("{s[]}", "tensors");
    TRY(report_set(findings, "memory", memory));
    ArenaUse s = {.context = trial->context, .tensors = json_object_get(memory, "tensors")};
    context_set_tracer(
        trial->context,
        &(Tracer){{.user = &s, .step = on_step, .value = on_value}, on_enter, on_leave});
    Status status = trial_run(trial);
    context_set_tracer(trial->context, NULL);
    arena_release(&s.arena);
    TRY(status_first(status, s.status));
    TRY(report_set(memory, "steps", json_integer((json_int_t)s.steps)));
    return report_set(memory, "arena_bytes", json_integer((json_int_t)s.arena_bytes));
}
