#include "commands.h"

#include "base/os/path.h"
#include "protect.h"
#include "tensors.h"

#include <stdio.h>
#include <string.h>

static rush_format format_of(const Job *job) {
    return job->options.json ? RUSH_JSON : RUSH_TEXT;
}

static Status emit_firmware(Job *job) {
    if (job->options.output)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "give either -o or --emit-c"));
    TRY(open_model(job));
    rush_firmware_size size;
    TRY(rush_emit_firmware(job->program, job->options.method, job->options.emit_c, &size));
    fprintf(stderr, "flash: %zu bytes and the code; RAM: %zu bytes and the stack\n",
            size.flash_bytes, size.ram_bytes);
    return NULL;
}

Status command_compile(Job *job) {
    if (job->options.emit_c)
        return emit_firmware(job);
    if (job->options.method)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT,
                                "--method needs --emit-c; a .rush file has every method"));
    if (!job->options.output)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "-o MODEL.rush is missing"));
    TRY(find_model(job));
    TRY(protect_operands(job));
    if (job->model.compiled && !job->options.attachments.count)
        return fail(RUSH_INVALID_FILE, "%s is already compiled; give the .pt2 that it came from",
                    job->options.operands[0]);
    TRY(open_model(job));
    return rush_program_save(job->program, job->options.output);
}

Status command_run(Job *job) {
    const char *suffix = job->options.output ? strrchr(job->options.output, '.') : NULL;
    if (suffix && wildcards_match(".[nN][pP][yY]", suffix))
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "-o writes a .npz file, not a .npy"));
    TRY(protect_operands(job));
    TRY(open_task(job));
    bool answers = !job->options.output && !job->options.method && names_no_arrays(job);
    const rush_task_info *task = rush_task_describe(job->task);
    if (answers && strcmp(task->name, "speech-recognition") == 0)
        return command_transcribe(job);
    if (answers && task->labels)
        return print_labels(job);
    TRY(open_context(job));
    const rush_method_info *method = job->method;
    rush_tensor *inputs, *outputs = ARENA_NEW(&job->arena, rush_tensor, method->output_count);
    Arrays results = {ARENA_NEW(&job->arena, Array, method->output_count), method->output_count};
    if (!outputs || !results.items)
        return out_of_memory();
    TRY(read_inputs(job, &inputs));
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

Status command_compare(Job *job) {
    if (job->options.float_model)
        TRY(open_float_model(job));
    TRY(open_context(job));
    rush_tensor *inputs, *expected = NULL;
    TRY(read_inputs(job, &inputs));
    if (job->options.expect)
        TRY(read_expected(job, &expected));
    rush_trial trial = trial_of(job, inputs);
    trial.float_program = job->float_program;
    trial.expected = expected;
    trial.expected_count = expected ? job->method->output_count : 0;
    bool agrees;
    TRY(rush_compare(job->context, &trial, format_of(job), &job->report, &agrees));
    return agrees ? NULL : fail(RUSH_INVALID_ARGUMENT, "the results differ");
}

/* The inputs are those given, or else the export's example, or else invented. */
static Status open_with_inputs(Job *job, rush_tensor **inputs) {
    job->model.keep_piped = job->options.operand_count == 1;
    TRY(open_context(job));
    if (job->options.operand_count > 1)
        return read_inputs(job, inputs);
    TRY(read_example(job, inputs));
    return *inputs ? NULL
                   : invent_inputs(job->method->size_count ? job->method->sizes[0] : job->method,
                                   &job->arena, inputs);
}

Status command_bench(Job *job) {
    rush_tensor *inputs;
    TRY(open_with_inputs(job, &inputs));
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
    rush_tensor *inputs;
    TRY(open_with_inputs(job, &inputs));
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

Status command_ops(Job *job) {
    return rush_ops(job->options.filter, load_options(job), format_of(job), &job->report);
}
