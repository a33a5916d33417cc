/* A decoder, and the tokens that its state holds. */
#pragma once

#include "tasks/task.h"

/* Scores are padded to a multiple of this with minus infinity, so that loops need no remainder. */
enum { SCORE_LANES = 16 };

typedef struct LanguageModel {
    rush_task *task;
    const rush_method_info *step, *prompt; /* the second may be NULL, and takes more at once */
    bool rewinds;                          /* a call may be at an earlier position */
    bool rereads;                          /* it has no state, and takes the whole text each time */
    Text held, arguments;
    float *scores; /* of the next token */
    size_t vocabulary;
    TokenList starts, ends, banned, banned_first;

    struct Generation *generation; /* generate.c's */
    void (*release_generation)(struct Generation *generation);
} LanguageModel;

Status language_model_of(rush_task *task, LanguageModel **model);
/* Has the state hold this text, which is not empty, and scores the token after it. */
Status model_advance(LanguageModel *model, TokenList text);
/* For a model with an encoder. The decoder's text then starts afresh. */
Status model_encode(LanguageModel *model, const rush_tensor *input);
/* Strikes out what may not come after `made` tokens of an answer. */
void model_ban(const LanguageModel *model, size_t made);
bool is_listed(TokenList list, int32_t token);
