/* Operators whose results come from outside the graph's arithmetic. */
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

enum { UNIFORM, NORMAL };
static const char *const random_kinds[] = {"uniform", "normal"};

static Status random_infer(const Node *node, Value *out) {
    TRY(CHECK_CHOICE(node, "kind", random_kinds));
    TRY(check_dtype_number(rush_attr_int(node, "dtype"), FLOATS));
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

static Status random_reference(const Node *node, const Evaluation *e) {
    /* With no more bits than the dtype holds, nothing rounds up to 1. */
    static const int bits[] = {[RUSH_F32] = 24, [RUSH_F64] = 53, [RUSH_F16] = 11, [RUSH_BF16] = 8};
    const Tensor *y = e->out[0];
    bool normal = CHOICE(node, "kind", random_kinds) == NORMAL;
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

static Status custom_infer(const Node *node, Value *out) {
    const Attr *dtypes = rush_attr_find(node, "dtypes"), *ranks = rush_attr_find(node, "ranks");
    REQUIRE(dtypes->count == node->output_count && ranks->count == node->output_count,
            "each output needs a dtype and a rank");
    size_t first = 0;
    for (size_t i = 0; i < node->output_count; first += out[i++].rank) {
        TRY(check_dtype_number(dtypes->ints[i], ANY_DTYPE));
        REQUIRE(ranks->ints[i] >= 0 && ranks->ints[i] <= MAX_RANK, "a tensor has at most %d axes",
                MAX_RANK);
        out[i].dtype = (Dtype)dtypes->ints[i];
        out[i].rank = (int)ranks->ints[i];
        TRY(read_sizes(rush_attr_find(node, "shapes"), first, out[i].rank, out[i].shape));
    }
    const Attr *written = rush_attr_find(node, "written");
    REQUIRE(written->count <= node->output_count, "each written input needs an output");
    for (size_t i = 0; i < written->count; i++) {
        int64_t position = written->ints[i];
        const Value *copy = &out[node->output_count - written->count + i];
        REQUIRE((uint64_t)position < node->input_count && node->inputs[position] &&
                    node->inputs[position]->dtype == copy->dtype &&
                    (i == 0 || position > written->ints[i - 1]),
                "`written` must list inputs in order, of the types of the last outputs");
        TRY(check_shape(node->inputs[position], "written input", copy->shape, copy->rank));
    }
    return NULL;
}

/* An input that is written to is copied to its output, which then stands for both. */
static const Tensor *const *inputs_to_write(const Node *node, const Evaluation *e) {
    const Attr *written = rush_attr_find(node, "written");
    if (!written->count)
        return e->in;
    const Tensor **in = arena_copy(e->arena, e->in, node->input_count * sizeof(Tensor *));
    for (size_t i = 0; in && i < written->count; i++) {
        Tensor *copy = e->out[node->output_count - written->count + i];
        copy_elements(copy, 0, in[written->ints[i]], 0, ELEMENTS(copy));
        in[written->ints[i]] = copy;
    }
    return in;
}

static Status custom_reference(const Node *node, const Evaluation *e) {
    const char *name = rush_attr_text(node, "name");
    for (const rush_custom_op *const *op = e->custom_ops; op && *op; op++) {
        if (strcmp((*op)->name, name) != 0)
            continue;
        const Tensor *const *in = inputs_to_write(node, e);
        if (!in && node->input_count)
            return out_of_memory();
        const char *message =
            (*op)->run((*op)->user, in, node->input_count, e->out, node->output_count);
        REQUIRE(!message, "%s", message);
        return NULL;
    }
    return fail(RUSH_UNSUPPORTED, "no plug-in serves the custom operator %s", name);
}

const Op op_custom = {
    .name = "custom",
    .flags = OP_IMPURE | OP_NO_QUANT,
    .max_inputs = ANY_COUNT,
    .max_outputs = ANY_COUNT,
    .optional_inputs = ~0U,
    .attrs = ATTR_SPECS({"name", ATTR_TEXT}, {"dtypes", ATTR_INTS}, {"ranks", ATTR_INTS},
                        {"shapes", ATTR_SIZES}, {"written", ATTR_INTS}),
    .infer = custom_infer,
    .reference = custom_reference,
};
