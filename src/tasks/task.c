#include "tasks/task.h"

#include "base/options.h"

#define DESCRIPTION "task.json"

static size_t find_attachment(const rush_program *program, const char *name) {
    size_t index = 0;
    while (rush_program_attachment(program, index) &&
           strcmp(rush_program_attachment(program, index)->name, name) != 0)
        index++;
    return index;
}

Status task_read_attachment(const rush_task *task, const char *name, Text *contents) {
    size_t index = find_attachment(task->program, name);
    const rush_attachment *attachment = rush_program_attachment(task->program, index);
    if (!attachment)
        return MISUSED("the model has no attachment `%s`", name);
    void *room = text_add_bytes(contents, NULL, attachment->byte_count);
    return room ? rush_program_read_attachment(task->program, index, room) : out_of_memory();
}

static Status read_labels(rush_task *task) {
    const json_t *listed = json_object_get(task->description, "labels");
    if (!listed)
        return NULL;
    const char **labels = ARENA_NEW(&task->arena, const char *, json_array_size(listed) + 1);
    for (size_t i = 0; labels && i < json_array_size(listed); i++)
        labels[i] = string_of(json_array_get(listed, i)).at;
    task->info.labels = labels;
    task->info.width = json_array_size(listed);
    return labels ? NULL : out_of_memory();
}

/* --shape may have left the model less than it was exported with. */
static Status limit_context(rush_task *task) {
    const rush_method_info *method;
    TRY(task_method(task, task->info.method, 2, 2, &method));
    if ((uint64_t)method->inputs[0]->max_shape[1] < task->info.context)
        task->info.context = (size_t)method->inputs[0]->max_shape[1];
    return NULL;
}

static Status read_description(rush_task *task) {
    Text text = {0};
    Status status = task_read_attachment(task, DESCRIPTION, &text);
    if (!status)
        status = status_prefix(parse_json_text(chars_of(&text), &task->description), DESCRIPTION);
    text_release(&text);
    TRY(status);
    const json_t *d = task->description, *sampling = json_object_get(d, "sampling");
    rush_task_info *info = &task->info;
    info->name = string_at(d, "task").at;
    info->method = json_object_get(d, "encodes") ? "encode" : "forward";
    info->chats = json_object_get(d, "chat") != NULL;
    info->sees = json_object_get(d, "picture") != NULL;
    info->hears = json_object_get(d, "sound") != NULL;
    info->context = count_at(d, "context");
    info->width = count_at(d, "width");
    info->sampling.temperature = number_at(sampling, "temperature");
    info->sampling.top_k = count_at(sampling, "top_k");
    info->sampling.top_p = number_at(sampling, "top_p");
    info->sampling.repetition_penalty = number_at(sampling, "repetition_penalty");
    TRY(scores_texts(task) ? limit_context(task) : NULL);
    return read_labels(task);
}

static Status open_task(rush_task *task, const rush_task_options *options) {
    TRY(OPTIONS_READ(rush_task_options, &task->options, options));
    TRY(OPTIONS_READ(rush_context_options, &task->context_options, task->options.context));
    task->context_options.size = sizeof task->context_options;
    const char *pixels = task->options.pixels;
    if (pixels && !(task->options.pixels = arena_format(&task->arena, "%s", pixels)))
        return out_of_memory();
    task->info =
        (rush_task_info){sizeof task->info, "", .sampling = {.size = sizeof(rush_sampling)}};
    bool described =
        rush_program_attachment(task->program, find_attachment(task->program, DESCRIPTION));
    return described ? read_description(task) : NULL;
}

rush_status rush_task_create(const rush_program *program, const rush_task_options *options,
                             rush_task **task) {
    if (!(*task = memory_allocate(sizeof **task)))
        return out_of_memory();
    memset(*task, 0, sizeof **task);
    (*task)->program = program;
    Status status = open_task(*task, options);
    if (status) {
        rush_task_destroy(*task);
        *task = NULL;
    }
    return status;
}

void rush_task_destroy(rush_task *task) {
    if (!task)
        return;
    if (task->language)
        task->release_language(task->language);
    rush_context_destroy(task->context);
    rush_tokenizer_destroy(task->tokenizer);
    json_decref(task->description);
    text_release(&task->prepared);
    arena_release(&task->arena);
    memory_release(task);
}

void rush_task_cancel(rush_task *task) {
    task->cancelled = true;
}

const rush_task_info *rush_task_describe(const rush_task *task) {
    return &task->info;
}

static Status load_tokenizer(rush_task *task) {
    Text json = {0};
    Status status = task_read_attachment(task, "tokenizer.json", &json);
    if (!status)
        status = rush_tokenizer_create(json.chars, json.length, &task->tokenizer);
    text_release(&json);
    TRY(status);
    /* Not every token that parts the turns of a chat is marked as special. */
    const char *key;
    const json_t *text;
    json_object_foreach(json_object_get(task->description, "chat"), key, text)
        mark_control_tokens(task->tokenizer, string_of(text));
    return NULL;
}

rush_status rush_task_tokenizer(rush_task *task, const rush_tokenizer **tokenizer) {
    Status status = task->tokenizer ? NULL : load_tokenizer(task);
    *tokenizer = task->tokenizer;
    return status;
}

Status task_begin(rush_task *task, bool able, const char *what) {
    task->cancelled = false;
    if (able)
        return NULL;
    return task->description
               ? MISUSED("this model is for %.40s, and cannot %s", task->info.name, what)
               : MISUSED("this model does not say how to %s\nhelp: `rushlight export` makes one "
                         "that does",
                         what);
}

Status task_read_tokens(rush_task *task, const json_t *list, size_t end, TokenList *tokens) {
    tokens->count = json_array_size(list);
    if (!(tokens->items = ARENA_NEW(&task->arena, int32_t, tokens->count)))
        return out_of_memory();
    for (size_t i = 0; i < tokens->count; i++)
        if ((size_t)(tokens->items[i] = whole_of(json_array_get(list, i))) >= end)
            return MALFORMED(DESCRIPTION " names a token that the model lacks");
    return NULL;
}

Status task_run(rush_task *task, const char *method, const rush_tensor *inputs, size_t count,
                rush_tensor *output) {
    if (task->cancelled)
        return fail_cancelled();
    TRY(task->context ? NULL
                      : rush_context_create(task->program, &task->context_options, &task->context));
    if (output)
        *output = (rush_tensor){.size = sizeof *output};
    TRY(rush_run(task->context, method, inputs, count, output, output != NULL));
    return !output || output->dtype == RUSH_F32 ? NULL
                                                : MISUSED("`%s` does not give float32", method);
}

Status task_report(rush_task *task, size_t done, size_t total) {
    bool goes_on =
        !task->options.progress || task->options.progress(task->options.user, done, total);
    return goes_on ? NULL : fail_cancelled();
}

rush_tensor host_tensor(rush_dtype dtype, const void *data, int rank, const int64_t *shape) {
    rush_tensor tensor = {
        .size = sizeof tensor, .data = (void *)data, .dtype = dtype, .rank = rank};
    memcpy(tensor.shape, shape, (size_t)rank * sizeof *shape);
    return tensor;
}

size_t tensor_count(const rush_tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->shape[axis];
    return count;
}

const rush_method_info *method_size(const rush_method_info *method, size_t index) {
    return index < method->size_count ? method->sizes[index] : index == 0 ? method : NULL;
}

Status task_method(const rush_task *task, const char *name, size_t input_count, int rank,
                   const rush_method_info **method) {
    TRY(rush_program_find_method(task->program, name, method));
    return (*method)->input_count == input_count && (*method)->inputs[0]->rank == rank
               ? NULL
               : MALFORMED("the inputs of `%s` are not those of %.40s", name, task->info.name);
}
