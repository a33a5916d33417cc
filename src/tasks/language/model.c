#include "tasks/language/model.h"

#include "base/counts.h"

#include <math.h>

/* A longer call would be little faster, and could not be cancelled as soon. */
enum { LONGEST_CALL = 256 };

static void release_model(void *language) {
    LanguageModel *m = language;
    if (m->generation)
        m->release_generation(m->generation);
    text_release(&m->held);
    text_release(&m->arguments);
}

static Status read_model(rush_task *task, LanguageModel *m) {
    const json_t *d = task->description;
    *m = (LanguageModel){task, .rewinds = string_is(d, "state", "cache"),
                         .rereads = string_is(d, "state", "none")};
    TRY(task_method(task, json_object_get(d, "encodes") ? "decode" : "forward", 2, 2, &m->step));
    for (size_t i = 0; rush_program_method(task->program, i); i++)
        if (strcmp(rush_program_method(task->program, i)->name, "prompt") == 0)
            TRY(task_method(task, "prompt", 2, 2, &m->prompt));
    m->vocabulary = task->info.width;
    if (!m->vocabulary || !task->info.context)
        return MALFORMED("task.json gives no `width` or no `context`");
    size_t padded = align_up(m->vocabulary, SCORE_LANES);
    if (!(m->scores = arena_data(&task->arena, padded * sizeof *m->scores)))
        return out_of_memory();
    for (size_t i = m->vocabulary; i < padded; i++)
        m->scores[i] = -INFINITY;
    TRY(task_read_tokens(task, json_object_get(d, "starts"), m->vocabulary, &m->starts));
    TRY(task_read_tokens(task, json_object_get(d, "ends"), m->vocabulary, &m->ends));
    TRY(task_read_tokens(task, json_object_get(d, "banned"), m->vocabulary, &m->banned));
    return task_read_tokens(task, json_object_get(d, "banned_first"), m->vocabulary,
                            &m->banned_first);
}

Status language_model_of(rush_task *task, LanguageModel **model) {
    if ((*model = task->language))
        return NULL;
    if (!(*model = ARENA_NEW(&task->arena, LanguageModel, 1)))
        return out_of_memory();
    TRY(read_model(task, *model));
    task->language = *model;
    task->release_language = release_model;
    return NULL;
}

/* The most tokens, up to `wanted`, that one call of the method takes. */
static size_t longest_call(const rush_method_info *method, size_t wanted) {
    int64_t longest = 0;
    for (size_t i = 0; method && method_size(method, i); i++) {
        const rush_tensor_info *tokens = method_size(method, i)->inputs[0];
        if (tokens->min_shape[1] <= (int64_t)wanted)
            longest = max_int(longest, min_int(tokens->max_shape[1], (int64_t)wanted));
    }
    return (size_t)longest;
}

/* Takes some of the tokens that follow those which are held. */
static Status feed(LanguageModel *m, TokenList text) {
    size_t position = tokens_in(&m->held).count, left = text.count - position;
    size_t wanted = m->rereads || left < LONGEST_CALL ? left : LONGEST_CALL;
    const rush_method_info *method =
        longest_call(m->prompt, wanted) > longest_call(m->step, wanted) ? m->prompt : m->step;
    size_t count = longest_call(method, wanted);
    if (!count || (m->rereads && count < left))
        return MISUSED(
            "the model has no size for %zu token%s\nhelp: with --shape, also give it tokens=1x1",
            left, left == 1 ? "" : "s");
    m->arguments.length = 0;
    int64_t *numbers = text_add_bytes(&m->arguments, NULL, (count + 1) * sizeof *numbers);
    if (!numbers)
        return out_of_memory();
    for (size_t i = 0; i < count; i++)
        numbers[i] = text.items[position + i];
    numbers[count] = (int64_t)position;
    rush_tensor scores,
        inputs[] = {host_tensor(RUSH_I64, numbers, 2, (int64_t[]){1, (int64_t)count}),
                    host_tensor(RUSH_I64, numbers + count, 1, (int64_t[]){1})};
    TRY(task_run(m->task, method->name, inputs, 2, &scores));
    if (tensor_count(&scores) != m->vocabulary)
        return MALFORMED("`%s` does not score the %zu tokens that task.json says", method->name,
                         m->vocabulary);
    memcpy(m->scores, scores.data, m->vocabulary * sizeof *m->scores);
    return text_add_bytes(&m->held, text.items + position, count * sizeof *text.items)
               ? NULL
               : out_of_memory();
}

static Status forget(LanguageModel *m) {
    text_release(&m->held);
    return m->task->context ? rush_state_reset(m->task->context) : NULL;
}

/* A call that fails may have changed the state in part. One that was cancelled had not begun. */
static Status recover(LanguageModel *m, Status status) {
    return status && rush_status_code(status) != RUSH_CANCELLED ? status_first(status, forget(m))
                                                                : status;
}

Status model_advance(LanguageModel *m, TokenList text) {
    TokenList held = tokens_in(&m->held);
    size_t common = 0;
    while (!m->rereads && common < held.count && common + 1 < text.count &&
           held.items[common] == text.items[common])
        common++;
    if (common < held.count && !m->rewinds)
        TRY(forget(m));
    else
        m->held.length = common * sizeof *held.items;
    while (tokens_in(&m->held).count < text.count)
        TRY(recover(m, feed(m, text)));
    return NULL;
}

Status model_encode(LanguageModel *m, const rush_tensor *input) {
    m->held.length = 0;
    return recover(m, task_run(m->task, "encode", input, 1, NULL));
}

static void strike_out(float *scores, TokenList tokens) {
    for (size_t i = 0; i < tokens.count; i++)
        scores[tokens.items[i]] = -INFINITY;
}

void model_ban(const LanguageModel *m, size_t made) {
    strike_out(m->scores, m->banned);
    if (made == 0)
        strike_out(m->scores, m->banned_first);
    if (made < count_at(m->task->description, "fewest_tokens"))
        strike_out(m->scores, m->ends);
}

bool is_listed(TokenList list, int32_t token) {
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i] == token)
            return true;
    return false;
}
