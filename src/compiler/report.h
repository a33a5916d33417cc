/* What the reports share. Each builds its findings as JSON and prints its text from that, so the
 * two formats cannot disagree. */
#pragma once

#include "ir/module.h"

#include <jansson.h>

/* Both consume `item`, and fail if it or its container is NULL. */
Status report_append(json_t *list, json_t *item);
Status report_set(json_t *object, const char *key, json_t *item);

/* Consumes `object`, and gives it back after the origin's node, op, module and source. */
json_t *with_origin(json_t *object, const Origin *origin);
/* Null where JSON has no such number. */
json_t *json_figure(double number);

static inline const char *get_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static inline double get_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

/* Prints text or a list of it, with no control characters: names come from the model. */
void print_names(Text *text, const json_t *names);
/* "neck.mix (model.py:88)", or the node's name if it has no module. */
void print_place(Text *text, const json_t *row);

typedef struct Column {
    const char *title; /* NULL ends a list of columns */
    const char *key;
    const char *number;                           /* a number's printf format; it aligns right */
    void (*print)(Text *text, const json_t *row); /* in place of a key */
} Column;

/* `rows` is a list of objects. */
void print_table(Text *text, const json_t *rows, const Column *columns);

/* Consumes `findings`. Unless `status` is a failure, which passes through, sets `*report`. */
Status report_finish(Status status, json_t *findings, rush_format format,
                     void (*print)(Text *text, const json_t *findings), char **report);

/* A run that can be repeated. */
typedef struct Trial {
    rush_trial given;
    rush_context *context;
    const rush_method_info *method;
    Tensor *outputs;
} Trial;

Status trial_open(rush_context *context, const rush_trial *given, Arena *arena, Trial *trial);
Status trial_run(const Trial *trial);
/* The method that it would run in this program. */
Status trial_method(const Trial *trial, const rush_program *program, const Method **method);

/* rush_explain, of `count` sizes of a method. */
Status explain_sizes(const rush_program *program, const Method *first, size_t count,
                     rush_format format, char **report);
