/* Rotation spreads a row's error evenly over its features. A gain for each, which the input is
 * multiplied by and the weights divided by, first makes an error cost about as much in one as in
 * another. Its sign is random, so that no pattern in the weights can line up with the rotation. */
#include "backends/cpu/kernels/narrow/fitting.h"
#include "quant/rotated/plan.h"

#include <math.h>
#include <stdlib.h>

typedef struct WeightSurvey {
    const WeightPlan *plan;
    float *rooms; /* two rows for each thread */
    int64_t most_depth;
} WeightSurvey;

static void survey_matrix(void *user, size_t index, int thread) {
    const WeightSurvey *s = user;
    PlannedMatrix *m = s->plan->matrices[index];
    const FloatMatrices *w = &m->weights;
    float *row = s->rooms + 2 * s->most_depth * thread;
    for (int64_t i = 0; i < w->count * w->columns; i++) {
        read_weights(s->plan, w, i / w->columns, i % w->columns, row, row + s->most_depth);
        ISA_SELECT(fitting_kernels, s->plan->isa)->add_squares(m->squares, m->peaks, row, w->depth);
    }
    for (int64_t k = 0; k < w->depth; k++)
        m->refused |= !(m->squares[k] < 0x1p220); /* or a rotation could overflow */
    page_out_weights(s->plan, w);
}

Status survey_weights(WeightPlan *plan) {
    WeightSurvey survey = {.plan = plan};
    for (size_t i = 0; i < plan->matrix_count; i++) {
        PlannedMatrix *m = plan->matrices[i];
        survey.most_depth = max_int(survey.most_depth, m->weights.depth);
        m->squares = ARENA_NEW(plan->arena, double, (size_t)m->weights.depth);
        m->peaks = ARENA_NEW(plan->arena, float, (size_t)m->weights.depth);
        if (!m->squares || !m->peaks)
            return out_of_memory();
    }
    size_t room = (size_t)(2 * survey.most_depth * pool_threads(plan->pool));
    if (!(survey.rooms = ARENA_NEW(plan->arena, float, room)))
        return out_of_memory();
    pool_run(plan->pool, plan->matrix_count, survey_matrix, &survey);
    return NULL;
}

/* Of magnitudes, the largest of which becomes 1, so that no input overflows. */
static void set_gains(Family *family, const double *sizes) {
    double largest = 0;
    for (int64_t k = 0; k < family->depth; k++)
        largest = fmax(largest, sizes[k]);
    for (int64_t k = 0; k < family->depth; k++) {
        double sign = hash_bytes(0, &k, sizeof k) & 1 ? -1 : 1;
        family->gains[k] = sizes[k] > 0 ? (float)(sign * fmax(sizes[k] / largest, 0x1p-80)) : 0;
    }
}

#define ORDINARY_PEAK 1.3 /* times the median feature's */

/* In a trained model, a feature with one weight far above its others is apt to be huge for a few
 * inputs, such as a text's first token. Raises each guess at a feature's size accordingly. */
static void find_spikes(const PlannedMatrix *m, double *spikes, double *room) {
    int64_t depth = m->weights.depth;
    for (int64_t k = 0; k < depth; k++)
        room[k] = m->squares[k] > 0 ? m->peaks[k] / sqrt(m->squares[k]) : 0;
    double median = positive_median(room, depth, room + depth);
    for (int64_t k = 0; median > 0 && k < depth; k++)
        spikes[k] = fmax(spikes[k], room[k] / median / ORDINARY_PEAK);
}

/* Half of the difference between ordinary features is evened out, and all of that between units. A
 * table's error counts alike in each column. */
Status guess_gains(Family *family) {
    double *spikes = memory_allocate(3 * (size_t)family->depth * sizeof *spikes);
    if (!spikes)
        return out_of_memory();
    double *sizes = spikes + family->depth;
    for (int64_t k = 0; k < family->depth; k++)
        spikes[k] = 1;
    for (size_t i = 0; !family->looked_up && i < family->matrix_count; i++)
        find_spikes(family->matrices[i], spikes, sizes);
    double median = positive_median(family->squares, family->depth, sizes);
    int64_t rows = 0;
    for (size_t i = 0; i < family->matrix_count; i++)
        rows += family->matrices[i]->weights.count * family->matrices[i]->weights.columns;
    for (int64_t k = 0; k < family->depth; k++) {
        double size = median > 0 ? sqrt(family->squares[k] / median) : 0;
        sizes[k] = is_in_other_units(log2(size), rows) ? size : family->looked_up ? 1 : sqrt(size);
        sizes[k] /= spikes[k];
    }
    set_gains(family, sizes);
    memory_release(spikes);
    return NULL;
}

/* Each feature's input and weights come to be of the same size. One that the samples hardly use may
 * matter to other inputs, the more so the fewer samples there are. */
Status learn_gains(Family *family, double *energies, int64_t rows, bool *learnt) {
    int64_t depth = family->depth;
    double *sizes = memory_allocate(2 * (size_t)depth * sizeof *sizes);
    if (!sizes)
        return out_of_memory();
    const double *squares = family->squares;
    *learnt = true;
    for (int64_t k = 0; k < depth; k++) {
        sizes[k] = energies[k] * squares[k];
        *learnt &= isfinite(sizes[k]) != 0;
    }
    double median = *learnt ? positive_median(sizes, depth, sizes + depth) : 0;
    double least = median * (0.01 + 4 / (double)rows);
    *learnt = median > 0;
    for (int64_t k = 0; *learnt && k < depth; k++) {
        energies[k] = squares[k] > 0 ? fmax(energies[k], least / squares[k]) : 0;
        sizes[k] = squares[k] > 0 ? pow(squares[k] / energies[k], 0.25) : 0;
    }
    if (*learnt)
        set_gains(family, sizes);
    memory_release(sizes);
    return NULL;
}
