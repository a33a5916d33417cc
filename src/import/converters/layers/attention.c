/* Attention, and the fused layers that nn.MultiheadAttention and nn.TransformerEncoder call. */
#include "import/graph/converter.h"

#include <math.h>

static Value *build_attention(Builder *b, Value *const qkv[3], Value *mask, double scale,
                              bool causal) {
    return build(b, &op_attention, IN(qkv[0], qkv[1], qkv[2], mask),
                 ATTRS(A_REAL("scale", scale), A_INT("causal", causal)));
}

/* Broadcasts an axis of size 1 to the size that it has in `like`. */
static Value *match_axis(Builder *b, Value *x, Value *like, int axis) {
    if (b->status || x->shape[axis] != 1 || like->shape[axis] == 1)
        return x;
    Size shape[MAX_RANK];
    sizes_of(b, x, shape);
    shape[axis] = size_of(b, like, axis);
    return build_expand(b, x, shape, x->rank);
}

enum Variant {
    FROM_LOWER_RIGHT = 1 << 0, /* `is_causal` lets the last query see every key */
    LENGTH_FIRST = 1 << 1,     /* the operands are [batch, length, heads, width] */
};

/* As _efficient_attention_forward numbers them. */
typedef enum Causality { NOT_CAUSAL, UPPER_LEFT, LOWER_RIGHT } Causality;

static Causality causality_of(Call *c) {
    Causality own = c->row->option & FROM_LOWER_RIGHT ? LOWER_RIGHT : UPPER_LEFT;
    int64_t kind =
        arg_int(c, "custom_mask_type", arg_bool(c, "is_causal", false) ? own : NOT_CAUSAL);
    require(c, kind >= NOT_CAUSAL && kind <= LOWER_RIGHT, "its `custom_mask_type` is unknown");
    size_t axis = c->row->option & LENGTH_FIRST ? 1 : 2;
    bool is_square =
        json_equal(meta_size(arg_meta(c, "0"), axis), meta_size(arg_meta(c, "1"), axis));
    return kind == LOWER_RIGHT && is_square ? UPPER_LEFT : (Causality)kind;
}

static Value *hide_from_lower_right(Builder *b, Value *const qkv[3], Value *bias) {
    Size queries = size_of(b, qkv[0], 2), keys = size_of(b, qkv[1], 2);
    Value *last = build_add(b, build_iota(b, queries), size_value(b, size_sub(b, keys, queries)));
    Value *visible = build_binary(b, "le", build_iota(b, keys), build_unsqueeze(b, last, 1));
    if (!bias)
        return visible;
    double hidden = bias->dtype == RUSH_BOOL ? 0 : -INFINITY;
    return build_where(b, visible, bias, build_real(b, bias->dtype, hidden));
}

static void refuse_extras(Call *c) {
    static const char *const names[] = {"cum_seq_q",    "cum_seq_k",        "cu_seqlens_q",
                                        "cu_seqlens_k", "seqlen_k",         "seqused_k",
                                        "window_size",  "window_size_left", "window_size_right",
                                        "alibi_slopes", "block_table",      "dropout_mask"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        require(c, !arg_given(c, names[i]), "its argument `%s` is not supported", names[i]);
}

/* The core operator has exactly one batch axis, and broadcasts only the heads of k and v. */
static Value *scaled_dot_product(Call *c) {
    Builder *b = c->b;
    if (arg_real(c, "dropout_p", 0) != 0)
        return refuse_training(c, "dropout is live");
    int rank = c->declared->rank > 4 ? c->declared->rank : 4, heads = rank - 3;
    Value *qkv[3];
    refuse_extras(c);
    int length_axis = c->row->option & LENGTH_FIRST ? 1 : 2;
    for (int i = 0; i < 3; i++) {
        qkv[i] = build_with_rank(b, arg_operand(c, (char[]){(char)('0' + i), 0}), rank);
        qkv[i] = build_transpose(b, qkv[i], length_axis, 2);
    }
    for (int axis = 0; axis <= heads; axis++)
        for (int i = 0; i < 3; i++)
            for (int j = axis == heads ? 1 : 0; j < 3; j++)
                qkv[i] = match_axis(b, qkv[i], qkv[j], axis);

    Value *query = qkv[0], *mask = arg_optional(c, c->row->kind, 0);
    if (mask && mask->dtype != RUSH_BOOL)
        mask = as_result(c, mask);
    if (mask && rank > 4) {
        mask = build_with_rank(b, mask, rank);
        for (int axis = 0; axis < heads; axis++)
            mask = match_axis(b, mask, query, axis);
        mask = build_flatten(b, mask, 0, heads - 1);
    }
    for (int i = 0; i < 3; i++)
        qkv[i] = build_flatten(b, qkv[i], 0, heads - 1);

    Size width = size_of(b, query, rank - 1);
    double scale = arg_real(c, "scale", width.n > 0 ? 1 / sqrt((double)width.n) : 1);
    if (width.value && !arg_given(c, "scale")) {
        Value *factor = build_unary(b, "rsqrt", build_convert(b, width.value, RUSH_F64));
        qkv[0] = build_mul(b, qkv[0], as_result(c, factor));
    }
    Causality causality = causality_of(c);
    if (causality == LOWER_RIGHT)
        mask = hide_from_lower_right(b, qkv, mask);
    Value *y = build_attention(b, qkv, mask, scale, causality == UPPER_LEFT);
    if (c->declared->rank == 4 || b->status)
        return build_transpose(b, y, length_axis, 2);
    Size shape[MAX_RANK];
    sizes_of(b, query, shape);
    shape[rank - 1] = size_of(b, y, 3);
    return build_reshape(b, y, shape + rank - c->declared->rank, c->declared->rank);
}

/* ---- The fused layers, on [batch, length, features] ---- */

static Value *project(Call *c, Value *x, const char *weight, const char *bias) {
    return build_linear(c->b, x, arg_operand(c, weight), arg_optional(c, bias, c->dtype));
}

/* Here any mask is read as bool, and true hides. */
static Value *visible_keys(Call *c) {
    enum { KEY_PADDING = 1 };
    Builder *b = c->b;
    Value *hidden = arg_optional(c, "mask", RUSH_BOOL);
    if (!hidden)
        return NULL;
    if (hidden->rank == 2 && arg_int(c, "mask_type", 0) == KEY_PADDING)
        hidden = build_unsqueeze(b, build_unsqueeze(b, hidden, 1), 1);
    return build_unary(b, "not", hidden);
}

static Value *attend(Call *c, Value *const inputs[3], int64_t heads) {
    Builder *b = c->b;
    int64_t features = arg_int(c, "embed_dim", 0);
    if (!require(c, heads > 0 && features >= heads && features <= INT32_MAX, "it has no heads"))
        return inputs[0];
    int64_t width = features / heads;
    Value *qkv[3], *mask = visible_keys(c);
    for (int i = 0; i < 3; i++) {
        Size start = SIZE(i * features), end = SIZE((i + 1) * features);
        Value *weight = build_span(b, arg_operand(c, "qkv_weight"), 0, start, end);
        Value *bias = build_span(b, arg_operand(c, "qkv_bias"), 0, start, end);
        Value *x = build_linear(b, inputs[i], weight, bias);
        qkv[i] = build_transpose(b, build_unflatten(b, x, 2, SIZE(width)), 1, 2);
    }
    double scale = 1 / sqrt((double)width);
    if (result_used(c, 1)) {
        Value *scores =
            build_mul(b, build_linear(b, qkv[0], qkv[1], NULL), build_real(b, c->dtype, scale));
        if (mask)
            scores = build_where(b, mask, scores, build_real(b, c->dtype, -INFINITY));
        Value *weights = build(b, &op_softmax, IN(scores), ATTRS(A_INT("axis", 3)));
        bool averaged = arg_bool(c, "average_attn_weights", true);
        give(c, 1, averaged ? build_reduce_span(b, "mean", weights, 1, 1, false) : weights);
    }
    Value *y = build_transpose(b, build_attention(b, qkv, mask, scale, false), 1, 2);
    return project(c, build_flatten(b, y, 2, 3), "proj_weight", "proj_bias");
}

static Value *multi_head_attention(Call *c) {
    Value *inputs[] = {arg_tensor(c, "query"), arg_tensor(c, "key"), arg_tensor(c, "value")};
    return attend(c, inputs, arg_int(c, "num_head", 0));
}

static Value *normalize(Call *c, Value *x, const char *weight, const char *bias) {
    return build(c->b, &op_layer_norm, IN(x, arg_tensor(c, weight), arg_tensor(c, bias)),
                 ATTRS(A_INT("axis", 2), A_REAL("epsilon", arg_real(c, "eps", 1e-5))));
}

static Value *encoder_layer(Call *c) {
    Builder *b = c->b;
    bool norm_first = arg_bool(c, "norm_first", false);
    Value *x = arg_tensor(c, "src");
    Value *y = norm_first ? normalize(c, x, "norm_weight_1", "norm_bias_1") : x;
    x = build_add(b, attend(c, (Value *[]){y, y, y}, arg_int(c, "num_heads", 0)), x);
    x = norm_first ? x : normalize(c, x, "norm_weight_1", "norm_bias_1");

    y = norm_first ? normalize(c, x, "norm_weight_2", "norm_bias_2") : x;
    y = project(c, y, "ffn_weight_1", "ffn_bias_1");
    y = arg_bool(c, "use_gelu", false) ? build_unary(b, "gelu", y)
                                       : build_clamp(b, y, build_real(b, c->dtype, 0), NULL);
    x = build_add(b, project(c, y, "ffn_weight_2", "ffn_bias_2"), x);
    return norm_first ? x : normalize(c, x, "norm_weight_2", "norm_bias_2");
}

/* A row's kind names the mask's argument. */
const Converter attention_converters[] = {
    {OPS("aten.scaled_dot_product_attention.default",
         "aten._scaled_dot_product_flash_attention_for_cpu.default"),
     scaled_dot_product, "attention", "attn_mask"},
    {OPS("aten._scaled_dot_product_flash_attention.default"), scaled_dot_product, "attention",
     "attn_bias", FROM_LOWER_RIGHT},
    {OPS("aten._flash_attention_forward.default"), scaled_dot_product, "attention", "attn_bias",
     FROM_LOWER_RIGHT | LENGTH_FIRST},
    {OPS("aten._efficient_attention_forward.default"), scaled_dot_product, "attention", "bias",
     LENGTH_FIRST},
    {OPS("aten._scaled_dot_product_efficient_attention.default",
         "aten._scaled_dot_product_cudnn_attention.default"),
     scaled_dot_product, "attention", "attn_bias"},
    {OPS("aten._native_multi_head_attention.default"), multi_head_attention, "attention matmul"},
    {OPS("aten._transformer_encoder_layer_fwd.default"), encoder_layer,
     "attention matmul layer_norm"},
    {0},
};
