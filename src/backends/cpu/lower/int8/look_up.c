/* An elementwise node, and those after it, as one look-up in a table that table.c fills. */
#include "backends/cpu/lower/int8/int8.h"
#include "backends/cpu/lower/lowerings.h"
#include "ops/element.h"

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
    int64_t first = w->first * UNIT_ELEMENTS,
            count = min_int(w->end * UNIT_ELEMENTS, s->elements) - first;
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
        lowering_int8_map.lower(p, node); /* faster than looking up wide entries */
        return;
    }
    s.low = s.table.bytes.entries[s.flip];
    s.high = s.table.bytes.entries[0xff ^ s.flip];
    s.dtype = y->dtype;
    s.clamps = has_byte_coding(y) && only_clamps(&s);
    Storage order = plan_order_of(p, x);
    s.x = plan_input(p, x, order).at;
    s.y = plan_output(p, y, order).at;
    Step step = {.name = s.clamps ? "int8 clamp" : "int8 table",
                 .task = table_task,
                 .units = divide_up(s.elements, UNIT_ELEMENTS),
                 .cycles = s.clamps ? UNIT_ELEMENTS / 16 : UNIT_ELEMENTS / 2,
                 .check = s.gaps.any ? check_gaps : NULL};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_int8_table = {.accept = table_accept, .lower = table_lower};
