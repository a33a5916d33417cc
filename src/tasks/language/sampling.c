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

/* 2^x, for x from LEAST_POWER to 0, to a part in 10,000. It is 0 at the first. */
#define LEAST_POWER (-127.0F)
static inline float power_of_two(float x) {
    float rounded = x + 0x1.8p23F, rest = x - (rounded - 0x1.8p23F), power;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&power, &bits, sizeof power);
    return power * (0.99992807F + rest * (0.69326099F + rest * (0.24261112F + rest * 0.05517167F)));
}

/* Makes weights of the scores. In one loop, a compiler would branch on the floor. */
static void weigh(float *scores, size_t count, float highest, float slope) {
    for (float *x = scores; x < scores + count; x += SCORE_LANES) {
        for (size_t k = 0; k < SCORE_LANES; k++) {
            float power = (x[k] - highest) * slope;
            x[k] = power > LEAST_POWER ? power : LEAST_POWER;
        }
        for (size_t k = 0; k < SCORE_LANES; k++)
            x[k] = power_of_two(x[k]);
    }
}

typedef struct WeighedToken {
    float weight;
    int32_t token;
} WeighedToken;

static void exchange(WeighedToken *a, WeighedToken *b) {
    WeighedToken kept = *a;
    *a = *b;
    *b = kept;
}

/* Moves the `kept` heaviest to the front, and the lightest of those to their end. */
static size_t keep_heaviest(WeighedToken *c, size_t count, size_t kept) {
    for (size_t low = 0, high = count; kept <= count;) {
        float pivot = c[low + (high - low) / 2].weight;
        size_t heavier = low, lighter = high;
        for (size_t i = low; i < lighter;)
            if (c[i].weight > pivot)
                exchange(&c[i++], &c[heavier++]);
            else if (c[i].weight < pivot)
                exchange(&c[i], &c[--lighter]);
            else
                i++;
        if (heavier < kept && kept <= lighter)
            return kept;
        low = kept > lighter ? lighter : low;
        high = kept <= heavier ? heavier : high;
    }
    return count;
}

static size_t gather_top(WeighedToken *c, const float *scores, size_t count, size_t k) {
    size_t found = 0;
    float floor = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (scores[i] <= floor)
            continue;
        c[found++] = (WeighedToken){scores[i], (int32_t)i};
        if (found == 2 * k + 64) {
            found = keep_heaviest(c, found, k);
            floor = c[found - 1].weight;
        }
    }
    return keep_heaviest(c, found, k);
}

/* SplitMix64, as a share from 0 up to 1. */
static double next_share(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

typedef float Quad __attribute__((vector_size(16), aligned(4)));
typedef int32_t QuadMask __attribute__((vector_size(16)));

static inline Quad those_above(const float *weights, float floor) {
    Quad four = *(const Quad *)weights;
    return (Quad)((QuadMask)four & (four > floor));
}

/* Two sums, kept in registers, so that neither waits for the other. */
static double mass_above(const float *weights, size_t count, float floor) {
    Quad even = {0}, odd = {0};
    for (const float *x = weights; x < weights + count; x += SCORE_LANES) {
        even += those_above(x, floor) + those_above(x + 4, floor);
        odd += those_above(x + 8, floor) + those_above(x + 12, floor);
    }
    even += odd;
    return (double)even[0] + even[1] + even[2] + even[3];
}

/* The one at which those above `floor` add up to `left`, or the last of them. */
static size_t find_above(const float *weights, size_t count, float floor, double left) {
    enum { STRETCH = 16 * SCORE_LANES };
    size_t start = 0, found = 0;
    double passed = 0;
    for (size_t at = 0; at < count && left >= 0; at += STRETCH) {
        double mass = mass_above(weights + at, count - at < STRETCH ? count - at : STRETCH, floor);
        start = mass > 0 ? at : start;
        passed = mass > 0 ? mass : passed;
        left -= mass;
    }
    left += passed;
    for (size_t i = start; i < count && i < start + STRETCH && left >= 0; i++)
        if (weights[i] > floor)
            left -= weights[found = i];
    return found;
}

/* With no sorting: one that proves to lie outside top_p rules out all that are no heavier, and the
 * next is drawn from the rest. */
static size_t draw_place(TokenSampler *s, const float *weights, size_t count) {
    double p = s->settings.top_p > 0 ? s->settings.top_p : 1;
    float least = (float)fmin(fmax(s->min_p, 0), 0.9999) * power_of_two(0);
    double total = mass_above(weights, count, 0);
    double mass = least > 0 ? mass_above(weights, count, least) : total;
    for (float floor = least;;) {
        size_t place = find_above(weights, count, floor, next_share(&s->state) * mass);
        floor = weights[place];
        if (p == 1 || (mass = mass_above(weights, count, floor)) < p * total)
            return place;
    }
}

static Status draw(TokenSampler *s, float *scores, size_t count, int32_t *token) {
    size_t k = s->settings.top_k < count ? s->settings.top_k : 0, found = count;
    float highest, slope = (float)fmin(1 / (s->settings.temperature * log(2)), FLT_MAX);
    TRY(highest_score(scores, count, &highest));
    if (k && !s->candidates.length &&
        !text_add_bytes(&s->candidates, NULL, count * sizeof(WeighedToken)))
        return out_of_memory();
    WeighedToken *c = (WeighedToken *)s->candidates.chars;
    if (k) {
        found = gather_top(c, scores, count, k);
        for (size_t i = 0; i < align_up(found, SCORE_LANES); i++)
            scores[i] = i < found ? c[i].weight : -INFINITY;
    }
    weigh(scores, found, highest, slope);
    size_t place = draw_place(s, scores, found);
    *token = k ? c[place].token : (int32_t)place;
    for (size_t i = count; i % SCORE_LANES; i++)
        scores[i] = -INFINITY;
    return NULL;
}

static Status penalize(TokenSampler *s, float *scores, size_t count, TokenList text) {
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

Status sample_token(TokenSampler *s, float *scores, size_t count, TokenList text, int32_t *token) {
    if (s->settings.repetition_penalty > 0 && s->settings.repetition_penalty != 1)
        TRY(penalize(s, scores, count, text));
    return s->settings.temperature > 0 ? draw(s, scores, count, token)
                                       : likeliest_token(scores, count, token);
}

void sampler_release(TokenSampler *sampler) {
    text_release(&sampler->candidates);
    text_release(&sampler->seen);
}
