/* The loops over every score have a fixed inner count, so that compilers make vectors of them. */
#include "tasks/language/sampling.h"

#include <float.h>
#include <math.h>

Status sampling_check(const rush_sampling *s) {
    if (!(s->temperature >= 0 && s->temperature <= FLT_MAX))
        return MISUSED("the temperature must be 0 or more");
    if (!(s->top_p >= 0 && s->top_p <= 1))
        return MISUSED("top_p must be from 0 to 1");
    return s->repetition_penalty >= 0 && s->repetition_penalty <= FLT_MAX
               ? NULL
               : MISUSED("the repetition penalty must be 0 or more");
}

static Status highest_score(const float *scores, size_t count, float *highest) {
    float peaks[SCORE_LANES];
    int unordered[SCORE_LANES] = {0}, any = 0;
    memcpy(peaks, scores, sizeof peaks);
    for (size_t i = 0; i < count; i += SCORE_LANES)
        for (size_t k = 0; k < SCORE_LANES; k++) {
            peaks[k] = scores[i + k] > peaks[k] ? scores[i + k] : peaks[k];
            unordered[k] |= scores[i + k] != scores[i + k];
        }
    *highest = -INFINITY;
    for (size_t k = 0; k < SCORE_LANES; k++) {
        *highest = fmaxf(*highest, peaks[k]);
        any |= unordered[k];
    }
    return !any && isfinite(*highest)
               ? NULL
               : MISUSED("the model's scores are not finite, so there is no next token");
}

Status likeliest_token(const float *scores, size_t count, int32_t *token) {
    float highest;
    TRY(highest_score(scores, count, &highest));
    for (*token = 0; scores[*token] != highest;)
        ++*token;
    return NULL;
}

/* 2^x, for x of at most 0, to a part in 100,000; and 0 below 2^-125. */
static inline float power_of_two(float x) {
    int32_t bits, keeps = -(x > -125);
    memcpy(&bits, &x, sizeof bits);
    bits &= keeps;
    memcpy(&x, &bits, sizeof x);
    int32_t whole = (int32_t)(x - 0.5F);
    float rest = (x - (float)whole) * 0.69314718F, power;
    bits = (whole + 127) << 23 & keeps;
    memcpy(&power, &bits, sizeof power);
    return power *
           (1 + rest * (1 + rest * (1 / 2.0F +
                                    rest * (1 / 6.0F + rest * (1 / 24.0F + rest * (1 / 120.0F))))));
}

/* Makes weights of the scores, and gives their sum. */
static double weigh(float *scores, size_t count, float highest, float slope) {
    float sums[SCORE_LANES] = {0};
    for (size_t i = 0; i < count; i += SCORE_LANES)
        for (size_t k = 0; k < SCORE_LANES; k++)
            sums[k] += scores[i + k] = power_of_two((scores[i + k] - highest) * slope);
    double total = 0;
    for (size_t k = 0; k < SCORE_LANES; k++)
        total += sums[k];
    return total;
}

typedef struct Candidate {
    float weight;
    int32_t token;
} Candidate;

static void exchange(Candidate *a, Candidate *b) {
    Candidate kept = *a;
    *a = *b;
    *b = kept;
}

/* Moves the heaviest to the front, as few as have `needed` between them: of their weight, or else
 * of their number. Gives how many, of which the last is the lightest. */
static size_t keep_heaviest(Candidate *c, size_t count, double needed, bool by_weight) {
    size_t low = 0, high = count;
    while (low < high) {
        float pivot = c[low + (high - low) / 2].weight;
        size_t heavier = low, lighter = high;
        double sum = 0;
        for (size_t i = low; i < lighter;) {
            if (c[i].weight > pivot) {
                sum += by_weight ? c[i].weight : 1;
                exchange(&c[i++], &c[heavier++]);
            } else if (c[i].weight < pivot) {
                exchange(&c[i], &c[--lighter]);
            } else {
                i++;
            }
        }
        if (sum >= needed) {
            high = heavier;
            continue;
        }
        for (needed -= sum, low = heavier; low < lighter;)
            if (low++, (needed -= by_weight ? pivot : 1) <= 0)
                return low;
    }
    return low;
}

static size_t gather_top(Candidate *c, const float *scores, size_t count, size_t k) {
    size_t found = 0;
    float floor = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (scores[i] <= floor)
            continue;
        c[found++] = (Candidate){scores[i], (int32_t)i};
        if (found == 2 * k + 64) {
            found = keep_heaviest(c, found, (double)k, false);
            floor = c[found - 1].weight;
        }
    }
    return keep_heaviest(c, found, (double)k, false);
}

/* SplitMix64, as a share from 0 up to 1. */
static double next_share(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

static double total_weight(const Candidate *c, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += c[i].weight;
    return total;
}

static int32_t draw_from_all(const float *weights, size_t count, double left) {
    int32_t token = 0;
    for (size_t i = 0; i < count && left >= 0; i++) {
        token = weights[i] > 0 ? (int32_t)i : token;
        left -= weights[i];
    }
    return token;
}

static Status draw(Sampler *s, float *scores, size_t count, int32_t *token) {
    size_t k = s->settings.top_k < count ? s->settings.top_k : 0, found = 0;
    double p = s->settings.top_p > 0 ? s->settings.top_p : 1, total;
    float highest, slope = (float)fmin(1 / (s->settings.temperature * log(2)), FLT_MAX);
    TRY(highest_score(scores, count, &highest));
    if (!s->candidates.length && !text_add_bytes(&s->candidates, NULL, count * sizeof(Candidate)))
        return out_of_memory();
    Candidate *c = (Candidate *)s->candidates.chars;
    if (k) {
        found = gather_top(c, scores, count, k);
        for (size_t i = 0; i < found; i++)
            c[i].weight = power_of_two((c[i].weight - highest) * slope);
        total = total_weight(c, found);
    } else {
        total = weigh(scores, count, highest, slope);
        /* All that are lighter than this come to less than what top_p leaves out. */
        float least = (float)((1 - p) * total / (double)count);
        for (size_t i = 0; p < 1 && i < count; i++)
            if (scores[i] >= least)
                c[found++] = (Candidate){scores[i], (int32_t)i};
        if (p == 1)
            *token = draw_from_all(scores, count, next_share(&s->state) * total);
        for (size_t i = count; i % SCORE_LANES; i++)
            scores[i] = -INFINITY;
    }
    found = p < 1 ? keep_heaviest(c, found, p * total, true) : found;
    double left = found ? next_share(&s->state) * total_weight(c, found) : -1;
    for (size_t i = 0; i < found && left >= 0; left -= c[i++].weight)
        *token = c[i].weight > 0 ? c[i].token : *token;
    return NULL;
}

static Status penalize(Sampler *s, float *scores, size_t count, TokenList text) {
    float penalty = (float)s->settings.repetition_penalty;
    s->seen.length = 0;
    char *seen = text_add_bytes(&s->seen, NULL, count);
    for (size_t i = 0; seen && i < text.count; i++) {
        size_t token = (size_t)text.items[i];
        if (token >= count || seen[token])
            continue;
        seen[token] = true;
        scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
    }
    return seen ? NULL : out_of_memory();
}

Status sample_token(Sampler *s, float *scores, size_t count, TokenList text, int32_t *token) {
    if (s->settings.repetition_penalty > 0 && s->settings.repetition_penalty != 1)
        TRY(penalize(s, scores, count, text));
    return s->settings.temperature > 0 ? draw(s, scores, count, token)
                                       : likeliest_token(scores, count, token);
}

void sampler_release(Sampler *sampler) {
    text_release(&sampler->candidates);
    text_release(&sampler->seen);
}
