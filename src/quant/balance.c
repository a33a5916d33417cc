/* A feature may come in other units than the rest, with weights to match. Rounding a row of either
 * to one scale would then wipe out the smaller, so the units are made alike first. No data is
 * needed: the size of a column of weights shows its feature's units. */
#include "ops/element.h"
#include "passes/block_weights.h"
#include "quant/scheme.h"
#include "quant/weights.h"

#include <math.h>
#include <stdlib.h>

/* In octaves from the median column. A trained layer has larger columns in the ordinary way, and
 * there they meet its larger inputs, not its smaller. */
enum { MOST_BELOW = 3, MOST_ABOVE = 5 };
/* A column of few rows may be small by chance: this many octaves more, shared among the rows. */
#define BY_CHANCE 8.0

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double positive_median(const double *numbers, int64_t count, double *room) {
    size_t positive = 0;
    for (int64_t i = 0; i < count; i++)
        if (numbers[i] > 0)
            room[positive++] = numbers[i];
    qsort(room, positive, sizeof *room, ascending);
    return positive ? room[positive / 2] : 0;
}

bool is_in_other_units(double octaves, int64_t rows) {
    return octaves < -MOST_BELOW - BY_CHANCE / (double)rows || octaves > MOST_ABOVE;
}

/* A power of two for each feature, of at most 1, so that nothing is rounded and nothing overflows.
 * False if they would all be 1. */
static bool find_gains(const Value *weights, double *squares, double *sorted, float *gains) {
    int64_t depth = weights->shape[1];
    const float *row = weights->data;
    for (int64_t n = 0; n < weights->shape[0]; n++, row += depth)
        for (int64_t k = 0; k < depth; k++)
            squares[k] += (double)row[k] * row[k];
    double median = positive_median(squares, depth, sorted);
    enum { FURTHEST = 40 };
    bool any = false;
    float largest = 1;
    for (int64_t k = 0; median > 0 && k < depth; k++) {
        double octaves = fmin(fmax(log2(squares[k] / median) / 2, -FURTHEST), FURTHEST);
        bool apart = is_in_other_units(octaves, weights->shape[0]);
        gains[k] = apart ? exp2f(rintf((float)octaves)) : 1;
        largest = fmaxf(largest, gains[k]);
        any |= apart;
    }
    for (int64_t k = 0; any && k < depth; k++)
        gains[k] /= largest;
    return any;
}

/* What became of one matrix. Its readers share that, so that tied weights are still stored once. */
typedef struct Balanced {
    bool studied;
    Value *gains, *weights; /* NULL if it stays as it is */
} Balanced;

static void balance(Builder *b, Arena *arena, const Value *matrix, Balanced *m) {
    m->studied = true;
    const Value *weights = finite_floats(b, arena, matrix);
    if (!weights)
        return;
    int64_t depth = weights->shape[1];
    double *squares = ARENA_NEW(arena, double, 2 * (size_t)depth);
    float *gains = ARENA_NEW(b->arena, float, (size_t)depth);
    if (squares && gains && !find_gains(weights, squares, squares + depth, gains))
        return;
    float *scaled = squares && gains ? arena_data(b->arena, BYTES(weights)) : NULL;
    for (int64_t i = 0, count = scaled ? ELEMENTS(weights) : 0; i < count; i++)
        scaled[i] = ((const float *)weights->data)[i] / gains[i % depth];
    m->weights = build_constant(b, RUSH_F32, weights->shape, 2, scaled);
    m->gains = build_constant(b, RUSH_F32, &depth, 1, gains);
}

bool balance_features(Rewriter *r, Node *node) {
    const Value *matrix = matrix_of(node);
    bool linear = node->op == &op_matmul;
    if (!matrix || (linear && node->inputs[0]->data) || keeps_float(r->user, node))
        return true;
    Balanced *m = memo_for(r, matrix, sizeof *m);
    /* A table follows the linear layer that it is tied to, before or after it. */
    if (m && !m->studied && (linear || matrix->use_count != 1)) {
        Arena arena = {0};
        balance(&r->builder, &arena, matrix, m);
        arena_release(&arena);
    }
    if (!m || !m->weights)
        return true;
    Builder *b = &r->builder;
    Value *old = node->outputs[0];
    if (linear) {
        Value *x = build_binary(b, "mul", build_convert(b, node->inputs[0], RUSH_F32), m->gains);
        return replace(r, old, build_linear_like(b, node, x, m->weights));
    }
    Value *rows = build_again(b, node, IN(m->weights, node->inputs[1]));
    return replace(r, old, build_convert(b, build_binary(b, "mul", rows, m->gains), old->dtype));
}

/* Past this, a 4-bit weight's error times the offset outweighs a few features of unit size. */
#define LARGE_OFFSET 32
#define MUCH_OF_THE_BIAS 0.125 /* of its energy */

static bool finds_offset(const Value *weights, const Value *bias, double *products) {
    int64_t depth = weights->shape[1];
    double *squares = products + depth, energy = 0;
    const float *row = weights->data;
    for (int64_t n = 0; n < weights->shape[0]; n++, row += depth) {
        double b = load_real(bias->data, bias->dtype, n);
        energy += b * b;
        for (int64_t k = 0; k < depth; k++) {
            products[k] += b * row[k];
            squares[k] += (double)row[k] * row[k];
        }
    }
    for (int64_t k = 0; k < depth; k++)
        if (fabs(products[k]) > LARGE_OFFSET * squares[k] &&
            products[k] * products[k] > MUCH_OF_THE_BIAS * squares[k] * energy)
            return true;
    return false;
}

bool cancels_an_offset(Builder *b, const Node *node) {
    const Value *bias = node->op == &op_matmul ? node->inputs[2] : NULL;
    if (!bias || !bias->data || ELEMENTS(bias) != node->inputs[1]->shape[0])
        return false;
    Arena arena = {0};
    const Value *weights = finite_floats(b, &arena, node->inputs[1]);
    double *sums = weights ? ARENA_NEW(&arena, double, 2 * (size_t)weights->shape[1]) : NULL;
    if (weights && !sums)
        builder_fail(b, out_of_memory());
    bool found = sums && finds_offset(weights, bias, sums);
    arena_release(&arena);
    return found;
}
