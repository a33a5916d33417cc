/* Operators that combine or order the elements along axes. */
#include "ops/complex.h"

#include <stdlib.h>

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
typedef struct Total {
    double real;
    uint64_t integer;
    Complex product; /* no sum is complex */
    bool multiplies;
} Total;

static Total total_start(int kind) {
    return (Total){kind == PROD, kind == PROD, 1, kind == PROD};
}

static inline void total_add(Total *total, const Tensor *x, int64_t index) {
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

static void total_store(const Total *total, const Tensor *y, int64_t index) {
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
        Total total = total_start(kind);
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
        Total total = total_start(kind);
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

static Status sort_infer(const Node *node, Value *out) {
    const Value *x = node->inputs[0];
    TRY(check_dtype(x, REALS));
    TRY(check_axis(node, x));
    int axis = node_axis(node);
    set_type_of(out, x);
    TRY(read_sizes(rush_attr_find(node, "count"), 0, 1, &out->shape[axis]));
    REQUIRE(x->shape[axis] == UNKNOWN || out->shape[axis] <= x->shape[axis],
            "axis %d of %s has fewer than %" PRId64 " elements", axis, SHAPE_TEXT(x),
            out->shape[axis]);
    set_type(&out[1], RUSH_I64, out->shape, out->rank);
    return NULL;
}

/* An integer that orders as the element does. */
static int64_t sort_key(const Tensor *x, int64_t index) {
    if (!dtype_is_float(x->dtype))
        return get_int(x, index);
    double value = get_real(x, index), magnitude = fabs(value);
    int64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    return isnan(value) ? INT64_MAX : value < 0 ? -bits : bits;
}

static int compare_ranked(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

void rank_elements(Ranked *order, const Tensor *x, Lines lines, int64_t line, bool descending) {
    for (int64_t i = 0, at = line_start(lines, line); i < lines.length; i++) {
        int64_t key = sort_key(x, at + i * lines.inner);
        order[i] = (Ranked){descending ? ~key : key, i};
    }
    qsort(order, lines.length, sizeof *order, compare_ranked);
}

static Status sort_reference(const Node *node, const Evaluation *e) {
    const Tensor *x = e->in[0], *values = e->out[0], *positions = e->out[1];
    Lines from = lines_along(x, node_axis(node)), to = lines_along(values, node_axis(node));
    Ranked *order = ARENA_NEW(e->arena, Ranked, from.length);
    if (!order)
        return out_of_memory();
    for (int64_t line = 0; line < from.outer * from.inner; line++) {
        rank_elements(order, x, from, line, rush_attr_int(node, "descending"));
        int64_t source = line_start(from, line), at = line_start(to, line);
        for (int64_t i = 0; i < to.length; i++, at += to.inner) {
            copy_elements(values, at, x, source + order[i].position * from.inner, 1);
            put_int(positions, at, order[i].position);
        }
    }
    return NULL;
}

const Op op_sort = {
    .name = "sort",
    ARITY(1, 2),
    .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"descending", ATTR_INT}, {"count", ATTR_SIZE}),
    .traits = TRAITS({.traits = TRAIT_PICKS}),
    .infer = sort_infer,
    .reference = sort_reference,
};
