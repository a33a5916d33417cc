#include "backends/cpu/lower/float/operands.h"

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/lower/epilogue.h"
#include "ops/element.h"

#include <math.h>

Ref plan_floats(Planner *p, const int64_t *shape, int rank) {
    int64_t count = shape_elements(shape, rank);
    if (count > MAX_ELEMENTS)
        plan_fail(p, out_of_memory());
    return plan_buffer(p, (uint64_t)count * sizeof(float));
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

void plan_cast(Planner *p, Ref to, Dtype to_type, Ref from, Dtype from_type, int64_t count) {
    FloatCast cast = {cast_find(plan_isa(p), from_type, to_type), to, from,
                      (int64_t)rush_dtype_size(to_type), (int64_t)rush_dtype_size(from_type)};
    plan_step(p, (Step){"convert", cast_task, count, .cycles = 1}, &cast, sizeof cast);
}

Strided plan_float_input(Planner *p, const Value *value, Storage order) {
    if (!value || value->dtype == RUSH_F32)
        return plan_input(p, value, order);
    Strided wide = strided_dense(plan_floats(p, value->shape, value->rank), value, ROW_MAJOR);
    plan_cast(p, wide.at, RUSH_F32, plan_input(p, value, ROW_MAJOR).at, value->dtype,
              ELEMENTS(value));
    return wide;
}

void plan_rounding(Planner *p, const Output *output) {
    const Value *narrow = output->narrow;
    if (narrow)
        plan_cast(p, plan_output(p, narrow, ROW_MAJOR).at, narrow->dtype, output->at, RUSH_F32,
                  ELEMENTS(narrow));
}

/* ---- Epilogues ---- */

typedef struct EpilogueBuilder {
    Epilogue epilogue;
    bool has_weights, takes_gains;
    int function_count;
    Dtype rounding; /* if that is the only function so far */
} EpilogueBuilder;

static bool is_finite_f32_constant(const Value *value) {
    bool finite = value->data && !value->layout && value->dtype == RUSH_F32 && !value->quant;
    for (int64_t i = 0; finite && i < ELEMENTS(value); i++)
        finite = isfinite(((const float *)value->data)[i]);
    return finite;
}

/* Constants that follow a bias are merged with it when the plan is made. */
static bool can_merge(const Epilogue *e, const Value *constant) {
    return !e->shift && is_finite_f32_constant(constant) &&
           (!e->bias || is_finite_f32_constant(e->bias));
}

/* A layer with 16-bit weights rounds once, after all that is added to its sums. Other products
 * may be attention's scores, where PyTorch's rounding changes its answer. */
static bool take_affine(EpilogueBuilder *b, const Stage *stage) {
    Epilogue *e = &b->epilogue;
    if (e->finish.clamps || e->residual || (b->function_count && !(b->rounding && b->has_weights)))
        return false;
    if (stage->kind == STAGE_RESIDUAL)
        e->residual = stage->operand;
    else if (stage->kind == STAGE_BIAS && !e->bias && !e->finish.gains && !b->rounding && !e->shift)
        e->bias = stage->operand;
    else if (stage->kind == STAGE_BIAS && can_merge(e, stage->operand))
        e->shift = stage->operand;
    else if (stage->kind == STAGE_GAIN && b->takes_gains && !e->finish.gains &&
             can_merge(e, stage->operand))
        e->finish.gains = stage->operand->data;
    else
        return false;
    e->finish.functions[0] = NULL;
    b->function_count = 0;
    b->rounding = 0;
    return true;
}

/* It may go before a rounding that leaves its bounds as they are. */
static bool take_clamp(EpilogueBuilder *b, const Stage *stage) {
    Finish *finish = &b->epilogue.finish;
    bool commutes = b->rounding && round_real(b->rounding, stage->low) == stage->low &&
                    round_real(b->rounding, stage->high) == stage->high;
    if (finish->clamps || (b->function_count && !commutes))
        return false;
    finish->clamps = true;
    finish->low = stage->low;
    finish->high = stage->high;
    return true;
}

/* False if the stage would come out of a Finish's order. */
static bool take_stage(EpilogueBuilder *b, const Stage *stage) {
    if (stage->result->quant || (stage->operand && stage->operand->quant))
        return false;
    switch (stage->kind) {
    case STAGE_GAIN:
    case STAGE_BIAS:
    case STAGE_RESIDUAL:
        return take_affine(b, stage);
    case STAGE_CLAMP:
        return take_clamp(b, stage);
    case STAGE_UNARY:
        if (b->function_count == MAX_FUNCTIONS)
            return false;
        b->rounding = b->function_count ? 0 : node_rounds_to(stage->node);
        b->epilogue.finish.functions[b->function_count++] = stage->function;
        return true;
    default:
        return stage->kind == STAGE_RESHAPE;
    }
}

Epilogue absorb_epilogue(Planner *p, const Node *node, int axis) {
    const Value *weight = node->inputs[1], *y = node->outputs[0];
    EpilogueBuilder b = {.epilogue = {.result = y, .bias = node->inputs[2]},
                         .has_weights = weight->data && dtype_is_half(weight->dtype),
                         .takes_gains = dtype_is_half(weight->dtype) && plan_prepared(p, node)};
    Stage stage;
    while (epilogue_next(p, b.epilogue.result, axis, &stage) && take_stage(&b, &stage)) {
        plan_absorb(p, stage.node);
        b.epilogue.result = stage.result;
        axis = stage.axis;
    }
    return b.epilogue;
}

static Ref plan_bias(Planner *p, const Epilogue *e) {
    const float *gains = e->finish.gains;
    if (!e->bias || (!gains && !e->shift))
        return plan_float_input(p, e->bias ? e->bias : e->shift, ROW_MAJOR).at;
    const float *bias = e->bias->data, *shift = e->shift ? e->shift->data : NULL;
    float *merged = plan_allocate(p, BYTES(e->bias));
    for (int64_t i = 0; merged && i < ELEMENTS(e->bias); i++)
        merged[i] = (float)((double)bias[i] * (gains ? gains[i] : 1) + (shift ? shift[i] : 0));
    return plan_constant(p, merged);
}

Output plan_finish(Planner *p, const Epilogue *epilogue, Storage order) {
    Output output = {.finish = epilogue->finish, .bias = plan_bias(p, epilogue)};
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
