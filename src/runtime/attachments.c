#include "runtime/program.h"

Status attachments_describe(rush_program *program) {
    Module *module = &program->module;
    program->attachments = ARENA_NEW(&module->arena, rush_attachment, module->attachment_count);
    for (size_t i = 0; program->attachments && i < module->attachment_count; i++)
        program->attachments[i] =
            (rush_attachment){sizeof(rush_attachment), module->attachments[i].name,
                              module->attachments[i].bytes.count, NULL};
    return program->attachments ? NULL : out_of_memory();
}

const rush_attachment *rush_program_attachment(const rush_program *program, size_t index) {
    return index < program->module.attachment_count ? &program->attachments[index] : NULL;
}

rush_status rush_program_read_attachment(const rush_program *program, size_t index, void *buffer) {
    if (index >= program->module.attachment_count)
        return fail(RUSH_INVALID_ARGUMENT, "there is no attachment of index %zu", index);
    Bytes bytes = program->module.attachments[index].bytes;
    Visit visit = {0};
    TRY(image_enter(program->image, NULL, &visit));
    Status status = image_check_range(program->image, bytes);
    if (!status && bytes.count)
        memcpy(buffer, bytes.data, bytes.count);
    return image_leave(program->image, NULL, visit, false, status);
}
