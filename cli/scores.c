/* Vectors and labels. */
#include "arrays/npy.h"
#include "base/os/path.h"
#include "commands.h"
#include "lines.h"
#include "protect.h"

#include <stdio.h>

enum { SHOWN_LABELS = 5 };

typedef struct Scores {
    List subjects; /* texts, or the paths of pictures */
    size_t width;
    float *rows;
} Scores;

/* A name that is mistyped must not be taken for a text. */
static bool is_file(const char *operand) {
    return path_exists(operand) || (wildcards_match("*.txt", operand) && !strchr(operand, ' '));
}

/* A text that is `literal` may stand in place of a file of texts. */
static Status list_subjects(Job *job, bool literal, List *subjects) {
    for (const char *const *operand = job->options.operands + 1; *operand; operand++)
        if (!rush_task_describe(job->task)->sees && (!literal || is_file(*operand)))
            TRY(read_lines(*operand, &job->arena, subjects));
        else if (!ARENA_PUSH(&job->arena, subjects->items, subjects->count, *operand))
            return out_of_memory();
    return NULL;
}

static Status score_operands(Job *job, bool literal, Scores *s) {
    const rush_task_info *task = rush_task_describe(job->task);
    *s = (Scores){.width = task->width};
    TRY(list_subjects(job, literal, &s->subjects));
    if (!(s->rows = ARENA_NEW(&job->arena, float, (uint64_t)s->subjects.count * s->width)))
        return out_of_memory();
    for (size_t i = 0; task->sees && i < s->subjects.count; i++)
        TRY(rush_score_picture(job->task, s->subjects.items[i], s->rows + i * s->width));
    size_t cut = 0;
    if (!task->sees)
        TRY(rush_score_texts(job->task, s->subjects.items, s->subjects.count, s->rows, &cut));
    if (cut)
        fprintf(stderr, "warning: only the first %zu tokens were read of %zu text%s\n",
                task->context, cut, cut == 1 ? "" : "s");
    return NULL;
}

/* Uses up the row. */
static void print_likeliest(const rush_task_info *task, float *row) {
    for (size_t shown = 0; shown < SHOWN_LABELS && shown < task->width; shown++) {
        size_t best = 0;
        for (size_t i = 1; i < task->width; i++)
            best = row[i] > row[best] ? i : best;
        printf("%8.4f  %s\n", row[best], task->labels[best]);
        row[best] = -__builtin_inff();
    }
}

Status print_labels(Job *job) {
    Scores s;
    TRY(score_operands(job, true, &s));
    for (size_t i = 0; i < s.subjects.count; i++) {
        if (s.subjects.count > 1)
            printf("%s%s\n", i ? "\n" : "", s.subjects.items[i]);
        print_likeliest(rush_task_describe(job->task), s.rows + i * s.width);
    }
    return NULL;
}

Status command_embed(Job *job) {
    if (!job->options.output)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "-o OUT.npy is missing"));
    if (wildcards_match("*.npz", job->options.output) ||
        wildcards_match("*.[ct]sv", job->options.output) ||
        wildcards_match("*.json", job->options.output))
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "-o writes a .npy file"));
    Scores s;
    TRY(protect_operands(job));
    TRY(open_task(job));
    TRY(score_operands(job, false, &s));
    rush_tensor table = {sizeof table, .data = s.rows, .dtype = RUSH_F32, .rank = 2,
                         .shape = {(int64_t)s.subjects.count, (int64_t)s.width}};
    Text file = {0};
    npy_encode(&table, &file);
    Status status = file.failed ? out_of_memory()
                                : file_replace(job->options.output,
                                               (Bytes){(const uint8_t *)file.chars, file.length});
    text_release(&file);
    return status;
}
