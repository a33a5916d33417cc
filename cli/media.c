#include "media.h"

#include "arrays/slots.h"
#include "base/os/path.h"
#include "ir/type.h"

#include <ctype.h>

Status prepare_medium(rush_task *task, const char *path, const rush_tensor_info *input,
                      Arena *arena, rush_tensor *tensor) {
    TRY(rush_task_describe(task)->hears
            ? rush_prepare_sound(task, &(rush_sound){sizeof(rush_sound), .path = path}, tensor)
            : rush_prepare_picture(task, path, input, tensor));
    return (tensor->data = arena_copy(arena, tensor->data, BYTES(tensor))) ? NULL : out_of_memory();
}

bool is_medium(const char *name) {
    static const char *const suffixes[] = {"jpg",  "jpeg", "png", "wav",
                                           "flac", "mp3",  "ogg", "opus"};
    const char *dot = strrchr(name, '.');
    char suffix[6] = "";
    for (size_t i = 0; dot && dot[i + 1] && i + 1 < sizeof suffix; i++)
        suffix[i] = (char)tolower((unsigned char)dot[i + 1]);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (strcmp(suffix, suffixes[i]) == 0)
            return true;
    return false;
}

Status list_media(const char *path, Arena *arena, Listing *media) {
    Listing all = *media = (Listing){0};
    TRY(path && path_is_folder(path) ? folder_list(path, arena, &all) : NULL);
    for (size_t i = 0; i < all.count; i++)
        if (wildcards_match("*.npz", all.names[i]))
            return NULL;
    for (size_t i = 0; i < all.count; i++) {
        const char *file = arena_format(arena, "%s/%s", path, all.names[i]);
        if (!file || (is_medium(file) && !ARENA_PUSH(arena, media->names, media->count, file)))
            return out_of_memory();
    }
    return NULL;
}

static Status save_sample(const char *folder, rush_task *task, const rush_tensor_info *input,
                          const char *path, Arena *arena) {
    Array array = {.name = input->name};
    const char *saved = arena_format(arena, "%s%s.npz", folder, strrchr(path, '/'));
    TRY(saved ? prepare_medium(task, path, input, arena, &array.tensor) : out_of_memory());
    return npz_write(saved, (Arrays){&array, 1});
}

static Status save_samples(const char *folder, const rush_program *program, rush_task *task,
                           Listing media) {
    const rush_method_info *method;
    TRY(rush_program_find_method(program, rush_task_describe(task)->method, &method));
    if (method->input_count != 1)
        return fail(RUSH_INVALID_ARGUMENT,
                    "`%s` has %zu inputs, so it cannot be calibrated on pictures or sounds alone",
                    method->name, method->input_count);
    for (size_t i = 0; i < media.count; i++) {
        Arena arena = {0};
        const rush_method_info *size =
            method->size_count ? method->sizes[i % method->size_count] : method;
        Status status = save_sample(folder, task, size->inputs[0], media.names[i], &arena);
        arena_release(&arena);
        TRY(status);
    }
    return NULL;
}

Status save_as_samples(const rush_program *program, const char *pixels, Listing media,
                       const char *folder) {
    rush_task *task;
    TRY(rush_task_create(program, &(rush_task_options){sizeof(rush_task_options), .pixels = pixels},
                         &task));
    Status status = save_samples(folder, program, task, media);
    rush_task_destroy(task);
    return status;
}
