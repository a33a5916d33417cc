/* A program's .rush file as a whole: checking, copying and saving it. */
#include "runtime/program.h"

size_t program_byte_count(const rush_program *program) {
    return program->image->bytes.count;
}

typedef struct Copying {
    void *to;
    Bytes from;
} Copying;

static Status copy_image(void *user) {
    const Copying *copying = user;
    memcpy(copying->to, copying->from.data, copying->from.count);
    return NULL;
}

Status program_copy_bytes(const rush_program *program, void *to) {
    return program_visit(program, copy_image, &(Copying){to, program->image->bytes});
}

/* For memory_release, even if it fails. */
static Status copy_bytes(const rush_program *program, uint8_t **copy) {
    *copy = memory_allocate(program_byte_count(program));
    return *copy ? program_copy_bytes(program, *copy) : out_of_memory();
}

const void *rush_program_bytes(const rush_program *program, size_t *byte_count) {
    Image *image = program->image;
    if (image->mapping.region && !image->copy) {
        uint8_t *copy, *none = NULL;
        Status status = copy_bytes(program, &copy);
        if (status || !atomic_compare_exchange_strong(&image->copy, &none, copy))
            memory_release(copy);
        rush_status_free(status);
    }
    const uint8_t *bytes = image->mapping.region ? image->copy : image->bytes.data;
    *byte_count = bytes ? image->bytes.count : 0;
    return bytes;
}

Status program_save(const rush_program *program, const char *path) {
    Bytes bytes = program->image->bytes;
    uint8_t *copy = NULL;
    Status status =
        program->image->mapping.region ? copy_bytes(program, &copy) : rush_program_verify(program);
    if (!status)
        status = file_replace(path, (Bytes){copy ? copy : bytes.data, bytes.count});
    memory_release(copy);
    return status;
}

Status program_visit(const rush_program *program, Status (*read)(void *user), void *user) {
    Visit visit = {0};
    TRY(image_enter(program->image, NULL, &visit));
    Status status = image_check_all(program->image, NULL);
    if (!status && read)
        status = read(user);
    return image_leave(program->image, NULL, visit, false, status);
}

rush_status rush_program_verify(const rush_program *program) {
    return program_visit(program, NULL, NULL);
}
