/* Vectors and labels: one call of the model for each batch of texts, or each picture. */
#include "base/counts.h"
#include "tasks/task.h"

#include <math.h>
#include <stdlib.h>

/* A batch of more tokens no longer fits the caches, and is no faster. */
enum { BATCH_TOKENS = 768 };

static void to_probabilities(const rush_task *task, float *scores) {
    size_t count = task->info.width;
    for (size_t i = 0; string_is(task->description, "scores", "sigmoid") && i < count; i++)
        scores[i] = 1 / (1 + expf(-scores[i]));
    if (!string_is(task->description, "scores", "softmax"))
        return;
    float highest = -INFINITY;
    double total = 0;
    for (size_t i = 0; i < count; i++)
        highest = fmaxf(highest, scores[i]);
    for (size_t i = 0; i < count; i++)
        total += scores[i] = expf(scores[i] - highest);
    for (size_t i = 0; i < count; i++)
        scores[i] = (float)(scores[i] / total);
}

static Status take_row(const rush_task *task, const rush_tensor *output, size_t row,
                       float *result) {
    size_t width = task->info.width;
    if (output->rank != 2 || (size_t)output->shape[1] != width || (size_t)output->shape[0] <= row)
        return MALFORMED("the model does not give the %zu numbers that task.json says", width);
    memcpy(result, (const float *)output->data + row * width, width * sizeof *result);
    to_probabilities(task, result);
    return NULL;
}

rush_status rush_score_picture(rush_task *task, const char *path, float *result) {
    TRY(task_begin(task, task->info.sees, "score a picture"));
    const rush_method_info *method;
    rush_tensor input, output;
    TRY(task_method(task, task->info.method, 1, 4, &method));
    TRY(rush_prepare_picture(task, path, method_size(method, 0)->inputs[0], &input));
    TRY(task_run(task, method->name, &input, 1, &output));
    return take_row(task, &output, 0, result);
}

/* ---- Texts ---- */

typedef struct TokenizedText {
    size_t index, start, length;
} TokenizedText;

typedef struct Batching {
    rush_task *task;
    const rush_method_info *method;
    TokenizedText *texts; /* the longest first */
    Text tokens, inputs;
} Batching;

static int longest_first(const void *first, const void *second) {
    const TokenizedText *a = first, *b = second;
    return a->length != b->length ? (a->length < b->length) - (a->length > b->length)
                                  : (a->index > b->index) - (a->index < b->index);
}

static Status tokenize_all(Batching *b, const char *const *texts, size_t count, size_t *cut) {
    const rush_tokenizer *tokenizer;
    TRY(rush_task_tokenizer(b->task, &tokenizer));
    size_t most = b->task->info.context;
    TokenList after = tokenizer->after;
    if (most <= after.count)
        return MALFORMED("task.json has an invalid `context`");
    for (size_t i = 0; i < count; i++) {
        size_t start = tokens_in(&b->tokens).count;
        TRY(b->task->cancelled ? fail_cancelled() : NULL);
        TRY(status_prefix(tokenize_text(tokenizer, (Chars){texts[i], strlen(texts[i])},
                                        RUSH_TOKENS_CONTROL, &b->tokens),
                          "text %zu", i + 1));
        if (tokens_in(&b->tokens).count - start > most) {
            ++*cut;
            b->tokens.length = (start + most - after.count) * sizeof *after.items;
            text_add_bytes(&b->tokens, after.items, after.count * sizeof *after.items);
        }
        b->texts[i] = (TokenizedText){i, start, tokens_in(&b->tokens).count - start};
        if (!b->texts[i].length)
            return MISUSED("text %zu has no tokens, and this model needs one", i + 1);
    }
    qsort(b->texts, count, sizeof *b->texts, longest_first);
    return NULL;
}

/* The shape that wastes least on these texts, of which it may take only some. */
static void choose_shape(const Batching *b, const TokenizedText *texts, size_t count,
                         int64_t shape[2]) {
    int64_t length = (int64_t)texts[0].length, rows = 1;
    while ((size_t)rows < count && (rows + 1) * length <= BATCH_TOKENS &&
           (int64_t)texts[rows].length >= length - 1 - length / 16)
        rows++;
    shape[0] = shape[1] = INT64_MAX;
    for (size_t i = 0; method_size(b->method, i); i++) {
        const rush_tensor_info *info = method_size(b->method, i)->inputs[0];
        if (info->max_shape[1] < length || max_int(length, info->min_shape[1]) >= shape[1])
            continue;
        shape[0] = min_int(max_int(rows, info->min_shape[0]), info->max_shape[0]);
        shape[1] = max_int(length, info->min_shape[1]);
    }
}

/* Leaves in `count` how many it took. Rows to spare repeat the first. */
static Status run_batch(Batching *b, const TokenizedText *texts, size_t *count, float *results) {
    int64_t shape[2], padding = (int64_t)count_at(b->task->description, "padding");
    choose_shape(b, texts, *count, shape);
    size_t rows = (size_t)shape[0], length = (size_t)shape[1];
    if (!rows || rows > INT32_MAX / length)
        return MISUSED("the model has no size for a text of %zu tokens", texts->length);
    *count = rows < *count ? rows : *count;
    b->inputs.length = 0;
    int64_t *tokens = text_add_bytes(&b->inputs, NULL, 2 * rows * length * sizeof *tokens);
    if (!tokens)
        return out_of_memory();
    int64_t *mask = tokens + rows * length;
    for (size_t row = 0; row < rows; row++) {
        const TokenizedText *text = &texts[row < *count ? row : 0];
        for (size_t i = 0; i < length; i++) {
            tokens[row * length + i] =
                i < text->length ? tokens_in(&b->tokens).items[text->start + i] : padding;
            mask[row * length + i] = i < text->length;
        }
    }
    rush_tensor output,
        inputs[] = {host_tensor(RUSH_I64, tokens, 2, shape), host_tensor(RUSH_I64, mask, 2, shape)};
    TRY(task_run(b->task, b->method->name, inputs, 2, &output));
    for (size_t row = 0; row < *count; row++)
        TRY(take_row(b->task, &output, row, results + texts[row].index * b->task->info.width));
    return NULL;
}

static Status score_all(Batching *b, const char *const *texts, size_t count, float *results,
                        size_t *cut) {
    TRY(task_method(b->task, b->task->info.method, 2, 2, &b->method));
    TRY(tokenize_all(b, texts, count, cut));
    for (size_t done = 0, taken; done < count; done += taken) {
        taken = count - done;
        TRY(run_batch(b, b->texts + done, &taken, results));
        TRY(task_report(b->task, done + taken, count));
    }
    return NULL;
}

rush_status rush_score_texts(rush_task *task, const char *const *texts, size_t count,
                             float *results, size_t *cut) {
    TRY(task_begin(task, scores_texts(task), "embed or classify texts"));
    Arena arena = {0};
    Batching b = {task, .texts = ARENA_NEW(&arena, TokenizedText, count)};
    size_t cut_count = 0;
    Status status = b.texts ? score_all(&b, texts, count, results, &cut_count) : out_of_memory();
    if (cut)
        *cut = cut_count;
    text_release(&b.tokens);
    text_release(&b.inputs);
    arena_release(&arena);
    return status;
}
