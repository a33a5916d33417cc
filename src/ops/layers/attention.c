/* Scaled dot-product attention. */
#include "ops/layers/attention.h"

Status attention_shape(const Value *q, const Value *k, const Value *v, const Value *mask,
                       Value *out) {
    TRY(mask ? check_dtype(mask, BOOLS | 1U << real_dtype(q)) : NULL);
    REQUIRE(q->rank == 4, "the query is %s, not [batch, heads, length, width]", SHAPE_TEXT(q));
    TRY(check_shape(k, "key", (int64_t[]){q->shape[0], UNKNOWN, UNKNOWN, q->shape[3]}, 4));
    TRY(check_shape(v, "value", (int64_t[]){q->shape[0], k->shape[1], k->shape[2], UNKNOWN}, 4));
    int64_t heads = q->shape[1], shared = k->shape[1];
    REQUIRE(sizes_agree(heads, shared) || (shared > 0 && heads % shared == 0),
            "%" PRId64 " key heads do not divide %" PRId64 " query heads", shared, heads);
    set_type_of(out, q);
    out->shape[3] = k->shape[2];
    if (mask)
        TRY(check_broadcasts_to(mask, out->shape, 4));
    out->shape[3] = v->shape[3];
    return NULL;
}

static Status attention_infer(const Node *node, Value *out) {
    TRY(check_operands(node, 0, 3, FLOATS));
    return attention_shape(node->inputs[0], node->inputs[1], node->inputs[2], node->inputs[3], out);
}

/* Turns scores into their softmax, or into zeros if all are hidden. */
static void normalize_scores(double *scores, int64_t count) {
    double peak = -INFINITY, sum = 0;
    for (int64_t j = 0; j < count; j++)
        peak = fmax(peak, scores[j]);
    for (int64_t j = 0; j < count; j++) {
        scores[j] = scores[j] == -INFINITY ? 0 : exp(scores[j] - peak);
        sum += scores[j];
    }
    for (int64_t j = 0; sum != 0 && j < count; j++)
        scores[j] /= sum;
}

static double masked_score(double score, const Tensor *mask, int64_t index) {
    if (mask->dtype == RUSH_BOOL)
        return get_int(mask, index) ? score : -INFINITY;
    return score + get_real(mask, index);
}

static Status attention_reference(const Node *node, const Evaluation *e) {
    const Tensor *q = e->in[0], *k = e->in[1], *mask = e->in[3], *y = e->out[0];
    int64_t queries = q->shape[2], keys = k->shape[2], width = q->shape[3], values = y->shape[3];
    double scale = rush_attr_real(node, "scale");
    bool causal = rush_attr_int(node, "causal");
    double *query = widen(e->arena, q), *key = widen(e->arena, k);
    double *value = widen(e->arena, e->in[2]), *scores = ARENA_NEW(e->arena, double, keys);
    if (!query || !key || !value || !scores)
        return out_of_memory();
    Tensor all_scores = {.rank = 4, .shape = {q->shape[0], q->shape[1], queries, keys}};
    Cursor in_mask = mask ? cursor_broadcast(mask, &all_scores) : (Cursor){0};

    for (int64_t row = 0, rows = shape_elements(q->shape, 3); row < rows; row++) {
        int64_t first_key = row / queries / (q->shape[1] / k->shape[1]) * keys;
        for (int64_t j = 0; j < keys; j++) {
            scores[j] =
                dot_product(query + row * width, key + (first_key + j) * width, width) * scale;
            if (mask)
                scores[j] = masked_score(scores[j], mask, cursor_next(&in_mask));
            if (causal && j > row % queries)
                scores[j] = -INFINITY;
        }
        normalize_scores(scores, keys);
        for (int64_t i = 0; i < values; i++) {
            double sum = 0;
            for (int64_t j = 0; j < keys; j++)
                sum += scores[j] * value[(first_key + j) * values + i];
            put_real(y, row * values + i, sum);
        }
    }
    return NULL;
}

static int attention_cut_axis(const Node *node, size_t input, int axis) {
    if (axis != 2 || rush_attr_int(node, "causal"))
        return CUT_IMPOSSIBLE;
    return input == 0 || input == 3 ? CUT_AS_BROADCAST : CUT_NOTHING;
}

static double attention_multiplies(const Node *node) {
    return (double)(ELEMENTS(node->inputs[0]) + ELEMENTS(node->outputs[0])) *
           (double)node->inputs[1]->shape[2];
}

const Op op_attention = {
    .name = "attention",
    .flags = OP_HEAVY,
    ARITY(4, 1),
    .optional_inputs = 1 << 3,
    .attrs = ATTR_SPECS({"scale", ATTR_REAL}, {"causal", ATTR_INT}, {"coarse", ATTR_INT}),
    .traits = TRAITS({TRAIT_READS_MASK | TRAIT_ABSORBS_INFINITY, .inputs = 1 << 3},
                     {TRAIT_COARSE, .with = "coarse"}),
    .infer = attention_infer,
    .reference = attention_reference,
    .cut_axis = attention_cut_axis,
    .multiplies = attention_multiplies,
};
