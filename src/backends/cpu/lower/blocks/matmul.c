/* block_matmul, of floats or of rows that are first rounded to 8 bits. */
#include "backends/cpu/lower/blocks/blocks.h"

typedef struct Products {
    const BlockKernels *kernels;
    bool rounds;
    Ref reals, x; /* `x` is what the kernel reads: those, or their RoundedBlocks */
    int64_t rows, depth, row_bytes;
    int64_t panels;     /* of all the siblings */
    int64_t strip_rows; /* as many as stay in cache while every panel passes */
    struct Sibling {
        const BlockWeights *weights;
        Ref bias, y;
    } siblings[MOST_SIBLINGS];
} Products;

static void round_task(const void *args, const Worker *w) {
    const Products *s = args;
    const float *reals = ref_data(w, s->reals);
    char *x = ref_data(w, s->x);
    for (int64_t row = w->first; row < w->end; row++)
        s->kernels->round_row((RoundedBlock *)(x + row * s->row_bytes), reals + row * s->depth,
                              s->depth);
}

static int64_t panels_of(const BlockWeights *weights) {
    return divide_up(weights->columns, BLOCK_PANEL);
}

/* A unit is one panel on one strip of rows. */
static void product_task(const void *args, const Worker *w) {
    const Products *s = args;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        int64_t row = unit / s->panels * s->strip_rows, panel = unit % s->panels;
        const struct Sibling *sibling = s->siblings;
        for (; panel >= panels_of(sibling->weights); sibling++)
            panel -= panels_of(sibling->weights);
        BlockProduct product = {
            .weights = sibling->weights,
            .panel = panel,
            .rows = min_int(s->strip_rows, s->rows - row),
            .x = (char *)ref_data(w, s->x) + row * s->row_bytes,
            .bias = ref_data(w, sibling->bias),
            .y = (float *)ref_data(w, sibling->y) + row * sibling->weights->columns,
        };
        (s->rounds ? s->kernels->multiply_rounded : s->kernels->multiply_floats)(&product);
    }
}

void plan_block_matmuls(Planner *p, const Node *const *siblings, size_t count) {
    const Value *x = siblings[0]->inputs[0];
    Products s = {
        .kernels = ISA_SELECT(block_kernels, plan_isa(p)),
        .rounds = rush_attr_int(siblings[0], "x_block") != 0,
        .reals = plan_input(p, x, ROW_MAJOR).at,
        .rows = shape_elements(x->shape, x->rank - 1),
        .depth = x->shape[x->rank - 1],
    };
    for (size_t i = 0; i < count; i++) {
        s.siblings[i].weights = plan_prepared(p, siblings[i]);
        s.siblings[i].bias = plan_input(p, siblings[i]->inputs[BLOCK_BIAS], ROW_MAJOR).at;
        s.siblings[i].y = plan_output(p, siblings[i]->outputs[0], ROW_MAJOR).at;
        s.panels += panels_of(s.siblings[i].weights);
    }

    s.row_bytes = s.rounds ? divide_up(s.depth, X_BLOCK) * (int64_t)sizeof(RoundedBlock)
                           : s.depth * (int64_t)sizeof(float);
    s.x = s.rounds ? plan_buffer(p, (uint64_t)(s.rows * s.row_bytes)) : s.reals;
    if (s.rounds)
        plan_step(p, (Step){"round to int8", round_task, s.rows, .cycles = s.depth}, &s, sizeof s);

    int64_t cached_rows = (int64_t)plan_processor(p)->l2_bytes / 8 / s.row_bytes;
    s.strip_rows = min_int(s.rows, (cached_rows / BLOCK_TILE_ROWS + 1) * BLOCK_TILE_ROWS);
    Step step = {.name = s.rounds ? "int4 matmul" : "matmul of block weights",
                 .task = product_task,
                 .units = divide_up(s.rows, s.strip_rows) * s.panels,
                 .cycles = (s.strip_rows + 3) * s.depth / 2};
    plan_step(p, step, &s, sizeof s);
}

static void matmul_lower(Planner *p, const Node *node) {
    plan_block_matmuls(p, &node, 1);
}

static bool matmul_accept(const Node *node, Reason *reason) {
    int64_t x_block = rush_attr_int(node, "x_block");
    if (x_block && (x_block != X_BLOCK || rush_attr_int(node, "bits") != 4 ||
                    rush_attr_int(node, "block") % X_BLOCK != 0))
        return decline(reason, "activations are rounded only by %d, for 4-bit weights", X_BLOCK);
    return block_weights_accept(node, reason);
}

const Lowering lowering_block_matmul = {
    .accept = matmul_accept,
    .layout = block_weights_layout,
    .prepare = block_weights_prepare,
    .lower = matmul_lower,
};
