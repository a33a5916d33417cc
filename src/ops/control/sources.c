/* iota and random, which have no operands. */
#include "ops/kernel.h"

static Status iota_infer(const Node *node, Value *out) {
    out->dtype = RUSH_I64;
    out->rank = 1;
    return read_sizes(rush_attr_find(node, "count"), 0, 1, out->shape);
}

static Status iota_reference(const Node *node, const Evaluation *e) {
    (void)node;
    for (int64_t i = 0; i < e->out[0]->shape[0]; i++)
        put_int(e->out[0], i, i);
    return NULL;
}

const Op op_iota = {
    .name = "iota",
    .flags = OP_NO_QUANT,
    ARITY(0, 1),
    .attrs = ATTR_SPECS({"count", ATTR_SIZE}),
    .traits = TRAITS({.traits = TRAIT_COUNTS}),
    .infer = iota_infer,
    .reference = iota_reference,
};

enum { UNIFORM, NORMAL, PERMUTATION };
static const char *const random_kinds[] = {"uniform", "normal", "permutation"};

static Status random_infer(const Node *node, Value *out) {
    int kind = CHOICE(node, "kind", random_kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(check_dtype_number(rush_attr_int(node, "dtype"), kind == PERMUTATION ? INDICES : FLOATS));
    out->dtype = (Dtype)rush_attr_int(node, "dtype");
    return read_shape(node, out);
}

/* SplitMix64, cut to a fraction of `bits` bits. */
static double next_uniform(uint64_t *state, int bits) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return ldexp((double)((z ^ z >> 31) >> (64 - bits)), -bits);
}

/* Fisher-Yates: each number joins at the end, and trades places with any up to itself. */
static void shuffle(int64_t *order, int64_t count, uint64_t *state) {
    for (int64_t i = 0; i < count; i++) {
        int64_t other = (int64_t)(next_uniform(state, 53) * (double)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
}

static Status random_reference(const Node *node, const Evaluation *e) {
    /* With no more bits than the dtype holds, nothing rounds up to 1. */
    static const int bits[] = {[RUSH_F32] = 24, [RUSH_F64] = 53, [RUSH_F16] = 11, [RUSH_BF16] = 8};
    const Tensor *y = e->out[0];
    int kind = CHOICE(node, "kind", random_kinds);
    if (kind == PERMUTATION) {
        shuffle(y->data, ELEMENTS(y), e->random_state);
        return NULL;
    }
    bool normal = kind == NORMAL;
    for (int64_t i = 0, count = ELEMENTS(y); i < count; i++) {
        double value = next_uniform(e->random_state, bits[normal ? RUSH_F64 : y->dtype]);
        if (normal) /* Box-Muller */
            value = sqrt(-2 * log1p(-value)) * cos(2 * M_PI * next_uniform(e->random_state, 53));
        put_real(y, i, value);
    }
    return NULL;
}

const Op op_random = {
    .name = "random",
    .flags = OP_IMPURE | OP_NO_QUANT,
    ARITY(0, 1),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"dtype", ATTR_INT}, {"shape", ATTR_SIZES}),
    .infer = random_infer,
    .reference = random_reference,
};
