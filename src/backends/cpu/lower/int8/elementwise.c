/* Elementwise nodes with a quantized side: arithmetic on vectors, and look-up tables. */
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/int8/int8.h"
#include "backends/cpu/plan/loop.h"
#include "ops/element.h"

enum { LINE = 64 }; /* the elements in a unit of work */

/* The order that needs no copy of `x`. */
static Storage order_of(Planner *p, const Value *x) {
    Strided where = plan_input(p, x, ANY_STRIDES);
    if (x->rank < 3 || strided_is(&where, x, ROW_MAJOR))
        return ROW_MAJOR;
    return x->channels_last || strided_is(&where, x, CHANNELS_LAST) ? CHANNELS_LAST : ROW_MAJOR;
}

/* ---- convert, clamp, add, sub and mul ---- */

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
    int64_t end = min_int(w->end * LINE, s->elements);
    for (int64_t at = w->first * LINE, count; at < end; at += count) {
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
    if (!has_coding(node->inputs[0]) || !has_coding(node->outputs[0]) ||
        (node->op == &op_binary && !has_coding(node->inputs[1])))
        return decline(reason, "a quantized operand needs one scale, and at most 16 bits");
    return true;
}

/* An operand as a dense array of the shape of `y`. */
static Ref broadcast_input(Planner *p, const Value *x, const Value *y, Storage order) {
    if (SAME_SHAPE(x, y))
        return plan_input(p, x, order).at;
    Strided repeated = strided_broadcast(plan_input(p, x, ANY_STRIDES), x, y->rank);
    size_t size = rush_dtype_size(x->dtype);
    Strided dense = strided_dense(plan_buffer(p, (size_t)ELEMENTS(y) * size), y, order);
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
    s->b = to.at = plan_buffer(p, (size_t)ELEMENTS(&loop) * size);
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
    Step step = {names[s->map.op], map_task, divide_up(s->elements, LINE), .cycles = LINE / 2};
    plan_step(p, step, s, sizeof *s);
}

static void map_lower(Planner *p, const Node *node) {
    const bool binary = node->op == &op_binary;
    const Value *y = node->outputs[0];
    const bool swap = binary && map_op(node) != MAP_SUB && SAME_SHAPE(node->inputs[1], y) &&
                      (node->inputs[0]->data || !SAME_SHAPE(node->inputs[0], y));
    const Value *a = node->inputs[swap], *b = binary ? node->inputs[!swap] : a;
    Storage order = y->rank < 3 ? ROW_MAJOR : order_of(p, SAME_SHAPE(a, y) ? a : b);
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

/* ---- concat of parts that are not stored as its result is ---- */

static bool concat_accept(const Node *node, Reason *reason) {
    bool coded = has_coding(node->outputs[0]);
    for (size_t i = 0; i < node->input_count; i++)
        coded &= has_coding(node->inputs[i]);
    return coded || decline(reason, "a quantized operand needs one scale, and at most 16 bits");
}

static void concat_lower(Planner *p, const Node *node) {
    const Value *y = node->outputs[0];
    const int64_t axis = rush_attr_int(node, "axis");
    const size_t size = rush_dtype_size(y->dtype);
    Strided to = plan_output(p, y, ANY_STRIDES);
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *part = node->inputs[i];
        if (ELEMENTS(part) == 0)
            continue;
        Strided from = plan_input(p, part, ANY_STRIDES);
        if (part->dtype != y->dtype || !quant_equal(part->quant, y->quant)) {
            Storage order = order_of(p, part);
            MapStep s = map_step(p, (Map){.a = coding_of(part), .y = coding_of(y)}, ELEMENTS(part));
            s.map.y.met_nan = y->quant ? plan_nan_flag(p) : NULL;
            s.a = plan_input(p, part, order).at;
            s.y = plan_buffer(p, (size_t)s.elements * size);
            add_map_step(p, &s);
            from = strided_dense(s.y, part, order);
        }
        plan_copy(p, to, from, part->shape, part->rank, size);
        to.at.offset += part->shape[axis] * to.strides[axis] * (int64_t)size;
    }
}

const Lowering lowering_int8_concat = {.accept = concat_accept, .lower = concat_lower};

/* ---- Functions of one 8-bit value ---- */

typedef struct TableStep {
    const Int8ElementwiseKernels *kernels;
    Entries table;
    Gaps gaps;
    Dtype dtype; /* of its entries */
    bool clamps; /* it does no more than this: */
    uint8_t flip, low, high;
    Ref y, x;
    int64_t elements;
} TableStep;

static void table_task(const void *args, const Worker *w) {
    const TableStep *s = args;
    int64_t first = w->first * LINE, count = min_int(w->end * LINE, s->elements) - first;
    const uint8_t *x = element_at(w, s->x, RUSH_U8, first);
    void *y = element_at(w, s->y, s->dtype, first);
    if (s->clamps)
        s->kernels->clamp(y, x, count, s->flip, s->low, s->high);
    else if (rush_dtype_size(s->dtype) == 1)
        s->kernels->look_up(y, x, count, &s->table.bytes);
    else if (s->dtype == RUSH_F32)
        for (int64_t i = 0; i < count; i++)
            ((float *)y)[i] = s->table.floats[x[i]];
    else
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)y)[i] = s->table.words[x[i]];
}

static Status check_gaps(const void *args, const Worker *w) {
    const TableStep *s = args;
    const uint8_t *x = ref_data(w, s->x);
    for (int64_t i = 0; i < s->elements; i++)
        if (s->gaps.at[x[i]])
            return fail_rounding_nan();
    return NULL;
}

static bool table_accept(const Node *node, Reason *reason) {
    return table_argument(node) || decline(reason, "it is not a function of one 8-bit operand");
}

static bool only_clamps(const TableStep *s) {
    int low = s->low ^ s->flip, high = s->high ^ s->flip;
    for (int i = 0; i <= UINT8_MAX; i++) {
        int raised = i < low ? low : i;
        if ((s->table.bytes.entries[i ^ s->flip] ^ s->flip) != (raised > high ? high : raised))
            return false;
    }
    return true;
}

static void table_lower(Planner *p, const Node *node) {
    const Value *x = table_argument(node);
    TableStep s = {.kernels = ISA_SELECT(int8_elementwise_kernels, plan_isa(p)),
                   .flip = flip_of(x->dtype),
                   .elements = ELEMENTS(x)};
    const Value *y = absorb_table(p, x, node, &s.table, &s.gaps);
    if (y->producer == node && node->op == &op_convert && has_coding(y) && !has_byte_coding(y)) {
        map_lower(p, node); /* faster than looking up wide entries */
        return;
    }
    s.low = s.table.bytes.entries[s.flip];
    s.high = s.table.bytes.entries[0xff ^ s.flip];
    s.dtype = y->dtype;
    s.clamps = has_byte_coding(y) && only_clamps(&s);
    Storage order = order_of(p, x);
    s.x = plan_input(p, x, order).at;
    s.y = plan_output(p, y, order).at;
    Step step = {.name = s.clamps ? "int8 clamp" : "int8 table",
                 .task = table_task,
                 .units = divide_up(s.elements, LINE),
                 .cycles = s.clamps ? LINE / 16 : LINE / 2,
                 .check = s.gaps.any ? check_gaps : NULL};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_int8_table = {.accept = table_accept, .lower = table_lower};
