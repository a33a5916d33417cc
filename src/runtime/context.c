#include "runtime/context.h"

#include "base/options.h"

static Status open_context(Context *context, const rush_context_options *theirs) {
    const rush_program *program = context->program;
    rush_context_options options;
    TRY(OPTIONS_READ(rush_context_options, &options, theirs));
    if (!options.pool)
        TRY(rush_pool_create(options.threads, &context->own_pool));
    context->pool = options.pool ? options.pool : context->own_pool;

    Arena *arena = &context->arena;
    context->sessions = ARENA_NEW(arena, Session, program->registry.backend_count);
    context->frames = ARENA_NEW(arena, Frame, program->schedule_count);
    context->states = ARENA_NEW(arena, Memory, 2 * program->module.state_count);
    if (!context->sessions || !context->frames || !context->states)
        return out_of_memory();
    context->state_copies = context->states + program->module.state_count;
    for (size_t i = 0; i < program->schedule_count; i++)
        TRY(frame_open(arena, program->schedules[i], &context->frames[i]));
    return rush_state_reset(context);
}

rush_status rush_context_create(const rush_program *program, const rush_context_options *options,
                                rush_context **context) {
    if (!(*context = memory_allocate(sizeof **context)))
        return out_of_memory();
    **context = (Context){.program = program};
    Status status = open_context(*context, options);
    if (status) {
        rush_context_destroy(*context);
        *context = NULL;
    }
    return status;
}

rush_status rush_context_clone(rush_context *source, const rush_context_options *options,
                               rush_context **context) {
    TRY(rush_context_create(source->program, options, context));
    Status status = state_copy_all(*context, source);
    if (status) {
        rush_context_destroy(*context);
        *context = NULL;
    }
    return status;
}

void rush_context_destroy(rush_context *context) {
    if (!context)
        return;
    const rush_program *program = context->program;
    for (size_t i = 0; context->frames && i < program->schedule_count; i++)
        if (context->frames[i].schedule)
            frame_close(context, &context->frames[i]);
    for (size_t i = 0; context->states && i < 2 * program->module.state_count; i++)
        memory_free(context, &context->states[i]);
    memory_free(context, &context->scratch);
    for (size_t i = 0; context->sessions && i < program->registry.backend_count; i++)
        if (context->sessions[i].open)
            program->registry.backends[i]->close(context->sessions[i].handle);
    rush_pool_destroy(context->own_pool);
    arena_release(&context->arena);
    memory_release(context);
}

void rush_context_set_stream(rush_context *context, void *stream) {
    context->stream = stream;
}

void rush_context_cancel(rush_context *context) {
    __atomic_store_n(&context->cancelled, 1, __ATOMIC_RELAXED);
}

const rush_program *context_program(const rush_context *context) {
    return context->program;
}

rush_pool *context_pool(const rush_context *context) {
    return context->pool;
}

void context_set_tracer(rush_context *context, const Tracer *tracer) {
    context->tracing = tracer != NULL;
    if (tracer)
        context->tracer = *tracer;
}

Bytes context_scratch(const rush_context *context) {
    return (Bytes){context->scratch.data, context->scratch.capacity};
}
