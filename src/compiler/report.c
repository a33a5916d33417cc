#include "compiler/report.h"

#include "base/options.h"
#include "runtime/runtime.h"

#include <ctype.h>
#include <math.h>

enum { MAX_COLUMNS = 12, MAX_WIDTH = 72 };

/* jansson does not say which. */
static Status json_failure(void) {
    return fail(RUSH_OUT_OF_MEMORY, "out of memory, or a name in the model is not UTF-8");
}

Status report_append(json_t *list, json_t *item) {
    return json_array_append_new(list, item) ? json_failure() : NULL;
}

Status report_set(json_t *object, const char *key, json_t *item) {
    return json_object_set_new(object, key, item) ? json_failure() : NULL;
}

json_t *with_origin(json_t *object, const Origin *origin) {
    json_t *row = json_pack("{ss ss ss ss}", "node", origin->node, "op", origin->op, "module",
                            origin->module, "source", origin->source);
    if (json_object_update_new(row, object) == 0)
        return row;
    json_decref(row);
    return NULL;
}

json_t *json_figure(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

static void print_name(Text *text, const char *name) {
    for (; name && *name; name++)
        text_add_bytes(text, iscntrl((unsigned char)*name) ? "?" : name, 1);
}

void print_names(Text *text, const json_t *names) {
    print_name(text, json_string_value(names));
    for (size_t i = 0; i < json_array_size(names); i++) {
        text_add(text, "%s", i ? ", " : "");
        print_name(text, json_string_value(json_array_get(names, i)));
    }
}

void print_place(Text *text, const json_t *row) {
    const char *module = get_text(row, "module"), *source = get_text(row, "source");
    print_name(text, *module ? module : get_text(row, "node"));
    if (*source) {
        text_add(text, " (");
        print_name(text, source);
        text_add(text, ")");
    }
}

/* A NULL row is the titles. */
static void print_cell(Text *cell, const json_t *row, const Column *column) {
    cell->length = 0;
    if (!row)
        text_add(cell, "%s", column->title);
    else if (column->print)
        column->print(cell, row);
    else if (!column->number)
        print_names(cell, json_object_get(row, column->key));
    else if (json_is_number(json_object_get(row, column->key)))
        text_add(cell, column->number, get_number(row, column->key));
}

static void print_row(Text *text, const json_t *row, const Column *columns, const size_t *widths,
                      Text *cell) {
    size_t spaces = 0; /* held back, so that no line ends with any */
    for (size_t i = 0; columns[i].title; i++) {
        print_cell(cell, row, &columns[i]);
        size_t padding = widths[i] > cell->length ? widths[i] - cell->length : 0;
        spaces += 2 + (columns[i].number ? padding : 0);
        if (cell->length) {
            text_add(text, "%*s%s", (int)spaces, "", cell->chars);
            spaces = 0;
        }
        spaces += columns[i].number ? 0 : padding;
    }
    text_add(text, "\n");
}

void print_table(Text *text, const json_t *rows, const Column *columns) {
    Text cell = {0};
    size_t widths[MAX_COLUMNS] = {0}, count = json_array_size(rows);
    for (size_t i = 0; columns[i].title; i++)
        for (size_t row = 0; row <= count; row++) { /* past the last row come the titles */
            print_cell(&cell, json_array_get(rows, row), &columns[i]);
            if (cell.length > widths[i] && cell.length <= MAX_WIDTH)
                widths[i] = cell.length;
        }
    print_row(text, NULL, columns, widths, &cell);
    for (size_t row = 0; row < count; row++)
        print_row(text, json_array_get(rows, row), columns, widths, &cell);
    text->failed |= cell.failed;
    memory_release(cell.chars);
}

static int add_json(const char *chars, size_t count, void *text) {
    text_add_bytes(text, chars, count);
    return 0;
}

Status report_finish(Status status, json_t *findings, rush_format format,
                     void (*print)(Text *text, const json_t *findings), char **report) {
    *report = NULL;
    if (!status && !findings)
        status = json_failure();
    if (!status) {
        Text text = {0};
        if (format == RUSH_JSON) {
            if (json_dump_callback(findings, add_json, &text,
                                   JSON_INDENT(2) | JSON_REAL_PRECISION(6)))
                text.failed = true;
            text_add(&text, "\n");
        } else {
            print(&text, findings);
        }
        *report = text_finish(&text);
        status = *report ? NULL : out_of_memory();
    }
    json_decref(findings);
    return status;
}

void rush_report_free(char *report) {
    memory_release(report);
}

Status trial_open(rush_context *context, const rush_trial *given, Arena *arena, Trial *trial) {
    *trial = (Trial){.context = context};
    TRY(OPTIONS_READ(rush_trial, &trial->given, given));
    TRY(rush_program_find_method(context_program(context), trial->given.method, &trial->method));
    trial->outputs = ARENA_NEW(arena, Tensor, trial->method->output_count);
    return trial->outputs ? NULL : out_of_memory();
}

Status trial_run(const Trial *trial) {
    for (size_t i = 0; i < trial->method->output_count; i++)
        trial->outputs[i] = (Tensor){.size = sizeof(Tensor)};
    return rush_run(trial->context, trial->method->name, trial->given.inputs,
                    trial->given.input_count, trial->outputs, trial->method->output_count);
}

Status trial_method(const Trial *trial, const rush_program *program, const Method **method) {
    return program_find_call(program, trial->method->name, trial->given.inputs,
                             trial->given.input_count, method);
}
