#include "import/formulas/complex_numbers.h"

#include "ops/element.h"

#include <math.h>

/* ---- Pairs and parts ---- */

Value *build_as_pairs(Builder *b, Value *x) {
    return build_bits_as(b, build_unsqueeze(b, x, x->rank), dtype_part(x->dtype));
}

Value *build_from_pairs(Builder *b, Value *pairs) {
    if (pairs->dtype != RUSH_F32 && pairs->dtype != RUSH_F64)
        return builder_fail(b, fail(RUSH_UNSUPPORTED, "complex numbers of %s are not supported",
                                    rush_dtype_name(pairs->dtype)));
    Value *x = build_bits_as(b, pairs, dtype_complex(pairs->dtype));
    return build_squeeze(b, x, x->rank - 1);
}

Value *build_complex(Builder *b, Value *real, Value *imaginary) {
    Value *parts[] = {real, imaginary};
    if (!SAME_SHAPE(real, imaginary) || !SHAPE_KNOWN(real)) {
        Value *both = build_add(b, real, imaginary); /* for its shape alone */
        for (int i = 0; i < 2; i++)
            parts[i] = build_expand_as(b, parts[i], both);
    }
    int axis = parts[0]->rank;
    for (int i = 0; i < 2; i++)
        parts[i] = build_unsqueeze(b, parts[i], axis);
    return build_from_pairs(b, build_concat(b, (Inputs){parts, 2}, axis));
}

static Value *input_of(const Value *x, const Op *op) {
    return x && x->producer && x->producer->op == op ? x->producer->inputs[0] : NULL;
}

/* What `x` was before it lost or gained a last axis of size 1, or NULL. */
static Value *before_last_axis(const Value *x, int change) {
    Value *old = input_of(x, &op_reshape);
    if (!old || old->rank + change != x->rank)
        return NULL;
    const Value *longer = change > 0 ? x : old, *shorter = change > 0 ? old : x;
    int unknown = 0;
    for (int axis = 0; axis < shorter->rank; axis++)
        unknown += shorter->shape[axis] == UNKNOWN;
    if (longer->shape[shorter->rank] != 1 ||
        !shape_equal(longer->shape, shorter->rank, shorter->shape, shorter->rank))
        return NULL;
    /* One unknown size must be what it was. Several may have traded places. */
    const Attr *shape = rush_attr_find(x->producer, "shape");
    for (int axis = 0; unknown > 1 && axis < shorter->rank; axis++)
        if (old->shape[axis] == UNKNOWN &&
            !is_size_of((Size){.value = shape->sizes ? shape->sizes[axis] : NULL}, old, axis))
            return NULL;
    return old;
}

/* These two look through what build_complex did, so that a formula stays in real numbers from its
 * first step to its last. */
static Value *known_pairs(const Value *x) {
    Value *pairs = input_of(before_last_axis(x, -1), &op_bitcast);
    return pairs && pairs->dtype == dtype_part(x->dtype) ? pairs : NULL;
}

static Value *known_part(const Value *x, int part) {
    const Value *pairs = known_pairs(x);
    const Node *join = input_of(pairs, &op_concat) ? pairs->producer : NULL;
    if (!join || join->input_count != 2 || rush_attr_int(join, "axis") != x->rank ||
        join->inputs[0]->shape[x->rank] != 1)
        return NULL;
    return before_last_axis(join->inputs[part], 1);
}

static Value *pairs_of(Builder *b, Value *x) {
    Value *pairs = known_pairs(x);
    return pairs ? pairs : build_as_pairs(b, x);
}

Value *build_part(Builder *b, Value *x, int part) {
    Dtype dtype = dtype_part(x->dtype);
    if (x->data && x->rank == 0)
        return build_real(b, dtype, load_real(x->data, dtype, part));
    Value *known = known_part(x, part);
    return known ? known : build_pick(b, pairs_of(b, x), x->rank, SIZE(part));
}

/* True of a complex `x` that was cast from a real one. */
static bool is_real(Builder *b, Value *x) {
    const Value *imaginary = x->data && x->rank == 0 ? build_part(b, x, 1) : known_part(x, 1);
    while (input_of(imaginary, &op_expand))
        imaginary = input_of(imaginary, &op_expand);
    return imaginary && imaginary->data && imaginary->rank == 0 &&
           load_real(imaginary->data, imaginary->dtype, 0) == 0;
}

Value *build_cast(Builder *b, Value *x, Dtype dtype) {
    bool drops = dtype_is_complex(x->dtype) && !dtype_is_complex(dtype) && dtype != RUSH_BOOL;
    return build_convert(b, drops ? build_part(b, x, 0) : x, dtype);
}

/* ---- Signs ---- */

/* A sign flip is known by the address of its constant. */
static const float narrow_signs[] = {1, -1};
static const double wide_signs[] = {1, -1};

static Value *flip_signs(Builder *b, Value *x, bool alternate) {
    const void *signs = x->dtype == RUSH_F64 ? (const void *)(wide_signs + !alternate)
                                             : (const void *)(narrow_signs + !alternate);
    Dtype dtype = x->dtype == RUSH_F64 ? RUSH_F64 : RUSH_F32;
    return build_mul(b, x, build_constant(b, dtype, (int64_t[]){2}, alternate, signs));
}

bool is_sign_flip(const Node *node) {
    const void *signs = node_is_kind(node, &op_binary, "mul") ? node->inputs[1]->data : NULL;
    return signs == narrow_signs || signs == narrow_signs + 1 || signs == wide_signs ||
           signs == wide_signs + 1;
}

Value *build_conjugate(Builder *b, Value *x) {
    if (!dtype_is_complex(x->dtype))
        return x;
    return build_from_pairs(b, flip_signs(b, build_as_pairs(b, x), true));
}

Value *build_negated_view(Builder *b, Value *x) {
    if (!dtype_is_complex(x->dtype))
        return flip_signs(b, x, false);
    return build_from_pairs(b, flip_signs(b, build_as_pairs(b, x), false));
}

Value *build_adjoint(Builder *b, Value *x) {
    return build_transpose(b, build_conjugate(b, x), x->rank - 2, x->rank - 1);
}

Value *build_squared_length(Builder *b, Value *x) {
    if (!dtype_is_complex(x->dtype))
        return build_mul(b, x, x);
    Value *real = build_squared_length(b, build_part(b, x, 0));
    return build_add(b, real, build_squared_length(b, build_part(b, x, 1)));
}

/* ---- Nodes of complex numbers, in real ones ---- */

static Value *same_node(Builder *b, const Node *node, Value *const *inputs) {
    return build(b, node->op, (Inputs){inputs, node->input_count},
                 (Attrs){node->attrs, node->attr_count});
}

enum { BOTH_PARTS = 2 };

/* The node, with each complex operand replaced by one of its parts, or by its pairs. */
static Value *on_part(Builder *b, const Node *node, int part) {
    Value **inputs = arena_copy(b->arena, node->inputs, node->input_count * sizeof(Value *));
    if (!inputs)
        return builder_fail(b, out_of_memory());
    for (size_t i = 0; i < node->input_count; i++)
        if (inputs[i] && dtype_is_complex(inputs[i]->dtype))
            inputs[i] =
                part == BOTH_PARTS ? pairs_of(b, inputs[i]) : build_part(b, inputs[i], part);
    return same_node(b, node, inputs);
}

static Value *on_pairs(Builder *b, const Node *node) {
    return build_from_pairs(b, on_part(b, node, BOTH_PARTS));
}

static Value *on_each_part(Builder *b, const Node *node) {
    Value *real = on_part(b, node, 0);
    return build_complex(b, real, on_part(b, node, 1));
}

static Value *accumulate(Builder *b, const Node *node) {
    return rush_attr_int(node, "accumulate") ? on_each_part(b, node) : NULL;
}

/* A test that holds if it does of either part, except that equality needs both. */
static Value *test_parts(Builder *b, const Node *node) {
    Value *real = on_part(b, node, 0);
    return build_binary(b, node_is_kind(node, &op_binary, "eq") ? "and" : "or", real,
                        on_part(b, node, 1));
}

static Value *convert(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    Dtype dtype = (Dtype)rush_attr_int(node, "dtype"), part = dtype_part(dtype);
    if (!dtype_is_complex(dtype))
        return dtype == RUSH_BOOL ? test_parts(b, node) : NULL;
    if (dtype_is_complex(x->dtype))
        return build_from_pairs(b, build_convert(b, pairs_of(b, x), part));
    return build_complex(b, build_convert(b, x, part), build_real(b, part, 0));
}

/* Any node that is linear in each of its first two operands. A third is added to the result. */
static Value *product(Builder *b, const Node *node) {
    Value *x = node->inputs[0], *y = node->inputs[1], *parts[2];
    Value *bias = node->input_count > 2 ? node->inputs[2] : NULL;
    if (is_real(b, x) || is_real(b, y)) {
        for (int i = 0; i < 2; i++)
            parts[i] = same_node(b, node,
                                 (Value *[]){build_part(b, x, is_real(b, x) ? 0 : i),
                                             build_part(b, y, is_real(b, x) ? i : 0),
                                             bias ? build_part(b, bias, i) : NULL});
        return build_complex(b, parts[0], parts[1]);
    }
    Value *xs[] = {build_part(b, x, 0), build_part(b, x, 1)};
    Value *ys[] = {build_part(b, y, 0), build_part(b, y, 1)};
    for (int i = 0; i < 2; i++) {
        Value *first =
            same_node(b, node, (Value *[]){xs[0], ys[i], bias ? build_part(b, bias, i) : NULL});
        Value *second = same_node(b, node, (Value *[]){xs[1], ys[!i], NULL});
        parts[i] = build_binary(b, i ? "add" : "sub", first, second);
    }
    return build_complex(b, parts[0], parts[1]);
}

static Value *by_real(Builder *b, const char *kind, Value *x, Value *real) {
    real = build_unsqueeze(b, build_part(b, real, 0), real->rank);
    return build_from_pairs(b, build_binary(b, kind, pairs_of(b, x), real));
}

static Value *multiply(Builder *b, const Node *node) {
    for (int i = 0; i < 2; i++)
        if (is_real(b, node->inputs[!i]))
            return by_real(b, "mul", node->inputs[i], node->inputs[!i]);
    return product(b, node);
}

static Value *function(Builder *b, const Node *node) {
    return build(b, &op_complex,
                 IN(node->inputs[0], node->input_count > 1 ? node->inputs[1] : NULL),
                 ATTRS(A_TEXT("kind", rush_attr_text(node, "kind"))));
}

static Value *divide(Builder *b, const Node *node) {
    Value *y = node->inputs[1];
    return is_real(b, y) ? by_real(b, "div", node->inputs[0], y) : function(b, node);
}

static Value *length(Builder *b, const Node *node) {
    Value *x = build_unary(b, "abs", build_part(b, node->inputs[0], 0));
    return build_hypotenuse(b, x, build_unary(b, "abs", build_part(b, node->inputs[0], 1)));
}

/* The length is applied in two halves, since it may overflow where a part does not. A zero factor
 * outweighs an infinite or undefined one. */
static Value *exponential(Builder *b, const Node *node) {
    Value *real = build_part(b, node->inputs[0], 0), *angle = build_part(b, node->inputs[0], 1);
    Value *root = build_unary(b, "exp", build_by(b, "mul", real, 0.5)), *parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = build_mul(b, root, build_unary(b, i ? "sin" : "cos", angle));
        parts[i] =
            build_masked(b, build_mul(b, parts[i], root), build_by(b, "eq", real, -INFINITY), 0);
    }
    return build_complex(b, parts[0], build_where(b, build_by(b, "eq", angle, 0), angle, parts[1]));
}

/* The first row that matches counts. One without a kind matches any. */
static const struct {
    const Op *op;
    const char *kind;
    Value *(*spell)(Builder *b, const Node *node);
} spellings[] = {
    {&op_convert, NULL, convert},      {&op_unary, "neg", on_pairs},
    {&op_unary, "abs", length},        {&op_unary, "exp", exponential},
    {&op_unary, "isnan", test_parts},  {&op_unary, "isinf", test_parts},
    {&op_unary, NULL, function},       {&op_binary, "add", on_pairs},
    {&op_binary, "sub", on_pairs},     {&op_binary, "mul", multiply},
    {&op_binary, "div", divide},       {&op_binary, "pow", function},
    {&op_binary, "eq", test_parts},    {&op_binary, "ne", test_parts},
    {&op_reduce, "sum", on_pairs},     {&op_reduce, "mean", on_pairs},
    {&op_scan, "sum", on_pairs},       {&op_matmul, NULL, product},
    {&op_conv, NULL, product},         {&op_conv_transpose, NULL, product},
    {&op_index_put, NULL, accumulate}, {&op_scatter, "sum", on_each_part},
};

Value *complex_respell(Builder *b, const Node *node) {
    const Value *first = node->input_count ? node->inputs[0] : NULL;
    bool to_complex =
        node->op == &op_convert && dtype_is_complex((Dtype)rush_attr_int(node, "dtype"));
    if (!first || !(dtype_is_complex(first->dtype) || to_complex))
        return NULL;
    /* Operands that disagree are left for the shape rule to refuse. */
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dtype != first->dtype &&
            !(node->op->index_inputs >> i & 1))
            return NULL;
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (node->op == spellings[i].op &&
            (!spellings[i].kind || node_is_kind(node, node->op, spellings[i].kind)))
            return spellings[i].spell(b, node);
    return NULL;
}
