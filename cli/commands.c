#include "commands.h"

#include "quant/quant.h"
#include "quant/samples.h"
#include "tensors.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUSH_MAGIC "RUSH"

void job_release(Job *job) {
    rush_report_free(job->report);
    rush_context_destroy(job->context);
    rush_program_close(job->program);
    rush_program_close(job->float_program);
    arena_release(&job->arena);
}

Status misuse(Job *job, Status status) {
    job->misused = status != NULL;
    return status;
}

static rush_format format_of(const Job *job) {
    return job->options.json ? RUSH_JSON : RUSH_TEXT;
}

static const rush_load_options *load_options(Job *job) {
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
    bool terminal = isatty(STDERR_FILENO);
    if (!total)
        fprintf(stderr, "%s\n", message);
    else if (terminal || done == total)
        fprintf(stderr, "%s%s: %zu of %zu%s", terminal ? "\r" : "", message, done, total,
                done == total ? "\n" : "");
    return true;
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
    };
    TRY(misuse(job, quantize_check(&settings)));
    return rush_compile(options->operands[0], &settings, &job->program);
}

/* Goes by a file's contents, not its name. The importer says what any other kind of file is. */
static Status is_compiled(const char *path, bool *compiled) {
    Bytes bytes;
    TRY(file_map(path, &bytes));
    *compiled = bytes.count >= strlen(RUSH_MAGIC) &&
                memcmp(bytes.data, RUSH_MAGIC, strlen(RUSH_MAGIC)) == 0;
    file_unmap(bytes);
    return NULL;
}

static Status open_model(Job *job) {
    const char *path = job->options.operands[0];
    bool compiled;
    TRY(is_compiled(path, &compiled));
    if (!compiled)
        return compile_model(job);
    if (job->options.compile_option)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT,
                                "--%s needs a .pt2, and %s is already "
                                "compiled",
                                job->options.compile_option, path));
    TRY(rush_program_open(path, load_options(job), &job->program));
    return job->options.verify ? status_prefix(rush_program_verify(job->program), "%s", path)
                               : NULL;
}

static Status open_context(Job *job) {
    TRY(open_model(job));
    TRY(rush_program_find_method(job->program, job->options.method, &job->method));
    for (size_t i = 0; rush_program_notice(job->program, i); i++)
        fprintf(stderr, "note: %s\n", rush_program_notice(job->program, i));
    rush_context_options options = {sizeof options, .threads = job->options.threads};
    return rush_context_create(job->program, &options, &job->context);
}

static bool same_file(const char *path, const char *other_path) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other_path, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static Status protect(Job *job, const char *path) {
    const char *output = job->options.output;
    if (!output || !path || !same_file(output, path))
        return NULL;
    return misuse(job, fail(RUSH_INVALID_ARGUMENT,
                            "writing %s would overwrite a file that this command reads", output));
}

/* A folder's files may be links to files elsewhere, so each is looked at. */
static Status protect_calibration(Job *job) {
    Samples samples = {0};
    if (job->options.calibration && job->options.output)
        TRY(samples_list(job->options.calibration, &job->arena, &samples));
    for (size_t i = 0; i < samples.file_count; i++)
        TRY(protect(job, samples.files[i]));
    return NULL;
}

static Status protect_operands(Job *job) {
    for (const char *const *operand = job->options.operands; *operand; operand++) {
        const char *equals = strchr(*operand, '=');
        TRY(protect(job, *operand));
        TRY(protect(job, equals ? equals + 1 : NULL));
    }
    TRY(protect_calibration(job));
    return protect(job, job->options.float_model);
}

static Status emit_firmware(Job *job) {
    if (job->options.output)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "give either -o or --emit-c"));
    TRY(open_model(job));
    return rush_emit_c(job->program, job->options.method, job->options.emit_c);
}

Status command_compile(Job *job) {
    if (job->options.emit_c)
        return emit_firmware(job);
    if (job->options.method)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT,
                                "--method needs --emit-c; a .rush file has every method"));
    if (!job->options.output)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "-o MODEL.rush is missing"));
    TRY(protect_operands(job));
    bool compiled;
    TRY(is_compiled(job->options.operands[0], &compiled));
    if (compiled)
        return fail(RUSH_INVALID_FILE, "%s is already compiled; give the .pt2 that it came from",
                    job->options.operands[0]);
    TRY(compile_model(job));
    return rush_program_save(job->program, job->options.output);
}

Status command_run(Job *job) {
    const char *suffix = job->options.output ? strrchr(job->options.output, '.') : NULL;
    if (suffix && strcmp(suffix, ".npy") == 0)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "-o writes a .npz file, not a .npy"));
    TRY(protect_operands(job));
    TRY(open_context(job));
    const rush_method_info *method = job->method;
    rush_tensor *inputs, *outputs = ARENA_NEW(&job->arena, rush_tensor, method->output_count);
    Arrays results = {ARENA_NEW(&job->arena, Array, method->output_count), method->output_count};
    if (!outputs || !results.items)
        return out_of_memory();
    TRY(read_inputs(job->options.operands + 1, method, &job->arena, &inputs));
    for (size_t i = 0; i < results.count; i++)
        outputs[i].size = sizeof outputs[i];
    TRY(rush_run(job->context, method->name, inputs, method->input_count, outputs, results.count));

    for (size_t i = 0; i < results.count; i++)
        results.items[i] = (Array){.name = method->outputs[i]->name, .tensor = outputs[i]};
    if (job->options.output)
        return npz_write(job->options.output, results);
    for (size_t i = 0; i < results.count; i++)
        print_summary(&results.items[i]);
    return NULL;
}

static rush_trial trial_of(const Job *job, const rush_tensor *inputs) {
    return (rush_trial){.size = sizeof(rush_trial),
                        .method = job->method->name,
                        .inputs = inputs,
                        .input_count = job->method->input_count,
                        .profile = job->options.profile};
}

/* Its outputs are the truth, so it takes none of the options that would change them. */
static Status open_float_model(Job *job) {
    const char *path = job->options.float_model;
    bool compiled;
    TRY(is_compiled(path, &compiled));
    rush_compile_options settings = {sizeof settings, .shapes = job->options.shapes.items,
                                     .load = load_options(job)};
    return compiled ? rush_program_open(path, load_options(job), &job->float_program)
                    : rush_compile(path, &settings, &job->float_program);
}

Status command_compare(Job *job) {
    if (job->options.float_model)
        TRY(open_float_model(job));
    TRY(open_context(job));
    rush_tensor *inputs, *expected = NULL;
    TRY(read_inputs(job->options.operands + 1, job->method, &job->arena, &inputs));
    if (job->options.expect)
        TRY(read_expected(job->options.expect, job->method, &job->arena, &expected));
    rush_trial trial = trial_of(job, inputs);
    trial.float_program = job->float_program;
    trial.expected = expected;
    trial.expected_count = expected ? job->method->output_count : 0;
    bool agrees;
    TRY(rush_compare(job->context, &trial, format_of(job), &job->report, &agrees));
    return agrees ? NULL : fail(RUSH_INVALID_ARGUMENT, "the results differ");
}

static Status read_or_invent_inputs(Job *job, rush_tensor **inputs) {
    if (job->options.operand_count > 1)
        return read_inputs(job->options.operands + 1, job->method, &job->arena, inputs);
    return invent_inputs(job->method, &job->arena, inputs);
}

Status command_bench(Job *job) {
    TRY(open_context(job));
    rush_tensor *inputs;
    TRY(read_or_invent_inputs(job, &inputs));
    rush_trial trial = trial_of(job, inputs);
    return rush_bench(job->context, &trial, format_of(job), &job->report);
}

static Status write_page(Job *job) {
    const Options *options = &job->options;
    if (options->json)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "give --json or --html, not both"));
    if (options->float_model && options->operand_count == 1)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "--float needs real inputs"));
    TRY(protect_operands(job));
    if (options->float_model)
        TRY(open_float_model(job));
    TRY(open_context(job));
    rush_tensor *inputs;
    TRY(read_or_invent_inputs(job, &inputs));
    rush_trial trial = trial_of(job, inputs);
    trial.float_program = job->float_program;
    char *page;
    TRY(rush_explain_html(job->context, &trial, &page));
    Status status = file_replace(options->output, (Bytes){(const uint8_t *)page, strlen(page)});
    rush_report_free(page);
    return status;
}

Status command_explain(Job *job) {
    if (job->options.output)
        return write_page(job);
    if (job->options.operand_count > 1 || job->options.float_model)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "%s is one argument too many without --html",
                                job->options.float_model ? "--float" : job->options.operands[1]));
    TRY(open_model(job));
    return rush_explain(job->program, job->options.method, format_of(job), &job->report);
}

Status command_ops(Job *job) {
    return rush_ops(job->options.filter, load_options(job), format_of(job), &job->report);
}
