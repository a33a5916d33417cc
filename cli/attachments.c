#include "attachments.h"

#include "base/os/mapping.h"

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

Status read_attachments(List options, Arena *arena, const rush_attachment *const **attachments) {
    rush_attachment *items = ARENA_NEW(arena, rush_attachment, options.count);
    const rush_attachment **list = ARENA_NEW(arena, const rush_attachment *, options.count + 1);
    if (!items || !(*attachments = list))
        return out_of_memory();
    for (size_t i = 0; i < options.count; i++) {
        TRY(read_attachment(options.items[i], arena, &items[i]));
        list[i] = &items[i];
    }
    return NULL;
}
