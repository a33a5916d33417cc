#include "tasks/text/vocabulary.h"

#include <math.h>
#include <stdio.h>

/* So that a small file cannot ask for a large table, or for a long search at each byte. */
enum { MOST_UNUSED_NUMBERS = 1 << 18, LONGEST_TOKEN = 1 << 12 };
#define UNKNOWN_PENALTY 10

static int32_t find_token(const Vocabulary *v, Chars text) {
    const Link *link = trie_walk(&v->trie, &trie_root, text);
    return link ? link->token : NO_TOKEN;
}

static Status make_table(Vocabulary *v, const json_t *listed, const json_t *added) {
    size_t most = json_array_size(listed) + json_object_size(listed) + json_array_size(added) +
                  MOST_UNUSED_NUMBERS;
    int64_t last = (int64_t)json_array_size(listed) - 1;
    const char *text;
    const json_t *number;
    json_object_foreach((json_t *)listed, text, number) last =
        whole_of(number) > last ? whole_of(number) : last;
    for (size_t i = 0; i < json_array_size(added); i++) {
        int32_t id = whole_of(json_object_get(json_array_get(added, i), "id"));
        last = id > last ? id : last;
    }
    if (last < 0 || (size_t)last > most)
        return MALFORMED("its vocabulary is empty, or is numbered with huge gaps");
    v->count = (size_t)last + 1;
    return (v->tokens = ARENA_NEW(v->arena, Token, v->count)) ? NULL : out_of_memory();
}

static Status add_entry(Vocabulary *v, Chars text, int32_t id) {
    if (id < 0 || text.length > LONGEST_TOKEN)
        return MALFORMED("a token has no number, or is longer than %d bytes", LONGEST_TOKEN);
    TRY(keep_chars(v->arena, text, &v->tokens[id].text));
    return trie_add(&v->trie, text, id);
}

static Status read_scores(Vocabulary *v, const json_t *model, const json_t *listed) {
    double least = INFINITY;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *pair = json_array_get(listed, i);
        TRY(add_entry(v, string_of(json_array_get(pair, 0)), (int32_t)i));
        least = fmin(least, v->tokens[i].score = json_number_value(json_array_get(pair, 1)));
    }
    v->unknown_score = least - UNKNOWN_PENALTY;
    int32_t unknown = whole_of(json_object_get(model, "unk_id"));
    v->unknown = unknown >= 0 && (size_t)unknown < v->count ? unknown : NO_TOKEN;
    return NULL;
}

/* A merge is two texts, or in older files one with a space between them. */
static Status read_merge(Vocabulary *v, const json_t *merge, size_t rank) {
    Chars left = string_of(json_array_get(merge, 0)), right = string_of(json_array_get(merge, 1));
    Chars both = string_of(merge);
    size_t space = chars_find(both, CHARS(" "), 0);
    if (space < both.length) {
        left = chars_between(both, 0, space);
        right = chars_between(both, space + 1, both.length);
    }
    const Link *first = trie_walk(&v->trie, &trie_root, left);
    const Link *joined =
        right.length < v->prefix.length
            ? NULL
            : trie_walk(&v->trie, first, chars_between(right, v->prefix.length, right.length));
    int32_t second = find_token(v, right);
    if (!first || first->token == NO_TOKEN || second == NO_TOKEN || !joined ||
        joined->token == NO_TOKEN)
        return MALFORMED("merge %zu has a token that the vocabulary lacks", rank + 1);
    return links_put(&v->merges, (Link){(uint32_t)first->token, (uint32_t)second,
                                        (uint32_t)rank + 1, joined->token});
}

/* The oldest files do not name the type. */
static Speller *speller_of(const json_t *model) {
    bool unnamed = !json_object_get(model, "type");
    if (string_is(model, "type", "BPE") || (unnamed && json_object_get(model, "merges")))
        return spell_by_merges;
    if (string_is(model, "type", "Unigram") ||
        (unnamed && json_is_array(json_object_get(model, "vocab"))))
        return spell_by_scores;
    if (string_is(model, "type", "WordPiece") ||
        (unnamed && json_object_get(model, "max_input_chars_per_word")))
        return spell_by_pieces;
    return string_is(model, "type", "WordLevel") || unnamed ? spell_by_words : NULL;
}

Status vocabulary_read(Vocabulary *v, const json_t *model, const json_t *added) {
    const json_t *listed = json_object_get(model, "vocab"),
                 *merges = json_object_get(model, "merges"), *id;
    if (!(v->spell = speller_of(model)))
        return lacks_part("model", model);
    if (number_at(model, "dropout") != 0)
        return fail(RUSH_UNSUPPORTED, "it drops merges at random, which is for training");
    TRY(make_table(v, listed, added));
    TRY(keep_chars(v->arena, string_at(model, "continuing_subword_prefix"), &v->prefix));
    TRY(keep_chars(v->arena, string_at(model, "end_of_word_suffix"), &v->suffix));
    v->joins_unknown = flag_at(model, "fuse_unk", false);
    v->tries_whole = flag_at(model, "ignore_merges", false);
    v->longest_word = count_at(model, "max_input_chars_per_word");
    const char *text;
    json_object_foreach((json_t *)listed, text, id)
        TRY(add_entry(v, (Chars){text, strlen(text)}, whole_of(id)));
    v->unknown = find_token(v, string_at(model, "unk_token"));
    TRY(json_is_array(listed) ? read_scores(v, model, listed) : NULL);
    for (size_t i = 0; i < json_array_size(merges); i++)
        TRY(read_merge(v, json_array_get(merges, i), i));
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        Chars named = {name, (size_t)snprintf(name, sizeof name, "<0x%02X>", byte)};
        v->bytes[byte] = flag_at(model, "byte_fallback", false) ? find_token(v, named) : NO_TOKEN;
    }
    return NULL;
}

void vocabulary_release(Vocabulary *vocabulary) {
    links_release(&vocabulary->trie);
    links_release(&vocabulary->merges);
}

bool add_byte_tokens(const Vocabulary *vocabulary, Chars bytes, Text *tokens) {
    for (size_t i = 0; i < bytes.length; i++)
        if (vocabulary->bytes[(uint8_t)bytes.at[i]] == NO_TOKEN)
            return false;
    for (size_t i = 0; i < bytes.length; i++)
        add_token(tokens, vocabulary->bytes[(uint8_t)bytes.at[i]]);
    return true;
}

Status add_unknown(Spelling *spelling) {
    if (spelling->vocabulary->unknown == NO_TOKEN)
        return fail(RUSH_INVALID_ARGUMENT,
                    "the tokenizer cannot spell the text, and has no token for the unknown");
    add_token(&spelling->tokens, spelling->vocabulary->unknown);
    return NULL;
}
