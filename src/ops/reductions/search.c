/* Where elements belong among sorted boundaries. */
#include "ops/kernel.h"

static Status search_infer(const Node *node, Value *out) {
    const Value *boundaries = node->inputs[0], *x = node->inputs[1];
    TRY(check_operands(node, 0, 2, 1 << RUSH_F32 | 1 << RUSH_F64 | 1 << RUSH_I32 | 1 << RUSH_I64));
    bool fits = boundaries->rank == 1 || (boundaries->rank > 1 && boundaries->rank == x->rank);
    for (int axis = 0; fits && axis < boundaries->rank - 1; axis++)
        fits = sizes_agree(boundaries->shape[axis], x->shape[axis]);
    REQUIRE(fits, "%s cannot be sought among boundaries of shape %s", SHAPE_TEXT(x),
            SHAPE_TEXT(boundaries));
    set_type(out, RUSH_I64, x->shape, x->rank);
    return NULL;
}

static bool belongs_before(const Tensor *x, int64_t i, const Tensor *boundaries, int64_t j,
                           bool right) {
    if (dtype_is_float(x->dtype))
        return right ? get_real(x, i) < get_real(boundaries, j)
                     : get_real(x, i) <= get_real(boundaries, j);
    return right ? get_int(x, i) < get_int(boundaries, j) : get_int(x, i) <= get_int(boundaries, j);
}

/* The probes are PyTorch's, so the answers agree even where a boundary is NaN or out of order. */
static Status search_reference(const Node *node, const Evaluation *e) {
    const Tensor *boundaries = e->in[0], *x = e->in[1];
    int64_t length = boundaries->shape[boundaries->rank - 1];
    bool right = rush_attr_int(node, "right");
    for (int64_t i = 0, count = ELEMENTS(x); i < count; i++) {
        int64_t start = boundaries->rank > 1 ? i / x->shape[x->rank - 1] * length : 0;
        int64_t low = 0, high = length;
        while (low < high) {
            int64_t middle = (low + high) / 2;
            if (belongs_before(x, i, boundaries, start + middle, right))
                high = middle;
            else
                low = middle + 1;
        }
        put_int(e->out[0], i, low);
    }
    return NULL;
}

const Op op_search = {
    .name = "search",
    .flags = OP_NO_QUANT,
    ARITY(2, 1),
    .attrs = ATTR_SPECS({"right", ATTR_INT}),
    .infer = search_infer,
    .reference = search_reference,
};
