/* Pads or crops each axis. */
#include "ops/kernel.h"

enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };
static const char *const pad_modes[] = {"constant", "reflect", "replicate", "circular"};

static bool can_pad(int mode, int64_t size, int64_t before, int64_t after) {
    int64_t least = min_int(before, after), most = max_int(before, after);
    if (least < -MAX_ELEMENTS || most > MAX_ELEMENTS || size + before + after < 0)
        return false;
    if (mode == CONSTANT || most <= 0)
        return true;
    if (mode == CIRCULAR)
        return most <= size && size + min_int(least, 0) > 0;
    return mode == REFLECT ? most < size : size;
}

static Status pad_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    const Attr *before = rush_attr_find(node, "before"), *after = rush_attr_find(node, "after");
    int mode = CHOICE(node, "mode", pad_modes);
    TRY(check_choice(node, "mode", mode));
    TRY(check_operands(node, 0, 2, ANY_DTYPE));
    TRY(check_shape(node->inputs[1], "value", NULL, 0));
    REQUIRE(before->count == (size_t)x->rank && after->count == before->count,
            "each axis of %s needs its amounts", SHAPE_TEXT(x));
    set_type_of(out, x);
    for (int axis = 0; axis < x->rank; axis++) {
        if (x->shape[axis] == UNKNOWN || !attr_known(before, axis) || !attr_known(after, axis)) {
            out->shape[axis] = UNKNOWN;
            continue;
        }
        REQUIRE(can_pad(mode, x->shape[axis], before->ints[axis], after->ints[axis]),
                "axis %d of %s cannot take %s padding of %" PRId64 " and %" PRId64, axis,
                SHAPE_TEXT(x), pad_modes[mode], before->ints[axis], after->ints[axis]);
        out->shape[axis] += before->ints[axis] + after->ints[axis];
    }
    return NULL;
}

typedef struct PaddedCopy {
    const Tensor *x, *value, *y;
    const int64_t *before, *after;
    View from, to;
    int mode, last_axis; /* the innermost one that is padded */
} PaddedCopy;

/* The input position that an output position copies, or -1 for the constant. */
static int64_t pad_source(const PaddedCopy *p, int axis, int64_t position) {
    int64_t size = p->x->shape[axis], at = position - p->before[axis];
    if (at >= 0 && at < size)
        return at;
    if (p->mode == REFLECT)
        return at < 0 ? -at : 2 * (size - 1) - at;
    if (p->mode == REPLICATE)
        return at < 0 ? 0 : size - 1;
    if (p->mode == CONSTANT)
        return -1;
    /* What is left after cropping is what repeats. */
    int64_t first = max_int(-p->before[axis], 0), kept = size + min_int(p->after[axis], 0) - first;
    return first + ((at - first) % kept + kept) % kept;
}

static void pad_axis(const PaddedCopy *p, int axis, int64_t to, int64_t from) {
    int64_t step = p->to.strides[axis], length = p->y->shape[axis];
    for (int64_t i = 0, run; i < length; i += run) {
        int64_t source = pad_source(p, axis, i), at = to + i * step;
        run = 1;
        if (source < 0) {
            for (int64_t j = 0; j < step; j++)
                copy_elements(p->y, at + j, p->value, 0, 1);
        } else if (axis < p->last_axis) {
            pad_axis(p, axis + 1, at, from + source * p->from.strides[axis]);
        } else {
            if (source == i - p->before[axis])
                run = min_int(length - i, p->x->shape[axis] - source);
            copy_elements(p->y, at, p->x, from + source * step, run * step);
        }
    }
}

static Status pad_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->out[0];
    Tensor zero = {.dtype = x->dtype, .data = (double[2]){0}};
    PaddedCopy p = {.x = x,
                    .value = e->in[1] ? e->in[1] : &zero,
                    .y = y,
                    .before = rush_attr_ints(node, "before"),
                    .after = rush_attr_ints(node, "after"),
                    .from = view_row_major(x->shape, x->rank),
                    .to = view_row_major(y->shape, y->rank),
                    .mode = CHOICE(node, "mode", pad_modes),
                    .last_axis = x->rank - 1};
    while (p.last_axis >= 0 && !p.before[p.last_axis] && !p.after[p.last_axis])
        p.last_axis--;
    if (p.last_axis < 0)
        copy_elements(y, 0, x, 0, ELEMENTS(y));
    else if (ELEMENTS(y))
        pad_axis(&p, 0, 0, 0);
    return NULL;
}

const Op op_pad = {
    .name = "pad",
    .flags = OP_ANY_LAYOUT,
    ARITY(2, 1),
    .optional_inputs = 1 << 1,
    .attrs = ATTR_SPECS({"mode", ATTR_TEXT}, {"before", ATTR_SIZES}, {"after", ATTR_SIZES}),
    .traits = TRAITS({.traits = TRAIT_PICKS | TRAIT_CARRIES_MASK | TRAIT_LIGHT},
                     {TRAIT_PARAMETER, .inputs = 1 << 1}),
    .infer = pad_infer,
    .reference = pad_reference,
};
