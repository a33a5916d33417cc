#include "tasks/text/words.h"

#include "tasks/text/unicode.h"

/* Each of these may make a text four times as long. */
enum { MOST_REWRITING = 6 };

typedef enum CutKind {
    /* What becomes of a pattern's matches. These are in the order of their names below. */
    CUT_REMOVED,
    CUT_ISOLATED,
    CUT_WITH_PREVIOUS,
    CUT_WITH_NEXT,
    CUT_CONTIGUOUS,
    CUT_BY_LENGTH,
    /* These rewrite each word, and do not cut it. */
    CUT_MARKS_SPACES,
    CUT_SPELLS_BYTES,
} CutKind;

typedef struct WordCut {
    CutKind kind;
    TextPattern pattern;
    bool inverted;
    size_t length;
    Chars mark;              /* that stands for a space */
    bool leads, leads_later; /* a mark is put before the first word; before the others */
} WordCut;

/* ---- Cutting ---- */

static Status cut_from(Cutting *c, size_t stage, Chars s, bool first);

/* A word that may still grow. */
typedef struct OpenWord {
    size_t start, end;
    bool matched;
} OpenWord;

static Status add_stretch(Cutting *c, size_t stage, Chars s, bool first, OpenWord *word, size_t end,
                          bool matched) {
    CutKind kind = c->cutter->cuts[stage].kind;
    bool joins = kind == CUT_CONTIGUOUS      ? matched == word->matched
                 : kind == CUT_WITH_PREVIOUS ? matched && !word->matched
                                             : kind == CUT_WITH_NEXT && !matched && word->matched;
    if (!joins || end == SIZE_MAX) {
        if (kind != CUT_REMOVED || !word->matched)
            TRY(cut_from(c, stage + 1, chars_between(s, word->start, word->end),
                         first && !word->start));
        word->start = word->end;
    }
    word->end = end;
    word->matched = matched;
    return NULL;
}

static Status cut_at_matches(Cutting *c, size_t stage, Chars s, bool first) {
    const WordCut *cut = &c->cutter->cuts[stage];
    PatternSearch *search = &c->searches[stage];
    OpenWord word = {0};
    for (search_begin(search, &cut->pattern, s); search_next(search);) {
        if (search->start > word.end)
            TRY(add_stretch(c, stage, s, first, &word, search->start, cut->inverted));
        TRY(add_stretch(c, stage, s, first, &word, search->end, !cut->inverted));
    }
    Status status = search->status;
    search->status = NULL;
    TRY(status);
    if (s.length > word.end)
        TRY(add_stretch(c, stage, s, first, &word, s.length, cut->inverted));
    return add_stretch(c, stage, s, first, &word, SIZE_MAX, false);
}

static Status cut_by_length(Cutting *c, size_t stage, Chars s, bool first) {
    for (size_t at = 0, start = 0; at < s.length; start = at) {
        for (size_t i = 0; i < c->cutter->cuts[stage].length && at < s.length; i++)
            next_char(s, &at);
        TRY(cut_from(c, stage + 1, chars_between(s, start, at), first && !start));
    }
    return NULL;
}

static Status cut_from(Cutting *c, size_t stage, Chars s, bool first) {
    if (!s.length || stage == c->cutter->count)
        return s.length ? c->take(c->user, s) : NULL;
    const WordCut *cut = &c->cutter->cuts[stage];
    if (cut->kind <= CUT_BY_LENGTH)
        return (cut->kind == CUT_BY_LENGTH ? cut_by_length : cut_at_matches)(c, stage, s, first);
    Text *room = &c->rooms[stage];
    room->length = 0;
    if (cut->kind == CUT_SPELLS_BYTES) {
        add_spelled_bytes(room, s);
    } else {
        if ((first ? cut->leads : cut->leads_later) && s.at[0] != ' ' &&
            !chars_start_with(s, cut->mark))
            add_chars(room, cut->mark);
        add_replaced(room, s, CHARS(" "), cut->mark);
    }
    return room->failed ? out_of_memory() : cut_from(c, stage + 1, chars_of(room), first);
}

Status cut_into_words(Cutting *cutting, Chars text, bool first) {
    return cut_from(cutting, 0, text, first);
}

void cutting_release(Cutting *cutting) {
    for (size_t i = 0; i < cutting->cutter->count; i++) {
        rush_status_free(search_release(&cutting->searches[i]));
        text_release(&cutting->rooms[i]);
    }
}

/* ---- Reading ---- */

static Status add_cut(WordCutter *w, WordCut cut) {
    w->rewriting += cut.kind >= CUT_MARKS_SPACES;
    if (w->count == MOST_CUTS || w->rewriting > MOST_REWRITING)
        return fail(RUSH_UNSUPPORTED, "it has too many pre-tokenizers");
    return ARENA_PUSH(w->arena, w->cuts, w->count, cut) ? NULL : out_of_memory();
}

static Status cut_at_class(WordCutter *w, CutKind kind, CharClass class) {
    return add_cut(w, (WordCut){kind, .pattern = {.classes = class}});
}

static Status read_behavior(const json_t *part, CutKind *kind) {
    static const char *const names[] = {"Removed", "Isolated", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    for (*kind = 0; *kind < COUNT_OF(names); ++*kind)
        if (string_is(part, "behavior", names[*kind]) ||
            (*kind == CUT_ISOLATED && !json_object_get(part, "behavior")))
            return NULL;
    return MALFORMED("a pre-tokenizer has the unknown behavior `%.40s`",
                     string_at(part, "behavior").at);
}

static Status read_char(WordCutter *w, const json_t *part, const char *key, Chars *one) {
    TRY(keep_chars(w->arena, string_at(part, key), one));
    size_t end = 0;
    if (one->length)
        next_char(*one, &end);
    return end && end == one->length
               ? NULL
               : MALFORMED("a pre-tokenizer's `%s` is not one character", key);
}

static Status read_byte_level(WordCutter *w, const json_t *part) {
    if (flag_at(part, "add_prefix_space", true))
        TRY(add_cut(w, (WordCut){CUT_MARKS_SPACES, .mark = CHARS(" "), .leads = true,
                                 .leads_later = true}));
    if (flag_at(part, "use_regex", true)) {
        TRY(add_cut(w, (WordCut){.kind = CUT_ISOLATED}));
        TRY(pattern_compile(CHARS("'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| "
                                  "?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"),
                            &w->cuts[w->count - 1].pattern));
    }
    return add_cut(w, (WordCut){.kind = CUT_SPELLS_BYTES});
}

static Status read_metaspace(WordCutter *w, const json_t *part) {
    WordCut cut = {.kind = CUT_MARKS_SPACES};
    TRY(read_char(w, part, "replacement", &cut.mark));
    cut.leads =
        flag_at(part, "add_prefix_space", true) && !string_is(part, "prepend_scheme", "never");
    cut.leads_later = cut.leads && !string_is(part, "prepend_scheme", "first");
    TRY(add_cut(w, cut));
    return flag_at(part, "split", true)
               ? add_cut(w, (WordCut){CUT_WITH_NEXT, .pattern.literal = cut.mark})
               : NULL;
}

static Status read_cut(void *cutter, const json_t *part) {
    WordCutter *w = cutter;
    bool is_bert = string_is(part, "type", "BertPreTokenizer");
    WordCut cut = {.inverted = flag_at(part, "invert", false)};
    if (string_is(part, "type", "ByteLevel"))
        return read_byte_level(w, part);
    if (string_is(part, "type", "Metaspace"))
        return read_metaspace(w, part);
    if (string_is(part, "type", "WhitespaceSplit"))
        return cut_at_class(w, CUT_REMOVED, CHAR_SPACE);
    if (is_bert || string_is(part, "type", "Whitespace")) {
        TRY(cut_at_class(w, CUT_REMOVED, CHAR_SPACE));
        return is_bert ? cut_at_class(w, CUT_ISOLATED, CHAR_PUNCTUATION)
                       : cut_at_class(w, CUT_CONTIGUOUS, CHAR_WORD);
    }
    if (string_is(part, "type", "Digits"))
        return cut_at_class(
            w, flag_at(part, "individual_digits", false) ? CUT_ISOLATED : CUT_CONTIGUOUS,
            CHAR_NUMERIC);
    if (string_is(part, "type", "FixedLength") && count_at(part, "length"))
        return add_cut(w, (WordCut){CUT_BY_LENGTH, .length = count_at(part, "length")});
    if (string_is(part, "type", "CharDelimiterSplit")) {
        TRY(read_char(w, part, "delimiter", &cut.pattern.literal));
        return add_cut(w, cut);
    }
    TRY(read_behavior(part, &cut.kind));
    if (string_is(part, "type", "Punctuation"))
        return cut_at_class(w, cut.kind, CHAR_PUNCTUATION);
    TRY(string_is(part, "type", "Split") ? add_cut(w, cut) : lacks_part("pre-tokenizer", part));
    return pattern_read(json_object_get(part, "pattern"), w->arena, &w->cuts[w->count - 1].pattern);
}

Status cutter_read(WordCutter *cutter, const json_t *json) {
    return each_part(json, "pretokenizers", read_cut, cutter);
}

void cutter_release(WordCutter *cutter) {
    for (size_t i = 0; i < cutter->count; i++)
        pattern_release(&cutter->cuts[i].pattern);
}
