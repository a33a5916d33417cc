/* Operators that only re-index their input. */
#include "ops/kernel.h"

bool node_view(const Node *node, const View *input, View *output) {
    View result = {0}; /* `output` may be `input` */
    if (!node->op->view || !node->op->view(node, input, &result))
        return false;
    *output = result;
    return true;
}

static Status reshape_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    const Attr *shape = rush_attr_find(node, "shape");
    REQUIRE(shape->count <= MAX_RANK, "a tensor has at most %d axes", MAX_RANK);
    out->dtype = real_dtype(x);
    out->rank = (int)shape->count;
    int free_axis = -1;
    for (int axis = 0; axis < out->rank; axis++) {
        if (free_axis < 0 && attr_known(shape, axis) && shape->ints[axis] == -1) {
            free_axis = axis;
            out->shape[axis] = 1;
        } else {
            TRY(read_sizes(shape, axis, 1, &out->shape[axis]));
        }
    }
    int64_t have = ELEMENTS(x), given = ELEMENTS(out);
    if (free_axis >= 0)
        out->shape[free_axis] = have == UNKNOWN || given <= 0 ? UNKNOWN : have / given;
    REQUIRE(sizes_agree(have, ELEMENTS(out)) && (free_axis < 0 || given != 0),
            "%s cannot be reshaped to %s", SHAPE_TEXT(x), SHAPE_TEXT(out));
    return NULL;
}

/* From the innermost outwards, each output axis takes its share of a run of input elements that
 * are evenly spaced. It fails where an axis would straddle two runs. */
static bool reshape_view(const Node *node, const View *input, View *output) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    *output = (View){.offset = input->offset};
    if (ELEMENTS(y) == 0)
        return true;
    int64_t run = 1, stride = 1;
    int next = x->rank - 1;
    for (int axis = y->rank - 1; axis >= 0; axis--) {
        for (; run % y->shape[axis] != 0; next--) {
            if (x->shape[next] == 1)
                continue;
            if (run == 1)
                stride = input->strides[next];
            else if (input->strides[next] != stride * run)
                return false;
            run *= x->shape[next];
        }
        output->strides[axis] = stride;
        stride *= y->shape[axis];
        run /= y->shape[axis];
    }
    return true;
}

const Op op_reshape = {
    .name = "reshape",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"shape", ATTR_SIZES}),
    .infer = reshape_infer,
    .view = reshape_view,
};

static Status permute_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    const Attr *axes = rush_attr_find(node, "axes");
    REQUIRE(axes->count == (size_t)x->rank, "%zu axes cannot order %s", axes->count, SHAPE_TEXT(x));
    set_type_of(out, x);
    unsigned seen = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t from = axes->ints[axis];
        REQUIRE(from >= 0 && from < x->rank && !(seen >> from & 1), "`axes` is not a permutation");
        seen |= 1U << from;
        out->shape[axis] = x->shape[from];
    }
    return NULL;
}

static bool permute_view(const Node *node, const View *input, View *output) {
    const int64_t *axes = rush_attr_ints(node, "axes");
    for (int axis = 0; axis < node->inputs[0]->rank; axis++)
        output->strides[axis] = input->strides[axes[axis]];
    output->offset = input->offset;
    return true;
}

static int permute_cut_axis(const Node *node, size_t input, int axis) {
    (void)input;
    return (int)rush_attr_ints(node, "axes")[axis];
}

const Op op_permute = {
    .name = "permute",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axes", ATTR_INTS}),
    .infer = permute_infer,
    .view = permute_view,
    .cut_axis = permute_cut_axis,
};

int64_t slice_bound(const Node *node, const char *name, int64_t size) {
    int64_t bound = rush_attr_int(node, name);
    return bound < 0 ? max_int(bound + size, 0) : min_int(bound, size);
}

Status slice_shape(const Node *node, const Value *x, Value *out) {
    TRY(check_axis(node, x));
    set_type_of(out, x);
    int64_t *size = &out->shape[node_axis(node)];
    const Attr *step = rush_attr_find(node, "step");
    REQUIRE(!attr_known(step, 0) || step->ints[0] > 0, "the step must be positive");
    if (*size == UNKNOWN || !attr_known(step, 0) || !attr_known(rush_attr_find(node, "start"), 0) ||
        !attr_known(rush_attr_find(node, "end"), 0)) {
        *size = UNKNOWN;
        return NULL;
    }
    int64_t span = slice_bound(node, "end", *size) - slice_bound(node, "start", *size);
    *size = span > 0 ? (span - 1) / step->ints[0] + 1 : 0;
    return NULL;
}

View slice_view(const Node *node, const int64_t *shape, const View *whole) {
    int axis = node_axis(node);
    View part = *whole;
    part.offset += slice_bound(node, "start", shape[axis]) * whole->strides[axis];
    /* A step past the end takes one element, and must not overflow the stride. */
    part.strides[axis] *= min_int(rush_attr_int(node, "step"), shape[axis]);
    return part;
}

static Status slice_infer(const Node *node, Value *out) {
    return slice_shape(node, node->inputs[0], out);
}

static bool slice_of_view(const Node *node, const View *input, View *output) {
    *output = slice_view(node, node->inputs[0]->shape, input);
    return true;
}

const Op op_slice = {
    .name = "slice",
    .flags = OP_ANY_LAYOUT,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"start", ATTR_SIZE}, {"end", ATTR_SIZE},
                        {"step", ATTR_SIZE}),
    .infer = slice_infer,
    .view = slice_of_view,
};

static Status expand_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    out->dtype = real_dtype(x);
    TRY(read_shape(node, out));
    TRY(check_broadcasts_to(x, out->shape, out->rank));
    for (int axis = 0; axis < x->rank; axis++)
        if (x->shape[axis] != 1 && x->shape[axis] != UNKNOWN)
            out->shape[out->rank - x->rank + axis] = x->shape[axis];
    return NULL;
}

static bool expand_view(const Node *node, const View *input, View *output) {
    const Value *x = node->inputs[0];
    *output = view_broadcast(input, x->shape, x->rank, node->outputs[0]->rank);
    return true;
}

const Op op_expand = {
    .name = "expand",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"shape", ATTR_SIZES}),
    .infer = expand_infer,
    .view = expand_view,
};

static Status strided_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    int64_t strides[MAX_RANK], last;
    out->dtype = real_dtype(x);
    TRY(read_shape(node, out));
    TRY(read_sizes(rush_attr_find(node, "strides"), 0, out->rank, strides));
    TRY(read_sizes(rush_attr_find(node, "offset"), 0, 1, &last));
    if (ELEMENTS(out) <= 0 || !SHAPE_KNOWN(x) || !shape_known(strides, out->rank) ||
        last == UNKNOWN)
        return NULL;
    for (int axis = 0; axis < out->rank; axis++)
        last += shape_elements((int64_t[]){out->shape[axis] - 1, strides[axis]}, 2);
    REQUIRE(last < ELEMENTS(x), "the strides reach past the end of %s", SHAPE_TEXT(x));
    return NULL;
}

static bool strided_view(const Node *node, const View *input, View *output) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    *output = (View){.offset = input->offset};
    if (ELEMENTS(y) == 0)
        return true;
    View dense = view_row_major(x->shape, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        if (x->shape[axis] != 1 && input->strides[axis] != dense.strides[axis])
            return false;
    output->offset += rush_attr_int(node, "offset");
    for (int axis = 0; axis < y->rank; axis++)
        output->strides[axis] = rush_attr_ints(node, "strides")[axis];
    return true;
}

const Op op_strided = {
    .name = "strided",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"shape", ATTR_SIZES}, {"strides", ATTR_SIZES}, {"offset", ATTR_SIZE}),
    .infer = strided_infer,
    .view = strided_view,
};

static Status reinterpret_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    set_type(out, x->dtype, x->shape, x->rank);
    return check_dtype_number(x->dtype, INTEGERS);
}

static bool reinterpret_view(const Node *node, const View *input, View *output) {
    (void)node;
    *output = *input;
    return true;
}

const Op op_reinterpret = {
    .name = "reinterpret",
    .flags = OP_ANY_LAYOUT,
    ARITY(1, 1),
    .attrs = NO_ATTR_SPECS,
    .infer = reinterpret_infer,
    .view = reinterpret_view,
};
