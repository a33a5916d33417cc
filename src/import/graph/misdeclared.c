#include "import/graph/misdeclared.h"

/* A corrected tensor_meta holds the archive's own under this key. */
#define ORIGINAL "as_exported"

static const json_t *original_of(const json_t *meta) {
    return GET(meta, ORIGINAL) ? GET(meta, ORIGINAL) : meta;
}

static void set_meta(Scope *scope, const char *name, const json_t *meta) {
    if (json_object_set(GET(scope->graph, "tensor_values"), name, (json_t *)meta))
        builder_fail(scope->b, out_of_memory());
}

/* It has no strides, since only PyTorch knows them. */
static void set_shape(Scope *scope, const char *name, const int64_t *shape, int rank) {
    const json_t *old = original_of(scope_meta(scope, name));
    json_t *meta =
        json_pack("{sO? sO? sO? s[] sO?}", "dtype", GET(old, "dtype"), "layout", GET(old, "layout"),
                  "device", GET(old, "device"), "sizes", ORIGINAL, old);
    for (int axis = 0; axis < rank; axis++) {
        json_t *size = shape && shape[axis] != UNKNOWN
                           ? json_pack("{sI}", "as_int", (json_int_t)shape[axis])
                           : json_object();
        if (json_array_append_new(GET(meta, "sizes"), size))
            builder_fail(scope->b, out_of_memory());
    }
    set_meta(scope, name, meta);
    json_decref(meta);
}

bool misdeclared_forget(Scope *scope, const json_t *node) {
    const char *op = text_of(GET(node, "target"));
    const json_t *hidden = scope_meta(scope, listed_item(node, "outputs", 1).name);
    bool is_lstm = starts_with(op, "torch.ops.aten.lstm.");
    bool doubted = is_lstm && meta_rank(original_of(hidden)) == 4;
    int rank = 0, exported_rank = 0; /* the highest among the operands */
    for (ItemWalk at = {.list = GET(node, "inputs")}; next_item(&at);) {
        const json_t *meta = scope_meta(scope, at.item.name);
        doubted = doubted || GET(meta, ORIGINAL);
        rank = meta_rank(meta) > rank ? meta_rank(meta) : rank;
        if (meta_rank(original_of(meta)) > exported_rank)
            exported_rank = meta_rank(original_of(meta));
    }
    if (!doubted)
        return starts_with(op, "torch.ops.higher_order.wrap_"); /* its graph may hold an LSTM */

    const json_t *self = node_argument(node, 0);
    const json_t *target = strstr(op, "_.") ? scope_meta(scope, argument_item(self, 0).name) : NULL;
    for (ItemWalk at = {.list = GET(node, "outputs")}; next_item(&at);) {
        const char *name = at.item.name;
        const json_t *meta = original_of(scope_meta(scope, name));
        int likely = meta_rank(meta) - (exported_rank - rank);
        if (meta && json_equal(GET(meta, "sizes"), GET(original_of(target), "sizes")))
            set_meta(scope, name, target); /* it works in place */
        else if (meta)
            set_shape(scope, name, NULL, likely > 0 ? likely : 0);
    }
    return true;
}

void misdeclared_correct(Call *c, Value *declared) {
    for (size_t i = 0; i < c->result_count && !c->b->status; i++) {
        const Result *result = &c->results[i];
        const json_t *meta = scope_meta(c->scope, result->name);
        if (!result->value || !meta ||
            (!GET(meta, ORIGINAL) && result->value->rank == declared[i].rank))
            continue;
        Value exported;
        Status status = meta_type(original_of(meta), &exported);
        if (!status && SAME_SHAPE(&exported, result->value))
            set_meta(c->scope, result->name, original_of(meta));
        else
            set_shape(c->scope, result->name, result->value->shape, result->value->rank);
        rush_status_free(status);
        declared[i].rank = result->value->rank;
        memcpy(declared[i].shape, result->value->shape, sizeof declared[i].shape);
    }
}

void misdeclared_pass(const Scope *outer, const char *operand, Scope *inner, const char *input) {
    if (input && GET(scope_meta(outer, operand), ORIGINAL))
        set_meta(inner, input, scope_meta(outer, operand));
}
