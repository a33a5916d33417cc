/* Most of a transformer layer treats each token by itself. If a slice keeps a few tokens of the
 * last layer, and nothing reads the rest, the slice can be taken before that work is done. */
#include "passes/passes.h"

enum { MAX_CUTS = 64 };

/* A value of which the slice is wanted, along one of its axes. */
typedef struct Cut {
    Value *whole, *sliced;
    int axis;
    size_t uses; /* by nodes that want no more than this */
} Cut;

typedef struct Hoist {
    Builder *b;
    const Node *slice;
    int64_t length; /* of the result, on the sliced axis */
    size_t count;
    Cut cuts[MAX_CUTS];
} Hoist;

static int broadcast_axis(Value *x, Value *y, int axis) {
    int own = axis - (y->rank - x->rank);
    if (own < 0 || x->shape[own] == 1)
        return CUT_NOTHING;
    return same_size(x, own, y, axis) ? own : CUT_IMPOSSIBLE;
}

static int reshaped_axis(Value *x, Value *y, int axis) {
    for (int i = 0; i <= axis; i++)
        if (i >= x->rank || !same_size(x, i, y, i))
            return CUT_IMPOSSIBLE;
    return axis;
}

/* Op.cut_axis, for what also depends on sizes that have to be traced. */
static int operand_axis(const Node *node, size_t input, int axis) {
    Value *x = node->inputs[input], *y = node->outputs[0];
    if (!x)
        return CUT_NOTHING;
    if (node->op == &op_reshape)
        return reshaped_axis(x, y, axis);
    int own = node->op->flags & OP_ELEMENTWISE ? CUT_AS_BROADCAST
              : node->op->cut_axis             ? node->op->cut_axis(node, input, axis)
                                               : CUT_IMPOSSIBLE;
    return own == CUT_AS_BROADCAST ? broadcast_axis(x, y, axis) : own;
}

/* True if the cut's producer can compute it, and need not compute more. */
static bool is_computed(const Cut *cut) {
    const Node *node = cut->whole->producer;
    bool fits = node && node->output_count == 1 && cut->uses == cut->whole->use_count;
    bool narrows = false;
    for (size_t i = 0; fits && i < node->input_count; i++) {
        int axis = operand_axis(node, i, cut->axis);
        fits = axis != CUT_IMPOSSIBLE;
        narrows |= axis >= 0;
    }
    return fits && narrows;
}

/* Adds it if it is new. NULL if there is no room. */
static Cut *find_cut(Hoist *h, Value *whole, int axis) {
    for (size_t i = 0; i < h->count; i++)
        if (h->cuts[i].whole == whole && h->cuts[i].axis == axis)
            return &h->cuts[i];
    if (h->count == MAX_CUTS)
        return NULL;
    h->cuts[h->count] = (Cut){.whole = whole, .axis = axis};
    return &h->cuts[h->count++];
}

/* Counts one use of a cut. Returns true if that spares a heavy node some of its work. */
static bool want(Hoist *h, Value *whole, int axis) {
    Cut *cut = find_cut(h, whole, axis);
    if (!cut)
        return false;
    cut->uses++;
    if (!is_computed(cut))
        return false;
    const Node *node = whole->producer;
    bool spares = node->op->flags & OP_HEAVY;
    for (size_t i = 0; i < node->input_count; i++)
        if (operand_axis(node, i, axis) >= 0)
            spares |= want(h, node->inputs[i], operand_axis(node, i, axis));
    return spares;
}

static Size attr_size_at(const Node *node, const char *name, int index) {
    const Attr *attr = rush_attr_find(node, name);
    return (Size){attr->ints[index], attr->sizes ? attr->sizes[index] : NULL};
}

static Value *build_cut(Hoist *h, Value *whole, int axis);

static Value *compute_cut(Hoist *h, const Node *node, int axis) {
    Value **inputs = ARENA_NEW(h->b->arena, Value *, node->input_count);
    if (!inputs)
        return builder_fail(h->b, out_of_memory());
    for (size_t i = 0; i < node->input_count; i++) {
        int own = operand_axis(node, i, axis);
        inputs[i] = own == CUT_NOTHING ? node->inputs[i] : build_cut(h, node->inputs[i], own);
    }
    h->b->origin = node->origin;
    if (node->op != &op_reshape)
        return build_again(h->b, node, (Inputs){inputs, node->input_count});
    Size shape[MAX_RANK];
    for (int i = 0; i < node->outputs[0]->rank; i++)
        shape[i] = i == axis ? SIZE(h->length) : attr_size_at(node, "shape", i);
    return build_reshape(h->b, inputs[0], shape, node->outputs[0]->rank);
}

static Value *build_cut(Hoist *h, Value *whole, int axis) {
    Cut *cut = find_cut(h, whole, axis);
    if (cut && cut->sliced)
        return cut->sliced;
    h->b->origin = h->slice->origin;
    Value *sliced =
        cut && is_computed(cut)
            ? compute_cut(h, whole->producer, axis)
            : build_slice(h->b, whole, axis, attr_size_at(h->slice, "start", 0),
                          attr_size_at(h->slice, "end", 0), attr_size_at(h->slice, "step", 0));
    if (cut)
        cut->sliced = sliced;
    return sliced;
}

bool hoist_slices(Rewriter *r, Node *node) {
    if (node->op != &op_slice)
        return true;
    int axis = (int)rush_attr_int(node, "axis");
    Hoist h = {.b = &r->builder, .slice = node, .length = node->outputs[0]->shape[axis]};
    return h.length <= 0 || !want(&h, node->inputs[0], axis) ||
           replace(r, node->outputs[0], build_cut(&h, node->inputs[0], axis));
}
