/* WordPiece takes the longest token at each place. WordLevel takes whole words. */
#include "tasks/text/vocabulary.h"

Status spell_by_pieces(Spelling *s, Chars word) {
    const Vocabulary *v = s->vocabulary;
    size_t first = s->tokens.length, chars = 0;
    for (size_t at = 0; at < word.length; chars++)
        next_char(word, &at);
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        const Link *link = trie_walk(&v->trie, &trie_root, start ? v->prefix : CHARS(""));
        int32_t token = NO_TOKEN;
        for (size_t at = start; link && chars <= v->longest_word && at < word.length; at++)
            if (usable_token(s, link = links_find(&v->trie, link->to, (uint8_t)word.at[at])) !=
                NO_TOKEN) {
                token = link->token;
                end = at + 1;
            }
        if (token == NO_TOKEN) {
            s->tokens.length = first;
            return add_unknown(s);
        }
        add_token(&s->tokens, token);
    }
    return NULL;
}

Status spell_by_words(Spelling *s, Chars word) {
    int32_t token = usable_token(s, trie_walk(&s->vocabulary->trie, &trie_root, word));
    if (token == NO_TOKEN)
        return add_unknown(s);
    add_token(&s->tokens, token);
    return NULL;
}
