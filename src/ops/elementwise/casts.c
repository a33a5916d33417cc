/* convert and bitcast. */
#include "ops/kernel.h"

static Status convert_infer(const Node *node, Value *out) {
    return infer_cast(node, REALS, REALS, out);
}

static Status convert_reference(const Node *node, const Evaluation *e) {
    (void)node;
    const Tensor *x = e->in[0], *y = e->out[0];
    int64_t count = ELEMENTS(y);
    if (dtype_is_float(x->dtype))
        for (int64_t i = 0; i < count; i++)
            put_real(y, i, get_real(x, i));
    else
        for (int64_t i = 0; i < count; i++)
            put_int(y, i, get_int(x, i));
    return NULL;
}

const Op op_convert = {
    .name = "convert",
    .flags = OP_ELEMENTWISE | OP_ANY_LAYOUT,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"dtype", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_CARRIES_MASK}),
    .infer = convert_infer,
    .reference = convert_reference,
};

static Status bitcast_infer(const Node *node, Value *out) {
    TRY(infer_cast(node, ANY_DTYPE, ANY_DTYPE, out));
    int64_t from = (int64_t)rush_dtype_size(node->inputs[0]->dtype);
    int64_t to = (int64_t)rush_dtype_size(out->dtype);
    if (from == to)
        return NULL;
    REQUIRE(out->rank > 0, "a scalar cannot change its element size");
    int64_t *last = &out->shape[out->rank - 1];
    if (*last != UNKNOWN) {
        REQUIRE(*last * from % to == 0, "the last axis of %s is not a whole number of %s",
                SHAPE_TEXT(out), rush_dtype_name(out->dtype));
        *last = *last * from / to;
    }
    return NULL;
}

static Status bitcast_reference(const Node *node, const Evaluation *e) {
    (void)node;
    const Tensor *y = e->out[0];
    int64_t count = ELEMENTS(y);
    copy_elements(y, 0, e->in[0], 0, count);
    /* Other kernels rely on a bool being 0 or 1. */
    for (int64_t i = 0; y->dtype == RUSH_BOOL && i < count; i++)
        put_int(y, i, get_int(y, i));
    return NULL;
}

const Op op_bitcast = {
    .name = "bitcast",
    .flags = OP_NO_QUANT,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"dtype", ATTR_INT}),
    .infer = bitcast_infer,
    .reference = bitcast_reference,
};
