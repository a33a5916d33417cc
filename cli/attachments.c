#include "attachments.h"

#include "base/os/path.h"
#include "commands.h"
#include "protect.h"

#include <stdio.h>

static Status read_attachment(const char *option, Arena *arena, rush_attachment *attachment) {
    const char *path = strchr(option + 1, '=') + 1;
    *attachment = (rush_attachment){
        sizeof *attachment, .name = arena_format(arena, "%.*s", (int)(path - 1 - option), option)};
    if (!attachment->name || !*path)
        return attachment->name ? NULL : out_of_memory();
    Mapping file;
    TRY(mapping_open(path, &file));
    void *data = arena_data(arena, file.bytes.count + 1);
    if (data && file.bytes.count)
        memcpy(data, file.bytes.data, file.bytes.count);
    attachment->data = data;
    attachment->byte_count = file.bytes.count;
    return mapping_close(&file, path, data ? NULL : out_of_memory());
}

Status read_attachments(Job *job, const rush_attachment *const **attachments) {
    List options = job->options.attachments;
    rush_attachment *items = ARENA_NEW(&job->arena, rush_attachment, options.count);
    const rush_attachment **list =
        ARENA_NEW(&job->arena, const rush_attachment *, options.count + 1);
    if (!items || !(*attachments = list))
        return out_of_memory();
    for (size_t i = 0; i < options.count; i++) {
        TRY(read_attachment(options.items[i], &job->arena, &items[i]));
        list[i] = &items[i];
    }
    return NULL;
}

Status attach_to_compiled(Job *job) {
    const rush_attachment *const *attachments;
    rush_program *result;
    TRY(read_attachments(job, &attachments));
    TRY(rush_program_attach(job->program, attachments, load_options(job), &result));
    rush_program_close(job->program);
    job->program = result;
    return NULL;
}

Status command_attachments(Job *job) {
    const char *name = job->options.operands[1], *output = job->options.output;
    if (output && !name)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "-o needs the NAME of an attachment"));
    TRY(protect_operands(job));
    TRY(open_model(job));
    const rush_attachment *attachment;
    for (size_t i = 0; (attachment = rush_program_attachment(job->program, i)); i++) {
        if (!name)
            printf("%12zu  %s\n", attachment->byte_count, attachment->name);
        if (!name || strcmp(name, attachment->name) != 0)
            continue;
        uint8_t *data = arena_data(&job->arena, attachment->byte_count + 1);
        TRY(data ? rush_program_read_attachment(job->program, i, data) : out_of_memory());
        return file_replace(output ? output : PATH_STANDARD_OUTPUT,
                            (Bytes){data, attachment->byte_count});
    }
    return name ? fail(RUSH_INVALID_ARGUMENT, "the model has no attachment `%s`", name) : NULL;
}
