/* Text, sound and pictures, for a model that `rushlight export` has made. docs/tasks.md is the
 * guide to this header. Link librushlight-tasks, and librushlight.
 *
 * rushlight.h has the conventions. All text is UTF-8. */
#ifndef RUSHLIGHT_TASKS_H
#define RUSHLIGHT_TASKS_H

#include "rushlight.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Tokenizers: immutable, and shared between threads ---- */

typedef struct rush_tokenizer rush_tokenizer;

/* From the contents of a tokenizer.json. */
RUSH_API rush_status rush_tokenizer_create(const char *json, size_t length,
                                           rush_tokenizer **tokenizer);
RUSH_API void rush_tokenizer_destroy(rush_tokenizer *tokenizer);

#define RUSH_TOKENS_BARE 1U    /* without those that the model puts around a text */
#define RUSH_TOKENS_CONTROL 2U /* the name of a control token, such as </s>, is that token */

/* Release the results of these two with rush_tasks_free. The second leaves out control tokens. */
RUSH_API rush_status rush_tokenize(const rush_tokenizer *tokenizer, const char *text, size_t length,
                                   unsigned flags, int32_t **tokens, size_t *count);
RUSH_API rush_status rush_detokenize(const rush_tokenizer *tokenizer, const int32_t *tokens,
                                     size_t count, char **text, size_t *length);
RUSH_API void rush_tasks_free(void *memory);

/* ---- Tasks: one caller's use of a program, with a context of its own ---- */

typedef struct rush_task rush_task;

typedef struct rush_task_options {
    size_t size;
    const rush_context_options *context;
    /* For a program that does not say how it takes a picture: "0..1", "-1..1", "0..255" or
     * "imagenet". */
    const char *pixels;
    /* Is told how many texts, or seconds of sound, are done. Returns false to cancel. */
    bool (*progress)(void *user, size_t done, size_t total);
    void *user;
} rush_task_options;

/* The program must outlive it. */
RUSH_API rush_status rush_task_create(const rush_program *program, const rush_task_options *options,
                                      rush_task **task);
RUSH_API void rush_task_destroy(rush_task *task);
/* Makes the work in progress fail with RUSH_CANCELLED. Safe from any thread or a signal handler. */
RUSH_API void rush_task_cancel(rush_task *task);

typedef struct rush_sampling {
    size_t size;
    double temperature;        /* 0 always takes the likeliest token */
    size_t top_k;              /* 0 is all */
    double top_p;              /* 0 is all */
    double repetition_penalty; /* 0 is none */
    bool seeded;               /* or else each generation draws its own seed */
    uint64_t seed;
} rush_sampling;

typedef struct rush_task_info {
    size_t size;
    const char *name;          /* as --task has it; "" for a program that `export` did not make */
    const char *method;        /* that takes a prepared picture or sound, or a batch of texts */
    bool chats, sees, hears;   /* it has a chat format; it takes pictures; it takes sound */
    size_t context;            /* the most tokens that the model holds */
    size_t width;              /* of a vector, or of a classifier's scores */
    const char *const *labels; /* NULL, or one for each score */
    rush_sampling sampling;    /* the model's own */
} rush_task_info;

RUSH_API const rush_task_info *rush_task_describe(const rush_task *task);
/* It lasts as long as the task. */
RUSH_API rush_status rush_task_tokenizer(rush_task *task, const rush_tokenizer **tokenizer);

/* ---- Generating ---- */

typedef struct rush_message {
    const char *role; /* "system", which may come first; then "user" and "assistant" in turn */
    const char *text;
} rush_message;

/* Give one of `prompt`, `messages` and `tokens`. */
typedef struct rush_generation {
    size_t size;
    const char *prompt; /* for a model that chats, the user's one message */
    bool raw;           /* the prompt is the model's whole text, control tokens and all */
    const rush_message *messages;
    size_t message_count;
    const int32_t *tokens;
    size_t token_count;
    size_t max_tokens;             /* 0 goes on until the model ends, or its context is full */
    const char *const *stops;      /* texts that end it, and are left out */
    const rush_sampling *sampling; /* NULL is the model's own */
} rush_generation;

typedef enum rush_ending {
    RUSH_NOT_ENDED = 0,
    RUSH_ENDED_BY_MODEL = 1,
    RUSH_ENDED_BY_STOP = 2,
    RUSH_ENDED_BY_MAX_TOKENS = 3,
    RUSH_ENDED_BY_CONTEXT = 4,
} rush_ending;

typedef struct rush_piece {
    const char *text; /* whole characters, perhaps none; it lasts until the next call */
    int32_t token;
    rush_ending ending;
} rush_piece;

/* Begins, in place of any earlier generation. What the two have in common is not computed again. */
RUSH_API rush_status rush_generate(rush_task *task, const rush_generation *generation);
/* One more token. The last piece has an `ending`. After a failure, begin again. */
RUSH_API rush_status rush_generate_next(rush_task *task, rush_piece *piece);
/* Those of the prompt that rush_generate was last given. */
RUSH_API const int32_t *rush_prompt_tokens(const rush_task *task, size_t *count);

/* ---- Sound and pictures ---- */

/* Give a file's `path`, or else the rest. */
typedef struct rush_sound {
    size_t size;
    const char *path;
    const float *samples; /* from -1 to 1, with the channels of each frame together */
    size_t frames;
    int channels, rate;
} rush_sound;

typedef struct rush_segment {
    double start, end; /* in seconds */
    const char *text;
} rush_segment;

typedef struct rush_transcription {
    size_t size;
    const char *language; /* as in "fr"; NULL has the model find it */
    bool times;           /* or else a short recording may be one segment */
    /* Is given each in turn. Returns false to cancel. */
    bool (*segment)(void *user, const rush_segment *segment);
    void *user;
} rush_transcription;

RUSH_API rush_status rush_transcribe(rush_task *task, const rush_sound *sound,
                                     const rush_transcription *transcription);

/* These two make a model's input as its own processor would. `tensor` is lent the task's memory,
 * until its next call. A picture is a JPEG or a PNG file, and `input` is where it will go. */
RUSH_API rush_status rush_prepare_picture(rush_task *task, const char *path,
                                          const rush_tensor_info *input, rush_tensor *tensor);
RUSH_API rush_status rush_prepare_sound(rush_task *task, const rush_sound *sound,
                                        rush_tensor *tensor);

/* ---- Vectors and labels ---- */

/* Each gives `width` numbers for each text or picture: its vector, or from a classifier each
 * label's probability. A text that is longer than the context loses its end, and `cut` counts
 * those. */
RUSH_API rush_status rush_score_texts(rush_task *task, const char *const *texts, size_t count,
                                      float *results, size_t *cut);
RUSH_API rush_status rush_score_picture(rush_task *task, const char *path, float *result);

#ifdef __cplusplus
}
#endif
#endif
