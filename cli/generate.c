/* `rushlight generate`: one answer, or a chat. */
#include "commands.h"

#include "base/os/path.h"
#include "base/os/process.h"
#include "lines.h"

#include <float.h>
#include <stdio.h>

typedef struct Conversation {
    Job *job;
    rush_sampling sampling;
    rush_message *messages;
    size_t count, lines_read;
    Text line, answer;
} Conversation;

/* A signal handler can be reached by no other means than a static. */
static rush_task *answering;

static void interrupt_answer(int number) {
    (void)number;
    rush_task_cancel(answering);
}

/* To ask for any part of sampling is to ask for sampling, of a model that is otherwise greedy. */
static rush_sampling sampling_of(const Options *options, rush_sampling s) {
    bool draws = options->top_k.given || options->top_p.given;
    s.temperature = options->temperature.given    ? options->temperature.real
                    : draws && s.temperature == 0 ? 1
                                                  : s.temperature;
    s.top_k = options->top_k.given ? (size_t)options->top_k.whole : s.top_k;
    s.top_p = options->top_p.given ? options->top_p.real : s.top_p;
    s.top_p = options->top_p.given && s.top_p == 0 ? DBL_MIN : s.top_p; /* the likeliest alone */
    s.seeded = options->seed.given;
    s.seed = options->seed.whole;
    return s;
}

static Status remember(Conversation *c, const char *role, const char *text) {
    rush_message message = {role, arena_format(&c->job->arena, "%s", text)};
    return message.text && ARENA_PUSH(&c->job->arena, c->messages, c->count, message)
               ? NULL
               : out_of_memory();
}

static Status print_answer(Conversation *c) {
    rush_piece piece = {0};
    Status status = NULL;
    while (!piece.ending && !ferror(stdout) &&
           !(status = rush_generate_next(c->job->task, &piece))) {
        text_add(&c->answer, "%s", piece.text);
        fputs(piece.text, stdout);
        fflush(stdout);
    }
    putchar('\n');
    fflush(stdout);
    if (piece.ending == RUSH_ENDED_BY_CONTEXT)
        fprintf(stderr, "note: the answer ends here, since the context of %zu tokens is full\n",
                rush_task_describe(c->job->task)->context);
    return status;
}

/* Only a model with a chat format hears of earlier turns. */
static Status begin_answer(Conversation *c, const char *prompt) {
    const Options *options = &c->job->options;
    rush_generation request = {sizeof request, .raw = options->raw,
                               .max_tokens = (size_t)options->max_tokens.whole,
                               .stops = options->stops.items, .sampling = &c->sampling};
    c->answer.length = 0;
    if (c->count || (rush_task_describe(c->job->task)->chats && !options->raw)) {
        TRY(remember(c, "user", prompt));
        request.messages = c->messages;
        request.message_count = c->count;
    } else {
        request.prompt = prompt;
    }
    Status status = rush_generate(c->job->task, &request);
    c->count -= status && request.messages;
    return status;
}

/* Ctrl-C ends the answer where it is, and the conversation goes on from there. */
static Status take_turn(Conversation *c) {
    Interrupts before;
    TRY(clean_text(c->line.chars, c->line.length, ++c->lines_read));
    c->line.chars[strcspn(c->line.chars, "\n")] = 0;
    if (!*c->line.chars)
        return NULL;
    TRY(begin_answer(c, c->line.chars));
    answering = c->job->task;
    interrupts_divert(interrupt_answer, &before);
    Status status = print_answer(c);
    interrupts_restore(&before);
    if (rush_status_code(status) == RUSH_CANCELLED) {
        rush_status_free(status);
        status = NULL;
    }
    return status_first(status,
                        c->count ? remember(c, "assistant", c->answer.length ? c->answer.chars : "")
                                 : NULL);
}

/* False at the end of the input. */
static bool read_line(Text *line) {
    line->length = 0;
    for (int byte = 0; byte != '\n' && (byte = getchar()) != EOF;)
        text_add_bytes(line, &(char){(char)byte}, 1);
    return line->length && !line->failed;
}

static Status chat(Conversation *c) {
    bool attended = standard_input_is_terminal();
    if (attended)
        fputs("Ctrl-C stops an answer, and Ctrl-D ends the chat.\n", stderr);
    while (fputs(attended ? "\n> " : "", stderr), read_line(&c->line)) {
        Status status = take_turn(c);
        rush_code code = rush_status_code(status);
        if (status && (!attended || (code != RUSH_INVALID_ARGUMENT && code != RUSH_INVALID_FILE)))
            return status;
        if (status)
            fprintf(stderr, "error: %s\n", rush_status_message(status));
        rush_status_free(status);
    }
    fputs(attended ? "\n" : "", stderr);
    return c->line.failed ? out_of_memory() : NULL;
}

static Status converse(Conversation *c) {
    const Options *options = &c->job->options;
    TRY(options->system ? remember(c, "system", options->system) : NULL);
    if (!options->operands[1])
        return chat(c);
    char *piped = NULL;
    if (strcmp(options->operands[1], PATH_STANDARD_INPUT) == 0)
        TRY(read_text(PATH_STANDARD_INPUT, &c->job->arena, &piped));
    TRY(begin_answer(c, piped ? piped : options->operands[1]));
    return print_answer(c);
}

Status command_generate(Job *job) {
    if (job->options.raw && job->options.system)
        return misuse(job, fail(RUSH_INVALID_ARGUMENT, "--raw has no system message"));
    TRY(open_task(job));
    Conversation c = {job, .sampling =
                               sampling_of(&job->options, rush_task_describe(job->task)->sampling)};
    Status status = converse(&c);
    text_release(&c.line);
    text_release(&c.answer);
    return status;
}
