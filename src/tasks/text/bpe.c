/* Byte-pair encoding: from single characters, the neighbours of the lowest rank merge first. */
#include "tasks/text/vocabulary.h"

/* A token of the word. One that has merged into its neighbour is NO_TOKEN. */
typedef struct WordPart {
    int32_t token, previous, next;
} WordPart;

/* A heap of merges, each its rank above its left part's place. */
typedef struct MergeQueue {
    uint64_t *keys;
    size_t count;
} MergeQueue;

static const Link *merge_at(const Spelling *s, const WordPart *parts, int32_t left) {
    if (left < 0 || parts[left].token == NO_TOKEN || parts[left].next < 0)
        return NULL;
    const Link *merge = links_find(&s->vocabulary->merges, (uint32_t)parts[left].token,
                                   (uint32_t)parts[parts[left].next].token);
    return usable_token(s, merge) == NO_TOKEN ? NULL : merge;
}

static void offer(MergeQueue *queue, const Link *merge, int32_t left) {
    if (!merge)
        return;
    uint64_t key = (uint64_t)merge->to << 32 | (uint32_t)left;
    size_t at = queue->count++;
    for (; at && queue->keys[(at - 1) / 2] > key; at = (at - 1) / 2)
        queue->keys[at] = queue->keys[(at - 1) / 2];
    queue->keys[at] = key;
}

static uint64_t take_first(MergeQueue *queue) {
    uint64_t *keys = queue->keys, first = keys[0], last = keys[--queue->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < queue->count; at = child) {
        child += child + 1 < queue->count && keys[child + 1] < keys[child];
        if (keys[child] >= last)
            break;
        keys[at] = keys[child];
    }
    keys[at] = last;
    return first;
}

/* Of the tokens from `start` on. Each merge takes one from the queue, and adds at most two. */
static Status merge_all(Spelling *s, size_t start) {
    size_t count = (s->tokens.length - start) / sizeof(int32_t);
    if (count < 2)
        return NULL;
    int32_t *tokens = (int32_t *)(s->tokens.chars + start);
    s->rooms[0].length = s->rooms[1].length = 0;
    WordPart *parts = text_add_bytes(&s->rooms[0], NULL, count * sizeof *parts);
    MergeQueue queue = {text_add_bytes(&s->rooms[1], NULL, 2 * count * sizeof(uint64_t)), 0};
    if (!parts || !queue.keys)
        return out_of_memory();
    for (int32_t i = 0; (size_t)i < count; i++)
        parts[i] = (WordPart){tokens[i], i - 1, (size_t)i + 1 < count ? i + 1 : -1};
    for (int32_t i = 0; (size_t)i < count; i++)
        offer(&queue, merge_at(s, parts, i), i);
    while (queue.count) {
        uint64_t key = take_first(&queue);
        int32_t left = (int32_t)(uint32_t)key;
        const Link *merge = merge_at(s, parts, left);
        if (!merge || merge->to != key >> 32)
            continue;
        WordPart *right = &parts[parts[left].next];
        parts[left].token = merge->token;
        parts[left].next = right->next;
        right->token = NO_TOKEN;
        if (right->next >= 0)
            parts[right->next].previous = left;
        offer(&queue, merge_at(s, parts, parts[left].previous), parts[left].previous);
        offer(&queue, merge_at(s, parts, left), left);
    }
    count = 0;
    for (int32_t i = 0; i >= 0; i = parts[i].next)
        tokens[count++] = parts[i].token;
    s->tokens.length = start + count * sizeof *tokens;
    return NULL;
}

Status spell_by_merges(Spelling *s, Chars word) {
    const Vocabulary *v = s->vocabulary;
    int32_t token =
        v->tries_whole ? usable_token(s, trie_walk(&v->trie, &trie_root, word)) : NO_TOKEN;
    if (token != NO_TOKEN) {
        add_token(&s->tokens, token);
        return NULL;
    }
    size_t first = s->tokens.length;
    bool owes_unknown = false;
    for (size_t at = 0, start = 0; at < word.length; start = at) {
        next_char(word, &at);
        Chars one = chars_between(word, start, at);
        if (v->prefix.length || v->suffix.length) {
            s->rooms[0].length = 0;
            add_chars(&s->rooms[0], start ? v->prefix : CHARS(""));
            add_chars(&s->rooms[0], one);
            add_chars(&s->rooms[0], at == word.length ? v->suffix : CHARS(""));
            one = chars_of(&s->rooms[0]);
        }
        token = usable_token(s, trie_walk(&v->trie, &trie_root, one));
        if (token == NO_TOKEN && add_byte_tokens(v, one, &s->tokens))
            continue;
        if (owes_unknown && (token != NO_TOKEN || !v->joins_unknown))
            add_token(&s->tokens, v->unknown);
        owes_unknown = token == NO_TOKEN && v->unknown != NO_TOKEN;
        if (token != NO_TOKEN)
            add_token(&s->tokens, token);
    }
    if (owes_unknown)
        add_token(&s->tokens, v->unknown);
    return s->tokens.failed ? out_of_memory() : merge_all(s, first);
}
