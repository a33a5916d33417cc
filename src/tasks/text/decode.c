#include "tasks/text/decode.h"

#include <stdlib.h>

enum { LONGEST_REPLACEMENT = 16, LONGEST_DECODED = 1 << 16 };

typedef struct DecodeStep DecodeStep;
typedef void Decode(const DecodeStep *step, Detokenizing *d, Chars token, Text *to);

struct DecodeStep {
    Decode *apply;
    Chars old, new;
    size_t count;
    bool only_first;
};

static void replace_text(const DecodeStep *step, Detokenizing *d, Chars token, Text *to) {
    add_replaced(to, token, step->old, step->only_first && !d->continues ? CHARS("") : step->new);
}

/* What may be the start of a match waits for the next token. */
static void replace_across(const DecodeStep *step, Detokenizing *d, Chars token, Text *to) {
    Text *held = &d->held[step - d->decoder->steps];
    add_chars(held, token);
    Chars rest = chars_of(held);
    while (rest.length &&
           (d->ends || rest.length >= step->old.length || !chars_start_with(step->old, rest))) {
        bool matches = chars_start_with(rest, step->old);
        add_chars(to, matches ? step->new : chars_between(rest, 0, 1));
        rest = chars_between(rest, matches ? step->old.length : 1, rest.length);
    }
    if ((held->length = rest.length))
        memmove(held->chars, rest.at, rest.length);
    to->failed |= held->failed;
}

static void join_pieces(const DecodeStep *step, Detokenizing *d, Chars token, Text *to) {
    bool joins = d->continues && step->old.length && chars_start_with(token, step->old);
    add_chars(to, d->continues && !joins ? CHARS(" ") : CHARS(""));
    add_chars(to, chars_between(token, joins ? step->old.length : 0, token.length));
}

static void end_words(const DecodeStep *step, Detokenizing *d, Chars token, Text *to) {
    add_chars(to, d->owes_space ? CHARS(" ") : CHARS(""));
    d->owes_space = chars_find(token, step->old, 0) < token.length;
    add_replaced(to, token, step->old, CHARS(""));
}

static void strip_start(const DecodeStep *step, Detokenizing *d, Chars token, Text *to) {
    for (size_t i = 0; i < step->count && !(step->only_first && d->continues) &&
                       chars_start_with(token, step->old);
         i++)
        token = chars_between(token, step->old.length, token.length);
    add_chars(to, token);
}

static void read_byte_name(const DecodeStep *step, Detokenizing *d, Chars token, Text *to) {
    (void)step, (void)d;
    char *end = NULL;
    uint8_t byte = token.length == 6 && chars_start_with(token, CHARS("<0x")) && token.at[5] == '>'
                       ? (uint8_t)strtoul(token.at + 3, &end, 16)
                       : 0;
    add_chars(to, end == token.at + 5 ? (Chars){(const char *)&byte, 1} : token);
}

/* An added token may be spelled as it is. */
static void read_spelled_bytes(const DecodeStep *step, Detokenizing *d, Chars token, Text *to) {
    (void)step, (void)d;
    int byte = valid_length(token) == token.length ? 0 : -1;
    for (size_t at = 0; byte >= 0 && at < token.length;) {
        byte = spelled_byte(next_char(token, &at));
        text_add_bytes(to, &(uint8_t){(uint8_t)byte}, 1);
    }
    if (byte < 0) {
        to->length = 0;
        add_chars(to, token);
    }
}

static Status add_decode_step(TokenDecoder *t, DecodeStep step) {
    bool needs_text = step.apply == replace_text || step.apply == replace_across ||
                      step.apply == end_words || step.apply == strip_start;
    if (t->count == MOST_DECODE_STEPS || step.new.length > LONGEST_REPLACEMENT ||
        (needs_text && !step.old.length))
        return fail(RUSH_UNSUPPORTED,
                    "its decoder has too many steps, or replaces a pattern or a long text");
    TRY(step.old.at ? keep_chars(t->arena, step.old, &step.old) : NULL);
    TRY(step.new.at ? keep_chars(t->arena, step.new, &step.new) : NULL);
    return ARENA_PUSH(t->arena, t->steps, t->count, step) ? NULL : out_of_memory();
}

static Status read_word_pieces(TokenDecoder *t, const json_t *part) {
    static const char *const closed[] = {" .",  " ?",  " !",   " ,",  " n't",
                                         " 'm", " 's", " 've", " 're"};
    TRY(add_decode_step(t, (DecodeStep){join_pieces, .old = string_at(part, "prefix")}));
    for (size_t i = 0; flag_at(part, "cleanup", true) && i < COUNT_OF(closed); i++) {
        Chars old = {closed[i], strlen(closed[i])};
        TRY(add_decode_step(
            t, (DecodeStep){replace_text, old, .new = chars_between(old, 1, old.length)}));
    }
    return NULL;
}

static Status read_decode_step(void *decoder, const json_t *part) {
    TokenDecoder *t = decoder;
    t->fused |= string_is(part, "type", "Fuse") || string_is(part, "type", "ByteLevel");
    if (string_is(part, "type", "Fuse"))
        return NULL;
    if (string_is(part, "type", "ByteLevel"))
        return add_decode_step(t, (DecodeStep){.apply = read_spelled_bytes});
    if (string_is(part, "type", "ByteFallback"))
        return add_decode_step(t, (DecodeStep){.apply = read_byte_name});
    if (string_is(part, "type", "WordPiece"))
        return read_word_pieces(t, part);
    if (string_is(part, "type", "BPEDecoder"))
        return add_decode_step(t, (DecodeStep){end_words, .old = string_at(part, "suffix")});
    if (string_is(part, "type", "Replace"))
        return add_decode_step(t,
                               (DecodeStep){t->fused ? replace_across : replace_text,
                                            string_at(json_object_get(part, "pattern"), "String"),
                                            .new = string_at(part, "content")});
    if (string_is(part, "type", "Metaspace")) {
        bool leads =
            flag_at(part, "add_prefix_space", true) && !string_is(part, "prepend_scheme", "never");
        return add_decode_step(t, (DecodeStep){replace_text, string_at(part, "replacement"),
                                               CHARS(" "), .only_first = leads});
    }
    if (string_is(part, "type", "Strip") && !count_at(part, "stop"))
        return add_decode_step(t, (DecodeStep){strip_start, string_at(part, "content"),
                                               .count = count_at(part, "start"),
                                               .only_first = t->fused});
    return lacks_part("decoder", part);
}

Status token_decoder_read(TokenDecoder *decoder, const json_t *json) {
    return json_is_object(json) ? each_part(json, "decoders", read_decode_step, decoder)
                                : add_decode_step(decoder, (DecodeStep){.apply = join_pieces});
}

static void pass_through(Detokenizing *d, Chars s, Text *text) {
    for (size_t i = 0; i < d->decoder->count && s.length <= LONGEST_DECODED; i++) {
        if (d->ends && !s.length && d->decoder->steps[i].apply != replace_across)
            continue;
        Text *room = &d->rooms[i % 2];
        room->length = 0;
        d->decoder->steps[i].apply(&d->decoder->steps[i], d, s, room);
        s = chars_of(room);
    }
    d->continues = true;
    add_chars(&d->bytes, s);
    move_whole_chars(&d->bytes, text, false);
    text->failed |= d->bytes.failed || d->rooms[0].failed || d->rooms[1].failed;
}

void decode_token(Detokenizing *d, int32_t token, Text *text) {
    const Token *entry =
        token >= 0 && (size_t)token < d->vocabulary->count ? &d->vocabulary->tokens[token] : NULL;
    if (!entry || !entry->text.at || entry->special)
        return;
    pass_through(d, entry->text, text);
}

void decoding_end(Detokenizing *d, Text *text) {
    d->ends = true;
    if (d->decoder && d->decoder->fused)
        pass_through(d, CHARS(""), text);
    for (size_t i = 0; i < MOST_DECODE_STEPS; i++)
        text_release(&d->held[i]);
    move_whole_chars(&d->bytes, text, true);
    text_release(&d->bytes);
    text_release(&d->rooms[0]);
    text_release(&d->rooms[1]);
}
