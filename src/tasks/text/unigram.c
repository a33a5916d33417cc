/* Unigram spells a word in the tokens whose scores have the highest sum. */
#include "tasks/text/vocabulary.h"

/* The best spelling of a start of the word. */
typedef struct BestPath {
    double score;
    int32_t token;   /* its last; NO_TOKEN for an unknown character */
    uint32_t length; /* of that, in bytes; 0 until there is one */
} BestPath;

static void propose(BestPath *paths, size_t start, size_t end, int32_t token, double score) {
    score += paths[start].score;
    if (!paths[end].length || score > paths[end].score)
        paths[end] = (BestPath){score, token, (uint32_t)(end - start)};
}

static void find_paths(const Spelling *s, Chars word, BestPath *paths) {
    const Vocabulary *v = s->vocabulary;
    for (size_t next = 0, start = 0; next < word.length; start = next) {
        next_char(word, &next);
        bool known = false;
        const Link *link = &trie_root;
        for (size_t at = start;
             at < word.length && (link = links_find(&v->trie, link->to, (uint8_t)word.at[at]));
             at++)
            if (usable_token(s, link) != NO_TOKEN) {
                propose(paths, start, at + 1, link->token, v->tokens[link->token].score);
                known |= at + 1 == next;
            }
        if (!known)
            propose(paths, start, next, NO_TOKEN, v->unknown_score);
    }
}

Status spell_by_scores(Spelling *s, Chars word) {
    const Vocabulary *v = s->vocabulary;
    s->rooms[0].length = 0;
    BestPath *paths = text_add_bytes(&s->rooms[0], NULL, (word.length + 1) * sizeof *paths);
    if (!paths)
        return out_of_memory();
    find_paths(s, word, paths);
    /* Each step of the best path moves from its end to its start. */
    BestPath step = paths[word.length];
    for (size_t end = word.length; end > 0;) {
        end -= step.length;
        BestPath before = paths[end];
        paths[end] = step;
        step = before;
    }
    for (size_t at = 0, start = 0; at < word.length; start = at) {
        while (at < word.length && (paths[at].token == NO_TOKEN || paths[at].token == v->unknown))
            at += paths[at].length;
        if (at == start) {
            add_token(&s->tokens, paths[at].token);
            at += paths[at].length;
        } else if ((at == start + paths[start].length && paths[start].token != NO_TOKEN) ||
                   !add_byte_tokens(v, chars_between(word, start, at), &s->tokens)) {
            TRY(add_unknown(s));
        }
    }
    return NULL;
}
