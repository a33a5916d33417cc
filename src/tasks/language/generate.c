#include "base/options.h"
#include "base/os/process.h"
#include "tasks/language/chat.h"
#include "tasks/language/sampling.h"

#include <math.h>

typedef struct Generation {
    Arena arena;
    TokenSampler sampler;
    Text prompt, tokens; /* the second are the decoder's, with the answer so far */
    size_t made, max_tokens;
    Chars *stops;
    size_t stop_count;
    Detokenizing decoding; /* has no vocabulary if the prompt was tokens */
    Text withheld, piece;
    bool awaits_encoding, running;
} Generation;

static void clear_generation(Generation *g) {
    decoding_end(&g->decoding, &g->piece);
    sampler_release(&g->sampler);
    Text *texts[] = {&g->prompt, &g->tokens, &g->withheld, &g->piece};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        text_release(texts[i]);
    arena_release(&g->arena);
    *g = (Generation){0};
}

/* ---- Beginning ---- */

static Status read_prompt(rush_task *task, const rush_generation *given, Generation *g) {
    if ((given->prompt != NULL) + (given->messages != NULL) + (given->tokens != NULL) != 1)
        return MISUSED("give one of a prompt, messages and tokens");
    if (given->tokens)
        return text_add_bytes(&g->prompt, given->tokens, given->token_count * sizeof *given->tokens)
                   ? NULL
                   : out_of_memory();
    const rush_tokenizer *tokenizer;
    TRY(rush_task_tokenizer(task, &tokenizer));
    g->decoding = (Detokenizing){&tokenizer->decoder, .vocabulary = &tokenizer->vocabulary};
    const char *unreadable = json_string_value(json_object_get(task->description, "chat_problem"));
    if (unreadable && (given->messages || !given->raw))
        return fail(
            RUSH_UNSUPPORTED,
            "this model's chat template %s\nhelp: write its prompt out yourself, with --raw",
            unreadable);
    if (given->messages)
        return task->info.chats
                   ? tokenize_chat(task, given->messages, given->message_count, &g->prompt)
                   : MISUSED("this model has no chat format: it takes one prompt, and no messages "
                             "or system text");
    if (task->info.chats && !given->raw)
        return tokenize_chat(task, &(rush_message){"user", given->prompt}, 1, &g->prompt);
    TRY(tokenize_text(tokenizer, (Chars){given->prompt, strlen(given->prompt)}, RUSH_TOKENS_CONTROL,
                      &g->prompt));
    /* A raw prompt may have spelled out the token that begins a text. */
    TokenList prompt = tokens_in(&g->prompt);
    if (tokenizer->before.count == 1 && prompt.count > 1 && prompt.items[0] == prompt.items[1])
        memmove(prompt.items, prompt.items + 1, g->prompt.length -= sizeof *prompt.items);
    g->decoding.continues = !json_object_get(task->description, "encodes") && *given->prompt;
    return NULL;
}

static Status read_settings(rush_task *task, const rush_generation *given, Generation *g) {
    rush_sampling *settings = &g->sampler.settings;
    TRY(OPTIONS_READ(rush_sampling, settings,
                     given->sampling ? given->sampling : &task->info.sampling));
    TRY(sampling_check(settings));
    g->sampler.min_p = number_at(json_object_get(task->description, "sampling"), "min_p");
    g->sampler.state = settings->seed;
    TRY(settings->seeded || settings->temperature == 0 ? NULL : random_seed(&g->sampler.state));
    g->max_tokens = given->max_tokens;
    g->stop_count = list_length(given->stops);
    if (!(g->stops = ARENA_NEW(&g->arena, Chars, g->stop_count)))
        return out_of_memory();
    for (size_t i = 0; i < g->stop_count; i++) {
        TRY(keep_chars(&g->arena, (Chars){given->stops[i], strlen(given->stops[i])}, &g->stops[i]));
        TRY(g->stops[i].length ? status_prefix(check_utf8(g->stops[i]), "a stop")
                               : MISUSED("a stop is empty"));
    }
    return NULL;
}

static Status check_length(const rush_task *task, size_t count, size_t most) {
    if (count > most)
        return MISUSED("the prompt has %zu tokens, and the model's context holds %zu\nhelp: "
                       "shorten it, or export the model with a larger --context",
                       count, task->info.context);
    return count ? NULL : MISUSED("the prompt is empty");
}

rush_status rush_generate(rush_task *task, const rush_generation *generation) {
    TRY(task_begin(task, task_is(task, "text-generation") || task_is(task, "text-to-text"),
                   "generate text"));
    LanguageModel *m;
    rush_generation given;
    TRY(language_model_of(task, &m));
    TRY(OPTIONS_READ(rush_generation, &given, generation));
    if (!m->generation && !(m->generation = ARENA_NEW(&task->arena, Generation, 1)))
        return out_of_memory();
    m->release_generation = clear_generation;
    /* The prompt may be the tokens or the text that the last generation lent. */
    Generation old = *m->generation, *g = m->generation;
    *g = (Generation){.awaits_encoding = json_object_get(task->description, "encodes") != NULL};
    Status status = read_settings(task, &given, g);
    if (!status)
        status = read_prompt(task, &given, g);
    clear_generation(&old);
    TRY(status);
    TokenList prompt = tokens_in(&g->prompt),
              first = g->awaits_encoding || !prompt.count ? m->starts : prompt;
    TRY(g->awaits_encoding ? check_length(task, prompt.count, task->info.context) : NULL);
    TRY(check_length(task, first.count, task->info.context));
    g->running = text_add_bytes(&g->tokens, first.items, first.count * sizeof *first.items);
    return g->running ? NULL : out_of_memory();
}

const int32_t *rush_prompt_tokens(const rush_task *task, size_t *count) {
    const LanguageModel *m = task->language;
    TokenList prompt = m && m->generation ? tokens_in(&m->generation->prompt) : (TokenList){0};
    *count = prompt.count;
    return prompt.items;
}

/* ---- Each token ---- */

static Status encode_prompt(LanguageModel *m, Generation *g) {
    TokenList prompt = tokens_in(&g->prompt);
    int64_t *numbers = ARENA_NEW(&g->arena, int64_t, prompt.count);
    if (!numbers)
        return out_of_memory();
    for (size_t i = 0; i < prompt.count; i++)
        numbers[i] = prompt.items[i];
    rush_tensor input = host_tensor(RUSH_I64, numbers, 2, (int64_t[]){1, (int64_t)prompt.count});
    g->awaits_encoding = false;
    return model_encode(m, &input);
}

/* No run of this many tokens may come twice. */
static void ban_repeats(const LanguageModel *m, TokenList text, size_t length) {
    for (size_t i = 0; length && i + length <= text.count; i++) {
        size_t last = (size_t)text.items[i + length - 1];
        if (last < m->vocabulary && memcmp(text.items + i, text.items + text.count - (length - 1),
                                           (length - 1) * sizeof *text.items) == 0)
            m->scores[last] = -INFINITY;
    }
}

/* Each is a run of tokens, and what its last gains after the others. With no number, it is banned.
 */
static void apply_biases(const LanguageModel *m, TokenList text) {
    size_t index;
    const json_t *bias;
    json_array_foreach(json_object_get(m->task->description, "biases"), index, bias) {
        const json_t *run = json_array_get(bias, 0), *gain = json_array_get(bias, 1);
        size_t lead = json_array_size(run) - 1, same = 0;
        size_t last = (size_t)whole_of(json_array_get(run, lead));
        while (lead <= text.count && same < lead &&
               whole_of(json_array_get(run, same)) == text.items[text.count - lead + same])
            same++;
        if (same == lead && last < m->vocabulary)
            m->scores[last] += json_is_number(gain) ? (float)json_number_value(gain) : -INFINITY;
    }
}

static Status choose_token(LanguageModel *m, Generation *g, int32_t *token) {
    TRY(g->awaits_encoding ? encode_prompt(m, g) : NULL);
    TokenList text = tokens_in(&g->tokens);
    TRY(model_advance(m, text));
    apply_biases(m, text);
    model_ban(m, g->made);
    ban_repeats(m, text, count_at(m->task->description, "unrepeated_tokens"));
    return sample_token(&g->sampler, m->scores, m->vocabulary, text, token);
}

/* Moves to the piece all that can be no part of a stop. True if one has come. */
static bool release_text(Generation *g, bool is_last) {
    Chars text = chars_of(&g->withheld);
    size_t stop = text.length, free = text.length;
    for (const Chars *s = g->stops; s < g->stops + g->stop_count; s++) {
        size_t found = chars_find(text, *s, 0);
        stop = found < stop ? found : stop;
        for (size_t at = text.length > s->length ? text.length - s->length : 0;
             !is_last && at < free; at++)
            if (chars_start_with(*s, chars_between(text, at, text.length)))
                free = at;
    }
    size_t given = stop < text.length ? stop : free;
    text_clear(&g->piece);
    add_replaced(&g->piece, chars_between(text, 0, given), (Chars){"", 1}, CHARS("\xef\xbf\xbd"));
    if (given)
        memmove(g->withheld.chars, text.at + given, g->withheld.length -= given);
    return stop < text.length;
}

rush_status rush_generate_next(rush_task *task, rush_piece *piece) {
    LanguageModel *m = task->language;
    Generation *g = m ? m->generation : NULL;
    *piece = (rush_piece){.text = ""};
    if (!g || !g->running)
        return MISUSED("no generation is in progress");
    g->running = false;
    TRY(choose_token(m, g, &piece->token));
    add_token(&g->tokens, piece->token);
    rush_ending ending = is_listed(m->ends, piece->token) ? RUSH_ENDED_BY_MODEL
                         : ++g->made == g->max_tokens     ? RUSH_ENDED_BY_MAX_TOKENS
                         : tokens_in(&g->tokens).count > task->info.context ? RUSH_ENDED_BY_CONTEXT
                                                                            : RUSH_NOT_ENDED;
    if (g->decoding.vocabulary && ending != RUSH_ENDED_BY_MODEL)
        decode_token(&g->decoding, piece->token, &g->withheld);
    if (ending)
        decoding_end(&g->decoding, &g->withheld);
    ending = release_text(g, ending) ? RUSH_ENDED_BY_STOP : ending;
    if (g->tokens.failed || g->withheld.failed || g->piece.failed)
        return out_of_memory();
    *piece = (rush_piece){g->piece.chars, piece->token, ending};
    g->running = !ending;
    return NULL;
}
