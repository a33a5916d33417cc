/* Transcribing with a decoder, greedily. Some can also write times, as tokens that follow all the
 * others: a pair of them lies between two segments, and the next window starts at the last pair. */
#include "tasks/language/sampling.h"
#include "tasks/speech/listening.h"

#include <math.h>

typedef struct Dictation {
    Listening *l;
    LanguageModel *model;
    const json_t *times; /* the description's */
    int32_t language;    /* NO_TOKEN until it is known */
    size_t first_time;   /* the token for 0 seconds; the vocabulary's size if there is none */
    bool timed;
} Dictation;

static Status read_token(const Dictation *d, const json_t *number, int32_t *token) {
    *token = whole_of(number);
    return (size_t)*token < d->model->vocabulary
               ? NULL
               : MALFORMED("task.json names a token that the model lacks");
}

static Status add_described(Dictation *d, const json_t *number) {
    int32_t token;
    TRY(read_token(d, number, &token));
    add_token(&d->l->tokens, token);
    return NULL;
}

static Status open_dictation(Listening *l, Dictation *d) {
    const json_t *languages = json_object_get(l->task->description, "languages"), *token;
    *d = (Dictation){l, .times = json_object_get(l->task->description, "times"),
                     .language = NO_TOKEN};
    TRY(language_model_of(l->task, &d->model));
    d->first_time = d->times ? count_at(d->times, "none") + 1 : d->model->vocabulary;
    if (!d->model->starts.count || !d->model->ends.count || d->first_time > d->model->vocabulary ||
        (d->times && !count_at(d->times, "frames")))
        return MALFORMED("task.json has invalid `starts`, `ends` or `times`");
    if (!l->request.language)
        return NULL;
    if ((token = json_object_get(languages, l->request.language)))
        return json_is_null(token) ? NULL : read_token(d, token, &d->language);
    Status status = MISUSED("the model has no language `%s`; it has", l->request.language);
    const char *code;
    json_object_foreach((json_t *)languages, code, token) status =
        status_append(status, " %s", code);
    return status;
}

/* A model of one language lists it with no token. */
static Status detect_language(Dictation *d) {
    const char *code;
    const json_t *number;
    json_object_foreach(json_object_get(d->l->task->description, "languages"), code, number) {
        int32_t token;
        if (json_is_null(number))
            continue;
        TRY(d->language == NO_TOKEN ? model_advance(d->model, d->model->starts) : NULL);
        TRY(read_token(d, number, &token));
        if (d->language == NO_TOKEN || d->model->scores[token] > d->model->scores[d->language])
            d->language = token;
    }
    return NULL;
}

static Status start_window(Dictation *d) {
    const json_t *purpose = json_object_get(d->l->task->description, "transcribes");
    Text *tokens = &d->l->tokens;
    TRY(d->language == NO_TOKEN ? detect_language(d) : NULL);
    tokens->length = 0;
    text_add_bytes(tokens, d->model->starts.items, d->model->starts.count * sizeof(int32_t));
    if (d->language != NO_TOKEN)
        add_token(tokens, d->language);
    TRY(purpose ? add_described(d, purpose) : NULL);
    return d->times && !d->timed ? add_described(d, json_object_get(d->times, "none")) : NULL;
}

static bool is_time(const Dictation *d, TokenList made, size_t from_end) {
    return made.count >= from_end && (size_t)made.items[made.count - from_end] >= d->first_time;
}

static void strike_range(const Dictation *d, size_t first, size_t end) {
    for (size_t i = first; i < end && i < d->model->vocabulary; i++)
        d->model->scores[i] = -INFINITY;
}

/* Times come first, then in pairs, and never go back. One is taken if they together are likelier
 * than any word. */
static void apply_time_rules(const Dictation *d, TokenList made) {
    const float *scores = d->model->scores;
    size_t zero = d->first_time, latest = 0;
    bool closes = is_time(d, made, 1) && made.count > 1 && !is_time(d, made, 2);
    strike_range(d, zero - 1, zero);
    if (is_time(d, made, 1))
        strike_range(d, closes ? 0 : zero, closes ? (size_t)d->model->ends.items[0] : SIZE_MAX);
    for (size_t i = 0; i < made.count; i++)
        latest = (size_t)made.items[i] >= zero ? (size_t)made.items[i] + !closes : latest;
    strike_range(d, zero, latest);
    if (!made.count) {
        strike_range(d, 0, zero);
        if (json_object_get(d->times, "latest_start"))
            strike_range(d, zero + count_at(d->times, "latest_start") + 1, SIZE_MAX);
    }
    float best_word = -INFINITY;
    double times = 0;
    for (size_t i = 0; i < zero; i++)
        best_word = scores[i] > best_word ? scores[i] : best_word;
    for (size_t i = zero; i < d->model->vocabulary; i++)
        times += expf(scores[i] - best_word);
    if (times > 1)
        strike_range(d, 0, zero);
}

/* Gives the tokens that the model writes for an input, without the one that ends them. */
static Status dictate(Dictation *d, const rush_tensor *input, TokenList *made) {
    LanguageModel *m = d->model;
    Text *tokens = &d->l->tokens;
    TRY(model_encode(m, input));
    TRY(start_window(d));
    for (size_t start = tokens_in(tokens).count; !tokens->failed;) {
        TokenList text = tokens_in(tokens);
        *made = (TokenList){text.items + start, text.count - start};
        if (text.count >= d->l->task->info.context)
            return NULL;
        int32_t token;
        TRY(model_advance(m, text));
        model_ban(m, made->count);
        if (d->timed)
            apply_time_rules(d, *made);
        TRY(likeliest_token(m->scores, m->vocabulary, &token));
        if (is_listed(m->ends, token))
            return NULL;
        add_token(tokens, token);
    }
    return out_of_memory();
}

static Status deliver_tokens(Dictation *d, TokenList tokens, double start, double end) {
    const rush_tokenizer *tokenizer;
    TRY(rush_task_tokenizer(d->l->task, &tokenizer));
    Detokenizing decoding = {&tokenizer->decoder, &tokenizer->vocabulary,
                             .continues = d->l->delivered > 0};
    for (size_t i = 0; i < tokens.count; i++)
        if ((size_t)tokens.items[i] < d->first_time)
            decode_token(&decoding, tokens.items[i], &d->l->text);
    decoding_end(&decoding, &d->l->text);
    return deliver_segment(d->l, start, end);
}

Status transcribe_by_decoder(Listening *l, const rush_tensor *input, double start, double end) {
    Dictation d;
    TokenList made = {0};
    TRY(open_dictation(l, &d));
    TRY(dictate(&d, input, &made));
    return deliver_tokens(&d, made, start, end);
}

static size_t frame_of(const Dictation *d, int32_t time) {
    return (size_t)time < d->first_time
               ? 0
               : ((size_t)time - d->first_time) * count_at(d->times, "frames");
}

static double seconds_of(const Dictation *d, size_t frame) {
    return (double)frame * (double)d->l->hearing.hop / (double)d->l->hearing.rate;
}

/* Of the window of `frames` from `first` on. Leaves in `frames` how many of them are done with. */
static Status deliver_window(Dictation *d, TokenList made, size_t first, size_t *frames) {
    size_t start = 0, last = 0;
    bool ends_cleanly = is_time(d, made, 1) && made.count > 1 && !is_time(d, made, 2);
    for (size_t end = 1; end <= made.count; end++) {
        TokenList so_far = {made.items, end};
        last = is_time(d, so_far, 1) ? frame_of(d, made.items[end - 1]) : last;
        if (end < made.count ? !is_time(d, so_far, 1) || (size_t)made.items[end] < d->first_time
                             : !(start && ends_cleanly))
            continue;
        TRY(deliver_tokens(d, (TokenList){made.items + start, end - start},
                           seconds_of(d, first + frame_of(d, made.items[start])),
                           seconds_of(d, first + last)));
        start = end;
    }
    if (!start)
        return deliver_tokens(d, made, seconds_of(d, first),
                              seconds_of(d, first + (last ? last : *frames)));
    if (!ends_cleanly && frame_of(d, made.items[start - 1]))
        *frames = frame_of(d, made.items[start - 1]);
    return NULL;
}

Status transcribe_spectrogram(Listening *l, Spectrogram spectrogram) {
    Dictation d;
    TRY(open_dictation(l, &d));
    size_t window = l->hearing.window / l->hearing.hop, total = (size_t)ceil(l->seconds);
    d.timed = d.times && (l->request.times || spectrogram.count > window);
    /* A short recording ends before its silence does. */
    for (size_t first = 0, frames; first < spectrogram.count && seconds_of(&d, first) < l->seconds;
         first += frames) {
        rush_tensor input;
        TokenList made = {0};
        frames = spectrogram.count - first < window ? spectrogram.count - first : window;
        TRY(input_of_frames(l->task, &l->hearing, spectrogram, first, &input));
        TRY(dictate(&d, &input, &made));
        TRY(deliver_window(&d, made, first, &frames));
        bool is_last =
            first + frames >= spectrogram.count || seconds_of(&d, first + frames) >= l->seconds;
        TRY(task_report(l->task, is_last ? total : (size_t)seconds_of(&d, first + frames), total));
    }
    return NULL;
}
