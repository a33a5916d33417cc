#include "backends/cpu/lower/rows.h"

Rows rows_make(const Value *x, unsigned inner, Strided in, Strided out, double cycles) {
    Rows rows = {loop_over(x->shape, x->rank), in, out, .length = 1};
    for (int axis = 0; axis < x->rank; axis++)
        if (inner >> axis & 1) {
            rows.length *= x->shape[axis];
            rows.loop.shape[axis] = 1;
        }
    loop_simplify(&rows.loop, (int64_t *[]){rows.in.strides, rows.out.strides}, 2);
    rows.count = ELEMENTS(&rows.loop);
    rows.cycles = (int64_t)((double)rows.length * cycles) + 50;
    return rows;
}

Rows plan_rows(Planner *p, const Value *x, const Value *y, unsigned inner, double cycles) {
    Strided in = plan_input_rows(p, x, inner);
    return rows_make(x, inner, in, plan_output_as(p, y, strided_rows((Ref){0}, y, inner)), cycles);
}

Step rows_step(const char *name, void (*task)(const void *, const Worker *), const Rows *rows) {
    return (Step){name, task, rows->count, .cycles = rows->cycles};
}

unsigned trailing_axes(const Node *node) {
    return (1U << node->inputs[0]->rank) - (1U << rush_attr_int(node, "axis"));
}

unsigned reduced_axes(const Node *node) {
    const Attr *list = rush_attr_find(node, "axes");
    unsigned axes = 0;
    for (size_t i = 0; i < list->count; i++)
        axes |= 1U << list->ints[i];
    return axes;
}

Strided on_input_axes(const Node *node, unsigned axes, Strided out) {
    if (rush_attr_int(node, "keepdim"))
        return out;
    Strided spread = {.at = out.at};
    for (int axis = 0, kept = 0; axis < node->inputs[0]->rank; axis++)
        if (!(axes >> axis & 1))
            spread.strides[axis] = out.strides[kept++];
    return spread;
}
