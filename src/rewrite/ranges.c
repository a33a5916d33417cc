#include "rewrite/ranges.h"

#include "ops/element.h"
#include "ops/ops.h"

#include <math.h>

/* Doubles are exact far beyond 32 bits, and do not overflow. */
typedef struct Interval {
    double low, high;
} Interval;

/* How many nodes one question may look at. */
enum { PATIENCE = 256 };

static Interval range_of(const Value *value, int *patience);

static Interval dtype_range(Dtype dtype) {
    return (Interval){(double)dtype_min(dtype), (double)dtype_max(dtype)};
}

static Interval join(Interval a, Interval b) {
    return (Interval){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static bool within(Interval a, Interval b) {
    return b.low <= a.low && a.high <= b.high;
}

static Interval product(Interval a, Interval b) {
    double corners[] = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
    Interval range = {corners[0], corners[0]};
    for (size_t i = 1; i < COUNT_OF(corners); i++)
        range = join(range, (Interval){corners[i], corners[i]});
    return range;
}

static Interval constant_range(const Value *value) {
    Interval range = {ELEMENTS(value) ? INFINITY : 0, ELEMENTS(value) ? -INFINITY : 0};
    for (int64_t i = 0, count = ELEMENTS(value); i < count; i++) {
        double number = (double)load_int(value->data, value->dtype, i);
        range = join(range, (Interval){number, number});
    }
    return range;
}

static bool is_kind(const Node *node, const char *kind) {
    const Attr *attr = rush_attr_find(node, "kind");
    return attr && strcmp(attr->text, kind) == 0;
}

static Interval binary_range(const Node *node, Interval a, Interval b) {
    if (is_kind(node, "add"))
        return (Interval){a.low + b.low, a.high + b.high};
    if (is_kind(node, "sub"))
        return (Interval){a.low - b.high, a.high - b.low};
    if (is_kind(node, "mul"))
        return product(a, b);
    if (is_kind(node, "max"))
        return (Interval){fmax(a.low, b.low), fmax(a.high, b.high)};
    if (is_kind(node, "min"))
        return (Interval){fmin(a.low, b.low), fmin(a.high, b.high)};
    if (is_kind(node, "remainder") && b.low > 0)
        return (Interval){0, b.high - 1};
    if ((is_kind(node, "div_floor") || is_kind(node, "div_trunc")) && b.low > 0)
        return join(a, (Interval){0, 0});
    return dtype_range(RUSH_I64);
}

static Interval range_of_picks(const Node *node, int *patience) {
    Interval range = {INFINITY, -INFINITY};
    for (size_t i = 0; i < node->input_count; i++)
        if (input_has(node, i, TRAIT_PICKS))
            range = join(range,
                         node->inputs[i] ? range_of(node->inputs[i], patience) : (Interval){0, 0});
    return range;
}

static Interval result_range(const Node *node, const Value *y, int *patience) {
    const Op *op = node->op;
    if (op == &op_iota && SHAPE_KNOWN(y))
        return (Interval){0, (double)ELEMENTS(y) - 1};
    if (node->input_count == 0 || !SHAPE_KNOWN(node->inputs[0]) || !SHAPE_KNOWN(y))
        return dtype_range(RUSH_I64);
    const Value *x = node->inputs[0];
    double elements = (double)ELEMENTS(x), reduced = elements / fmax((double)ELEMENTS(y), 1);
    if (node_has(node, TRAIT_FINDS_POSITION))
        return (Interval){0, reduced - 1};
    if (y != node->outputs[0]) /* where it picked them from */
        return node_has(node, TRAIT_PICKS) ? (Interval){0, elements - 1} : dtype_range(RUSH_I64);
    if (node_has(node, TRAIT_PICKS) && op != &op_binary && op != &op_clamp) /* which know more */
        return range_of_picks(node, patience);
    if (!dtype_is_integer(real_dtype(x)) && x->dtype != RUSH_BOOL)
        return dtype_range(RUSH_I64);

    Interval range = range_of(x, patience);
    if (op == &op_binary)
        return binary_range(node, range, range_of(node->inputs[1], patience));
    if (op == &op_clamp) {
        Interval low = node->inputs[1] ? range_of(node->inputs[1], patience) : range;
        range = (Interval){fmax(range.low, low.low), fmax(range.high, low.high)};
        Interval high = node->inputs[2] ? range_of(node->inputs[2], patience) : range;
        return (Interval){fmin(range.low, high.low), fmin(range.high, high.high)};
    }
    if (is_kind(node, "neg") || is_kind(node, "abs"))
        return product(range, (Interval){-1, 1});
    if (is_kind(node, "sum") && (op == &op_reduce || op == &op_scan))
        return product(range, (Interval){0, op == &op_reduce ? reduced : elements});
    return op == &op_convert ? range : dtype_range(RUSH_I64);
}

static Interval range_of(const Value *value, int *patience) {
    Interval whole = dtype_range(value->dtype);
    if (value->data)
        return constant_range(value);
    if (!value->producer || --*patience < 0)
        return whole;
    Interval range = result_range(value->producer, value, patience);
    return within(range, whole) ? range : whole;
}

const char *needs_64_bits(const Node *node) {
    for (size_t i = 0; i < node->input_count + node->output_count; i++) {
        const Value *value =
            i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
        if (!value || value->dtype != RUSH_I64)
            continue;
        Interval range = range_of(value, &(int){PATIENCE});
        bool fits = within(range, dtype_range(RUSH_I32));
        int64_t least, end;
        if (!index_bounds(node, i, &least, &end)) {
            if (!fits)
                return "its int64 values are not known to fit the device's 32 bits";
        } else if (end > INT32_MAX ||
                   ((fits || value->data) &&
                    !within(range, (Interval){(double)least, (double)end - 1}))) {
            return "its indices are not known to be in range, and the device cannot check them";
        }
    }
    return NULL;
}
