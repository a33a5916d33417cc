/* What the tasks share. */
#pragma once

#include "tasks/text/tokenizer.h"

#include <stdatomic.h>

#define MISUSED(...) fail(RUSH_INVALID_ARGUMENT, __VA_ARGS__)

struct rush_task {
    Arena arena;
    const rush_program *program;
    rush_task_options options;
    rush_context_options context_options;
    rush_task_info info;
    json_t *description; /* NULL if the program has none */
    atomic_bool cancelled;
    Text prepared; /* the input that was last lent */

    /* These are made when they are first needed. */
    rush_context *context;
    rush_tokenizer *tokenizer;
    void *language; /* see language/model.h */
    void (*release_language)(void *language);
};

static inline bool task_is(const rush_task *task, const char *name) {
    return strcmp(task->info.name, name) == 0;
}

static inline bool scores_texts(const rush_task *task) {
    return task_is(task, "text-embedding") || task_is(task, "text-classification");
}

/* Fails, saying what the program is for, unless it is `able` to do `what`. Clears `cancelled`. */
Status task_begin(rush_task *task, bool able, const char *what);
Status task_read_attachment(const rush_task *task, const char *name, Text *contents);
/* A list of the description's, or of a part of it. Each is a token below `end`. */
Status task_read_tokens(rush_task *task, const json_t *list, size_t end, TokenList *tokens);

/* Runs a method of one float32 output, which is lent as by rush_run, or of none if that is NULL. */
Status task_run(rush_task *task, const char *method, const rush_tensor *inputs, size_t count,
                rush_tensor *output);
Status task_report(rush_task *task, size_t done, size_t total);

rush_tensor host_tensor(rush_dtype dtype, const void *data, int rank, const int64_t *shape);
size_t tensor_count(const rush_tensor *tensor);

/* The sizes of a method: those that --shape left it, or else itself. NULL past the last. */
const rush_method_info *method_size(const rush_method_info *method, size_t index);
/* Finds one that has so many inputs, of which the first has `rank` axes. */
Status task_method(const rush_task *task, const char *name, size_t input_count, int rank,
                   const rush_method_info **method);
