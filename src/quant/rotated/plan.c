#include "quant/rotated/plan.h"

#include "ops/rotated.h"
#include "passes/block_weights.h"

/* ---- Matrices, which are known by their contents ---- */

static size_t weight_bytes(const FloatMatrices *w) {
    return (size_t)(w->count * w->columns * w->depth) * rush_dtype_size(w->dtype);
}

static uint64_t hash_weights(const FloatMatrices *w) {
    enum { PREFIX = 1024 };
    return hash_bytes(weight_bytes(w), w->data,
                      weight_bytes(w) < PREFIX ? weight_bytes(w) : PREFIX);
}

static bool same_weights(const void *first, const void *second) {
    const FloatMatrices *a = first, *b = second;
    return a->dtype == b->dtype && a->count == b->count && a->columns == b->columns &&
           a->depth == b->depth && a->transposed == b->transposed &&
           (a->data == b->data || memcmp(a->data, b->data, weight_bytes(a)) == 0);
}

void page_out_weights(const WeightPlan *plan, const FloatMatrices *weights) {
    arena_page_out(&plan->module->arena, weights->data, weight_bytes(weights));
}

/* Whether indices come from counting, within `depth` nodes. A count of known length has been
 * folded to a constant. */
static bool are_positions(const Value *indices, int depth) {
    if (!indices || indices->data)
        return indices && indices->rank > 0;
    const Node *node = indices->producer;
    bool counted = node && node_has(node, TRAIT_COUNTS);
    for (size_t i = 0; node && depth > 0 && i < node->input_count; i++)
        counted = counted || are_positions(node->inputs[i], depth - 1);
    return counted;
}

/* A table that is read by position or by subscript, as rotary angles and masks are, is small and
 * needs its precision. */
static bool is_layer(const Node *node, Layer *layer) {
    return find_layer(node, layer) &&
           (layer->x || (!rush_attr_int(node, "wrap") && !are_positions(node->inputs[1], 6)));
}

PlannedMatrix *planned_matrix(const WeightPlan *plan, const Node *node, Layer *layer) {
    if (!plan || !plan->matrix_count || !find_layer(node, layer))
        return NULL;
    PlannedMatrix *matrix =
        table_find(&plan->table, hash_weights(&layer->weights), &layer->weights);
    return matrix && !matrix->refused ? matrix : NULL;
}

/* ---- Listing ---- */

typedef struct LayerListing {
    WeightPlan *plan;
    const Recipe *recipe;
} LayerListing;

static Family *root_of(Family *family) {
    while (family->merged)
        family = family->merged;
    return family;
}

static Status add_matrix(WeightPlan *plan, const FloatMatrices *weights, PlannedMatrix **found) {
    uint64_t hash = hash_weights(weights);
    if ((*found = table_find(&plan->table, hash, weights)))
        return NULL;
    PlannedMatrix *matrix = *found = ARENA_NEW(plan->arena, PlannedMatrix, 1);
    Family *family = ARENA_NEW(plan->arena, Family, 1);
    if (!matrix || !family)
        return out_of_memory();
    family->depth = weights->depth;
    *matrix = (PlannedMatrix){*weights, .family = family};
    return table_intern(&plan->table, plan->arena, hash, matrix) &&
                   ARENA_PUSH(plan->arena, plan->matrices, plan->matrix_count, matrix)
               ? NULL
               : out_of_memory();
}

/* The layer that makes an attention node's values and nothing else, through a cache or not. */
static void mark_values(const WeightPlan *plan, const Node *attention) {
    const Value *values = attention->inputs[2];
    const Node *node = values->producer;
    while (node && node->op != &op_matmul) {
        if (node->op->flags & OP_OVERWRITES && node_has(node, TRAIT_PICKS))
            node = node->inputs[1]->producer;
        else if (node_has(node, TRAIT_JOINS) || node->op->view || node->op == &op_convert)
            node = node->inputs[node->input_count - 1]->producer;
        else
            return;
    }
    Layer layer;
    PlannedMatrix *matrix = node ? planned_matrix(plan, node, &layer) : NULL;
    if (matrix && matrix->weights.columns <= values->shape[1] * values->shape[3])
        matrix->makes_values = true;
}

/* `readers` has a family that multiplies each value. */
static Status list_layer(const LayerListing *l, const Layer *layer, Family **readers) {
    PlannedMatrix *matrix;
    TRY(add_matrix(l->plan, &layer->weights, &matrix));
    matrix->multiplied |= layer->x != NULL;
    matrix->looked_up |= !layer->x;
    matrix->stacked |= layer->picked != NULL;
    if (!layer->x || layer->picked)
        return NULL;
    Family **reader = &readers[layer->x->id], *family = root_of(matrix->family);
    if (*reader && root_of(*reader) != family)
        family->merged = root_of(*reader);
    *reader = family;
    Builder b = {0};
    matrix->refused |= cancels_an_offset(&b, layer->node);
    return b.status;
}

static Status list_layers(void *user, Graph *graph) {
    const LayerListing *l = user;
    Family **readers = ARENA_NEW(l->plan->arena, Family *, graph->value_count);
    if (!readers)
        return out_of_memory();
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        Layer layer;
        if (node->op == &op_attention)
            mark_values(l->plan, node);
        else if (is_layer(node, &layer) && !is_exempt(l->recipe, node))
            TRY(list_layer(l, &layer, readers));
    }
    return NULL;
}

static void drop_refused(WeightPlan *plan) {
    size_t count = 0;
    for (size_t i = 0; i < plan->matrix_count; i++)
        if (!plan->matrices[i]->refused)
            plan->matrices[count++] = plan->matrices[i];
    plan->matrix_count = count;
}

static Status join_family(WeightPlan *plan, PlannedMatrix *matrix) {
    Family *family = matrix->family = root_of(matrix->family);
    size_t depth = (size_t)family->depth;
    if (!family->matrix_count &&
        !((family->squares = ARENA_NEW(plan->arena, double, depth)) &&
          ARENA_PUSH(plan->arena, plan->families, plan->family_count, family)))
        return out_of_memory();
    double total = 0;
    for (size_t k = 0; k < depth; k++)
        total += matrix->squares[k];
    for (size_t k = 0; total > 0 && k < depth; k++)
        family->squares[k] += matrix->squares[k] / total * (double)matrix->weights.columns;
    family->looked_up |= matrix->looked_up;
    plan->weight_count += matrix->weights.count * matrix->weights.columns * family->depth;
    return ARENA_PUSH(plan->arena, family->matrices, family->matrix_count, matrix)
               ? NULL
               : out_of_memory();
}

Status plan_weights(WeightPlan *plan, const Recipe *recipe) {
    plan->table = (Table){.equal = same_weights};
    TRY(module_each_graph(plan->module, list_layers, &(LayerListing){plan, recipe}));
    for (size_t i = 0; !plan->whole && i < plan->matrix_count; i++) {
        PlannedMatrix *m = plan->matrices[i];
        bool large = m->weights.columns * m->weights.depth >= LARGE_TABLE;
        m->refused |= !m->stacked && !(large && m->looked_up && m->multiplied);
    }
    drop_refused(plan);
    TRY(survey_weights(plan));
    drop_refused(plan);
    for (size_t i = 0; i < plan->matrix_count; i++)
        TRY(join_family(plan, plan->matrices[i]));
    return NULL;
}

/* ---- Applying ---- */

static Value *share_constant(Rewriter *r, Dtype dtype, const int64_t *shape, int rank,
                             const void *data) {
    Value **constant = memo_for(r, data, sizeof(Value *));
    if (constant && !*constant)
        *constant = build_constant(&r->builder, dtype, shape, rank, data);
    return constant ? *constant : &r->builder.placeholder;
}

static bool rotate_layer(Rewriter *r, Node *node) {
    const Recipe *recipe = r->user;
    Layer layer;
    const PlannedMatrix *m = planned_matrix(recipe->plan, node, &layer);
    if (!m || is_exempt(recipe, node))
        return true;
    const FloatMatrices *w = &m->weights;
    int64_t shape[] = {w->count * divide_up(w->columns, ROTATED_PANEL),
                       rotated_bytes(m->bits, w->depth)};
    Value *codes = share_constant(r, RUSH_U8, shape, 2, m->codes);
    Value *gains = share_constant(r, RUSH_F32, &w->depth, 1, m->family->gains);
    return replace_with_blocks(r, node,
                               build_rotated_layer(&r->builder, &layer, m->bits, codes, gains));
}

Status apply_plan(void *user, Graph *graph) {
    Recipe *recipe = user;
    return rewrite(recipe->arena, graph, rotate_layer, recipe);
}
