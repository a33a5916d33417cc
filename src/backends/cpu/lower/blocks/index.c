/* block_index: rows of an embedding, dequantized as they are read. */
#include "backends/cpu/lower/blocks/blocks.h"
#include "ops/element.h"

typedef struct BlockLookup {
    const BlockWeights *weights;
    Ref indices, y;
    int64_t count;
    bool wrap;
} BlockLookup;

static Status check_indices(const void *args, const Worker *w) {
    const BlockLookup *s = args;
    const int64_t *indices = ref_data(w, s->indices);
    for (int64_t i = 0; i < s->count; i++)
        TRY(check_row_index(indices[i], s->weights->columns, s->wrap));
    return NULL;
}

static void dequantize_column(float *to, const BlockWeights *w, int64_t column) {
    int64_t panel = column / BLOCK_PANEL, lane = column % BLOCK_PANEL, bits = w->bits;
    const uint32_t *words = w->words + panel * w->column_words * BLOCK_PANEL + lane;
    int mask = (1 << bits) - 1;
    for (int64_t block = 0, k = 0; block < w->blocks; block++) {
        int64_t at = (panel * w->blocks + block) * BLOCK_PANEL + lane;
        float scale = (float)load_real(w->scales, w->half_scales ? RUSH_F16 : RUSH_F32, at);
        int zero = w->zero_points[at * bits / 8] >> at * bits % 8 & mask;
        for (int64_t end = min_int(k + w->block, w->depth); k < end; k++) {
            int q = (int)(words[k * bits / 32 * BLOCK_PANEL] >> k * bits % 32 & mask);
            to[k] = (float)(q - zero) * scale;
        }
    }
}

static void lookup_task(const void *args, const Worker *w) {
    const BlockLookup *s = args;
    const int64_t *indices = ref_data(w, s->indices);
    float *y = ref_data(w, s->y);
    for (int64_t i = w->first; i < w->end; i++)
        dequantize_column(y + i * s->weights->depth, s->weights,
                          indices[i] < 0 ? indices[i] + s->weights->columns : indices[i]);
}

static void index_lower(Planner *p, const Node *node) {
    BlockLookup s = {.weights = plan_prepared(p, node),
                     .count = ELEMENTS(node->inputs[0]),
                     .wrap = rush_attr_int(node, "wrap")};
    s.indices = plan_input(p, node->inputs[0], ROW_MAJOR).at;
    s.y = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    Step step = {node->op_name, lookup_task, s.count, 4 * s.weights->depth, .check = check_indices};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_block_index = {
    .accept = block_weights_accept,
    .layout = block_weights_layout,
    .prepare = block_weights_prepare,
    .lower = index_lower,
};
