/* convert, clamp, add, sub and mul with a quantized side, computed in float vectors. */
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/int8/int8.h"
#include "backends/cpu/plan/loop.h"

Storage plan_order_of(Planner *p, const Value *x) {
    Strided where = plan_input(p, x, ANY_STRIDES);
    if (x->rank < 3 || strided_is(&where, x, ROW_MAJOR))
        return ROW_MAJOR;
    return x->channels_last || strided_is(&where, x, CHANNELS_LAST) ? CHANNELS_LAST : ROW_MAJOR;
}

typedef struct MapStep {
    const Int8ElementwiseKernels *kernels;
    Map map;
    Ref y, a, b;
    int64_t elements;
    /* Each `plane` of elements has a `period` of b's to itself, which repeat along it. */
    int64_t plane, period;
} MapStep;

static void map_task(const void *args, const Worker *w) {
    const MapStep *s = args;
    int64_t end = min_int(w->end * UNIT_ELEMENTS, s->elements);
    for (int64_t at = w->first * UNIT_ELEMENTS, count; at < end; at += count) {
        int64_t in_plane = at % s->plane, in_period = in_plane % s->period;
        count = min_int(end - at, min_int(s->plane - in_plane, s->period - in_period));
        s->kernels->map(&s->map, element_at(w, s->y, s->map.y.dtype, at),
                        element_at(w, s->a, s->map.a.dtype, at),
                        element_at(w, s->b, s->map.b.dtype, at / s->plane * s->period + in_period),
                        count);
    }
}

static MapOp map_op(const Node *node) {
    return node_is_kind(node, &op_binary, "add")   ? MAP_ADD
           : node_is_kind(node, &op_binary, "sub") ? MAP_SUB
           : node_is_kind(node, &op_binary, "mul") ? MAP_MUL
                                                   : MAP_COPY;
}

static bool map_accept(const Node *node, Reason *reason) {
    float low, high;
    if (node->op == &op_clamp && !clamp_bounds(node, &low, &high))
        return decline(reason, "the bounds are not constant numbers");
    if (node->op == &op_binary && map_op(node) == MAP_COPY)
        return decline(reason, "no kernel for quantized %s", rush_attr_text(node, "kind"));
    return accept_codings(node, node->op == &op_binary ? 2 : 1, reason);
}

/* An operand as a dense array of the shape of `y`. */
static Ref broadcast_input(Planner *p, const Value *x, const Value *y, Storage order) {
    if (SAME_SHAPE(x, y))
        return plan_input(p, x, order).at;
    Strided repeated = strided_broadcast(plan_input(p, x, ANY_STRIDES), x, y->rank);
    size_t size = rush_dtype_size(x->dtype);
    Strided dense = strided_dense(plan_buffer(p, (uint64_t)ELEMENTS(y) * size), y, order);
    plan_copy(p, dense, repeated, y->shape, y->rank, size);
    return dense.at;
}

/* An operand that is the same in each row of a plane, such as a gate on channels, is spread over
 * only as many rows as make a call worth its while. */
static void plan_second_operand(Planner *p, const Value *b, const Value *y, Storage order,
                                MapStep *s) {
    enum { PERIOD = 2048 };
    Strided to = strided_dense((Ref){0}, y, order), from = {0};
    if (!SAME_SHAPE(b, y))
        from = strided_broadcast(plan_input(p, b, ANY_STRIDES), b, y->rank);
    Loop loop = loop_over(y->shape, y->rank);
    loop_simplify(&loop, (int64_t *[]){to.strides, from.strides}, 2);
    int rows = loop.rank - 2;
    if (SAME_SHAPE(b, y) || rows > 1 || from.strides[rows]) {
        s->b = broadcast_input(p, b, y, order);
        return;
    }
    s->plane = loop.shape[rows] * loop.shape[rows + 1];
    loop.shape[rows] = min_int(loop.shape[rows], divide_up(PERIOD, loop.shape[rows + 1]));
    s->period = loop.shape[rows] * loop.shape[rows + 1];
    if (rows)
        to.strides[0] = s->period;
    size_t size = rush_dtype_size(b->dtype);
    s->b = to.at = plan_buffer(p, (uint64_t)ELEMENTS(&loop) * size);
    plan_copy(p, to, from, loop.shape, loop.rank, size);
}

static MapStep map_step(const Planner *p, Map map, int64_t elements) {
    return (MapStep){.kernels = ISA_SELECT(int8_elementwise_kernels, plan_isa(p)),
                     .map = map,
                     .elements = elements,
                     .plane = elements,
                     .period = elements};
}

static void add_map_step(Planner *p, const MapStep *s) {
    static const char *const names[] = {"int8 convert", "int8 add", "int8 sub", "int8 mul"};
    Step step = {names[s->map.op], map_task, divide_up(s->elements, UNIT_ELEMENTS),
                 .cycles = UNIT_ELEMENTS / 2};
    plan_step(p, step, s, sizeof *s);
}

void plan_recoding(Planner *p, Map map, Ref to, Ref from, int64_t elements) {
    MapStep s = map_step(p, map, elements);
    s.a = from;
    s.y = to;
    add_map_step(p, &s);
}

static void map_lower(Planner *p, const Node *node) {
    const bool binary = node->op == &op_binary;
    const Value *y = node->outputs[0];
    const bool swap = binary && map_op(node) != MAP_SUB && SAME_SHAPE(node->inputs[1], y) &&
                      (node->inputs[0]->data || !SAME_SHAPE(node->inputs[0], y));
    const Value *a = node->inputs[swap], *b = binary ? node->inputs[!swap] : a;
    Storage order = y->rank < 3 ? ROW_MAJOR : plan_order_of(p, SAME_SHAPE(a, y) ? a : b);
    MapStep s =
        map_step(p, (Map){map_op(node), coding_of(a), coding_of(b), coding_of(y)}, ELEMENTS(y));
    s.a = broadcast_input(p, a, y, order);
    if (binary)
        plan_second_operand(p, b, y, order, &s);
    float low, high;
    if (node->op == &op_clamp && clamp_bounds(node, &low, &high))
        coding_clamp(&s.map.y, low, high);
    s.y = plan_output(p, absorb_rounding(p, y, &s.map.y), order).at;
    add_map_step(p, &s);
}

const Lowering lowering_int8_map = {.accept = map_accept, .lower = map_lower};
