#include "backends/cpu/lower/float/operands.h"

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/lower/epilogue.h"

Ref plan_floats(Planner *p, const int64_t *shape, int rank) {
    int64_t count = shape_elements(shape, rank);
    if (count > MAX_ELEMENTS)
        plan_fail(p, out_of_memory());
    return plan_buffer(p, (size_t)count * sizeof(float));
}

/* ---- Narrow operands and results ---- */

typedef struct FloatCast {
    RowFunction function;
    Ref to, from;
    int64_t to_size, from_size;
} FloatCast;

static void cast_task(const void *args, const Worker *w) {
    const FloatCast *c = args;
    int64_t first = w->first;
    const void *from = (char *)ref_data(w, c->from) + first * c->from_size;
    c->function((char *)ref_data(w, c->to) + first * c->to_size, &from, w->end - first);
}

/* Between the value's own type and f32. */
static void plan_cast(Planner *p, const Value *value, Ref to, Ref from, bool widens) {
    Isa isa = plan_isa(p);
    int64_t size = (int64_t)rush_dtype_size(value->dtype);
    FloatCast cast = {widens ? cast_find(isa, value->dtype, RUSH_F32)
                             : cast_find(isa, RUSH_F32, value->dtype),
                      to, from, widens ? 4 : size, widens ? size : 4};
    plan_step(p,
              (Step){.name = "convert", .task = cast_task, .units = ELEMENTS(value), .cycles = 1},
              &cast, sizeof cast);
}

Strided plan_float_input(Planner *p, const Value *value, Storage order) {
    if (!value || value->dtype == RUSH_F32)
        return plan_input(p, value, order);
    Strided wide = strided_dense(plan_floats(p, value->shape, value->rank), value, ROW_MAJOR);
    plan_cast(p, value, wide.at, plan_input(p, value, ROW_MAJOR).at, true);
    return wide;
}

void plan_rounding(Planner *p, const Output *output) {
    const Value *narrow = output->narrow;
    if (narrow)
        plan_cast(p, narrow, plan_output(p, narrow, ROW_MAJOR).at, output->at, false);
}

/* ---- Epilogues ---- */

/* False if the stage would come out of a Finish's order. */
static bool take_stage(Epilogue *e, const Stage *stage) {
    bool activated = e->finish.clamps || e->finish.function;
    if (stage->result->quant || (stage->operand && stage->operand->quant))
        return false;
    switch (stage->kind) {
    case STAGE_BIAS:
        if (activated || e->bias || e->residual)
            return false;
        e->bias = stage->operand;
        return true;
    case STAGE_RESIDUAL:
        if (activated || e->residual)
            return false;
        e->residual = stage->operand;
        return true;
    case STAGE_CLAMP:
        if (activated)
            return false;
        e->finish = (Finish){.clamps = true, .low = stage->low, .high = stage->high};
        return true;
    case STAGE_UNARY:
        if (e->finish.function)
            return false;
        e->finish.function = stage->function;
        return true;
    default:
        return stage->kind == STAGE_RESHAPE;
    }
}

Epilogue absorb_epilogue(Planner *p, const Node *node, int axis) {
    Epilogue epilogue = {.result = node->outputs[0], .bias = node->inputs[2]};
    Stage stage;
    while (epilogue_next(p, epilogue.result, axis, &stage) && take_stage(&epilogue, &stage)) {
        plan_absorb(p, stage.node);
        epilogue.result = stage.result;
        axis = stage.axis;
    }
    return epilogue;
}

Output plan_finish(Planner *p, const Epilogue *epilogue, Storage order) {
    Output output = {.finish = epilogue->finish};
    output.bias = plan_float_input(p, epilogue->bias, ROW_MAJOR).at;
    output.residual = plan_input(p, epilogue->residual, order).at;
    return output;
}

Output plan_fused_output(Planner *p, const Epilogue *epilogue, Storage order) {
    Output output = plan_finish(p, epilogue, order);
    const Value *y = epilogue->result;
    output.narrow = y->dtype == RUSH_F32 ? NULL : y;
    output.at = output.narrow ? plan_floats(p, y->shape, y->rank) : plan_output(p, y, order).at;
    return output;
}

Output plan_pixel_output(Planner *p, const Epilogue *epilogue, int64_t *stride) {
    Output output = plan_finish(p, epilogue, CHANNELS_LAST);
    const Value *y = epilogue->result;
    Strided where;
    bool joined = !epilogue->residual && plan_output_in_concat(p, y, &where);
    output.at = joined ? where.at : plan_output(p, y, CHANNELS_LAST).at;
    *stride = joined ? where.strides[y->rank - 1] : y->shape[1];
    return output;
}

Finish output_finish(const Output *output, const Worker *w) {
    Finish finish = output->finish;
    finish.bias = ref_data(w, output->bias);
    finish.residual = ref_data(w, output->residual);
    return finish;
}
