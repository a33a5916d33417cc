#include "emit/watch.h"

#include "half.h"

#include <math.h>

#define LEAST_HALF 0x1p-24F
/* The HTP divides by way of the reciprocal, which must be a normal float16. */
#define LEAST_DIVISOR 0x1p-16F
#define LARGEST_DIVISOR 0x1p14F

static HtpTensor apply_to(OnnxEmitter *e, const char *op, HtpTensor a, HtpTensor b) {
    return apply(e, op, PLAIN(RUSH_F32), IN(a, b), NULL);
}

/* `watch` has all but its name. `x` has this many axes. */
static void add_watch(OnnxEmitter *e, HtpTensor x, int32_t rank, Watch watch) {
    static const int64_t axes[] = {0, 1, 2, 3, 4};
    x = apply_to(e, "ReduceMin", x, int64s(e, axes, (size_t)rank));
    watch.name = reshape(e, x, (Shape){1, {1}}).name;
    e->watches[e->watch_count++] = watch;
}

static void require_at_least(OnnxEmitter *e, HtpTensor x, const rush_value *like, float least,
                             const char *message) {
    add_watch(e, x, shape_of(like).rank, (Watch){e->node, message, least, .always = true});
}

/* True of the divisor in x / norm.clamp(min=1e-12), whose bound float16 loses. */
static bool has_positive_floor(const rush_value *value) {
    const rush_node *node = value->producer;
    if (is_op(node, "expand"))
        node = node->inputs[0]->producer;
    return is_op(node, "clamp") && node->inputs[1] && node->inputs[1]->data &&
           range_of(node->inputs[1]).low > 0;
}

static void watch_divisor(OnnxEmitter *e, size_t input) {
    const rush_value *divisor = e->node->inputs[input], *like = divisor;
    if (divisor->data)
        return;
    HtpTensor size = apply_to(e, "Abs", operand(e, input), ABSENT);
    require_at_least(e, apply_to(e, "Neg", size, ABSENT), like, -LARGEST_DIVISOR,
                     "a divisor is too large");
    if (input == 1 && has_positive_floor(divisor)) { /* the HTP's 0 / 0 is 0, as it should be */
        HtpTensor idle = apply(e, "Equal", PLAIN(RUSH_BOOL), IN(operand(e, 0), scalar(e, 0)), NULL);
        size = apply(e, "Where", size.type, IN(idle, scalar(e, 1), size), NULL);
        like = e->node->outputs[0];
    }
    require_at_least(e, size, like, LEAST_DIVISOR, "a divisor is zero, or too near it");
}

static void watch_function(OnnxEmitter *e) {
    const rush_value *x = e->node->inputs[0];
    double power = has_kind(e->node, "pow")          ? real_at(e->node->inputs[1], 0)
                   : has_kind(e->node, "sqrt")       ? 0.5
                   : has_kind(e->node, "rsqrt")      ? -0.5
                   : has_kind(e->node, "reciprocal") ? -1
                                                     : 1;
    if (has_kind(e->node, "div"))
        watch_divisor(e, 1);
    else if (has_kind(e->node, "log") || (power < 0 && power != floor(power)))
        require_at_least(e, operand(e, 0), x, LEAST_HALF, "an operand is negative or zero");
    else if (power != floor(power))
        require_at_least(e, operand(e, 0), x, 0, "an operand is negative");
    else if (power < 0)
        watch_divisor(e, 0);
}

static Blur blur_of(const OnnxEmitter *e, const rush_value *value) {
    if (!value || !value->is_mask)
        return SHARP;
    if (value->data)
        return excess_of(value, value->data).blurred ? BLURRED : SHARP;
    return value->producer ? e->blurs[value->id] : AS_THE_INPUTS;
}

/* PyTorch makes NaNs or zeros of a row that is all -inf, and the HTP would weigh it evenly. */
static void watch_rows(OnnxEmitter *e, const rush_value *mask, int64_t axis,
                       const rush_node *node) {
    Blur blur = blur_of(e, mask);
    if (blur == SHARP)
        return;
    Shape shape = shape_of(mask);
    HtpTensor x = mask->data ? operand(e, 3) : as_type(e, e->values[mask->id], PLAIN(RUSH_F32));
    add_watch(e, apply_to(e, "ReduceMax", x, int64s(e, &axis, 1)), shape.rank,
              (Watch){node, "a mask hides a whole row", (float)(-HALF_MAX / 2),
                      .always = blur == BLURRED});
}

void watch_node(OnnxEmitter *e) {
    const rush_node *node = e->node;
    if (e->domain != FLOAT)
        return;
    if (is_op(node, "unary") || is_op(node, "binary"))
        watch_function(e);
    if (is_op(node, "softmax"))
        watch_rows(e, node->inputs[0], rush_attr_int(node, "axis"), node);
    if (is_op(node, "attention") && node->inputs[3])
        watch_rows(e, node->inputs[3], shape_of(node->inputs[3]).rank - 1, node);
    Blur *blur = &e->blurs[node->outputs[0]->id];
    for (size_t i = 0; node->outputs[0]->is_mask && i < node->input_count; i++) {
        Blur given = blur_of(e, node->inputs[i]);
        *blur = given > *blur ? given : *blur;
    }
}

void watch_output(OnnxEmitter *e, const rush_value *output) {
    watch_rows(e, output, shape_of(output).rank - 1, output->producer);
}
