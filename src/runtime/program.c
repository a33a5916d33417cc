#include "runtime/program.h"

const char *rush_version(void) {
    return RUSH_VERSION;
}

static Status load(rush_program *program, const rush_load_options *options, bool checked) {
    Module *module = &program->module;
    Arena *arena = &module->arena;
    Checksums checksums;
    TRY(format_read(program->image->bytes, module, &checksums));
    if (checked)
        TRY(image_distrust(program->image, &checksums, arena));
    for (size_t i = 0; program->transparent && i < module->partition_count; i++)
        if (strcmp(module->partitions[i].backend, "cpu") != 0)
            module->partitions[i].backend = "reference";
    TRY(registry_open(&program->registry, arena, options));
    program->method_schedules = ARENA_NEW(arena, const Schedule *, module->method_count);
    program->units = ARENA_NEW(arena, Unit, module->partition_count);
    if (!program->method_schedules || !program->units)
        return out_of_memory();
    for (size_t i = 0; i < module->method_count; i++) {
        const Method *method = &module->methods[i];
        TRY(schedule_graph(program, method->graph, method, false, &program->method_schedules[i]));
    }
    TRY(methods_describe(program));
    TRY(attachments_describe(program));
    return checked ? lookups_find(program) : NULL;
}

/* Takes over the bytes, if they are the mapping's, even if it fails. */
static Status create(Bytes bytes, Mapping mapping, rush_program **program) {
    if (!(*program = memory_allocate(sizeof **program)))
        return mapping_close(&mapping, "the model", out_of_memory());
    **program = (rush_program){.image = &(*program)->own_image,
                               .own_image = {bytes, mapping, .name = "the model"}};
    return NULL;
}

static Status close_if_failed(Status status, rush_program **program) {
    if (status) {
        rush_program_close(*program);
        *program = NULL;
    }
    return status;
}

static Status open_bytes(Bytes bytes, Ownership ownership, bool checked,
                         const rush_load_options *options, rush_program **program) {
    TRY(create(bytes, (Mapping){.bytes = ownership == IMAGE_ALLOCATED ? bytes : (Bytes){0}},
               program));
    return close_if_failed(load(*program, options, checked), program);
}

Status program_open(Bytes image, Ownership ownership, const rush_load_options *options,
                    rush_program **program) {
    return open_bytes(image, ownership, false, options, program);
}

typedef struct Reopening {
    rush_program *copy;
    rush_load_options options;
} Reopening;

static Status reopen(void *user) {
    Reopening *reopening = user;
    return load(reopening->copy, &reopening->options, false);
}

Status program_open_transparent(const rush_program *program, Transparency transparent,
                                rush_program **copy) {
    TRY(create((Bytes){0}, (Mapping){0}, copy));
    (*copy)->image = program->image;
    (*copy)->transparent = transparent;
    Reopening reopening = {*copy,
                           {sizeof(rush_load_options), .custom_ops = program_custom_ops(program)}};
    return close_if_failed(program_visit(program, reopen, &reopening), copy);
}

static Status open_mapping(Mapping mapping, const char *path, const rush_load_options *options,
                           rush_program **program) {
    TRY(create(mapping.bytes, mapping, program));
    Image *image = (*program)->image;
    image->name = arena_format(&(*program)->module.arena, "%s", path);
    Status status = image->name ? load(*program, options, true) : out_of_memory();
    if (!image->fault) /* whose message has the name */
        status = status_prefix(status, "%s", path);
    return close_if_failed(mapping_rest(&image->mapping, path, status), program);
}

rush_status rush_program_open(const char *path, const rush_load_options *options,
                              rush_program **program) {
    *program = NULL;
    Mapping mapping;
    TRY(mapping_open(path, &mapping));
    return open_mapping(mapping, path, options, program);
}

rush_status rush_program_open_descriptor(int descriptor, uint64_t offset, uint64_t length,
                                         const rush_load_options *options, rush_program **program) {
    static const char name[] = "the descriptor's file";
    *program = NULL;
    Mapping mapping;
    TRY(mapping_open_part((FilePart){descriptor, offset, length}, name, &mapping));
    return open_mapping(mapping, name, options, program);
}

rush_status rush_program_open_memory(const void *bytes, size_t byte_count,
                                     const rush_load_options *options, rush_program **program) {
    *program = NULL;
    if ((uintptr_t)bytes % MEMORY_ALIGNMENT == 0)
        return open_bytes((Bytes){bytes, byte_count}, IMAGE_BORROWED, true, options, program);
    void *copy = memory_allocate(byte_count);
    if (!copy)
        return out_of_memory();
    memcpy(copy, bytes, byte_count);
    return open_bytes((Bytes){copy, byte_count}, IMAGE_ALLOCATED, true, options, program);
}

void rush_program_close(rush_program *program) {
    if (!program)
        return;
    for (size_t i = 0; program->units && i < program->module.partition_count; i++)
        if (program->units[i].loaded)
            program->units[i].backend->unload(program->units[i].executable);
    image_close(&program->own_image);
    arena_release(&program->module.arena);
    memory_release(program);
}

const rush_tensor_info *rush_program_state(const rush_program *program, size_t index) {
    return index < program->module.state_count ? &program->module.states[index].info : NULL;
}

const Module *program_module(const rush_program *program) {
    return &program->module;
}

const rush_custom_op *const *program_custom_ops(const rush_program *program) {
    return program->registry.custom_ops;
}

const rush_backend *program_backend(const rush_program *program, const char *name) {
    const Unit *unit = program->units;
    while (strcmp(unit->backend->name, name) != 0)
        unit++;
    return unit->backend;
}

const rush_figure *program_figures(const rush_program *program, const Partition *partition) {
    const Unit *unit = &program->units[partition - program->module.partitions];
    return unit->backend->describe ? unit->backend->describe(unit->executable) : NULL;
}

const char *rush_program_notice(const rush_program *program, size_t index) {
    for (size_t b = 0; b < program->registry.backend_count; b++) {
        const rush_backend *backend = program->registry.backends[b];
        bool used = false;
        for (size_t i = 0; backend->notice && i < program->module.partition_count; i++)
            used = used || program->units[i].backend == backend;
        if (used && index-- == 0)
            return backend->notice;
    }
    return NULL;
}
