/* One call of a method: the caller's tensors go in, and the results and the new state come out. */
#include "runtime/context.h"

typedef struct MethodCall {
    Context *context;
    const Method *method;
    Frame *frame;
    const Tensor *inputs;
    Tensor *outputs;
} MethodCall;

static Tensor *graph_input(const MethodCall *call, size_t index) {
    return &call->frame->tensors[call->method->graph->inputs[index]->id];
}

static bool overlaps(const Tensor *tensor, const void *data, size_t bytes) {
    return data && bytes && (uintptr_t)tensor->data < (uintptr_t)data + bytes &&
           (uintptr_t)data < (uintptr_t)tensor->data + BYTES(tensor) && ELEMENTS(tensor);
}

static bool overlaps_input(const MethodCall *call, const void *data, size_t bytes) {
    for (size_t i = 0; data && i < call->method->input_count; i++)
        if (overlaps(graph_input(call, i), data, bytes))
            return true;
    return false;
}

/* The graph reads each input as it was before the call, where PyTorch would see the write. */
static Status check_written_alone(const MethodCall *call, size_t index) {
    const TensorInfo *infos = call->method->inputs;
    const Tensor *written = graph_input(call, index);
    size_t bytes = BYTES(written);
    for (size_t i = 0; i < call->method->input_count; i++)
        if (i != index && overlaps(graph_input(call, i), written->data, bytes))
            return fail(RUSH_INVALID_ARGUMENT,
                        "the model writes to `%s`, which shares memory with `%s`; pass a copy",
                        infos[index].name, infos[i].name);
    return NULL;
}

/* Of two results in one place, one would be lost, and may have spoiled the other. */
static Status check_output_alone(const MethodCall *call, size_t index) {
    const Tensor *output = tensor_at(call->outputs, index);
    size_t bytes = BYTES(output);
    for (size_t i = 0; output->data && i < index; i++)
        if (tensor_at(call->outputs, i)->data &&
            overlaps(tensor_at(call->outputs, i), output->data, bytes))
            return fail(RUSH_INVALID_ARGUMENT, "the buffers of the outputs `%s` and `%s` overlap",
                        call->method->outputs[i].name, call->method->outputs[index].name);
    return NULL;
}

static Status bind_output(const MethodCall *call, size_t index) {
    const Tensor *output = tensor_at(call->outputs, index);
    Outlet *outlet = &call->frame->outlets[index];
    TRY(tensor_check_size(output));
    TRY(status_prefix(device_claim(call->context, output), "output `%s`",
                      call->method->outputs[index].name));
    /* A caller may feed the last run's output back in, or ask for a result on top of an input. */
    if (overlaps_input(call, outlet->own.data, outlet->own.capacity)) {
        Memory lent = outlet->own;
        outlet->own = outlet->spare;
        outlet->spare = lent;
    }
    bool aligned =
        (uintptr_t)output->data % rush_dtype_size(call->method->outputs[index].dtype) == 0;
    bool direct = aligned && !overlaps_input(call, output->data, output->capacity);
    outlet->direct = direct ? output->data : NULL;
    outlet->capacity = output->capacity;
    outlet->device = output->device;
    return NULL;
}

static Status bind(const MethodCall *call) {
    const Method *method = call->method;
    for (size_t i = 0; i < method->input_count; i++) {
        TRY(tensor_accept(tensor_at(call->inputs, i), &method->inputs[i], "input",
                          graph_input(call, i)));
        TRY(status_prefix(device_claim(call->context, graph_input(call, i)), "input `%s`",
                          method->inputs[i].name));
    }
    for (size_t i = 0; i < method->input_count; i++)
        if (method->inputs[i].written)
            TRY(check_written_alone(call, i));
    for (size_t i = 0; i < method->state_count; i++)
        *graph_input(call, method->input_count + i) =
            state_tensor(call->context, method->states[i]);
    for (size_t i = 0; i < method->output_count; i++)
        TRY(bind_output(call, i));
    for (size_t i = 0; i < method->update_count; i++)
        call->frame->outlets[method->output_count + i].replaces =
            graph_input(call, method->updates[i]);
    return NULL;
}

static Status check_results(const MethodCall *call) {
    const Method *method = call->method;
    const Outlet *outlets = call->frame->outlets;
    for (size_t i = 0; i < method->output_count; i++) {
        TRY(tensor_check_room(&outlets[i].tensor, method->outputs[i].name,
                              tensor_at(call->outputs, i)));
        TRY(check_output_alone(call, i));
    }
    for (size_t i = method->output_count; i < method->graph->output_count; i++)
        if (!SAME_SHAPE(&outlets[i].tensor, outlets[i].replaces))
            return fail(RUSH_INVALID_ARGUMENT,
                        "the model would replace a tensor of shape %s with %s",
                        SHAPE_TEXT(outlets[i].replaces), SHAPE_TEXT(&outlets[i].tensor));
    return NULL;
}

/* New state trades places with the old, so it is never copied. */
static Status commit(const MethodCall *call, size_t input, Outlet *outlet) {
    Context *context = call->context;
    const Method *method = call->method;
    if (input < method->input_count) {
        const Tensor *written = tensor_at(call->inputs, input);
        return device_copy(context, written->data, written->device, &outlet->tensor);
    }
    Memory *state = &context->states[method->states[input - method->input_count]];
    if (outlet->tensor.data != outlet->own.data)
        return device_copy(context, state->data, state->device, &outlet->tensor);
    Memory old = *state;
    *state = outlet->own;
    outlet->own = old;
    return NULL;
}

static Status finish(const MethodCall *call) {
    const Method *method = call->method;
    Outlet *outlets = call->frame->outlets;
    TRY(check_results(call));
    call->context->overwrote = true;
    for (size_t i = 0; i < method->update_count; i++)
        TRY(commit(call, method->updates[i], &outlets[method->output_count + i]));
    for (size_t i = 0; i < method->output_count; i++) {
        Tensor *output = tensor_at(call->outputs, i);
        if (output->data)
            TRY(device_copy(call->context, output->data, output->device, &outlets[i].tensor));
        else
            output->data = outlets[i].tensor.data;
    }
    return NULL;
}

static void trim(Context *context) {
    memory_trim(context, &context->scratch);
    for (size_t i = 0; i < context->program->schedule_count; i++)
        frame_trim(context, &context->frames[i]);
}

static Status check_count(const Method *method, const char *role, const TensorInfo *infos,
                          size_t expected, size_t given) {
    if (given == expected)
        return NULL;
    Status status = fail(RUSH_INVALID_ARGUMENT, "`%s` has %zu %s%s", method->name, expected, role,
                         expected == 1 ? "" : "s");
    for (size_t i = 0; i < expected; i++)
        status = status_append(status, "%s%s%s", i ? ", " : " (", infos[i].name,
                               i + 1 == expected ? ")" : "");
    return status_append(status, ", but was given %zu", given);
}

/* A broken guard or shape rule names sizes; the caller needs to see what they were. */
static Status append_dynamic_shapes(Status status, const MethodCall *call) {
    const Method *method = call->method;
    const char *lead = "; the call had";
    for (size_t i = 0; i < method->input_count; i++) {
        if (SHAPE_KNOWN(method->graph->inputs[i]))
            continue;
        status = status_append(status, "%s `%s` of shape %s", lead, method->inputs[i].name,
                               SHAPE_TEXT(graph_input(call, i)));
        lead = ",";
    }
    return status;
}

rush_status rush_run(rush_context *context, const char *name, const rush_tensor *inputs,
                     size_t input_count, rush_tensor *outputs, size_t output_count) {
    const rush_program *program = context->program;
    const Method *method;
    __atomic_store_n(&context->cancelled, 0, __ATOMIC_RELAXED);
    TRY(program_find_call(program, name, inputs, input_count, &method));
    TRY(check_count(method, "input", method->inputs, method->input_count, input_count));
    TRY(check_count(method, "output", method->outputs, method->output_count, output_count));
    TRY(state_check_usable(context));
    const Schedule *schedule = program->method_schedules[method - program->module.methods];
    MethodCall call = {context, method, &context->frames[schedule->index], inputs, outputs};
    TRY(bind(&call));

    Visit visit = {0};
    TRY(image_enter(program->image, context->pool, &visit));
    context->runs++;
    context->overwrote = context->planned = context->has_surplus = false;
    Status status = frame_run(context, call.frame);
    status = image_leave(program->image, context->pool, visit, context->planned, status);
    if (rush_status_code(status) == RUSH_INVALID_ARGUMENT)
        status = append_dynamic_shapes(status, &call);
    if (!status)
        status = finish(&call);
    if (context->has_surplus)
        trim(context);
    context->state_lost = status && context->overwrote && method->state_count > 0;
    if (context->state_lost)
        status = status_append(status, "; the state is partly changed, and must be reset");
    return status;
}
