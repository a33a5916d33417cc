/* Calls a function of the user's. */
#include "ops/kernel.h"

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
