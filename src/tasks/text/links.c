#include "tasks/text/links.h"

#include "base/heap.h"

const Link trie_root = {.token = NO_TOKEN};

static Status make_room(Links *links) {
    if (3 * (links->count + 1) <= 2 * links->capacity)
        return NULL;
    Links larger = {.count = links->count, .capacity = links->capacity ? 2 * links->capacity : 64};
    if (larger.capacity > INT32_MAX / sizeof(Link) ||
        !(larger.slots = memory_allocate(larger.capacity * sizeof(Link))))
        return out_of_memory();
    memset(larger.slots, 0, larger.capacity * sizeof(Link));
    for (size_t i = 0; i < links->capacity; i++)
        if (links->slots[i].to)
            *links_slot(&larger, links->slots[i].from, links->slots[i].by) = links->slots[i];
    memory_release(links->slots);
    *links = larger;
    return NULL;
}

Status links_put(Links *links, Link link) {
    TRY(make_room(links));
    Link *slot = links_slot(links, link.from, link.by);
    links->count += !slot->to;
    *slot = link;
    return NULL;
}

void links_release(Links *links) {
    memory_release(links->slots);
}

Status trie_add(Links *trie, Chars key, int32_t token) {
    uint32_t node = 0;
    for (size_t i = 0; i < key.length; i++) {
        TRY(make_room(trie));
        Link *slot = links_slot(trie, node, (uint8_t)key.at[i]);
        if (!slot->to)
            *slot = (Link){node, (uint8_t)key.at[i], (uint32_t)++trie->count, NO_TOKEN};
        slot->token = i + 1 == key.length ? token : slot->token;
        node = slot->to;
    }
    return NULL;
}

const Link *trie_walk(const Links *trie, const Link *after, Chars key) {
    for (size_t i = 0; after && i < key.length; i++)
        after = links_find(trie, after->to, (uint8_t)key.at[i]);
    return after;
}
