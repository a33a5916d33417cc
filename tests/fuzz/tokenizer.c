/* Reads a tokenizer.json, and then tokenizes some text and the file itself. */
#include "places.h"
#include "rushlight_tasks.h"

#include <string.h>

static void go_both_ways(const rush_tokenizer *tokenizer, const char *text, size_t length) {
    int32_t *tokens = NULL;
    char *back = NULL;
    size_t count, back_length;
    if (succeeded(rush_tokenize(tokenizer, text, length, length % 4, &tokens, &count)))
        succeeded(rush_detokenize(tokenizer, tokens, count, &back, &back_length));
    rush_tasks_free(tokens);
    rush_tasks_free(back);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char text[] = " The fox's  <s>[x] 12\r\n\xc3\x87"
                               "a e\xcc\x81 \xe4\xbd\xa0\xef\xac\x81 \xf0\x9f\x99\x82\0.";
    rush_tokenizer *tokenizer;
    if (!succeeded(rush_tokenizer_create((const char *)data, size, &tokenizer)))
        return 0;
    for (size_t shorter = 0; shorter < 4; shorter++)
        go_both_ways(tokenizer, text + shorter, sizeof text - 1 - shorter);
    go_both_ways(tokenizer, (const char *)data, size < 999 ? size : 999);
    for (int32_t token = -1; token < 99; token++) {
        char *piece = NULL;
        succeeded(rush_detokenize(tokenizer, (int32_t[]){token, 99 - token}, 2, &piece, &size));
        rush_tasks_free(piece);
    }
    rush_tokenizer_destroy(tokenizer);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const char *const parts[] = {"added_tokens",   "normalizer", "pre_tokenizer",
                                        "post_processor", "decoder",    "model"};
    Mutation m = {.seed = seed};
    json_t *root = json_loadb((const char *)data, size, 0, NULL);
    list_places(&m, json_object_get(root, parts[below(&m.seed, COUNT_OF(parts))]), "");
    bool changed = m.count && below(&m.seed, 10);
    if (changed) {
        const Place *place = any_place(&m, NULL);
        replace_at(&m, place, variation(&m, place));
    }
    Bytes text = rewritten(&m, root, (Bytes){data, size});
    if (changed && text.count <= capacity)
        memmove(data, text.data, size = text.count);
    arena_release(&m.arena);
    return changed ? size : LLVMFuzzerMutate(data, size, capacity);
}
