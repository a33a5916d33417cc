/* `rushlight transcribe`. */
#include "commands.h"

#include <jansson.h>
#include <stdio.h>

typedef struct Transcript {
    json_t *segments; /* NULL prints the text as it comes */
    Text text;
} Transcript;

static const char *without_indent(const char *text) {
    return text + strspn(text, " ");
}

static bool take_segment(void *user, const rush_segment *segment) {
    Transcript *t = user;
    const char *text = t->text.length ? segment->text : without_indent(segment->text);
    text_add(&t->text, "%s", text);
    if (!t->segments)
        return fputs(text, stdout) != EOF && fflush(stdout) == 0;
    t->text.failed |=
        json_array_append_new(t->segments,
                              json_pack("{sf sf ss}", "start", segment->start, "end", segment->end,
                                        "text", without_indent(segment->text))) != 0;
    return true;
}

/* A path need not be UTF-8, as JSON must. */
static Status print_json(const char *path, const Transcript *t) {
    json_t *row = json_pack("{so? ss sO}", "file", json_string(path), "text",
                            t->text.length ? t->text.chars : "", "segments", t->segments);
    if (row)
        json_dumpf(row, stdout, JSON_REAL_PRECISION(9));
    json_decref(row);
    return row && !t->text.failed ? NULL : out_of_memory();
}

static Status transcribe_file(Job *job, const char *path) {
    bool json = job->options.json;
    Transcript t = {.segments = json ? json_array() : NULL};
    rush_transcription request = {sizeof request, job->options.language, json, take_segment, &t};
    Status status =
        json && !t.segments
            ? out_of_memory()
            : rush_transcribe(job->task, &(rush_sound){sizeof(rush_sound), .path = path}, &request);
    if (!status && json)
        status = print_json(path, &t);
    if (!status || (!json && t.text.length))
        putchar('\n');
    json_decref(t.segments);
    text_release(&t.text);
    return status;
}

Status command_transcribe(Job *job) {
    TRY(open_task(job));
    for (const char *const *path = job->options.operands + 1; *path; path++)
        TRY(transcribe_file(job, *path));
    return NULL;
}
