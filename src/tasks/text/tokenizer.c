#include "tasks/text/tokenizer.h"

#include "tasks/text/unicode.h"

enum { MOST_TEXT_BYTES = 1 << 25, MOST_AROUND = 256, LONGEST_ADDED = 1 << 12 };

/* ---- Reading ---- */

/* A character that is also a special token, as CLIP's `!` is, must stay one that can be typed. */
static bool could_be_control(Chars text) {
    size_t end = 0;
    next_char(text, &end);
    return end < text.length && chars_trimmed(text, true, true).length;
}

static Status read_added(rush_tokenizer *t, const json_t *json, Text room[2]) {
    int32_t id = whole_of(json_object_get(json, "id"));
    Chars text = string_at(json, "content");
    if (id < 0 || text.length > LONGEST_ADDED)
        return MALFORMED("an added token has no number, or is longer than %d bytes", LONGEST_ADDED);
    if (!text.length)
        return NULL;
    Token *token = &t->vocabulary.tokens[id];
    token->special = flag_at(json, "special", false);
    token->control = token->special && could_be_control(text);
    token->single_word = flag_at(json, "single_word", false);
    token->takes_left = flag_at(json, "lstrip", false);
    token->takes_right = flag_at(json, "rstrip", false);
    bool normalized = flag_at(json, "normalized", !token->special);
    TRY(normalized ? normalize_text(&t->normalizer, text, room, &text) : NULL);
    TRY(keep_chars(&t->arena, text, &token->text));
    return trie_add(&t->added[normalized], text, id);
}

static Status add_around(rush_tokenizer *t, TokenList *list, const json_t *number) {
    if (whole_of(number) < 0 || list->count == MOST_AROUND)
        return MALFORMED("its post-processor has a token with no number, or too many");
    return ARENA_PUSH(&t->arena, list->items, list->count, whole_of(number)) ? NULL
                                                                             : out_of_memory();
}

static Status read_template(rush_tokenizer *t, const json_t *part) {
    const json_t *pieces = json_object_get(part, "single"),
                 *named = json_object_get(part, "special_tokens");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *special = json_object_get(json_array_get(pieces, i), "SpecialToken");
        const json_t *ids =
            json_object_get(json_object_get(named, string_at(special, "id").at), "ids");
        texts += !special;
        for (size_t k = 0; k < json_array_size(ids); k++)
            TRY(add_around(t, texts ? &t->after : &t->before, json_array_get(ids, k)));
    }
    return texts == 1 ? NULL : MALFORMED("its template does not hold a text once");
}

static Status read_processor(void *tokenizer, const json_t *part) {
    rush_tokenizer *t = tokenizer;
    if (string_is(part, "type", "ByteLevel"))
        return NULL;
    if (t->before.count || t->after.count)
        return fail(RUSH_UNSUPPORTED, "two of its post-processors add tokens");
    if (string_is(part, "type", "TemplateProcessing"))
        return read_template(t, part);
    if (!string_is(part, "type", "BertProcessing") && !string_is(part, "type", "RobertaProcessing"))
        return lacks_part("post-processor", part);
    TRY(add_around(t, &t->before, json_array_get(json_object_get(part, "cls"), 1)));
    return add_around(t, &t->after, json_array_get(json_object_get(part, "sep"), 1));
}

static Status read_parts(rush_tokenizer *t, const json_t *root, Text room[2]) {
    const json_t *added = json_object_get(root, "added_tokens");
    t->normalizer.arena = t->cutter.arena = t->vocabulary.arena = t->decoder.arena = &t->arena;
    TRY(normalizer_read(&t->normalizer, json_object_get(root, "normalizer")));
    TRY(cutter_read(&t->cutter, json_object_get(root, "pre_tokenizer")));
    TRY(vocabulary_read(&t->vocabulary, json_object_get(root, "model"), added));
    for (size_t i = 0; i < json_array_size(added); i++)
        TRY(read_added(t, json_array_get(added, i), room));
    TRY(each_part(json_object_get(root, "post_processor"), "processors", read_processor, t));
    return token_decoder_read(&t->decoder, json_object_get(root, "decoder"));
}

rush_status rush_tokenizer_create(const char *json, size_t length, rush_tokenizer **tokenizer) {
    if (!(*tokenizer = memory_allocate(sizeof **tokenizer)))
        return out_of_memory();
    memset(*tokenizer, 0, sizeof **tokenizer);
    json_t *root = NULL;
    Text room[2] = {{0}};
    Status status = parse_json_text((Chars){length ? json : "", length}, &root);
    if (!status)
        status = read_parts(*tokenizer, root, room);
    json_decref(root);
    text_release(&room[0]);
    text_release(&room[1]);
    if (status) {
        rush_tokenizer_destroy(*tokenizer);
        *tokenizer = NULL;
    }
    return status_prefix(status, "tokenizer.json");
}

void rush_tokenizer_destroy(rush_tokenizer *t) {
    if (!t)
        return;
    links_release(&t->added[0]);
    links_release(&t->added[1]);
    normalizer_release(&t->normalizer);
    cutter_release(&t->cutter);
    vocabulary_release(&t->vocabulary);
    arena_release(&t->arena);
    memory_release(t);
}

/* ---- Encoding ---- */

/* A part of the text, and which of its bytes are trusted: by a flag for each, or else all alike. */
typedef struct Stretch {
    Chars text;
    const char *flags;
    bool trusted, first;
} Stretch;

typedef struct Encoding {
    const rush_tokenizer *tokenizer;
    Spelling spelling;
    Cutting cutting;
    Text room[2];
} Encoding;

static Stretch part_of(Stretch s, size_t start, size_t end) {
    return (Stretch){chars_between(s.text, start, end), s.flags ? s.flags + start : NULL, s.trusted,
                     s.first && !start};
}

static bool is_trusted(Stretch s) {
    return s.flags ? !memchr(s.flags, 0, s.text.length) : s.trusted;
}

/* The longest that starts there. */
static int32_t added_at(const Links *trie, Chars s, size_t start, size_t *end) {
    int32_t token = NO_TOKEN;
    const Link *link = &trie_root;
    for (size_t at = start; at < s.length && (link = links_find(trie, link->to, (uint8_t)s.at[at]));
         at++)
        if (link->token != NO_TOKEN) {
            token = link->token;
            *end = at + 1;
        }
    return token;
}

static bool stands_alone(Chars s, size_t start, size_t end) {
    return !(start && char_classes(previous_char(s, &start)) & CHAR_WORD) &&
           !(end < s.length && char_classes(next_char(s, &end)) & CHAR_WORD);
}

static Status encode_added(Encoding *e, Stretch s, bool normalized);

static Status encode_plain(Encoding *e, Stretch s, bool normalized) {
    if (!s.text.length)
        return NULL;
    if (normalized) {
        e->spelling.guarded = !is_trusted(s);
        return cut_into_words(&e->cutting, s.text, s.first);
    }
    if (e->tokenizer->normalizer.count) {
        s = (Stretch){s.text, NULL, is_trusted(s), s.first};
        TRY(normalize_text(&e->tokenizer->normalizer, s.text, e->room, &s.text));
    }
    return encode_added(e, s, true);
}

static Status encode_added(Encoding *e, Stretch s, bool normalized) {
    const Links *trie = &e->tokenizer->added[normalized];
    size_t done = 0;
    for (size_t start = 0, end; trie->count && start < s.text.length; start = end) {
        end = start + 1;
        int32_t id = added_at(trie, s.text, start, &end);
        const Token *token = id == NO_TOKEN ? NULL : &e->tokenizer->vocabulary.tokens[id];
        if (!token || (token->single_word && !stands_alone(s.text, start, end)))
            continue;
        if (token->control && !is_trusted(part_of(s, start, end))) {
            end = start + 1;
            continue;
        }
        size_t kept = start < done ? 0
                                   : chars_trimmed(chars_between(s.text, done, start), false,
                                                   token->takes_left)
                                         .length;
        TRY(encode_plain(e, part_of(s, done, done + kept), normalized));
        add_token(&e->spelling.tokens, id);
        if (end >= done)
            done = s.text.length - chars_trimmed(chars_between(s.text, end, s.text.length),
                                                 token->takes_right, false)
                                       .length;
    }
    return encode_plain(e, part_of(s, done, s.text.length), normalized);
}

static Status spell_word(void *spelling, Chars word) {
    return ((Spelling *)spelling)->vocabulary->spell(spelling, word);
}

static Status encode(const rush_tokenizer *tokenizer, Stretch s, Text *tokens) {
    if (s.text.length > MOST_TEXT_BYTES)
        return fail(RUSH_INVALID_ARGUMENT, "a text may have at most %d MiB", MOST_TEXT_BYTES >> 20);
    TRY(check_utf8(s.text));
    Encoding e = {tokenizer, .spelling = {&tokenizer->vocabulary, .tokens = *tokens},
                  .cutting = {&tokenizer->cutter, spell_word, .user = &e.spelling}};
    Status status = encode_added(&e, s, false);
    *tokens = e.spelling.tokens;
    cutting_release(&e.cutting);
    for (int i = 0; i < 2; i++) {
        text_release(&e.room[i]);
        text_release(&e.spelling.rooms[i]);
    }
    return status || !tokens->failed ? status : out_of_memory();
}

Status tokenize_bare(const rush_tokenizer *tokenizer, Chars text, const char *trusted,
                     Text *tokens) {
    return encode(tokenizer, (Stretch){text, trusted, .first = true}, tokens);
}

Status tokenize_text(const rush_tokenizer *t, Chars text, unsigned flags, Text *tokens) {
    bool bare = flags & RUSH_TOKENS_BARE;
    text_add_bytes(tokens, t->before.items, bare ? 0 : t->before.count * sizeof(int32_t));
    TRY(encode(t, (Stretch){text, NULL, flags & RUSH_TOKENS_CONTROL, true}, tokens));
    text_add_bytes(tokens, t->after.items, bare ? 0 : t->after.count * sizeof(int32_t));
    return tokens->failed ? out_of_memory() : NULL;
}

void mark_control_tokens(rush_tokenizer *t, Chars text) {
    for (size_t at = 0, end; at < text.length; at++)
        for (int i = 0; i < 2; i++) {
            int32_t id = added_at(&t->added[i], text, at, &end);
            if (id != NO_TOKEN && could_be_control(chars_between(text, at, end)))
                t->vocabulary.tokens[id].control = true;
        }
}

/* ---- For callers ---- */

rush_status rush_tokenize(const rush_tokenizer *tokenizer, const char *text, size_t length,
                          unsigned flags, int32_t **tokens, size_t *count) {
    Text found = {0};
    Status status = tokenize_text(tokenizer, (Chars){length ? text : "", length}, flags, &found);
    if (status)
        text_release(&found);
    *tokens = tokens_in(&found).items;
    *count = tokens_in(&found).count;
    return status;
}

rush_status rush_detokenize(const rush_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                            char **text, size_t *length) {
    Detokenizing decoding = {&tokenizer->decoder, .vocabulary = &tokenizer->vocabulary};
    Text decoded = {0};
    for (size_t i = 0; i < count; i++)
        decode_token(&decoding, tokens[i], &decoded);
    decoding_end(&decoding, &decoded);
    *length = decoded.length;
    return (*text = text_finish(&decoded)) ? NULL : out_of_memory();
}

void rush_tasks_free(void *memory) {
    memory_release(memory);
}
