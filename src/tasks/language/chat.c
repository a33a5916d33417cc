/* A chat is written out as one text, since a token may span a message's edge. Only the format's own
 * parts of it are trusted. */
#include "tasks/language/chat.h"

#include "tasks/text/unicode.h"

typedef struct ChatText {
    const json_t *format;
    Text text, trusted;
} ChatText;

static void add_stretch(ChatText *chat, Chars s, bool trusted) {
    add_chars(&chat->text, s);
    char *flags = text_add_bytes(&chat->trusted, NULL, s.length);
    if (flags)
        memset(flags, trusted, s.length);
}

static void add_format(ChatText *chat, const char *key) {
    add_stretch(chat, string_at(chat->format, key), true);
}

static Status add_message(ChatText *chat, const rush_message *message, size_t index,
                          const char *role) {
    if (!message->role || !message->text || strcmp(message->role, role) != 0)
        return MISUSED("message %zu must have a text, and be the %s's: after any system message, "
                       "the user and the assistant take turns",
                       index + 1, role);
    Chars text = {message->text, strlen(message->text)};
    TRY(status_prefix(check_utf8(text), "message %zu", index + 1));
    const json_t *trims = json_object_get(json_object_get(chat->format, "trims"), role);
    add_stretch(chat,
                chars_trimmed(text, json_is_true(json_array_get(trims, 0)),
                              json_is_true(json_array_get(trims, 1))),
                false);
    return NULL;
}

static Status write_chat(ChatText *chat, const rush_message *messages, size_t count) {
    size_t first = count && messages->role && strcmp(messages->role, "system") == 0;
    if (first && !json_object_get(chat->format, "system_start"))
        return MISUSED("this model's chats have no system message");
    add_format(chat, first ? "system_start" : "start");
    if (first) {
        TRY(add_message(chat, messages, 0, "system"));
        add_format(chat, "system_end");
    }
    for (size_t i = first; i < count; i++) {
        bool is_users = (i - first) % 2 == 0;
        TRY(add_message(chat, &messages[i], i, is_users ? "user" : "assistant"));
        add_format(chat, !is_users ? "assistant_end" : i + 1 < count ? "user_end" : "prompt_end");
    }
    if ((count - first) % 2 == 0)
        return MISUSED("the last message must be the user's");
    return chat->text.failed || chat->trusted.failed ? out_of_memory() : NULL;
}

Status tokenize_chat(rush_task *task, const rush_message *messages, size_t count, Text *tokens) {
    const rush_tokenizer *tokenizer;
    TRY(rush_task_tokenizer(task, &tokenizer));
    ChatText chat = {.format = json_object_get(task->description, "chat")};
    Status status = write_chat(&chat, messages, count);
    if (!status)
        status = tokenize_bare(tokenizer, chars_of(&chat.text), chat.trusted.chars, tokens);
    text_release(&chat.text);
    text_release(&chat.trusted);
    return status;
}
