/* reduce and scan, which combine the elements along axes. */
#include "ops/complex.h"

enum { SUM, PROD, MEAN, MAX, MIN, ARGMAX, ARGMIN };
static const char *const reduce_kinds[] = {"sum", "prod", "mean", "max", "min", "argmax", "argmin"};
enum { LOG_SUM_EXP = 4 };
static const char *const scan_kinds[] = {"sum", "prod", "max", "min", [LOG_SUM_EXP] = "logsumexp"};

static Status reduce_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    const Attr *axes = rush_attr_find(node, "axes");
    int kind = CHOICE(node, "kind", reduce_kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(check_dtype(x, kind == MEAN ? FLOATS : kind == PROD ? ANY_DTYPE : REALS));
    set_type(out, kind >= ARGMAX ? RUSH_I64 : real_dtype(x), NULL, 0);
    size_t next = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (next == axes->count || axes->ints[next] != axis) {
            out->shape[out->rank++] = x->shape[axis];
            continue;
        }
        next++;
        REQUIRE(kind < MAX || x->shape[axis] != 0, "axis %d of %s is empty, so it has no %s", axis,
                SHAPE_TEXT(x), reduce_kinds[kind]);
        if (rush_attr_int(node, "keepdim"))
            out->shape[out->rank++] = 1;
    }
    REQUIRE(next == axes->count, "`axes` must be axes of %s, in ascending order", SHAPE_TEXT(x));
    return NULL;
}

/* A sum or product so far, in the type that the dtype computes in. */
typedef struct RunningTotal {
    double real;
    uint64_t integer;
    Complex product; /* no sum is complex */
    bool multiplies;
} RunningTotal;

static RunningTotal total_start(int kind) {
    return (RunningTotal){kind == PROD, kind == PROD, 1, kind == PROD};
}

static inline void total_add(RunningTotal *total, const Tensor *x, int64_t index) {
    if (FLOATS >> x->dtype & 1) {
        double term = get_real(x, index);
        total->real = total->multiplies ? total->real * term : total->real + term;
    } else if (COMPLEXES >> x->dtype & 1) {
        total->product = times(total->product, get_complex(x, index));
    } else {
        uint64_t term = (uint64_t)get_int(x, index);
        total->integer = total->multiplies ? total->integer * term : total->integer + term;
    }
}

static void total_store(const RunningTotal *total, const Tensor *y, int64_t index) {
    if (dtype_is_float(y->dtype))
        put_real(y, index, total->real);
    else if (dtype_is_complex(y->dtype))
        put_complex(y, index, total->product);
    else
        put_int(y, index, (int64_t)total->integer);
}

/* The first extreme element, or the first NaN: its offset, and its position among the `count`. */
static int64_t find_extreme(const Tensor *x, int64_t base, Cursor *along, int64_t count, int sign,
                            int64_t *position) {
    int64_t best = base + cursor_next(along);
    bool settled = isnan(get_real(x, best));
    *position = 0;
    for (int64_t i = 1; i < count; i++) {
        int64_t at = base + cursor_next(along);
        if (settled)
            continue;
        settled = isnan(get_real(x, at));
        if (settled || compare_elements(x, at, best) == sign) {
            best = at;
            *position = i;
        }
    }
    return best;
}

static Status reduce_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->out[0];
    const Attr *axes = rush_attr_find(node, "axes");
    int kind = CHOICE(node, "kind", reduce_kinds);
    int64_t kept[MAX_RANK], reduced[MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        kept[axis] = x->shape[axis];
        reduced[axis] = 1;
    }
    for (size_t i = 0; i < axes->count; i++) {
        reduced[axes->ints[i]] = kept[axes->ints[i]];
        kept[axes->ints[i]] = 1;
    }
    View dense = view_row_major(x->shape, x->rank);
    Cursor across = cursor_over(dense, kept, x->rank), along = cursor_over(dense, reduced, x->rank);
    int64_t count = shape_elements(reduced, x->rank);

    for (int64_t i = 0, results = ELEMENTS(y); i < results; i++) {
        int64_t base = cursor_next(&across), position;
        if (kind >= MAX) {
            int sign = kind == MAX || kind == ARGMAX ? 1 : -1;
            int64_t best = find_extreme(x, base, &along, count, sign, &position);
            if (kind >= ARGMAX)
                put_int(y, i, position);
            else
                copy_elements(y, i, x, best, 1);
            continue;
        }
        RunningTotal total = total_start(kind);
        for (int64_t j = 0; j < count; j++)
            total_add(&total, x, base + cursor_next(&along));
        if (kind == MEAN)
            total.real /= (double)count;
        total_store(&total, y, i);
    }
    return NULL;
}

const Op op_reduce = {
    .name = "reduce",
    .flags = OP_ANY_LAYOUT,
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"axes", ATTR_INTS}, {"keepdim", ATTR_INT}),
    .traits =
        TRAITS({TRAIT_PICKS | TRAIT_LIGHT, .kinds = "max min"}, {TRAIT_LIGHT, .kinds = "mean"},
               {TRAIT_ABSORBS_INFINITY, .kinds = "max"}, {TRAIT_WRAPS, .kinds = "sum"},
               {TRAIT_FINDS_POSITION | TRAIT_ANY_WIDTH, .kinds = "argmax argmin"},
               {TRAIT_KEEPS_SIZES, .with = "keepdim"}),
    .infer = reduce_infer,
    .reference = reduce_reference,
};

static Status scan_infer(const Node *node, Value *out) {
    int kind = CHOICE(node, "kind", scan_kinds);
    TRY(check_choice(node, "kind", kind));
    TRY(check_axis(node, node->inputs[0]));
    set_type_of(out, node->inputs[0]);
    return check_dtype(node->inputs[0], kind == LOG_SUM_EXP ? FLOATS | COMPLEXES
                                        : kind == PROD      ? ANY_DTYPE
                                                            : REALS);
}

static double log_add_exp(double a, double b) {
    return a == b ? a + M_LN2 : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

static Status scan_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *y = e->out[0];
    Lines lines = lines_along(x, node_axis(node));
    int kind = CHOICE(node, "kind", scan_kinds);
    const Combiner *extreme = combiner_named(scan_kinds[kind]);
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        RunningTotal total = total_start(kind);
        Complex logarithm = -INFINITY;
        for (int64_t i = 0, at = line_start(lines, line); i < lines.length;
             i++, at += lines.inner) {
            if (kind == SUM || kind == PROD) {
                total_add(&total, x, at);
                total_store(&total, y, at);
            } else if (dtype_is_complex(x->dtype)) {
                logarithm = complex_log_add_exp(get_complex(x, at), logarithm);
                put_complex(y, at, logarithm);
            } else if (kind == LOG_SUM_EXP) {
                total.real = log_add_exp(i ? total.real : -INFINITY, get_real(x, at));
                total_store(&total, y, at);
            } else {
                combine(extreme, y, at, x, at, i ? y : x, i ? at - lines.inner : at);
            }
        }
    }
    return NULL;
}

const Op op_scan = {
    .name = "scan",
    ARITY(1, 1),
    .attrs = ATTR_SPECS({"kind", ATTR_TEXT}, {"axis", ATTR_INT}),
    .traits = TRAITS({.traits = TRAIT_COUNTS}, {TRAIT_PICKS, .kinds = "max min"},
                     {TRAIT_WRAPS, .kinds = "sum"}),
    .infer = scan_infer,
    .reference = scan_reference,
};
