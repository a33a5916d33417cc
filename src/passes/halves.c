/* For a first backend with RUSH_WIDENS_WEIGHTS, 16 bits are a way to store weights.
 *
 * A 16-bit layer becomes a float32 one that keeps its weights, and a node that rounds its result as
 * PyTorch would. What follows it stays in float32 in the same way, so the casts between layers go,
 * and the backend can fuse all that it does in a float32 model. */
#include "ops/element.h"
#include "passes/passes.h"

#include <math.h>

/* A larger constant that is no weight is cast as the model runs, and stays narrow in the file. */
enum { MOST_WIDENED = 1 << 14 };
/* `--precision` leaves smaller weights alone, since they take no room and may be frequencies. */
enum { FEWEST_NARROWED = 1 << 10 };

bool widens_weights(const Placement *placement) {
    return placement->backends[0]->flags & RUSH_WIDENS_WEIGHTS;
}

static bool is_half(const Value *value) {
    return value && dtype_is_half(value->dtype);
}

/* Whether the first backend takes the node with this weight, and all else in float32. */
static bool takes_weight(Rewriter *r, const Node *node, size_t input, Value *weight) {
    Node *mixed = input_has(node, input, TRAIT_WEIGHT) ? node_copy(&r->temporary, node) : NULL;
    char reason[REASON_BYTES];
    if (mixed)
        mixed->inputs[input] = weight;
    return mixed && placement_accepts(r->user, 0, mixed, reason);
}

static bool has_quantized_values(const Node *node) {
    bool found = false;
    for (size_t i = 0; i < node->input_count; i++)
        found = found || (node->inputs[i] && node->inputs[i]->quant);
    for (size_t i = 0; i < node->output_count; i++)
        found = found || node->outputs[i]->quant;
    return found;
}

/* ---- 16-bit models ---- */

/* The float32 value that has the same elements as a 16-bit one. */
typedef struct WideTwin {
    Value *value;
    bool computed; /* the narrow one is made from it, and not it from the narrow one */
} WideTwin;

static WideTwin *twin_of(Rewriter *r, const Value *narrow) {
    return memo_for(r, narrow, sizeof(WideTwin));
}

static bool is_computed_wide(Rewriter *r, const Value *value) {
    const WideTwin *twin = is_half(value) ? twin_of(r, value) : NULL;
    return twin && twin->computed;
}

static Value *widened(Rewriter *r, Value *narrow) {
    WideTwin *twin = twin_of(r, narrow);
    if (twin && !twin->value)
        twin->value = narrow->data && ELEMENTS(narrow) <= MOST_WIDENED
                          ? build_like(&r->builder, narrow, &(Value){.dtype = RUSH_F32})
                          : build_convert(&r->builder, narrow, RUSH_F32);
    return twin ? twin->value : narrow;
}

/* Those who still want 16 bits read a cast, which goes if there are none. */
static void replace_by_twin(Rewriter *r, Value *old, Value *wide, bool is_exact) {
    Builder *b = &r->builder;
    if (!is_exact)
        wide = build_unary(b, old->dtype == RUSH_F16 ? "round_f16" : "round_bf16", wide);
    Value *narrow = build_convert(b, wide, old->dtype);
    WideTwin *twin = twin_of(r, narrow);
    if (twin)
        *twin = (WideTwin){wide, true};
    replace(r, old, narrow);
}

static bool only_picks(const Node *node) {
    bool picks = node->op->view || node_has(node, TRAIT_PICKS);
    for (size_t i = 0; picks && i < node->input_count; i++)
        picks = !is_half(node->inputs[i]) || input_has(node, i, TRAIT_PICKS);
    return picks;
}

/* Moving elements is cheaper in 16 bits, unless they are at hand in float32. Above all, a table
 * that is looked up and a state that is written in place must never be cast whole. */
static bool gains_by_widening(Rewriter *r, const Node *node, const Node *wide) {
    if (node->op->flags & OP_OVERWRITES || has_quantized_values(node))
        return false;
    bool any = false, all = true;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        any = any || is_computed_wide(r, input);
        all = all && (!is_half(input) || is_computed_wide(r, input) ||
                      (input->data && ELEMENTS(input) <= MOST_WIDENED));
    }
    if (!wide)
        return any && node->op->view && node->op != &op_reinterpret;
    char reason[REASON_BYTES];
    if (!accepts_wide(r->user, 0, node, wide))
        return false;
    return node->op->flags & OP_HEAVY || (any && (all || node->op->flags & OP_ELEMENTWISE)) ||
           !placement_accepts(r->user, 0, node, reason);
}

static bool widen_cast(Rewriter *r, Node *node) {
    Value *x = node->inputs[0], *y = node->outputs[0];
    if (x->quant || y->quant)
        return true;
    if (is_computed_wide(r, x) && !is_half(y))
        return replace(r, y, build_convert(&r->builder, widened(r, x), y->dtype));
    if (x->dtype != RUSH_F32 || !is_half(y) || x->is_size)
        return true;
    replace_by_twin(r, y, x, false);
    return false;
}

bool widen_activations(Rewriter *r, Node *node) {
    if (!widens_weights(r->user))
        return true;
    if (node->op == &op_convert)
        return widen_cast(r, node);
    if (node->op == &op_size && is_computed_wide(r, node->inputs[0])) {
        set_operand(&node->inputs[0], widened(r, node->inputs[0]));
        return true;
    }
    const Node *wide = wide_form(r, node);
    Node *copy = gains_by_widening(r, node, wide) ? node_copy(&r->temporary, node) : NULL;
    if (!copy)
        return true;
    for (size_t i = 0; i < node->input_count; i++) {
        Value *input = node->inputs[i];
        if (is_half(input) &&
            (is_computed_wide(r, input) || !wide || !takes_weight(r, wide, i, input)))
            copy->inputs[i] = widened(r, input);
    }
    build_outputs(&r->builder, node->op, (Inputs){copy->inputs, copy->input_count},
                  (Attrs){node->attrs, node->attr_count}, copy->outputs, copy->output_count);
    for (size_t i = 0; !r->builder.status && i < node->output_count; i++) {
        Value *old = node->outputs[i], *result = copy->outputs[i];
        memcpy(result->shape, old->shape, sizeof old->shape);
        if (result->dtype != old->dtype)
            replace_by_twin(r, old, result, i == 0 && only_picks(node));
        else
            replace(r, old, result);
    }
    return false;
}

/* ---- `--precision` ---- */

/* False if float16 would overflow, or would keep few bits even of the largest weights. */
static bool fits(const Value *weight, Dtype dtype) {
    float largest = 0;
    for (int64_t i = 0, count = ELEMENTS(weight); i < count; i++) {
        float size = fabsf(((const float *)weight->data)[i]);
        largest = size > largest && size < INFINITY ? size : largest;
    }
    return isfinite(round_real(dtype, largest)) &&
           (dtype == RUSH_BF16 || largest == 0 || largest >= 0x1p-10F);
}

/* The same for each of its readers. One that cannot be narrowed is itself. */
static Value *narrowed(Rewriter *r, Value *weight, Dtype dtype) {
    Value **narrow = (Value **)memo_for(r, weight, sizeof(Value *));
    if (narrow && !*narrow) {
        *narrow = fits(weight, dtype) ? build_like(&r->builder, weight, &(Value){.dtype = dtype})
                                      : weight;
        arena_page_out(r->builder.arena, weight->data, BYTES(weight));
    }
    return narrow ? *narrow : weight;
}

static bool is_large_f32_constant(const Value *value) {
    return value && value->data && value->dtype == RUSH_F32 && ELEMENTS(value) >= FEWEST_NARROWED;
}

bool narrow_weights(Rewriter *r, Node *node) {
    const Placement *placement = r->user;
    Dtype dtype = placement->module->settings.precision;
    if (!(placement->backends[0]->flags & (RUSH_WIDENS_WEIGHTS | RUSH_NARROWS_FLOATS)) ||
        !dtype_is_half(dtype) || has_quantized_values(node))
        return true;
    for (size_t i = 0; i < node->input_count; i++) {
        Value *input = node->inputs[i];
        if (!is_large_f32_constant(input))
            continue;
        Value like = *input; /* `cpu` does not read it */
        like.dtype = dtype;
        if (input_has(node, i, TRAIT_WEIGHT) &&
            takes_weight(r, node, i, widens_weights(placement) ? &like : narrowed(r, input, dtype)))
            set_operand(&node->inputs[i], narrowed(r, input, dtype));
    }
    /* Any other table that is looked up may hold numbers that must stay exact. */
    if (node->op != &op_index || node->input_count != 2 ||
        !is_large_f32_constant(node->inputs[0]) || !strstr(node->origin->op, "embedding"))
        return true;
    Builder *b = &r->builder;
    Value *rows = build_again(b, node, IN(narrowed(r, node->inputs[0], dtype), node->inputs[1]));
    return replace(r, node->outputs[0], build_convert(b, rows, RUSH_F32));
}
