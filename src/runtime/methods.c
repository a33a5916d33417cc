/* A program's methods as callers see them: one for each name, whatever sizes it has. */
#include "base/counts.h"
#include "runtime/context.h"

static const TensorInfo *const *list_infos(Arena *arena, const TensorInfo *infos, size_t count) {
    const TensorInfo **list = ARENA_NEW(arena, const TensorInfo *, count);
    for (size_t i = 0; list && i < count; i++)
        list[i] = &infos[i];
    return list;
}

static Status describe(Arena *arena, const Method *method, rush_method_info *info) {
    *info = (rush_method_info){
        .size = sizeof *info,
        .name = method->name,
        .input_count = method->input_count,
        .output_count = method->output_count,
        .inputs = list_infos(arena, method->inputs, method->input_count),
        .outputs = list_infos(arena, method->outputs, method->output_count),
        .structure = method->structure,
    };
    return info->inputs && info->outputs ? NULL : out_of_memory();
}

static void widen_ranges(TensorInfo *spans, const TensorInfo *infos, size_t count) {
    for (size_t i = 0; i < count; i++) {
        spans[i].written |= infos[i].written;
        for (int axis = 0; axis < infos[i].rank; axis++) {
            spans[i].min_shape[axis] = min_int(spans[i].min_shape[axis], infos[i].min_shape[axis]);
            spans[i].max_shape[axis] = max_int(spans[i].max_shape[axis], infos[i].max_shape[axis]);
        }
    }
}

static Status describe_sizes(Arena *arena, const Method *first, size_t count,
                             rush_method_info *info) {
    Method span = *first;
    span.inputs = arena_copy(arena, first->inputs, first->input_count * sizeof(TensorInfo));
    span.outputs = arena_copy(arena, first->outputs, first->output_count * sizeof(TensorInfo));
    rush_method_info *sizes = ARENA_NEW(arena, rush_method_info, count);
    const rush_method_info **list = ARENA_NEW(arena, const rush_method_info *, count);
    if (!span.inputs || !span.outputs || !sizes || !list)
        return out_of_memory();
    for (size_t i = 0; i < count; i++) {
        widen_ranges(span.inputs, first[i].inputs, span.input_count);
        widen_ranges(span.outputs, first[i].outputs, span.output_count);
        TRY(describe(arena, &first[i], &sizes[i]));
        list[i] = &sizes[i];
    }
    TRY(describe(arena, &span, info));
    info->size_count = count;
    info->sizes = list;
    return NULL;
}

Status methods_describe(rush_program *program) {
    Module *module = &program->module;
    Arena *arena = &module->arena;
    if (!(program->method_infos = ARENA_NEW(arena, rush_method_info, module->method_count)))
        return out_of_memory();
    for (size_t i = 0, count; i < module->method_count; i += count) {
        const Method *first = &module->methods[i];
        rush_method_info *info = &program->method_infos[program->method_info_count++];
        count = method_size_count(module, first);
        TRY(count > 1 ? describe_sizes(arena, first, count, info) : describe(arena, first, info));
    }
    return NULL;
}

const rush_method_info *rush_program_method(const rush_program *program, size_t index) {
    return index < program->method_info_count ? &program->method_infos[index] : NULL;
}

Status rush_program_find_method(const rush_program *program, const char *name,
                                const rush_method_info **info) {
    const Method *method;
    TRY(module_find_method(&program->module, name, &method));
    for (*info = program->method_infos; (*info)->name != method->name;)
        ++*info;
    return NULL;
}

static bool takes_shapes(const Method *method, const Tensor *inputs) {
    for (size_t i = 0; i < method->input_count; i++)
        if (!tensor_fits(tensor_at(inputs, i), &method->inputs[i]))
            return false;
    return true;
}

Status program_find_call(const rush_program *program, const char *name, const Tensor *inputs,
                         size_t input_count, const Method **method) {
    TRY(module_find_method(&program->module, name, method));
    const Method *first = *method, *end = first + method_size_count(&program->module, first);
    if (end == first + 1 || input_count != first->input_count)
        return NULL;
    for (size_t i = 0; i < input_count; i++)
        TRY(tensor_check_size(tensor_at(inputs, i)));
    for (; *method < end; ++*method)
        if (takes_shapes(*method, inputs))
            return NULL;
    Status status =
        fail(RUSH_INVALID_ARGUMENT, "`%s` was not compiled for the shapes", first->name);
    for (size_t i = 0; i < input_count; i++) {
        const Tensor *given = tensor_at(inputs, i);
        bool readable = given->rank >= 0 && given->rank <= MAX_RANK;
        status =
            status_append(status, "%s %s", i ? " and" : "", readable ? SHAPE_TEXT(given) : "?");
    }
    status = status_append(status, "; --shape gave it:");
    for (; first < end; first++)
        status = append_sizes(status_append(status, "\n  "), first);
    return status;
}
