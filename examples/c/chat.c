/* A chat with a model that `rushlight export` has made. Each line of the input is a message.
 *
 *     cc chat.c $(pkg-config --cflags --libs rushlight-tasks) -o chat
 *     ./chat model.rush [MOST_TOKENS]
 */
#include <rushlight_tasks.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_MESSAGES = 1024, LONGEST_LINE = 1 << 16 };

static void check(rush_status status) {
    if (!status)
        return;
    fprintf(stderr, "error: %s\n", rush_status_message(status));
    exit(1);
}

/* `text` may be NULL. */
static char *append(char *text, const char *more) {
    size_t length = text ? strlen(text) : 0;
    char *longer = realloc(text, length + strlen(more) + 1);
    if (!longer)
        abort();
    memcpy(longer + length, more, strlen(more) + 1);
    return longer;
}

/* The task still holds the earlier messages, and computes only the new one. */
static char *answer(rush_task *task, const rush_generation *generation) {
    char *text = NULL;
    rush_piece piece;
    check(rush_generate(task, generation));
    do {
        check(rush_generate_next(task, &piece));
        text = append(text, piece.text);
        fputs(piece.text, stdout);
        fflush(stdout);
    } while (!piece.ending);
    puts("");
    return text;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: chat MODEL.rush [MOST_TOKENS]\n", stderr);
        return 2;
    }
    rush_program *program;
    rush_task *task;
    check(rush_program_open(argv[1], NULL, &program));
    check(rush_task_create(program, NULL, &task));

    static char line[LONGEST_LINE];
    static rush_message messages[MOST_MESSAGES];
    rush_generation chat = {.size = sizeof chat, .messages = messages};
    chat.max_tokens = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    while (chat.message_count < MOST_MESSAGES && fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\r\n")] = 0;
        messages[chat.message_count++] = (rush_message){"user", append(NULL, line)};
        char *reply = answer(task, &chat);
        messages[chat.message_count++] = (rush_message){"assistant", reply};
    }

    for (size_t i = 0; i < chat.message_count; i++)
        free((char *)messages[i].text);
    rush_task_destroy(task);
    rush_program_close(program);
    return 0;
}
