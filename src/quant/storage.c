/* An NPU needs integers everywhere. On a CPU they pay in the products with weights, and between
 * convolutions, where memory traffic sets the time. What lies between a transformer's matmuls is
 * cheap in float and has outliers, so it is left alone. */
#include "quant/storage.h"

#include "quant/weights.h"
#include "rewrite/masks.h"

#include <math.h>

/* Joined tensors are unrelated if one's range is this many times another's. */
#define UNRELATED 3.0F
/* A longer softmax needs more than 32 bits of working precision to be right to 16. */
#define FEW_SCORES 128
enum { FEW_OUTPUTS = 8, FEW_INPUTS = 16, MANY_PIXELS = 4096 };

static bool is_elementwise(const Node *node) {
    return node->op->flags & OP_ELEMENTWISE;
}

/* A parameter keeps its own type, so a node that picks from one does more than move integers. */
static size_t moved_inputs(const Node *node) {
    size_t count = 0;
    for (; count < node->input_count && node->inputs[count] && input_has(node, count, TRAIT_PICKS);
         count++)
        if (input_has(node, count, TRAIT_PARAMETER))
            return 0;
    return node_has(node, TRAIT_LIGHT) && !is_elementwise(node) ? count : 0;
}

static ValueStorage *result_of(const StorageChoice *storage, const Node *node) {
    return &storage->values[node->outputs[0]->id];
}

const Statistics *statistics_of(const StorageChoice *storage, const Value *value) {
    const Statistics *s = storage->statistics ? storage->statistics[value->id] : NULL;
    return s && s->rows ? s : NULL;
}

static bool has_range(const StorageChoice *storage, const Value *value) {
    return !storage->statistics || statistics_of(storage, value);
}

static Extremes extremes_in(const StorageChoice *storage, const Value *value) {
    if (value && value->data && value->dtype == RUSH_F32)
        return extremes_of(value->data, ELEMENTS(value));
    return value && statistics_of(storage, value) ? extremes_seen(statistics_of(storage, value))
                                                  : (Extremes){0};
}

/* Integers cannot hold a NaN that the model makes and then drops, as in `where(x > 0, x.log(), 0)`.
 * Nor can they hold what is far below zero, which may saturate only on its way into a mask. */
static bool needs_floats(const StorageChoice *storage, const Node *node) {
    bool makes_mask = false;
    for (size_t i = 0; i < node->output_count; i++) {
        Extremes result = extremes_in(storage, node->outputs[i]);
        if (result.nan || (result.masked && !node->outputs[i]->is_mask))
            return true;
        makes_mask |= result.masked;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        Extremes operand = extremes_in(storage, node->inputs[i]);
        if (operand.nan || (operand.masked && !makes_mask && !node->inputs[i]->is_mask))
            return true;
    }
    return false;
}

/* A CPU spends longer encoding each window of such a layer than it would multiplying it in float.
 */
static bool is_narrow_and_long(const Node *node) {
    if (node->op != &op_conv || rush_attr_int(node, "groups") != 1)
        return false;
    const Value *weight = node->inputs[1], *y = node->outputs[0];
    return weight->shape[0] <= FEW_OUTPUTS && weight->shape[1] <= FEW_INPUTS &&
           shape_elements(y->shape + 2, y->rank - 2) >= MANY_PIXELS;
}

/* Unless they are all that there is, since the user has asked for integers. */
static void spare_narrow_layers(const StorageChoice *storage) {
    const Graph *graph = storage->graph;
    bool has_others = false;
    for (size_t i = 0; i < graph->node_count; i++)
        has_others |= storage->nodes[i].weighted && !is_narrow_and_long(graph->nodes[i]);
    for (size_t i = 0; has_others && i < graph->node_count; i++)
        if (is_narrow_and_long(graph->nodes[i]))
            storage->nodes[i] = (NodeStorage){0};
}

static NodeStorage choose_for_node(const StorageChoice *storage, const Node *node) {
    const Recipe *recipe = storage->recipe;
    bool fixed = node->op->flags & (OP_NO_QUANT | OP_DYNAMIC | OP_IMPURE | OP_SIZE | OP_EFFECT);
    if (fixed || node_is_size(node) || keeps_float(recipe, node) ||
        (storage->statistics && needs_floats(storage, node)))
        return (NodeStorage){0};
    NodeStorage result = {is_raised(recipe, node) ? 16 : recipe->bits, has_weights(node),
                          moved_inputs(node)};
    if (result.weighted && !(is_activation(node->inputs[0]) && has_range(storage, node->inputs[0])))
        return (NodeStorage){0};
    return result;
}

/* Calibration may never see the NaN that a `where` drops. A later input makes one, and so does an
 * operand that is rounded to 0. */
static void spare_guarded_nodes(const StorageChoice *storage) {
    const Graph *graph = storage->graph;
    for (size_t i = graph->node_count; i-- > 0;) {
        const Node *node = graph->nodes[i];
        for (size_t k = 0; is_elementwise(node) && k < node->input_count; k++)
            if (is_activation(node->inputs[k]))
                storage->values[node->inputs[k]->id].guarded |=
                    node->op == &op_select || result_of(storage, node)->guarded;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (!is_elementwise(node) || (node->op != &op_select && !result_of(storage, node)->guarded))
            continue;
        bool unsound = false;
        for (size_t k = 0; k < node->input_count; k++)
            unsound |=
                is_activation(node->inputs[k]) &&
                (input_has(node, k, TRAIT_PARTIAL) || storage->values[node->inputs[k]->id].unsound);
        result_of(storage, node)->unsound = unsound && result_of(storage, node)->guarded;
        if (unsound)
            storage->nodes[i] = (NodeStorage){0};
    }
}

bool only_divides(const StorageChoice *storage, const Value *value) {
    return value->use_count && storage->values[value->id].divisions == value->use_count;
}

/* What a node asks of its operands, given what is asked of its result. */
static void pass_needs_up(const StorageChoice *storage, const Node *node) {
    const NodeStorage *own = &storage->nodes[node->index];
    bool passes =
        own->bits && node_has(node, TRAIT_LIGHT) && result_of(storage, node)->feeds_product;
    for (size_t i = 0; node->op != &op_size && i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        ValueStorage *operand = &storage->values[node->inputs[i]->id];
        bool feeds = passes || (own->weighted && i == 0);
        operand->reader = operand->reader ? operand->reader : node;
        operand->feeds_product |= feeds;
        operand->second_factor |= node->op == &op_matmul
                                      ? i == 1
                                      : i < own->moved && result_of(storage, node)->second_factor;
        operand->divisions += node_is_kind(node, &op_binary, "div")
                                  ? i == 1
                                  : i < own->moved && only_divides(storage, node->outputs[0]);
        operand->needs_float |= !feeds || (own->moved && result_of(storage, node)->needs_float);
    }
}

/* ---- For a CPU ---- */

/* Whether the kernel that computes the value can go on to its reader, and round only once. */
static bool stays_in_registers(const StorageChoice *storage, const Value *value) {
    const Node *producer = value->producer, *reader = storage->values[value->id].reader;
    if (value->use_count != 1 || !reader || !is_elementwise(reader) ||
        !(is_elementwise(producer) || producer->op->flags & OP_HEAVY))
        return false;
    if (reader->op == &op_select && is_elementwise(producer)) /* one side of an activation */
        return true;
    for (size_t i = 0; i < reader->input_count; i++) {
        const Value *other = reader->inputs[i];
        if (other && other->producer && other->producer->index > producer->index)
            return false;
    }
    return true;
}

static void store_where_it_pays(const StorageChoice *storage, const Node *node) {
    const NodeStorage *own = &storage->nodes[node->index];
    const Value *value = node->outputs[0];
    ValueStorage *result = result_of(storage, node);
    result->follows_conv = node->op == &op_conv;
    for (size_t i = 0; node_has(node, TRAIT_LIGHT) && i < node->input_count; i++)
        result->follows_conv |=
            node->inputs[i] && storage->values[node->inputs[i]->id].follows_conv;
    bool pays = result->follows_conv && result->feeds_product && !result->needs_float &&
                !stays_in_registers(storage, value);
    bool from_integers = own->moved && storage->values[node->inputs[0]->id].bits;
    if (own->bits && is_activation(value) && (from_integers || (pays && own->moved != 1)))
        result->bits = has_range(storage, value) || own->moved == 1 ? own->bits : 0;
}

/* ---- For an NPU ---- */

static bool joins_unrelated(const StorageChoice *storage, const Node *node) {
    float narrowest = INFINITY, widest = 0;
    for (size_t i = 0; node_has(node, TRAIT_JOINS) && i < node->input_count; i++) {
        const Statistics *s = statistics_of(storage, node->inputs[i]);
        float span = s ? s->range.high - s->range.low : 0;
        narrowest = span > 0 ? fminf(narrowest, span) : narrowest;
        widest = fmaxf(widest, span);
    }
    return widest > UNRELATED * narrowest && !result_of(storage, node)->feeds_product;
}

/* Boxes and scores stay float from where they are joined to where they are taken apart. */
static bool keeps_apart(const StorageChoice *storage, const Node *node) {
    bool mixed = joins_unrelated(storage, node);
    for (size_t i = 0; node_has(node, TRAIT_LIGHT) && i < node->input_count; i++)
        mixed |= node->inputs[i] && storage->values[node->inputs[i]->id].mixed;
    result_of(storage, node)->mixed = mixed && node->op != &op_slice;
    return mixed;
}

static bool follows_growth(const StorageChoice *storage, const Node *node) {
    for (size_t i = 0; node_has(node, TRAIT_LIGHT) && i < node->input_count; i++)
        result_of(storage, node)->grows |=
            node->inputs[i] && storage->values[node->inputs[i]->id].grows;
    return result_of(storage, node)->grows;
}

static void store_everywhere(const StorageChoice *storage, const Node *node) {
    NodeStorage *own = &storage->nodes[node->index];
    bool apart = keeps_apart(storage, node), grows = follows_growth(storage, node);
    if (apart || grows)
        own->bits = 0;
    for (size_t i = 0; i < node->output_count; i++)
        if (is_activation(node->outputs[i]) && has_range(storage, node->outputs[i]))
            storage->values[node->outputs[i]->id].bits = own->bits;
}

/* Samples with no padding show a mask as all zeros, or never choose its constant. */
static void find_depth(const StorageChoice *storage, const Value *value) {
    const Statistics *s = statistics_of(storage, value);
    const Node *node = value->producer;
    float *depth = &storage->values[value->id].depth;
    if (!value->is_mask)
        return;
    *depth = s && s->range.low == 0 && s->range.high == 0 ? MASK_FLOOR : 0;
    for (size_t i = 0; node && i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        if (!x || x->dtype != RUSH_F32 || !carries_mask(node, i))
            continue;
        bool chosen = x->data && node->op == &op_select;
        *depth = fminf(*depth,
                       chosen ? range_of(x->data, ELEMENTS(x)).low : storage->values[x->id].depth);
    }
}

static bool is_stored_for_one_reader(const StorageChoice *storage, const Value *value) {
    return value->producer && value->use_count == 1 && storage->values[value->id].bits;
}

static bool is_short_last_softmax(const StorageChoice *storage, const Node *node) {
    return node->op == &op_softmax && result_of(storage, node)->bits &&
           !result_of(storage, node)->reader && ELEMENTS(node->outputs[0]) <= FEW_SCORES;
}

/* A classifier's head is a last linear layer, with the mean before it and the softmax after it.
 * Nothing averages their noise away, so 8 bits would lose more there than in all the layers before,
 * and they hold so few numbers that 16 bits cost little. */
static void widen_head(const StorageChoice *storage, const Node *node) {
    NodeStorage *own = &storage->nodes[node->index];
    if (node->op != &op_matmul || !own->weighted || !result_of(storage, node)->bits)
        return;
    const Node *reader = result_of(storage, node)->reader;
    if (reader && !(node->outputs[0]->use_count == 1 && is_short_last_softmax(storage, reader)))
        return;
    result_of(storage, node)->bits = 16;
    if (reader)
        storage->nodes[reader->index].bits = result_of(storage, reader)->bits = 16;

    const Value *pooled = node->inputs[0];
    while (is_stored_for_one_reader(storage, pooled) && pooled->producer->op->view)
        pooled = pooled->producer->inputs[0];
    if (!is_stored_for_one_reader(storage, pooled) ||
        !node_is_kind(pooled->producer, &op_reduce, "mean"))
        return;
    own->bits = storage->values[pooled->id].bits = 16;
    for (const Value *view = node->inputs[0]; view != pooled; view = view->producer->inputs[0])
        storage->values[view->id].bits = 16;
}

/* Wider integers are of no use to a layer whose input has already been rounded to narrow ones. */
static void widen_producers(const StorageChoice *storage, const Node *node) {
    const NodeStorage *own = &storage->nodes[node->index];
    if (!own->moved && !is_raised(storage->recipe, node))
        return;
    for (size_t i = 0; i < node->input_count; i++) {
        const Node *producer = node->inputs[i] ? node->inputs[i]->producer : NULL;
        NodeStorage *earlier = producer ? &storage->nodes[producer->index] : NULL;
        if (earlier && earlier->bits && earlier->bits < own->bits)
            earlier->bits = own->bits;
    }
}

/* ---- For both ---- */

/* No range would hold a counter or a running sum for long. */
static bool outgrows_integers(const StorageChoice *storage, size_t input) {
    const Method *method = storage->method;
    return storage->recipe->growing &&
           storage->recipe->growing[method->states[input - method->input_count]];
}

/* On a CPU attention reads floats, and store_caches narrows them. */
static void spare_cache(const StorageChoice *storage, const Value *value) {
    while (value->producer && node_has(value->producer, TRAIT_PICKS))
        value = value->producer->inputs[0];
    if (!value->producer)
        storage->values[value->id].bits = 0;
}

/* State is stored as integers unless a node that stays float touches it. */
static void choose_for_states(const StorageChoice *storage) {
    const Method *method = storage->method;
    const Graph *graph = storage->graph;
    for (size_t i = 0; i < method->update_count; i++) {
        const Value *old = graph->inputs[method->updates[i]];
        const Value *final = graph->outputs[method->output_count + i];
        const Node *writer = final->producer;
        if (method->updates[i] < method->input_count || !is_activation(old))
            continue;
        bool grows = outgrows_integers(storage, method->updates[i]);
        storage->values[old->id].grows = storage->values[final->id].grows = grows;
        if (grows || !has_range(storage, old) || (writer && !storage->nodes[writer->index].bits))
            continue;
        storage->values[old->id].bits =
            writer ? storage->nodes[writer->index].bits : storage->recipe->bits;
        storage->values[final->id].watched = is_activation(final);
    }
    for (size_t i = 0; !integers_only(storage->recipe) && i < graph->node_count; i++)
        for (size_t k = 1; graph->nodes[i]->op == &op_attention && k <= 2; k++)
            spare_cache(storage, graph->nodes[i]->inputs[k]);
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t k = 0; !storage->nodes[i].bits && k < graph->nodes[i]->input_count; k++)
            if (graph->nodes[i]->inputs[k] && graph->nodes[i]->op != &op_size)
                storage->values[graph->nodes[i]->inputs[k]->id].bits = 0;
}

static void mark_watched(const StorageChoice *storage) {
    const Graph *graph = storage->graph;
    for (size_t i = 0; i < graph->node_count; i++)
        if (storage->nodes[i].weighted)
            storage->values[graph->nodes[i]->inputs[0]->id].watched = true;
    for (size_t id = 0; id < graph->value_count; id++)
        storage->values[id].watched |=
            storage->values[id].bits ||
            (integers_only(storage->recipe) && is_activation(graph->values[id]));
}

Status choose_storage(const Recipe *recipe, const Module *module, size_t method, Arena *arena,
                      StorageChoice *storage) {
    Graph *graph = module->methods[method].graph;
    tag_masks(graph);
    *storage = (StorageChoice){recipe,
                               &module->methods[method],
                               graph,
                               recipe->statistics ? recipe->statistics[method] : NULL,
                               ARENA_NEW(arena, NodeStorage, graph->node_count),
                               ARENA_NEW(arena, ValueStorage, graph->value_count)};
    if (!storage->nodes || !storage->values)
        return out_of_memory();
    for (size_t i = 0; i < graph->node_count; i++)
        storage->nodes[i] = choose_for_node(storage, graph->nodes[i]);
    spare_guarded_nodes(storage);
    if (!integers_only(recipe))
        spare_narrow_layers(storage);
    for (size_t i = 0; i < storage->method->output_count; i++)
        storage->values[graph->outputs[i]->id].needs_float = true;
    for (size_t i = graph->node_count; i-- > 0;) {
        pass_needs_up(storage, graph->nodes[i]);
        widen_producers(storage, graph->nodes[i]);
    }
    choose_for_states(storage);
    for (size_t i = 0; i < storage->method->input_count; i++)
        find_depth(storage, graph->inputs[i]);
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->output_count)
            find_depth(storage, graph->nodes[i]->outputs[0]);
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->output_count)
            (integers_only(recipe) ? store_everywhere : store_where_it_pays)(storage,
                                                                             graph->nodes[i]);
    for (size_t i = 0; integers_only(recipe) && i < graph->node_count; i++)
        widen_head(storage, graph->nodes[i]);
    mark_watched(storage);
    return NULL;
}
