#include "tasks/text/pattern.h"

#include "tasks/text/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <utf8proc.h>

/* PCRE2 has no class inside a class, so such brackets go. What else the two dialects read in
 * different ways is refused. */
static bool translate(Chars s, Text *text) {
    int depth = 0;
    for (size_t i = 0; i < s.length; i++) {
        char c = s.at[i], next = i + 1 < s.length ? s.at[i + 1] : '\0';
        if (c == '\\' && next) {
            if (strchr("wWbBhHCK", next))
                return false;
            text_add_bytes(text, &s.at[i++], 2);
            continue;
        }
        bool repeats_a_count =
            !depth && c == '}' && next == '+' && i && isdigit((unsigned char)s.at[i - 1]);
        if (repeats_a_count || (depth && c == '&' && next == '&') ||
            (depth && c == '[' && (next == '^' || next == ':')))
            return false;
        bool inner = c == '[' ? depth++ > 0 : c == ']' && depth && --depth > 0;
        if (!inner)
            text_add_bytes(text, &c, 1);
    }
    return true;
}

Status pattern_compile(Chars expression, TextPattern *pattern) {
    Text text = {0};
    bool shared = translate(expression, &text), failed = text.failed;
    int error = 0;
    if (shared && !failed)
        pattern->expression =
            pcre2_compile((PCRE2_SPTR)chars_of(&text).at, text.length,
                          PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                          &(PCRE2_SIZE){0}, NULL);
    text_release(&text);
    if (pattern->expression) {
        pcre2_jit_compile(pattern->expression, PCRE2_JIT_COMPLETE); /* where the system allows it */
        return NULL;
    }
    char reason[120] = "PCRE2 would read it in another way";
    if (shared)
        pcre2_get_error_message(error, (PCRE2_UCHAR *)reason, sizeof reason);
    return failed ? out_of_memory()
                  : fail(RUSH_UNSUPPORTED, "the pattern `%s` cannot be used: %s", expression.at,
                         reason);
}

Status pattern_read(const json_t *json, Arena *arena, TextPattern *pattern) {
    if (json_is_string(json_object_get(json, "Regex")))
        return pattern_compile(string_at(json, "Regex"), pattern);
    TRY(keep_chars(arena, string_at(json, "String"), &pattern->literal));
    return pattern->literal.length ? NULL : MALFORMED("a pattern is empty");
}

void pattern_release(TextPattern *pattern) {
    pcre2_code_free(pattern->expression);
}

void search_begin(PatternSearch *s, const TextPattern *pattern, Chars text) {
    s->pattern = pattern;
    s->text = s->subject = text;
    s->start = s->end = 0;
    s->begun = false;
    if (!pattern->expression || s->status)
        return;
    if (!s->match)
        s->match = pcre2_match_data_create(1, NULL);
    s->copy.length = 0;
    for (size_t at = 0, start = 0; at < text.length; start = at) {
        int32_t c = next_char(text, &at), other = c < 0x80 ? c : char_stand_in(c);
        if (other != c && (s->copy.length || text_add_bytes(&s->copy, text.at, text.length)))
            utf8proc_encode_char(other, (uint8_t *)s->copy.chars + start);
    }
    s->subject = s->copy.length ? chars_of(&s->copy) : text;
    s->status = !s->match || s->copy.failed ? out_of_memory() : NULL;
}

static bool next_of_expression(PatternSearch *s) {
    int found =
        pcre2_match(s->pattern->expression, (PCRE2_SPTR)s->subject.at, s->subject.length, s->end,
                    PCRE2_NO_UTF_CHECK | (s->begun ? PCRE2_NOTEMPTY_ATSTART : 0), s->match, NULL);
    if (found < 0 && found != PCRE2_ERROR_NOMATCH)
        s->status =
            fail(RUSH_UNSUPPORTED, "a pattern of the tokenizer takes too long on this text");
    if (found < 0)
        return false;
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(s->match);
    s->start = bounds[0];
    s->end = bounds[1];
    return s->begun = true;
}

bool search_next(PatternSearch *s) {
    const TextPattern *pattern = s->pattern;
    if (s->status)
        return false;
    if (pattern->expression)
        return next_of_expression(s);
    if (pattern->literal.length) {
        s->start = chars_find(s->text, pattern->literal, s->end);
        s->end = s->start + pattern->literal.length;
        return s->start < s->text.length;
    }
    while ((s->start = s->end) < s->text.length)
        if (char_classes(next_char(s->text, &s->end)) & pattern->classes)
            return true;
    return false;
}

Status search_release(PatternSearch *search) {
    pcre2_match_data_free(search->match);
    text_release(&search->copy);
    return search->status;
}
