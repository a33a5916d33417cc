/* What JavaScript needs besides the public interface, which it calls as it is. */
#include "base/memory.h"
#include "base/os/web/host.h"
#include "rushlight.h"

#include <stddef.h>

FOR_HOST(allocate) void *allocate(size_t bytes);
FOR_HOST(release) void release(void *memory);
FOR_HOST(open_program)
rush_status open_program(const void *bytes, size_t count, const char *const *custom_names,
                         size_t custom_count, rush_program **program);

/* Runs the function of that index, and gives NULL or a message. */
FROM_HOST(custom_op)
const char *host_custom_op(size_t index, const rush_tensor *const *inputs, size_t input_count,
                           rush_tensor *const *outputs, size_t output_count);

/* The places that tensors.mjs knows. */
_Static_assert(offsetof(rush_tensor, dtype) == 16 && offsetof(rush_tensor, shape) == 24 &&
                   sizeof(rush_tensor) == 120 && offsetof(rush_tensor_info, min_shape) == 16 &&
                   offsetof(rush_tensor_info, written) == 208,
               "JavaScript must follow");

void *allocate(size_t bytes) {
    return memory_allocate(bytes);
}

void release(void *memory) {
    memory_release(memory);
}

static const char *run_custom_op(void *user, const rush_tensor *const *inputs, size_t input_count,
                                 rush_tensor *const *outputs, size_t output_count) {
    return host_custom_op((size_t)user, inputs, input_count, outputs, output_count);
}

/* What it allocates lasts as long as the instance, which has no other program. */
rush_status open_program(const void *bytes, size_t count, const char *const *custom_names,
                         size_t custom_count, rush_program **program) {
    static Arena arena;
    rush_custom_op *ops = ARENA_NEW(&arena, rush_custom_op, custom_count);
    const rush_custom_op **list = ARENA_NEW(&arena, const rush_custom_op *, custom_count + 1);
    if (!ops || !list)
        return out_of_memory();
    for (size_t i = 0; i < custom_count; i++) {
        ops[i] = (rush_custom_op){sizeof *ops, custom_names[i], run_custom_op, (void *)i};
        list[i] = &ops[i];
    }
    rush_load_options options = {sizeof options, .custom_ops = list};
    return rush_program_open_memory(bytes, count, &options, program);
}
