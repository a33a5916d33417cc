/* `int8` and `int16x8`: gives each value that is stored as integers its scale, and converts
 * wherever a node needs another type than its operand has. */
#include "ops/element.h"
#include "quant/storage.h"
#include "quant/weights.h"

#include <float.h>
#include <math.h>

/* With 16 bits, clipping what calibration did not see would cost far more than one bit does. */
#define HEADROOM_16 2.0F

typedef struct StoredType {
    Dtype dtype;
    const Quant *quant; /* NULL for float */
} StoredType;

static const StoredType float_type = {RUSH_F32, NULL};

typedef struct Typing {
    StorageChoice storage;
    Builder builder;
    /* By the id that a value had in the float graph. */
    StoredType *types;
    Value **stored;     /* the value itself, unless it is state */
    Value **converted;  /* its last conversion, for other readers to share */
    const char **names; /* of an input or a state; otherwise NULL */
} Typing;

/* A `positive` type starts one step above zero. */
static StoredType type_for(Builder *b, const Recipe *recipe, Range range, int bits, bool positive) {
    bool is_signed = recipe->placement->backends[0]->flags & RUSH_SIGNED_INTEGERS;
    bool symmetric = bits == 16 && (is_signed || !integers_only(recipe));
    Dtype dtype = symmetric ? RUSH_I16 : bits == 16 ? RUSH_U16 : is_signed ? RUSH_I8 : RUSH_U8;
    struct {
        Quant quant;
        float scale;
        int32_t zero_point;
    } *p = arena_array(b->arena, 1, sizeof *p);
    if (!p) {
        builder_fail(b, out_of_memory());
        return float_type;
    }
    int32_t min = (int32_t)dtype_min(dtype), max = (int32_t)dtype_max(dtype);
    double scale = symmetric ? (double)fmaxf(-range.low, range.high) / max
                             : ((double)range.high - range.low) / (max - min);
    p->scale = scale >= FLT_MIN ? (float)scale : 1.0F / (float)max;
    p->zero_point = symmetric ? 0 : min + (int32_t)lrint(-range.low / (double)p->scale);
    p->quant = (Quant){.count = 1,
                       .scales = &p->scale,
                       .zero_points = &p->zero_point,
                       .min = positive ? p->zero_point + 1 : min,
                       .max = max};
    return (StoredType){dtype, &p->quant};
}

/* How far the value can reach on any input, as far as a clamp says. */
static Range reach_of(const Value *value, Range seen) {
    const Node *clamp = produced_by(value, &op_clamp);
    const Value *low = clamp ? clamp->inputs[1] : NULL, *high = clamp ? clamp->inputs[2] : NULL;
    Range bounds = {is_finite_f32(low) ? range_of(low->data, ELEMENTS(low)).low : -FLT_MAX,
                    is_finite_f32(high) ? range_of(high->data, ELEMENTS(high)).high : FLT_MAX};
    return range_union(bounds, seen);
}

static Range range_seen(const StorageChoice *storage, const Value *value, int bits) {
    if (value->data)
        return range_of(value->data, ELEMENTS(value));
    const Statistics *s = statistics_of(storage, value);
    if (!s)
        return (Range){0};
    Range reach = reach_of(value, s->range);
    int steps = (1 << bits) - 1;
    Range range = bits == 8 || s->scores ? least_error_range(s, steps) : s->range;
    float depth = fmaxf(storage->values[value->id].depth, MASK_FLOOR);
    if (s->range.low > depth / 2) /* it was never seen to hide, so any score may be left alone */
        range.low = s->scores ? fmaxf(depth, negligible_below(s->range.low, steps)) : depth;
    float room = bits == 16 ? HEADROOM_16 : 1;
    return (Range){fmaxf(room * range.low, reach.low), fminf(room * range.high, reach.high)};
}

/* An NPU with unsigned activations still multiplies by signed bytes, which have no zero point. */
static Range range_for(const StorageChoice *storage, const Value *value, int bits) {
    Range range = range_seen(storage, value, bits);
    if (bits != 8 || !storage->values[value->id].second_factor || !integers_only(storage->recipe) ||
        storage->recipe->placement->backends[0]->flags & RUSH_SIGNED_INTEGERS)
        return range;
    float step = fmaxf(range.low / INT8_MIN, range.high / INT8_MAX);
    return (Range){step * INT8_MIN, step * INT8_MAX};
}

/* The epsilon that guards a divisor would round to nothing, and leave 0 / 0. */
static StoredType own_type(Typing *t, const Value *value, int bits) {
    Range range = range_for(&t->storage, value, bits);
    bool positive = only_divides(&t->storage, value) && range.low == 0;
    return type_for(&t->builder, t->storage.recipe, range, bits, positive);
}

static int bits_of(StoredType type) {
    return type.quant ? 8 * (int)rush_dtype_size(type.dtype) : 0;
}

/* ---- The stored types ---- */

/* The value whose elements this one selects from, if the two are stored alike. */
static const Value *source_of(const StorageChoice *storage, const Value *value) {
    const Node *node = value->producer;
    const Value *source = node && storage->nodes[node->index].moved == 1 ? node->inputs[0] : NULL;
    int bits = storage->values[value->id].bits;
    return source && bits && storage->values[source->id].bits == bits ? source : NULL;
}

static const Value *root_of(const StorageChoice *storage, const Value *value) {
    while (source_of(storage, value))
        value = source_of(storage, value);
    return value;
}

/* The result of its only reader, where rounding straight to that one's type loses nothing. */
static const Value *destination_of(const StorageChoice *storage, const Value *value) {
    const Node *reader = storage->values[value->id].reader;
    if (value->use_count != 1 || !reader || source_of(storage, value) ||
        (reader->op != &op_clamp && storage->nodes[reader->index].moved < 2))
        return NULL;
    const Value *result = reader->outputs[0];
    return storage->values[result->id].bits == storage->values[value->id].bits ? result : NULL;
}

/* Those of state are already set. */
static void choose_types(Typing *t) {
    const StorageChoice *storage = &t->storage;
    const Graph *graph = storage->graph;
    for (size_t i = graph->node_count; i-- > 0;)
        for (size_t k = 0; k < graph->nodes[i]->output_count; k++) {
            const Value *value = graph->nodes[i]->outputs[k];
            int bits = storage->values[value->id].bits;
            if (!bits || t->types[value->id].quant || source_of(storage, value))
                continue;
            const Value *destination = destination_of(storage, value);
            t->types[value->id] =
                destination ? t->types[destination->id] : own_type(t, value, bits);
        }
    for (size_t id = 0; id < graph->value_count; id++)
        t->types[id] = t->types[root_of(storage, graph->values[id])->id];
}

/* ---- The rewrite ---- */

static Value *with_type(Value *value, StoredType type) {
    value->dtype = type.quant ? type.dtype : RUSH_F32;
    value->quant = type.quant;
    return value;
}

static Status round_elements(Arena *arena, const Tensor *reals, StoredType type,
                             const void **data) {
    Tensor integers = *reals;
    integers.dtype = type.dtype;
    *data = integers.data = arena_data(arena, BYTES(&integers));
    return *data ? quantize_elements(&integers, reals, type.quant) : out_of_memory();
}

static Value *convert(Builder *b, Value *x, StoredType type) {
    if (!x->data)
        return with_type(build(b, &op_convert, IN(x), ATTRS(A_INT("dtype", RUSH_F32))), type);
    Tensor reals = value_tensor(x, x->data);
    const void *integers;
    Status status = round_elements(b->arena, &reals, type, &integers);
    return status ? builder_fail(b, status)
                  : with_type(build_constant(b, type.dtype, x->shape, x->rank, integers), type);
}

/* What happens at the model's edge is no layer's work, so it goes by the tensor's name. */
static void move_to_edge(Builder *b, const char *op, const char *name) {
    if (!(b->origin = arena_copy(b->arena, &(Origin){name, op, "", ""}, sizeof(Origin))))
        builder_fail(b, out_of_memory());
}

static Value *as_type(Typing *t, const Value *x, StoredType type) {
    Builder *b = &t->builder;
    Value *stored = t->stored[x->id], **converted = &t->converted[x->id];
    if (quant_equal(stored->quant, type.quant))
        return stored;
    if (*converted && quant_equal((*converted)->quant, type.quant))
        return *converted;
    const Origin *reader = b->origin;
    if (t->names[x->id] && !stored->quant)
        move_to_edge(b, "quantize", t->names[x->id]);
    *converted = convert(b, stored, type);
    b->origin = reader;
    return *converted;
}

static StoredType operand_type(Typing *t, const Node *node, const NodeStorage *own, size_t slot,
                               const Value *x) {
    StoredType stored = t->types[x->id];
    if (slot < own->moved)
        return t->types[node->outputs[0]->id];
    if (!own->bits)
        return node->op == &op_size ? stored : float_type;
    bool folded = input_has(node, slot, x->data ? TRAIT_BIAS | TRAIT_PARAMETER : TRAIT_BIAS);
    bool wanted = integers_only(t->storage.recipe) ? !folded : own->weighted && slot == 0;
    if (!wanted || bits_of(stored) == own->bits || !(x->data || statistics_of(&t->storage, x)))
        return stored;
    return own_type(t, x, own->bits);
}

static void quantize_product(Typing *t, Node *node, const Statistics *input) {
    Builder *b = &t->builder;
    const Value *reals = node->inputs[1], *bias = node->inputs[2];
    bool known = !bias || is_finite_f32(bias);
    /* An NPU counts the bias in steps of the sums, in 32 bits. */
    WeightLimits limits = {0};
    if (bias && known && integers_only(t->storage.recipe))
        limits = (WeightLimits){bias->data, node->inputs[0]->quant->scales[0]};
    node->inputs[1] = quantize_weights(b, reals, 0, limits);
    if (!b->status && known && input->channels && input->axis == channel_axis(node))
        node->inputs[2] = correct_bias(b, node, reals, input);
}

static void rewrite_node(Typing *t, Node *node, const NodeStorage *own) {
    Builder *b = &t->builder;
    const Statistics *input = own->weighted ? statistics_of(&t->storage, node->inputs[0]) : NULL;
    bool transposed = node->op == &op_conv_transpose && own->bits &&
                      integers_only(t->storage.recipe) && is_finite_f32(node->inputs[1]);
    b->origin = node->origin;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        if (x && real_dtype(x) == RUSH_F32 && !(i == 1 && (input || transposed)))
            node->inputs[i] = as_type(t, x, operand_type(t, node, own, i, x));
    }
    if (input && !b->status)
        quantize_product(t, node, input);
    if (transposed)
        node->inputs[1] = quantize_weights(b, node->inputs[1], 1, (WeightLimits){0});
    for (size_t i = 0; i < node->output_count; i++)
        if (t->types[node->outputs[i]->id].quant)
            with_type(node->outputs[i], t->types[node->outputs[i]->id]);
    if (!b->status)
        b->status = graph_add_node(b->arena, b->graph, node);
}

static Value *reinterpret(Builder *b, Value *x, const Quant *quant) {
    Value *result = build(b, &op_reinterpret, IN(x), NO_ATTRS);
    result->quant = quant;
    return result;
}

/* A graph's edges have plain types, so quantized state enters and leaves as bare integers. */
static void open_state(Typing *t, Value **input) {
    Builder *b = &t->builder;
    Value *reals = *input, like = *reals;
    StoredType type = t->types[reals->id];
    like.dtype = type.dtype;
    if (!(*input = graph_add_value(b->arena, b->graph, &like)))
        *input = builder_fail(b, out_of_memory());
    move_to_edge(b, "read_state", t->names[reals->id]);
    t->stored[reals->id] = reinterpret(b, *input, type.quant);
}

static Value *close_update(Typing *t, const Value *old, const Value *final) {
    StoredType type = t->types[old->id];
    move_to_edge(&t->builder, "write_state", t->names[old->id]);
    Value *result = as_type(t, final, type);
    return type.quant ? reinterpret(&t->builder, result, NULL) : result;
}

static Status rewrite_method(Typing *t, const State *states) {
    Builder *b = &t->builder;
    const Method *method = t->storage.method;
    Graph *graph = b->graph, before = *graph;
    Value **inputs = arena_copy(b->arena, graph->inputs, graph->input_count * sizeof(Value *));
    if (!inputs)
        return out_of_memory();
    graph->nodes = NULL;
    graph->node_count = 0;
    for (size_t i = 0; i < method->input_count; i++)
        t->names[inputs[i]->id] = method->inputs[i].name;
    for (size_t i = 0; i < method->state_count; i++)
        t->names[inputs[method->input_count + i]->id] = states[method->states[i]].info.name;
    for (size_t i = method->input_count; i < graph->input_count; i++)
        if (t->types[inputs[i]->id].quant)
            open_state(t, &graph->inputs[i]);
    for (size_t i = 0; i < before.node_count; i++)
        rewrite_node(t, before.nodes[i], &t->storage.nodes[i]);
    for (size_t i = 0; i < method->output_count; i++) {
        move_to_edge(b, "dequantize", method->outputs[i].name);
        graph->outputs[i] = as_type(t, graph->outputs[i], float_type);
    }
    Value **finals = graph->outputs + method->output_count;
    for (size_t i = 0; i < method->update_count; i++)
        finals[i] = close_update(t, inputs[method->updates[i]], finals[i]);
    graph_refresh(graph);
    return b->status;
}

/* ---- State ---- */

/* A method's two views of a state. Either is NULL if it has no such value. */
typedef struct StateValues {
    const Value *old, *final;
} StateValues;

static StateValues state_values(const StorageChoice *storage, size_t state) {
    const Method *method = storage->method;
    StateValues found = {0};
    for (size_t i = 0; i < method->state_count; i++)
        if (method->states[i] == state)
            found.old = storage->graph->inputs[method->input_count + i];
    for (size_t i = 0; i < method->update_count; i++)
        if (storage->graph->inputs[method->updates[i]] == found.old)
            found.final = storage->graph->outputs[method->output_count + i];
    return found;
}

/* What a state holds from one call to the next has one type, so that it is never rounded twice. */
static Status quantize_state(Typing *typings, Module *module, size_t index) {
    State *state = &module->states[index];
    Tensor initial = state_initial(state);
    if (initial.dtype != RUSH_F32)
        return NULL;
    Range range = range_of(initial.data, ELEMENTS(&initial));
    int bits = 0;
    for (const Typing *t = typings; t < typings + module->method_count; t++) {
        StateValues values = state_values(&t->storage, index);
        if (!values.final)
            continue;
        int own = t->storage.values[values.old->id].bits;
        if (!own)
            return NULL;
        bits = own > bits ? own : bits;
        range = range_union(range, range_for(&t->storage, root_of(&t->storage, values.final), own));
    }
    if (!bits)
        return NULL;
    StoredType type = type_for(&typings->builder, typings->storage.recipe, range, bits, false);
    TRY(typings->builder.status);
    for (Typing *t = typings; t < typings + module->method_count; t++) {
        StateValues values = state_values(&t->storage, index);
        const Value *root = values.final ? root_of(&t->storage, values.final) : NULL;
        if (values.old)
            t->types[values.old->id] = type;
        if (root && root->producer && t->storage.values[root->id].bits == bits)
            t->types[root->id] = type;
    }
    state->storage = type.dtype;
    state->quant = type.quant;
    return status_prefix(round_elements(&module->arena, &initial, type, &state->initial),
                         "the state `%s`", state->info.name);
}

static Status quantize_methods(const Recipe *recipe, Module *module, Arena *arena) {
    Typing *typings = ARENA_NEW(arena, Typing, module->method_count);
    if (!typings)
        return out_of_memory();
    for (size_t i = 0; i < module->method_count; i++) {
        Typing *t = &typings[i];
        Graph *graph = module->methods[i].graph;
        t->builder = (Builder){.arena = &module->arena, .graph = graph};
        t->types = ARENA_NEW(arena, StoredType, graph->value_count);
        t->stored = arena_copy(arena, graph->values, graph->value_count * sizeof(Value *));
        t->converted = ARENA_NEW(arena, Value *, graph->value_count);
        t->names = ARENA_NEW(arena, const char *, graph->value_count);
        if (!t->types || !t->stored || !t->converted || !t->names)
            return out_of_memory();
        TRY(choose_storage(recipe, module, i, arena, &t->storage));
    }
    for (size_t i = 0; i < module->state_count; i++)
        TRY(quantize_state(typings, module, i));
    for (Typing *t = typings; t < typings + module->method_count; t++) {
        choose_types(t);
        TRY(rewrite_method(t, module->states));
        TRY(rewrite(&module->arena, t->builder.graph, quantize_embedding, (void *)recipe));
    }
    return NULL;
}

Status quantize_static(const Recipe *recipe, Module *module) {
    Arena arena = {0};
    Status status = quantize_methods(recipe, module, &arena);
    arena_release(&arena);
    return status;
}
