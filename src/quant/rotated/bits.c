/* Under `int4`, a share of the weights has 6 bits: those of the matrices where a bit does most. */
#include "quant/rotated/covariance.h"

#include <stdlib.h>

/* Error feedback needs fewer of them for the same result. */
#define CALIBRATED_SHARE (1 / 16.0)
#define GUESSED_SHARE (3 / 16.0)
/* Where they cost twice as much. */
#define BYTES_SHARE (1 / 32.0)

static int64_t size_in_weights(const PlannedMatrix *m) {
    return m->weights.count * m->weights.columns * m->weights.depth;
}

static bool is_output_layer(const PlannedMatrix *m) {
    return m->multiplied && (m->looked_up || m->weights.columns >= 16 * m->weights.depth);
}

/* What an error in one of its weights costs, roughly, beside one of an ordinary matrix. */
static double harm_of(const PlannedMatrix *m) {
    const FloatMatrices *w = &m->weights;
    double harm = m->makes_values              ? 3
                  : !m->multiplied             ? 0.5
                  : is_output_layer(m)         ? 1.7
                  : w->depth >= 2 * w->columns ? 1.3
                                               : 1;
    return m->family->covariance ? harm * m->family->covariance->share_left : harm;
}

/* Such as the router of a mixture, where a small error changes the choice. */
static bool is_narrow_and_small(const WeightPlan *plan, const PlannedMatrix *m) {
    return 16 * m->weights.columns <= m->weights.depth &&
           64 * size_in_weights(m) <= plan->weight_count;
}

/* A small model's, which no share has room for, though it has much of the error. */
static bool is_large_output_layer(const WeightPlan *plan, const PlannedMatrix *m) {
    return !plan->lacks_6_bits && is_output_layer(m) &&
           10 * size_in_weights(m) > plan->weight_count &&
           2 * size_in_weights(m) < plan->weight_count;
}

typedef struct RankedMatrix {
    PlannedMatrix *matrix;
    double harm;
    size_t order;
} RankedMatrix;

static int most_harm_first(const void *first, const void *second) {
    const RankedMatrix *a = first, *b = second;
    return a->harm != b->harm ? (a->harm < b->harm) - (a->harm > b->harm)
                              : (a->order < b->order) - (a->order > b->order);
}

Status share_bits(const WeightPlan *plan, Family *const *families, size_t count, bool calibrated) {
    RankedMatrix *candidates = ARENA_NEW(plan->arena, RankedMatrix, plan->matrix_count);
    if (!candidates)
        return out_of_memory();
    size_t found = 0;
    double left = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < families[i]->matrix_count; k++) {
            PlannedMatrix *m = families[i]->matrices[k];
            m->bits = is_narrow_and_small(plan, m)     ? 8
                      : is_large_output_layer(plan, m) ? max_int(plan->bits, 6)
                                                       : plan->bits;
            if (m->bits != 4)
                continue;
            left += (double)size_in_weights(m) * (plan->lacks_6_bits ? BYTES_SHARE
                                                  : calibrated       ? CALIBRATED_SHARE
                                                                     : GUESSED_SHARE);
            candidates[found] = (RankedMatrix){m, harm_of(m), found};
            found++;
        }
    qsort(candidates, found, sizeof *candidates, most_harm_first);
    for (const RankedMatrix *c = candidates; c < candidates + found; c++)
        if ((double)size_in_weights(c->matrix) <= left) {
            left -= (double)size_in_weights(c->matrix);
            c->matrix->bits = 6;
        }
    return NULL;
}
