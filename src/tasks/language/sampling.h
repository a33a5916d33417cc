/* Choosing the next token from its scores, which are padded as a LanguageModel's are. */
#pragma once

#include "tasks/language/model.h"

/* Set the first two, and zero the rest. */
typedef struct TokenSampler {
    rush_sampling settings;
    double min_p; /* of the likeliest token's chance, the least that another may have */
    uint64_t state;
    Text candidates, seen;
} TokenSampler;

Status sampling_check(const rush_sampling *settings);
/* The first of the likeliest. Fails if the scores hold a NaN, or none is finite. */
Status likeliest_token(const float *scores, size_t count, int32_t *token);
/* After this text. The scores are spoiled. */
Status sample_token(TokenSampler *sampler, float *scores, size_t count, TokenList text,
                    int32_t *token);
void sampler_release(TokenSampler *sampler);
