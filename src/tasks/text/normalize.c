#include "tasks/text/normalize.h"

#include "tasks/text/charsmap.h"
#include "tasks/text/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { MOST_STEPS = 256, MOST_GROWTH = 32, LONGEST_CONTENT = 1024 };

typedef struct NormalStep NormalStep;
typedef Status Normalization(const NormalStep *step, Chars s, Text *to);

struct NormalStep {
    Normalization *apply;
    unsigned options;
    TextPattern pattern;
    Chars content;
    Charsmap map;
};

/* ---- Unicode's normal forms ---- */

static int by_combining_class(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* utf8proc's own ordering of marks takes quadratic time. Each key is a character, under its place,
 * under its class. */
static void order_marks(int32_t *chars, size_t count, Text *keys) {
    for (size_t i = 0, end; i < count; i = end + 1) {
        keys->length = 0;
        for (end = i; end < count && utf8proc_get_property(chars[end])->combining_class; end++) {
            uint64_t class = (uint64_t)utf8proc_get_property(chars[end])->combining_class;
            text_add_bytes(
                keys, &(uint64_t){class << 56 | (uint64_t)(end - i) << 21 | (uint64_t)chars[end]},
                8);
        }
        if (end - i < 2 || keys->failed)
            continue;
        qsort(keys->chars, end - i, 8, by_combining_class);
        for (size_t k = i; k < end; k++)
            chars[k] = (int32_t)(((const uint64_t *)keys->chars)[k - i] & 0x1fffff);
    }
}

static void flush_form(Text *run, Text *keys, unsigned options, Text *to) {
    int32_t *chars = (int32_t *)run->chars;
    utf8proc_ssize_t count = (utf8proc_ssize_t)(run->length / sizeof *chars);
    if (count > 1) {
        order_marks(chars, (size_t)count, keys);
        count = utf8proc_normalize_utf32(chars, count, options | UTF8PROC_STABLE);
    }
    for (utf8proc_ssize_t i = 0; i < count; i++)
        add_char(to, chars[i]);
    run->length = 0;
}

static Status to_form(const NormalStep *step, Chars s, Text *to) {
    Text run = {0}, keys = {0};
    for (size_t at = 0, start = 0; at < s.length; start = at) {
        int32_t c = next_char(s, &at), parts[20];
        if (c < 0x80 || !(char_classes(c) & CHAR_NORMALIZES))
            flush_form(&run, &keys, step->options, to);
        /* An ASCII letter changes only if a mark follows. */
        if (c < 0x80 ? at == s.length || (uint8_t)s.at[at] < 0x80 || !c
                     : !(char_classes(c) & CHAR_NORMALIZES)) {
            add_chars(to, chars_between(s, start, at));
            continue;
        }
        utf8proc_ssize_t count =
            utf8proc_decompose_char(c, parts, COUNT_OF(parts), step->options, NULL);
        text_add_bytes(&run, parts, (size_t)count * sizeof *parts);
    }
    flush_form(&run, &keys, step->options, to);
    to->failed |= run.failed || keys.failed;
    text_release(&run);
    text_release(&keys);
    return NULL;
}

/* ---- A character at a time ---- */

enum CharEdit {
    DROPS = 0xff,
    LOWERS = 0x100,
    BLANKS = 0x200,
    SPACES_IDEOGRAPHS = 0x400,
    FOR_NMT = 0x800
};

/* BERT's ranges, whose sixth begins later than Unicode's block does. */
static bool is_ideograph(int32_t c) {
    static const int32_t ranges[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < COUNT_OF(ranges) && c >= ranges[i][0]; i++)
        if (c <= ranges[i][1])
            return true;
    return false;
}

/* -1 drops it. */
static int32_t for_nmt(int32_t c) {
    if (c == '\t' || c == '\n' || c == '\f' || c == '\r' || c == 0x1680 ||
        (c >= 0x200b && c <= 0x200f) || c == 0x2028 || c == 0x2029 || c == 0x2581 || c == 0xfeff ||
        c == 0xfffd)
        return ' ';
    return (c > 0 && c < ' ') || c == 0x7f || c == 0x8f || c == 0x9f ? -1 : c;
}

static Status edit_chars(const NormalStep *step, Chars s, Text *to) {
    unsigned options = step->options;
    for (size_t at = 0; at < s.length;) {
        int32_t c = next_char(s, &at);
        unsigned classes = options & (DROPS | BLANKS) ? char_classes(c) : 0;
        c = options & FOR_NMT ? for_nmt(c) : options & BLANKS && classes & CHAR_SPACE ? ' ' : c;
        if (c < 0 || classes & options & DROPS)
            continue;
        bool spaced = options & SPACES_IDEOGRAPHS && is_ideograph(c);
        if (spaced)
            add_char(to, ' ');
        (options & LOWERS ? add_lowercase : add_char)(to, c);
        if (spaced)
            add_char(to, ' ');
    }
    return NULL;
}

/* ---- The rest ---- */

static Status replace_matches(const NormalStep *step, Chars s, Text *to) {
    PatternSearch search = {0};
    size_t copied = 0;
    for (search_begin(&search, &step->pattern, s); s.length && search_next(&search);
         copied = search.end) {
        add_chars(to, chars_between(s, copied, search.start));
        add_chars(to, step->content);
    }
    add_chars(to, chars_between(s, copied, s.length));
    return search_release(&search);
}

static Status strip_ends(const NormalStep *step, Chars s, Text *to) {
    add_chars(to, chars_trimmed(s, step->options & 1, step->options & 2));
    return NULL;
}

static Status prepend(const NormalStep *step, Chars s, Text *to) {
    add_chars(to, s.length ? step->content : s);
    add_chars(to, s);
    return NULL;
}

static Status spell_bytes(const NormalStep *step, Chars s, Text *to) {
    (void)step;
    add_spelled_bytes(to, s);
    return NULL;
}

static Status apply_map(const NormalStep *step, Chars s, Text *to) {
    charsmap_apply(&step->map, s, to);
    return NULL;
}

/* ---- Reading ---- */

static Status add_step(Normalizer *n, Normalization *apply, unsigned options) {
    if (n->count == MOST_STEPS)
        return fail(RUSH_UNSUPPORTED, "it has more than %d normalizers", MOST_STEPS);
    return ARENA_PUSH(n->arena, n->steps, n->count,
                      (NormalStep){.apply = apply, .options = options})
               ? NULL
               : out_of_memory();
}

static Status read_bert(Normalizer *n, const json_t *part) {
    bool lowers = flag_at(part, "lowercase", true), strips = flag_at(part, "strip_accents", lowers);
    TRY(add_step(n, edit_chars,
                 (flag_at(part, "clean_text", true) ? CHAR_CONTROL | BLANKS : 0) |
                     (flag_at(part, "handle_chinese_chars", true) ? SPACES_IDEOGRAPHS : 0)));
    TRY(strips ? add_step(n, to_form, UTF8PROC_DECOMPOSE) : NULL);
    return add_step(n, edit_chars, (strips ? CHAR_NONSPACING : 0) | (lowers ? LOWERS : 0));
}

static Status read_step(void *normalizer, const json_t *part) {
    static const struct {
        const char *type;
        Normalization *apply;
        unsigned options;
    } kinds[] = {
        {"NFD", to_form, UTF8PROC_DECOMPOSE},
        {"NFKD", to_form, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
        {"NFC", to_form, UTF8PROC_COMPOSE},
        {"NFKC", to_form, UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
        {"Lowercase", edit_chars, LOWERS},
        {"StripAccents", edit_chars, CHAR_MARK},
        {"Nmt", edit_chars, FOR_NMT},
        {"Strip", strip_ends, 0},
        {"Replace", replace_matches, 0},
        {"Prepend", prepend, 0},
        {"ByteLevel", spell_bytes, 0},
        {"Precompiled", apply_map, 0},
    };
    Normalizer *n = normalizer;
    if (string_is(part, "type", "BertNormalizer"))
        return read_bert(n, part);
    size_t i = 0;
    while (i < COUNT_OF(kinds) && !string_is(part, "type", kinds[i].type))
        i++;
    TRY(i < COUNT_OF(kinds) ? add_step(n, kinds[i].apply, kinds[i].options)
                            : lacks_part("normalizer", part));
    NormalStep *step = &n->steps[n->count - 1];
    if (step->apply == strip_ends)
        step->options = flag_at(part, "strip_left", true) | flag_at(part, "strip_right", true) << 1;
    if (step->apply == apply_map)
        return charsmap_read(string_at(part, "precompiled_charsmap"), n->arena, &step->map);
    if (step->apply == replace_matches)
        TRY(pattern_read(json_object_get(part, "pattern"), n->arena, &step->pattern));
    Chars content = string_at(part, step->apply == prepend ? "prepend" : "content");
    return content.length <= LONGEST_CONTENT
               ? keep_chars(n->arena, content, &step->content)
               : MALFORMED("a normalizer inserts over %d bytes", LONGEST_CONTENT);
}

Status normalizer_read(Normalizer *normalizer, const json_t *json) {
    return each_part(json, "normalizers", read_step, normalizer);
}

void normalizer_release(Normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++)
        pattern_release(&normalizer->steps[i].pattern);
}

Status normalize_text(const Normalizer *normalizer, Chars text, Text room[2], Chars *result) {
    *result = text;
    for (size_t i = 0; i < normalizer->count; i++) {
        Text *to = &room[i % 2];
        to->length = 0;
        TRY(normalizer->steps[i].apply(&normalizer->steps[i], *result, to));
        if (to->failed)
            return out_of_memory();
        if (to->length / MOST_GROWTH > text.length + LONGEST_CONTENT)
            return MALFORMED("the tokenizer makes a text over %d times as long", MOST_GROWTH);
        *result = chars_of(to);
    }
    return NULL;
}
