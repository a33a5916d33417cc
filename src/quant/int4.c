/* `int4`: linear layers and embeddings get 4-bit weights, with a scale and a zero point for each
 * block. A linear layer rounds its input to 8 bits, by the same blocks, as the model runs. */
#include "ops/blocks.h"
#include "ops/element.h"
#include "passes/block_weights.h"
#include "quant/scheme.h"

#include <float.h>
#include <math.h>

/* ---- One block ---- */

typedef struct BlockGrid {
    float scale, zero_point;
} BlockGrid;

/* `zero_point + steps`, within [0, top], less the zero point again. Adding 1.5 * 2^23 leaves no
 * room for a fraction, and unlike rintf it is vectorized on any processor. */
static inline float nearest(float steps, float zero_point, float top) {
    steps = steps > -zero_point ? steps : -zero_point;
    steps = steps < top - zero_point ? steps : top - zero_point;
    return (steps + 0x1.8p23F) - 0x1.8p23F;
}

/* Tries grids a little wider and narrower than the block, with both of the zero points that nearly
 * centre each. The least-squares scale of each one's integers tells which has the least error. */
static BlockGrid fit_grid(const float *x, const float *importance, int64_t count, float top) {
    enum { GRIDS = 16 };
    float low = 0, high = 0;
    for (int64_t i = 0; i < count; i++) {
        low = x[i] < low ? x[i] : low;
        high = x[i] > high ? x[i] : high;
    }
    float radius = high / 2 - low / 2;
    if (radius < top * FLT_MIN)
        return (BlockGrid){0, 0};

    /* In units of the radius, so that no square overflows. */
    float densities[GRIDS], zero_points[GRIDS], products[GRIDS] = {0}, squares[GRIDS] = {0};
    float centre = (high / 2 + low / 2) / radius;
    for (int g = 0; g < GRIDS; g++) {
        densities[g] = (top - 0.6F + 0.35F * (float)(g >> 1)) / 2;
        zero_points[g] = nearest(top / 2 - centre * densities[g] + (g & 1 ? 0.5F : -0.5F), 0, top);
    }
    for (int64_t i = 0; i < count; i++) {
        float unit = x[i] / radius;
        for (int g = 0; g < GRIDS; g++) {
            float q = nearest(unit * densities[g], zero_points[g], top);
            products[g] += importance[i] * q * unit;
            squares[g] += importance[i] * q * q;
        }
    }
    int best = 0;
    for (int g = 1; g < GRIDS; g++)
        if (products[g] * products[g] * squares[best] >
            products[best] * products[best] * squares[g])
            best = g;
    return (BlockGrid){products[best] / squares[best] * radius, zero_points[best]};
}

static void quantize_block(const BlockMatrix *m, int64_t block, uint8_t *to, const float *x,
                           const float *importance, int64_t count) {
    float top = (float)((1 << m->bits) - 1);
    BlockGrid grid = fit_grid(x, importance, count, top);
    store_real((void *)m->scales->data, m->scales->dtype, block, grid.scale);
    store_real((void *)m->zero_points->data, RUSH_U8, block, grid.zero_point);
    float stored = (float)load_real(m->scales->data, m->scales->dtype, block);
    float inverse = stored > 0 ? 1 / stored : 0;
    for (int64_t i = 0; i < count; i++)
        to[i] = (uint8_t)(nearest(x[i] * inverse, grid.zero_point, top) + grid.zero_point);
}

/* ---- One matrix ---- */

#define LEAST_IMPORTANCE 0.01 /* so that no column is given up */

/* The row itself, or its copy in `room`. */
static const float *read_row(const Value *weights, int64_t row, float *room) {
    int64_t depth = weights->shape[1];
    if (weights->dtype == RUSH_F32)
        return (const float *)weights->data + row * depth;
    for (int64_t k = 0; k < depth; k++)
        room[k] = (float)load_real(weights->data, weights->dtype, row * depth + k);
    return room;
}

/* What one pass over the weights tells. */
typedef struct WeightSurvey {
    bool finite;
    Dtype scale_dtype; /* float16, if that can hold the scales of every row */
    float *importance; /* how much an error in each column counts, up to 1 */
} WeightSurvey;

/* With no data to go by, a column's mean square stands in for that of its input. In an output
 * layer, a few large columns do meet the largest inputs; elsewhere the guess does no harm. */
static void survey_weights(WeightSurvey *s, const Value *weights, float *room, double *squares) {
    int64_t depth = weights->shape[1];
    for (int64_t row = 0; row < weights->shape[0]; row++) {
        const float *x = read_row(weights, row, room);
        float peak = 0;
        for (int64_t k = 0; k < depth; k++) {
            squares[k] += (double)x[k] * x[k];
            peak = fabsf(x[k]) > peak ? fabsf(x[k]) : peak;
        }
        if (peak > 0x1p15F || (peak > 0 && peak < 0x1p-16F))
            s->scale_dtype = RUSH_F32;
    }
    double largest = 0;
    for (int64_t k = 0; k < depth; k++) {
        s->finite &= isfinite(squares[k]) != 0;
        largest = fmax(largest, squares[k]);
    }
    for (int64_t k = 0; k < depth; k++)
        s->importance[k] = (float)fmax(squares[k] / largest, LEAST_IMPORTANCE);
}

/* Leaves `m` without operands if the weights cannot be quantized. */
static void quantize_matrix(Rewriter *r, BlockMatrix *m, const Value *weights, int bits) {
    int64_t depth = weights->shape[1];
    float *room = ARENA_NEW(&r->temporary, float, (size_t)depth);
    double *squares = ARENA_NEW(&r->temporary, double, (size_t)depth);
    WeightSurvey survey = {true, bits == 4 ? RUSH_F16 : RUSH_F32,
                           ARENA_NEW(&r->temporary, float, (size_t)depth)};
    if (!room || !squares || !survey.importance) {
        builder_fail(&r->builder, out_of_memory());
        return;
    }
    survey_weights(&survey, weights, room, squares);
    m->bits = bits;
    m->block = bits == 4 ? X_BLOCK : depth;
    if (!survey.finite ||
        !block_matrix_allocate(&r->builder, m, weights->shape, survey.scale_dtype))
        return;
    for (int64_t row = 0, block = 0; row < weights->shape[0]; row++) {
        const float *x = read_row(weights, row, room);
        uint8_t *integers = (uint8_t *)m->integers->data + row * depth;
        for (int64_t k = 0; k < depth; k += m->block)
            quantize_block(m, block++, integers + k, x + k, survey.importance + k,
                           depth - k < m->block ? depth - k : m->block);
    }
}

/* ---- The graph ---- */

/* The weights of the layer that makes an attention node's values and nothing else, through a cache
 * or not; or NULL. */
static const Value *value_projection(const Node *attention) {
    const Value *values = attention->inputs[2];
    const Node *node = values->producer;
    while (node && node->op != &op_matmul) {
        if (node->op->flags & OP_OVERWRITES && node_has(node, TRAIT_PICKS))
            node = node->inputs[1]->producer;
        else if (node_has(node, TRAIT_JOINS) || node->op->view)
            node = node->inputs[node->input_count - 1]->producer;
        else
            return NULL;
    }
    const Value *weights = node ? matrix_of(node) : NULL;
    return weights && weights->shape[0] <= values->shape[1] * values->shape[3] ? weights : NULL;
}

/* Whether indices come from counting, within `depth` nodes. A count of known length has been
 * folded to a constant. */
static bool are_positions(const Value *indices, int depth) {
    if (!indices || indices->data)
        return indices && indices->rank > 0;
    const Node *node = indices->producer;
    bool counted = node && node_has(node, TRAIT_COUNTS);
    for (size_t i = 0; node && depth > 0 && i < node->input_count; i++)
        counted = counted || are_positions(node->inputs[i], depth - 1);
    return counted;
}

/* A table that is read by position or by subscript, as rotary angles and masks are, is small and
 * needs its precision. */
static bool is_layer(const Node *node) {
    return node->op == &op_matmul ||
           (!rush_attr_int(node, "wrap") && !are_positions(node->inputs[1], 6));
}

typedef struct Int4 {
    const Recipe *recipe;
    size_t count;
    struct Choice {
        const Value *weights;
        int bits;
    } * choices;
} Int4;

/* The most that any reader chose; 0 leaves the weights as they are. */
static int bits_of(const Int4 *int4, const Value *weights) {
    int bits = 0;
    for (size_t i = 0; i < int4->count; i++)
        if (int4->choices[i].weights == weights && int4->choices[i].bits > bits)
            bits = int4->choices[i].bits;
    return bits;
}

static bool quantize_layer(Rewriter *r, Node *node) {
    const Int4 *int4 = r->user;
    const Value *weights = matrix_of(node);
    int bits = weights ? bits_of(int4, weights) : 0;
    if (!bits || !weights->data || !dtype_is_float(weights->dtype) || weights->dtype == RUSH_F64 ||
        weights->shape[1] < X_BLOCK || keeps_float(int4->recipe, node) ||
        cancels_an_offset(&r->builder, node))
        return true;
    BlockMatrix *m = memo_for(r, weights, sizeof *m);
    if (m && !m->bits)
        quantize_matrix(r, m, weights, bits);
    if (!m || !m->integers || r->builder.status)
        return true;
    return replace_with_blocks(r, node,
                               build_with_blocks(&r->builder, node, m, bits == 4 ? X_BLOCK : 0));
}

Status quantize_int4(void *user, Graph *graph) {
    Recipe *recipe = user;
    TRY(rewrite(recipe->arena, graph, balance_features, recipe));
    Int4 int4 = {.recipe = recipe};
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        struct Choice choice = {0};
        if (node->op == &op_attention) /* few of the weights, and much of the error */
            choice = (struct Choice){value_projection(node), 8};
        else if (matrix_of(node) && is_layer(node))
            choice = (struct Choice){matrix_of(node), 4};
        if (choice.weights && !ARENA_PUSH(recipe->arena, int4.choices, int4.count, choice))
            return out_of_memory();
    }
    return rewrite(recipe->arena, graph, quantize_layer, &int4);
}
