#include "compiler/attach.h"

#include "base/options.h"
#include "format/format.h"
#include "runtime/program.h"

enum { LONGEST_NAME = 255 };

/* So that a name is safe to print, and to give to a file. */
static Status check_name(const char *name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    if (name && *name && *name != '.' && !name[strspn(name, allowed)] &&
        strlen(name) <= LONGEST_NAME)
        return NULL;
    return fail(RUSH_INVALID_ARGUMENT,
                "`%s` cannot name an attachment: use up to %d letters, digits, `_`, `-` and `.`, "
                "with no dot at the start",
                name ? name : "", LONGEST_NAME);
}

Status module_attach(Module *module, const rush_attachment *const *attachments) {
    for (; attachments && *attachments; attachments++) {
        rush_attachment given;
        TRY(OPTIONS_READ(rush_attachment, &given, *attachments));
        TRY(check_name(given.name));
        size_t kept = 0;
        for (size_t i = 0; i < module->attachment_count; i++)
            if (strcmp(module->attachments[i].name, given.name) != 0)
                module->attachments[kept++] = module->attachments[i];
        module->attachment_count = kept;
        if (given.data && !ARENA_PUSH(&module->arena, module->attachments, module->attachment_count,
                                      (Attachment){given.name, {given.data, given.byte_count}}))
            return out_of_memory();
    }
    return NULL;
}

typedef struct Attaching {
    const rush_program *program;
    const rush_attachment *const *attachments;
    Module changed;
    Bytes image;
} Attaching;

static Status rewrite_image(void *user) {
    Attaching *a = user;
    const Module *old = &a->program->module;
    for (size_t i = 0; i < old->attachment_count; i++)
        if (!ARENA_PUSH(&a->changed.arena, a->changed.attachments, a->changed.attachment_count,
                        old->attachments[i]))
            return out_of_memory();
    TRY(module_attach(&a->changed, a->attachments));
    return format_reattach(a->program->image->bytes, old, &a->changed, &a->image);
}

rush_status rush_program_attach(const rush_program *program,
                                const rush_attachment *const *attachments,
                                const rush_load_options *options, rush_program **result) {
    *result = NULL;
    Attaching a = {.program = program, .attachments = attachments};
    Status status = program_visit(program, rewrite_image, &a);
    arena_release(&a.changed.arena);
    if (status)
        memory_release((void *)a.image.data);
    return status ? status : program_open(a.image, IMAGE_ALLOCATED, options, result);
}
