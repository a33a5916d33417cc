/* quantize and dequantize, whose scale and zero point are found at run time. */
#include "backends/cpu/lower/int8/int8.h"

enum { PIECE = 4096 }; /* of a tensor with one scale, which stands in for a row */

typedef struct Dynamic {
    const Int8ElementwiseKernels *kernels;
    DynamicRows q;
    Ref reals;
    bool quantizes, *met_nan;
    int32_t min, max;
    int64_t elements, row_length;
} Dynamic;

static void dynamic_task(const void *args, const Worker *w) {
    const Dynamic *s = args;
    const float *scales = ref_data(w, s->q.scales);
    const int32_t *zero_points = ref_data(w, s->q.zero_points);
    for (int64_t row = w->first; row < w->end; row++) {
        int32_t zero = zero_points[row * s->q.step];
        /* A scale that is not finite carries the NaN on by itself. */
        float scale = scales[row * s->q.step];
        Coding coding = {s->q.dtype,
                         zero,
                         scale,
                         (float)(s->min - zero),
                         (float)(s->max - zero),
                         isfinite(scale) ? s->met_nan : NULL};
        int64_t at = row * s->row_length, count = min_int(s->row_length, s->elements - at);
        void *reals = element_at(w, s->reals, RUSH_F32, at);
        void *integers = element_at(w, s->q.integers, s->q.dtype, at);
        if (s->quantizes)
            s->kernels->map(&(Map){.a = FLOAT_CODING, .y = coding}, integers, reals, NULL, count);
        else
            s->kernels->map(&(Map){.a = coding, .y = FLOAT_CODING}, reals, integers, NULL, count);
    }
}

static Status check_zero_points(const void *args, const Worker *w) {
    const Dynamic *s = args;
    const int32_t *zero_points = ref_data(w, s->q.zero_points);
    int64_t count = s->q.step ? s->elements / s->row_length : 1;
    int64_t min = dtype_min(s->q.dtype), max = dtype_max(s->q.dtype);
    for (int64_t i = 0; i < count; i++)
        if (zero_points[i] < min || zero_points[i] > max)
            return fail(RUSH_INVALID_ARGUMENT, "the zero point %d is outside the range of %s",
                        zero_points[i], rush_dtype_name(s->q.dtype));
    return NULL;
}

static const Value *integers_of(const Node *node) {
    return node->op == &op_quantize ? node->outputs[0] : node->inputs[0];
}

static bool dynamic_accept(const Node *node, Reason *reason) {
    const Value *x = node->inputs[0];
    if (rush_dtype_size(integers_of(node)->dtype) != 1)
        return decline(reason, "no kernel for %s of %s", node->op_name,
                       rush_dtype_name(integers_of(node)->dtype));
    if (x->dtype == RUSH_F32 &&
        (node->inputs[1]->dtype != RUSH_F32 || node->inputs[2]->dtype != RUSH_I32))
        return decline(reason, "its scales are float64, or its zero points are real");
    const Attr *block = rush_attr_find(node, "block");
    bool whole = true, by_row = true;
    for (int axis = 0; axis < (int)block->count; axis++) {
        int64_t shared = block->ints[axis];
        bool all = shared == 0 || (x->shape[axis] != UNKNOWN && shared >= x->shape[axis]);
        whole &= all;
        by_row &= axis == x->rank - 1 ? all : shared == 1 || x->shape[axis] == 1;
    }
    return whole || by_row || decline(reason, "its scales are neither per tensor nor per row");
}

/* All but the tensors. */
static Dynamic dynamic_of(Planner *p, const Node *node) {
    const Value *x = node->inputs[0];
    bool by_row = ELEMENTS(node->inputs[1]) > 1;
    return (Dynamic){
        .kernels = ISA_SELECT(int8_elementwise_kernels, plan_isa(p)),
        .q = {.scales = plan_input(p, node->inputs[1], ROW_MAJOR).at,
              .zero_points = plan_input(p, node->inputs[2], ROW_MAJOR).at,
              .dtype = integers_of(node)->dtype,
              .step = by_row},
        .quantizes = node->op == &op_quantize,
        .met_nan = plan_nan_flag(p),
        .elements = ELEMENTS(x),
        .row_length = by_row ? x->shape[x->rank - 1] : PIECE,
    };
}

DynamicRows plan_dynamic_rows(Planner *p, const Node *dequantize) {
    Dynamic s = dynamic_of(p, dequantize);
    s.q.integers = plan_input(p, dequantize->inputs[0], ROW_MAJOR | WITH_SLACK).at;
    plan_step(p, (Step){.name = dequantize->op_name, .check = check_zero_points}, &s, sizeof s);
    return s.q;
}

static void dynamic_lower(Planner *p, const Node *node) {
    Dynamic s = dynamic_of(p, node);
    Ref from = plan_input(p, node->inputs[0], ROW_MAJOR).at;
    Ref to = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    s.reals = s.quantizes ? from : to;
    s.q.integers = s.quantizes ? to : from;
    if (s.quantizes) {
        s.min = (int32_t)rush_attr_int(node, "min");
        s.max = (int32_t)rush_attr_int(node, "max");
    }
    Step step = {node->op_name, dynamic_task, divide_up(s.elements, s.row_length),
                 s.row_length / 2 + 40, .check = check_zero_points};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_dynamic = {.accept = dynamic_accept, .lower = dynamic_lower};
