#include "quant/samples.h"

#include "arrays/slots.h"
#include "base/os/folder.h"
#include "base/os/mapping.h"
#include "base/os/path.h"

#include <inttypes.h>

#define INVALID(...) fail(RUSH_INVALID_ARGUMENT, __VA_ARGS__)

/* An open file, and how it divides into calls. */
typedef struct SampleFile {
    Mapping mapping;
    Arena arena;
    Arrays arrays;
    size_t method;
    Tensor *wholes; /* for each of the method's inputs; their data are streams */
    int64_t calls;
} SampleFile;

static bool fits(const int64_t *shape, const TensorInfo *info, int first_axis) {
    for (int axis = first_axis; axis < info->rank; axis++)
        if (shape[axis] < info->min_shape[axis] || shape[axis] > info->max_shape[axis])
            return false;
    return true;
}

static bool is_one_call(const Tensor *whole, const TensorInfo *info) {
    return whole->rank == info->rank && fits(whole->shape, info, 0);
}

static int64_t batch_of(const TensorInfo *info) {
    return info->min_shape[0] > 1 ? info->min_shape[0] : 1;
}

static Status wrong_shape(const Tensor *whole, const TensorInfo *info) {
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < info->rank; axis++)
        shape[axis] =
            info->min_shape[axis] == info->max_shape[axis] ? info->min_shape[axis] : UNKNOWN;
    return INVALID("`%s` has the shape %s, and the model takes %s\nhelp: join the samples along "
                   "the first axis, or stack them on a new one",
                   info->name, SHAPE_TEXT(whole), shape_text(shape, info->rank).text);
}

static Status count_calls(const Tensor *whole, const TensorInfo *info, int64_t *calls) {
    if (whole->rank && whole->shape[0] == 0)
        return INVALID("`%s` is empty: its shape is %s", info->name, SHAPE_TEXT(whole));
    if (whole->rank == info->rank + 1 && fits(whole->shape + 1, info, 0)) {
        *calls = whole->shape[0];
        return NULL;
    }
    if (whole->rank != info->rank || !fits(whole->shape, info, 1))
        return wrong_shape(whole, info);
    if (!whole->rank) {
        *calls = 1;
        return NULL;
    }
    /* The last call takes what is left over, if the batch size may vary. */
    *calls = whole->shape[0] / batch_of(info);
    int64_t last = batch_of(info) + whole->shape[0] % batch_of(info);
    return *calls && last <= info->max_shape[0] ? NULL : wrong_shape(whole, info);
}

static Status divide(const Samples *samples, SampleFile *file) {
    const Method *method = &samples->module->methods[file->method];
    const TensorInfo **infos = ARENA_NEW(&file->arena, const TensorInfo *, method->input_count);
    if (!infos)
        return out_of_memory();
    for (size_t i = 0; i < method->input_count; i++)
        infos[i] = &method->inputs[i];
    Slots slots = {"input", infos, method->input_count};
    TRY(slots_fill(file->arrays, slots, &file->arena, &file->wholes));

    bool one_call = samples->folder;
    for (size_t i = 0; i < slots.count; i++)
        one_call = one_call && is_one_call(&file->wholes[i], infos[i]);
    file->calls = 1;
    for (size_t i = 0; !one_call && i < slots.count; i++) {
        int64_t calls = 0;
        TRY(count_calls(&file->wholes[i], infos[i], &calls));
        if (i > 0 && calls != file->calls)
            return INVALID("`%s` holds %" PRId64 " calls, and `%s` holds %" PRId64, infos[0]->name,
                           file->calls, infos[i]->name, calls);
        file->calls = calls;
    }
    return NULL;
}

/* For the first method that fits, from `file->method` on. Where none does, that one's complaint
 * stands. */
static Status file_open(const Samples *samples, const char *path, SampleFile *file) {
    Bytes piped = samples->piped;
    if (!piped.data)
        TRY(mapping_open(path, &file->mapping));
    file->arena = mapping_arena(&file->mapping);
    TRY(npz_open(piped.data ? piped : file->mapping.bytes, path, &file->arena, &file->arrays));
    const Method *first = &samples->module->methods[file->method];
    Status status = divide(samples, file);
    while (status && ++file->method < samples->module->method_count) {
        Status other = divide(samples, file);
        rush_status_free(other ? other : status);
        status = other ? status : NULL;
    }
    for (size_t i = 1; status && i < method_size_count(samples->module, first); i++)
        status = append_sizes(status_append(status, "\nhelp: it also takes "), first + i);
    return status_prefix(status, "calibration data %s", path);
}

static Status file_close(SampleFile *file, const char *path, Status status) {
    arena_release(&file->arena);
    return mapping_close(&file->mapping, path, status);
}

static Status check_single_file(const char *path, Arena *arena, Samples *samples) {
    Mapping file;
    TRY(mapping_open(path, &file));
    Bytes bytes = file.bytes;
    bool zip = bytes.count >= 2 && memcmp(bytes.data, "PK", 2) == 0, empty = !bytes.count;
    bool piped = path_is_stream(path);
    if (piped)
        samples->piped = (Bytes){arena_copy(arena, bytes.data, bytes.count), bytes.count};
    TRY(mapping_close(&file, path, piped && !samples->piped.data ? out_of_memory() : NULL));
    return zip ? NULL
               : fail(RUSH_INVALID_FILE,
                      "calibration data %s is %s\nhelp: save the samples with numpy.savez", path,
                      empty ? "empty" : "neither a .npz file nor a folder");
}

static Status samples_list(const char *path, Arena *arena, Samples *samples) {
    samples->folder = path_is_folder(path);
    if (!samples->folder) {
        TRY(check_single_file(path, arena, samples));
        return ARENA_PUSH(arena, samples->files, samples->file_count, path) ? NULL
                                                                            : out_of_memory();
    }
    Listing listing;
    TRY(folder_list(path, arena, &listing));
    for (size_t i = 0; i < listing.count; i++) {
        if (!wildcards_match("*.npz", listing.names[i]))
            continue;
        const char *file = arena_format(arena, "%s/%s", path, listing.names[i]);
        if (!file || !ARENA_PUSH(arena, samples->files, samples->file_count, file))
            return out_of_memory();
    }
    return samples->file_count
               ? NULL
               : INVALID("calibration data %s is empty: it has no .npz file, picture or sound",
                         path);
}

static void list_sizes(Samples *samples, const char *path, SampleFile *file) {
    const Module *module = samples->module;
    size_t end = file->method + method_size_count(module, &module->methods[file->method]);
    for (; file->method < end; file->method++) {
        Status misfit = divide(samples, file);
        if (!misfit) {
            samples->files[samples->file_count] = path;
            samples->file_methods[samples->file_count] = file->method;
            samples->call_count += samples->file_calls[samples->file_count++] = (size_t)file->calls;
        }
        rush_status_free(misfit);
    }
}

Status samples_open(const rush_compile_options *options, const Module *module, Arena *arena,
                    Samples *samples) {
    *samples = (Samples){.options = options, .module = module};
    TRY(samples_list(options->calibration, arena, samples));
    const char **paths = samples->files;
    size_t path_count = samples->file_count, most = path_count * module->method_count;
    samples->file_count = 0;
    samples->files = ARENA_NEW(arena, const char *, most);
    samples->file_methods = ARENA_NEW(arena, size_t, most);
    samples->file_calls = ARENA_NEW(arena, size_t, most);
    if (!samples->files || !samples->file_methods || !samples->file_calls)
        return out_of_memory();
    for (size_t i = 0; i < path_count; i++) {
        SampleFile file = {0};
        Status status = file_open(samples, paths[i], &file);
        if (!status)
            list_sizes(samples, paths[i], &file);
        TRY(file_close(&file, paths[i], status));
    }
    return NULL;
}

const char *samples_place(const Samples *samples, size_t call, Arena *arena) {
    size_t file = 0;
    while (call >= samples->file_calls[file])
        call -= samples->file_calls[file++];
    const char *path = samples->files[file];
    return samples->file_calls[file] > 1
               ? arena_format(arena, "calibration data %s: call %zu", path, call)
               : arena_format(arena, "calibration data %s", path);
}

static Status read_input(const SampleFile *file, const Tensor *whole, const TensorInfo *info,
                         int64_t call, Arena *arena, Tensor *input) {
    *input = *whole;
    if (whole->rank > info->rank)
        memcpy(input->shape, whole->shape + 1, (size_t)--input->rank * sizeof *input->shape);
    else if (whole->rank)
        input->shape[0] =
            call + 1 < file->calls ? batch_of(info) : whole->shape[0] - call * batch_of(info);
    TRY(npz_read_part(whole->data, arena, input));
    return input_convert(input, info, arena);
}

Status report_progress(const rush_compile_options *options, const char *stage, size_t done,
                       size_t total) {
    return options->progress(options->user, stage, done, total)
               ? NULL
               : fail(RUSH_CANCELLED, "quantizing was cancelled");
}

typedef struct SampleWalk {
    const char *stage;
    size_t limit;
    Visitor *visit;
    void *user;
    size_t read, visited; /* calls so far */
    size_t span;          /* the calls to visit are spread over this many */
} SampleWalk;

static Status take_call(const Samples *samples, const SampleFile *file, int64_t call,
                        SampleWalk *at, Arena *arena) {
    const Method *method = &samples->module->methods[file->method];
    Tensor *inputs = ARENA_NEW(arena, Tensor, method->input_count);
    if (!inputs)
        return out_of_memory();
    for (size_t i = 0; i < method->input_count; i++)
        TRY(read_input(file, &file->wholes[i], &method->inputs[i], call, arena, &inputs[i]));
    if (at->read++ * at->limit < at->visited * at->span)
        return NULL;
    TRY(at->visit(at->user, file->method, inputs));
    at->visited++;
    return at->stage ? report_progress(samples->options, at->stage, at->visited, at->limit) : NULL;
}

Status samples_visit(const Samples *samples, const char *stage, size_t limit, Visitor *visit,
                     void *user) {
    limit = limit && limit < samples->call_count ? limit : samples->call_count;
    SampleWalk at = {stage, limit, visit, user,
                     .span = samples->module->state_count ? limit : samples->call_count};
    Status status = NULL;
    for (size_t i = 0; !status && i < samples->file_count && at.visited < limit; i++) {
        SampleFile file = {.method = samples->file_methods[i]};
        status = file_open(samples, samples->files[i], &file);
        for (int64_t call = 0; !status && call < file.calls && at.visited < limit; call++) {
            Arena arena = {0};
            status = take_call(samples, &file, call, &at, &arena);
            arena_release(&arena);
            if (file.calls > 1)
                status = status_prefix(status, "call %" PRId64, call);
            status = status_prefix(status, "calibration data %s", samples->files[i]);
        }
        status = file_close(&file, samples->files[i], status);
    }
    return status;
}
