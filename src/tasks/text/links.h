/* A hash table from pairs of numbers. It holds both tries and merges. Start from {0}. */
#pragma once

#include "tasks/text/utf8.h"

#define NO_TOKEN (-1)

/* In a trie, `from` is a node, `by` a byte, and `token` is the one that ends at the node `to`. */
typedef struct Link {
    uint32_t from, by;
    uint32_t to; /* never 0 */
    int32_t token;
} Link;

typedef struct Links {
    Link *slots;
    size_t count, capacity;
} Links;

static inline Link *links_slot(const Links *links, uint32_t from, uint32_t by) {
    size_t at = (size_t)((((uint64_t)from << 32 | by) * 0x9e3779b97f4a7c15) >> 32);
    for (;; at++) {
        Link *slot = &links->slots[at & (links->capacity - 1)];
        if (!slot->to || (slot->from == from && slot->by == by))
            return slot;
    }
}

static inline const Link *links_find(const Links *links, uint32_t from, uint32_t by) {
    const Link *slot = links->count ? links_slot(links, from, by) : NULL;
    return slot && slot->to ? slot : NULL;
}

/* In place of any that has its pair. */
Status links_put(Links *links, Link link);
void links_release(Links *links);

Status trie_add(Links *trie, Chars key, int32_t token);
/* The link that a key ends with, from the root or else from the end of `after`. May give NULL. */
const Link *trie_walk(const Links *trie, const Link *after, Chars key);
/* Stands for the root, as `after`. */
extern const Link trie_root;
