#include "tensors.h"

#include "arrays/slots.h"
#include "base/os/mapping.h"
#include "base/os/path.h"
#include "ir/type.h"
#include "media.h"
#include "ops/element.h"
#include "tasks/media/picture.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool names_no_arrays(const Job *job) {
    for (const char *const *operand = job->options.operands + 1; *operand; operand++)
        if (wildcards_match("*.np[yz]", *operand) || path_is_stream(*operand))
            return false;
    return job->options.operand_count > 1;
}

static Status explain_other_file(const Job *job, const char *path, Bytes bytes) {
    const char *task = rush_task_describe(job->task)->name;
    const char *help = strcmp(task, "text-embedding") == 0 ? "`rushlight embed` takes texts"
                       : starts_with(task, "text-")        ? "`rushlight generate` takes a prompt"
                                                           : NULL;
    if (help && strcmp(task, "text-classification") != 0)
        return fail(RUSH_INVALID_FILE, "%s is not a .npy or .npz file\nhelp: %s", path, help);
    return fail(RUSH_INVALID_FILE,
                "%s is %s\nhelp: prepare the tensor as the model expects it, and write it with "
                "numpy.save",
                path, bytes.count ? "not a .npy or .npz file, nor a JPEG or a PNG" : "empty");
}

/* A picture goes to the input of its name, or else to the next. */
static Status read_medium(Job *job, const char *path, const char *name, Arrays *arrays) {
    Slots slots = {"input", job->method->inputs, job->method->input_count};
    size_t slot = name ? slots_find(slots, name) : arrays->count;
    if (slot >= slots.count)
        return fail(RUSH_INVALID_ARGUMENT, "the model has no input for %s", path);
    const rush_method_info *first = job->method->size_count ? job->method->sizes[0] : job->method;
    Array array = {.name = name, .file = path};
    TRY(prepare_medium(job->task, path, first->inputs[slot], &job->arena, &array.tensor));
    return ARENA_PUSH(&job->arena, arrays->items, arrays->count, array) ? NULL : out_of_memory();
}

static Status read_file(Job *job, const char *path, const char *name, Arrays *arrays) {
    Arena *arena = &job->arena;
    if (!path_exists(path) && starts_with(rush_task_describe(job->task)->name, "text-") &&
        !wildcards_match("*.np[yz]", path))
        return explain_other_file(job, path, (Bytes){.count = 1});
    Mapping file;
    TRY(mapping_open(path, &file));
    Bytes bytes = file.bytes;
    Status status;
    if (is_npy(bytes)) {
        Array array = {.name = name, .file = path};
        status = status_prefix(npy_decode(bytes, arena, &array.tensor), "cannot read %s", path);
        if (!status && !ARENA_PUSH(arena, arrays->items, arrays->count, array))
            status = out_of_memory();
    } else if (bytes.count < 2 || memcmp(bytes.data, "PK", 2) != 0) {
        bool is_prepared = is_picture(bytes) || rush_task_describe(job->task)->hears;
        status = !is_prepared           ? explain_other_file(job, path, bytes)
                 : path_is_stream(path) ? fail(RUSH_INVALID_ARGUMENT,
                                               "a picture or a sound must be a file, not a pipe")
                                        : read_medium(job, path, name, arrays);
    } else if (name) {
        status = fail(RUSH_INVALID_ARGUMENT,
                      "%s is a .npz file, whose arrays have their own "
                      "names; give it without `%s=`",
                      path, name);
    } else {
        status = npz_read(bytes, path, arena, arrays);
    }
    return mapping_close(&file, path, status);
}

static Status read_argument(Job *job, const char *argument, Arrays *arrays) {
    Arena *arena = &job->arena;
    const char *equals = strchr(argument, '=');
    if (!equals || path_exists(argument))
        return read_file(job, argument, NULL, arrays);
    const char *name = arena_format(arena, "%.*s", (int)(equals - argument), argument);
    return name ? read_file(job, equals + 1, name, arrays) : out_of_memory();
}

Status read_inputs(Job *job, Tensor **inputs) {
    const rush_method_info *method = job->method;
    Arena *arena = &job->arena;
    Arrays arrays = {0};
    for (const char *const *argument = job->options.operands + 1; *argument; argument++)
        TRY(read_argument(job, *argument, &arrays));
    TRY(slots_fill(arrays, (Slots){"input", method->inputs, method->input_count}, arena, inputs));
    for (size_t i = 0; i < method->input_count; i++)
        TRY(input_convert(&(*inputs)[i], method->inputs[i], arena));
    return NULL;
}

Status read_expected(Job *job, Tensor **outputs) {
    const char *path = job->options.expect;
    Slots slots = {"output", job->method->outputs, job->method->output_count};
    Arrays arrays = {0};
    TRY(read_file(job, path, NULL, &arrays));
    /* Most modules do not name their outputs, so a name of the user's own goes by position. */
    for (size_t i = 0; i < arrays.count; i++)
        if (arrays.items[i].name && slots_find(slots, arrays.items[i].name) == slots.count)
            arrays.items[i].name = NULL;
    return status_prefix(slots_fill(arrays, slots, &job->arena, outputs), "%s", path);
}

/* In [-1, 1), from a 48-bit linear congruence, so that every system times the same numbers. */
static double next_uniform(uint64_t *state) {
    *state = (*state * 0x5deece66d + 11) % ((uint64_t)1 << 48);
    return (double)*state * 0x1p-47 - 1;
}

Status invent_inputs(const rush_method_info *method, Arena *arena, Tensor **inputs) {
    *inputs = ARENA_NEW(arena, Tensor, method->input_count);
    if (!*inputs)
        return out_of_memory();
    uint64_t state = 0;
    for (size_t i = 0; i < method->input_count; i++) {
        const rush_tensor_info *info = method->inputs[i];
        if (!shape_equal(info->min_shape, info->rank, info->max_shape, info->rank))
            return fail(
                RUSH_INVALID_ARGUMENT,
                "the shape of input %s is not fixed\nhelp: give "
                "the inputs as files, or a .pt2 that has its example, or compile with --shape",
                info->name);
        Tensor *input = &(*inputs)[i];
        *input = (Tensor){.size = sizeof *input, .dtype = info->dtype, .rank = info->rank};
        memcpy(input->shape, info->min_shape, sizeof input->shape);
        input->data = arena_data(arena, BYTES(input));
        if (!input->data)
            return out_of_memory();
        Dtype part = dtype_part(input->dtype);
        for (int64_t j = 0, count = (int64_t)(BYTES(input) / rush_dtype_size(part)); j < count; j++)
            store_real(input->data, part, j, dtype_is_float(part) ? next_uniform(&state) : 1);
    }
    return NULL;
}

static void print_element(const Tensor *tensor, int64_t i) {
    if (dtype_is_complex(tensor->dtype))
        printf("%g%+gj", load_real(tensor->data, dtype_part(tensor->dtype), 2 * i),
               load_real(tensor->data, dtype_part(tensor->dtype), 2 * i + 1));
    else if (dtype_is_float(tensor->dtype))
        printf("%g", load_real(tensor->data, tensor->dtype, i));
    else
        printf("%" PRId64, load_int(tensor->data, tensor->dtype, i));
}

static void print_statistics(const Tensor *tensor, int64_t count) {
    int64_t lowest = 0, highest = 0, nan_count = 0;
    double low = INFINITY, high = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double number = load_real(tensor->data, tensor->dtype, i);
        nan_count += isnan(number) != 0;
        sum += number;
        if (number < low) {
            low = number;
            lowest = i;
        }
        if (number > high) {
            high = number;
            highest = i;
        }
    }
    printf("  min ");
    print_element(tensor, lowest);
    printf(", max ");
    print_element(tensor, highest);
    printf(" at %" PRId64, highest);
    if (nan_count)
        printf(", %" PRId64 " NaN\n", nan_count);
    else
        printf(", mean %g\n", sum / (double)count);
}

void print_summary(const Array *array) {
    enum { SHOWN = 10 };
    const Tensor *tensor = &array->tensor;
    int64_t count = ELEMENTS(tensor);
    printf("%s: %s %s\n", array->name, rush_dtype_name(tensor->dtype), SHAPE_TEXT(tensor));
    for (int64_t i = 0; i < count && i < SHOWN; i++) {
        fputs(i ? " " : "  ", stdout);
        print_element(tensor, i);
    }
    if (count)
        puts(count > SHOWN ? " ..." : "");
    if (count > SHOWN && !dtype_is_complex(tensor->dtype))
        print_statistics(tensor, count);
}
