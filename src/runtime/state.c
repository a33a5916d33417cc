#include "ops/element.h"
#include "runtime/context.h"

Tensor state_tensor(const Context *context, size_t index) {
    Tensor tensor = state_initial(&context->program->module.states[index]);
    tensor.data = context->states[index].data;
    tensor.device = context->states[index].device;
    return tensor;
}

Status state_move(Context *context, Tensor *tensor, rush_device device) {
    size_t count = context->program->module.state_count;
    for (size_t i = 0; tensor->device != device && i < count; i++) {
        if (context->states[i].data != tensor->data)
            continue;
        Memory moved = {0};
        Status status = tensor_move(context, tensor, &moved, device);
        memory_free(context, status ? &moved : &context->states[i]);
        if (status)
            return status;
        context->states[i] = moved;
    }
    return NULL;
}

Status state_check_usable(const Context *context) {
    if (context->state_lost)
        return fail(RUSH_INVALID_ARGUMENT, "an earlier call failed after it had begun to change "
                                           "the state, which must be reset");
    return NULL;
}

static Status find_state(const Context *context, const char *name, size_t *index) {
    const Module *module = &context->program->module;
    for (*index = 0; *index < module->state_count; ++*index)
        if (strcmp(module->states[*index].info.name, name) == 0)
            return NULL;
    Status status = fail(RUSH_INVALID_ARGUMENT, "the model has no state `%s`; it has%s", name,
                         module->state_count ? "" : " none");
    for (size_t i = 0; i < module->state_count; i++)
        status = status_append(status, "%s `%s`", i ? "," : "", module->states[i].info.name);
    return status;
}

/* Between quantized state and the floats that the caller sees. The result is in `memory`. */
static Status recode(Context *context, const State *state, Tensor *tensor, Memory *memory) {
    Memory fetched = {0};
    Tensor from = *tensor;
    tensor->dtype = from.dtype == RUSH_F32 ? state->storage : RUSH_F32;
    Status status = tensor_move(context, &from, &fetched, RUSH_HOST);
    if (!status)
        status = memory_reserve(context, memory, RUSH_HOST, BYTES(tensor));
    tensor->data = memory->data;
    tensor->device = RUSH_HOST;
    if (!status && from.dtype == RUSH_F32)
        status = status_prefix(quantize_elements(tensor, &from, state->quant), "the state `%s`",
                               state->info.name);
    else if (!status)
        dequantize_elements(tensor, &from, state->quant);
    memory_free(context, &fetched);
    return status;
}

static Status give_state(Context *context, size_t index, Memory *reals, Tensor *value) {
    const State *state = &context->program->module.states[index];
    Tensor tensor = state_tensor(context, index);
    if (state->quant)
        TRY(recode(context, state, &tensor, reals));
    TRY(tensor_check_room(&tensor, state->info.name, value));
    if (value->data)
        return device_copy(context, value->data, value->device, &tensor);
    TRY(tensor_move(context, &tensor, &context->state_copies[index], value->device));
    value->data = tensor.data;
    return NULL;
}

rush_status rush_state_read(rush_context *context, const char *name, rush_tensor *value) {
    size_t index;
    TRY(find_state(context, name, &index));
    TRY(tensor_check_size(value));
    TRY(state_check_usable(context));
    Memory reals = {0};
    Status status = give_state(context, index, &reals, value);
    memory_free(context, &reals);
    return status;
}

rush_status rush_state_write(rush_context *context, const char *name, const rush_tensor *value) {
    size_t index;
    Tensor source;
    TRY(find_state(context, name, &index));
    const State *state = &context->program->module.states[index];
    TRY(tensor_accept(value, &state->info, "state", &source));
    Memory integers = {0}, *stored = &context->states[index];
    Status status = state->quant ? recode(context, state, &source, &integers) : NULL;
    if (!status)
        status = device_copy(context, stored->data, stored->device, &source);
    memory_free(context, &integers);
    return status;
}

static Status fill_states(Context *context) {
    const Module *module = &context->program->module;
    TRY(image_check_most(context->program->image, context->pool));
    for (size_t i = 0; i < module->state_count; i++) {
        Tensor initial = state_initial(&module->states[i]);
        TRY(tensor_move(context, &initial, &context->states[i], context->states[i].device));
    }
    return NULL;
}

/* Every context begins with this, so here is where the first has the weights checked. */
rush_status rush_state_reset(rush_context *context) {
    Image *image = context->program->image;
    Visit visit = {0};
    TRY(image_enter(image, context->pool, &visit));
    Status status = image_leave(image, context->pool, visit, false, fill_states(context));
    context->state_lost = status && context->program->module.state_count > 0;
    return status;
}
