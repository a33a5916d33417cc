/* Where elements belong among sorted boundaries, and how many belong between each two. */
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
static int64_t place_of(const Tensor *x, int64_t i, const Tensor *boundaries, int64_t start,
                        int64_t length, bool right) {
    int64_t low = 0, high = length;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (belongs_before(x, i, boundaries, start + middle, right))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static Status search_reference(const Node *node, const Evaluation *e) {
    const Tensor *boundaries = e->in[0], *x = e->in[1];
    int64_t length = boundaries->shape[boundaries->rank - 1];
    bool right = rush_attr_int(node, "right");
    for (int64_t i = 0, count = ELEMENTS(x); i < count; i++) {
        int64_t start = boundaries->rank > 1 ? i / x->shape[x->rank - 1] * length : 0;
        put_int(e->out[0], i, place_of(x, i, boundaries, start, length, right));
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

enum { FIRST_EDGES = 2 };

static Status histogram_infer(const Node *node, Value *out) {
    const Value *points = node->inputs[0];
    int rank = (int)node->input_count - FIRST_EDGES;
    TRY(check_operands(node, 0, node->input_count, 1 << RUSH_F32 | 1 << RUSH_F64));
    REQUIRE(points->rank == 2 && sizes_agree(points->shape[1], rank),
            "%s is not a list of points with %d coordinates", SHAPE_TEXT(points), rank);
    out->dtype = RUSH_F64;
    out->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        const Value *edges = node->inputs[FIRST_EDGES + axis];
        REQUIRE(edges->rank == 1 && (edges->shape[0] == UNKNOWN || edges->shape[0] >= 2),
                "edges of shape %s are not a list of two or more", SHAPE_TEXT(edges));
        out->shape[axis] = edges->shape[0] == UNKNOWN ? UNKNOWN : edges->shape[0] - 1;
    }
    return check_shape(node->inputs[1], "weights", points->shape, 1);
}

/* The cell that a point falls in, or -1. A last bin includes its upper edge. */
static int64_t cell_of(const Evaluation *e, int64_t point) {
    const Tensor *points = e->in[0], *y = e->out[0];
    int64_t cell = 0;
    for (int axis = 0; axis < y->rank; axis++) {
        const Tensor *edges = e->in[FIRST_EDGES + axis];
        int64_t at = point * y->rank + axis, bins = y->shape[axis];
        int64_t passed = place_of(points, at, edges, 0, bins, true);
        if (!passed || !belongs_before(points, at, edges, bins, false))
            return -1;
        cell = cell * bins + passed - 1;
    }
    return cell;
}

static Status histogram_reference(const Node *node, const Evaluation *e) {
    (void)node;
    double *totals = memset(e->out[0]->data, 0, BYTES(e->out[0]));
    for (int64_t point = 0; point < e->in[0]->shape[0]; point++) {
        int64_t cell = cell_of(e, point);
        if (cell >= 0)
            totals[cell] += e->in[1] ? get_real(e->in[1], point) : 1;
    }
    return NULL;
}

const Op op_histogram = {
    .name = "histogram",
    .flags = OP_NO_QUANT,
    INPUTS(FIRST_EDGES + 1, FIRST_EDGES + MAX_RANK),
    OUTPUTS(1, 1),
    .optional_inputs = 1U << 1,
    .attrs = NO_ATTR_SPECS,
    .infer = histogram_infer,
    .reference = histogram_reference,
};
