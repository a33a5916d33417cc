#include "job.h"

#include "attachments.h"
#include "base/os/folder.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "import/archive/examples.h"
#include "media.h"
#include "quant/quant.h"
#include "runtime/program.h"

#include <stdio.h>
#include <string.h>

#define RUSH_MAGIC "RUSH"

static void drop_contents(ModelFile *file) {
    rush_status_free(mapping_close(&file->piped, file->path, NULL));
}

void job_release(Job *job) {
    rush_report_free(job->report);
    folder_remove(job->prepared_samples);
    rush_task_destroy(job->task);
    rush_context_destroy(job->context);
    rush_program_close(job->program);
    rush_program_close(job->float_program);
    drop_contents(&job->model);
    drop_contents(&job->float_model);
    arena_release(&job->arena);
}

Status misuse(Job *job, Status status) {
    job->misused = status != NULL;
    return status;
}

const rush_load_options *load_options(Job *job) {
    job->load = (rush_load_options){sizeof job->load, .plugins = job->options.plugins.items};
    return &job->load;
}

static void print_warning(void *user, const char *message) {
    (void)user;
    fprintf(stderr, "warning: %s\n", message);
}

/* A terminal sees the count rise in place; a log gets one line for each stage. */
static bool print_progress(void *user, const char *message, size_t done, size_t total) {
    (void)user;
    bool terminal = standard_error_is_terminal();
    if (!total)
        fprintf(stderr, "%s\n", message);
    else if (terminal || done == total)
        fprintf(stderr, "%s%s: %zu of %zu%s", terminal ? "\r" : "", message, done, total,
                done == total ? "\n" : "");
    return true;
}

static Status look_at(const char *path, ModelFile *file) {
    file->path = path;
    TRY(mapping_open(path, &file->piped));
    Bytes bytes = file->piped.bytes;
    file->compiled = bytes.count >= strlen(RUSH_MAGIC) &&
                     memcmp(bytes.data, RUSH_MAGIC, strlen(RUSH_MAGIC)) == 0;
    return path_is_stream(path) ? NULL : mapping_close(&file->piped, path, NULL);
}

static Status compile_file(ModelFile *file, const rush_compile_options *settings,
                           rush_program **program) {
    Bytes piped = file->piped.bytes;
    Status status = piped.data ? rush_compile_memory(piped.data, piped.count, settings, program)
                               : rush_compile(file->path, settings, program);
    if (!file->keep_piped)
        drop_contents(file);
    return status;
}

static Status load_file(Job *job, const ModelFile *file, rush_program **program) {
    Bytes piped = file->piped.bytes;
    TRY(piped.data ? rush_program_open_memory(piped.data, piped.count, load_options(job), program)
                   : rush_program_open(file->path, load_options(job), program));
    return job->options.verify ? rush_program_verify(*program) : NULL;
}

Status find_model(Job *job) {
    return look_at(job->options.operands[0], &job->model);
}

/* Only a compiled model says how it takes a picture or a sound. */
static Status prepare_calibration(Job *job, rush_compile_options *settings) {
    Listing media;
    TRY(list_media(settings->calibration, &job->arena, &media));
    if (!media.count)
        return NULL;
    rush_compile_options plain = {sizeof plain, .shapes = settings->shapes, .load = settings->load,
                                  .attachments = settings->attachments};
    ModelFile kept = job->model;
    kept.keep_piped = true;
    rush_program *program;
    TRY(compile_file(&kept, &plain, &program));
    Status status = folder_create_temporary(&job->arena, &job->prepared_samples);
    print_progress(NULL, "preparing samples", 0, 0);
    if (!status)
        status = save_as_samples(program, job->options.pixels, media, job->prepared_samples);
    rush_program_close(program);
    settings->calibration = job->prepared_samples;
    return status;
}

static Status compile_model(Job *job) {
    const Options *options = &job->options;
    rush_compile_options settings = {
        .size = sizeof settings,
        .backends = options->backends.items,
        .target = options->target,
        .backend_options = options->backend_options.items,
        .exclude = options->exclude.items,
        .no_fallback = options->no_fallback,
        .shapes = options->shapes.items,
        .precision = options->precision,
        .load = load_options(job),
        .warn = print_warning,
        .quantize = options->quantize,
        .calibration = options->calibration,
        .keep_float = options->keep_float.items,
        .min_snr = options->min_snr,
        .threads = options->threads,
        .progress = print_progress,
        .kv_cache = options->kv_cache,
    };
    TRY(misuse(job, quantize_check(&settings)));
    TRY(read_attachments(job->options.attachments, &job->arena, &settings.attachments));
    TRY(prepare_calibration(job, &settings));
    return compile_file(&job->model, &settings, &job->program);
}

static Status attach_to_compiled(Job *job) {
    const rush_attachment *const *attachments;
    rush_program *result;
    TRY(read_attachments(job->options.attachments, &job->arena, &attachments));
    TRY(rush_program_attach(job->program, attachments, load_options(job), &result));
    rush_program_close(job->program);
    job->program = result;
    return NULL;
}

Status open_model(Job *job) {
    TRY(job->model.path ? NULL : find_model(job));
    if (!job->model.compiled)
        return compile_model(job);
    if (job->options.compile_option)
        return misuse(job,
                      fail(RUSH_INVALID_ARGUMENT, "--%s needs a .pt2, and %s is already compiled",
                           job->options.compile_option, job->model.path));
    TRY(load_file(job, &job->model, &job->program));
    return job->options.attachments.count ? attach_to_compiled(job) : NULL;
}

/* A bar, on a terminal alone. It is gone once the work is done. */
static bool draw_progress(void *user, size_t done, size_t total) {
    enum { WIDTH = 30 };
    static const char full[] = "##############################";
    const Job *job = user;
    if (!job->options.output || !standard_error_is_terminal())
        return true;
    if (done < total)
        fprintf(stderr, "\r[%-*.*s] %zu of %zu", WIDTH, (int)(WIDTH * done / total), full, done,
                total);
    else
        fprintf(stderr, "\r%*s\r", 2 * WIDTH, "");
    return true;
}

Status open_task(Job *job) {
    if (job->task)
        return NULL;
    TRY(open_model(job));
    for (size_t i = 0; rush_program_notice(job->program, i); i++)
        fprintf(stderr, "note: %s\n", rush_program_notice(job->program, i));
    rush_context_options threads = {sizeof threads, .threads = job->options.threads};
    rush_task_options options = {sizeof options, &threads, job->options.pixels, draw_progress, job};
    return rush_task_create(job->program, &options, &job->task);
}

Status open_context(Job *job) {
    TRY(open_task(job));
    const char *method = job->options.method;
    TRY(rush_program_find_method(
        job->program, method ? method : rush_task_describe(job->task)->method, &job->method));
    rush_context_options options = {sizeof options, .threads = job->options.threads};
    return rush_context_create(job->program, &options, &job->context);
}

Status read_example(Job *job, rush_tensor **inputs) {
    ModelFile *file = &job->model;
    *inputs = NULL;
    if (file->compiled)
        return NULL;
    const Method *method;
    TRY(module_find_method(&job->program->module, job->options.method, &method));
    if (!file->piped.bytes.data)
        TRY(mapping_open(file->path, &file->piped));
    Status status = examples_read(file->piped.bytes, method, &job->arena, inputs);
    if (rush_status_code(status) == RUSH_INVALID_FILE) {
        rush_status_free(status);
        status = NULL;
        *inputs = NULL;
    }
    return mapping_close(&file->piped, file->path, status);
}

Status open_float_model(Job *job) {
    ModelFile *file = &job->float_model;
    TRY(look_at(job->options.float_model, file));
    rush_compile_options settings = {sizeof settings, .shapes = job->options.shapes.items,
                                     .load = load_options(job)};
    return file->compiled ? load_file(job, file, &job->float_program)
                          : compile_file(file, &settings, &job->float_program);
}
