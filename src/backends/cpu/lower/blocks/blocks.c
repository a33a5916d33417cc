/* block_matmul and block_index. Both want one layout, so a tied embedding is stored once. */
#include "backends/cpu/kernels/blocks.h"

#include "backends/cpu/plan/lowering.h"
#include "ops/element.h"

extern const Lowering lowering_block_matmul;

/* ---- Weights ---- */

static bool accept_weights(const Node *node, Reason *reason) {
    const Value *q = node->inputs[BLOCK_INTEGERS];
    int64_t block = rush_attr_int(node, "block");
    for (int i = BLOCK_INTEGERS; i <= BLOCK_ZERO_POINTS; i++)
        if (!node->inputs[i]->data || ELEMENTS(q) == 0)
            return decline(reason, "the weights are empty, or are not constants");
    return block % 8 == 0 || block >= q->shape[1] ||
           decline(reason, "a block of weights must be a multiple of 8");
}

static bool weights_layout(const Node *node, size_t input, const rush_settings *settings,
                           Layout *layout) {
    (void)settings;
    if (input < BLOCK_INTEGERS || input > BLOCK_ZERO_POINTS)
        return false;
    const int64_t *shape = node->inputs[input]->shape;
    int64_t bits = rush_attr_int(node, "bits"), panels = divide_up(shape[0], BLOCK_PANEL);
    *layout = (Layout){.count = 3,
                       .levels = {{0, panels}, {1, shape[1]}, {0, BLOCK_PANEL}},
                       .bits = bits == 4 && input != BLOCK_SCALES ? 4 : 0};
    if (input == BLOCK_INTEGERS) {
        layout->levels[1].size = divide_up(shape[1], X_BLOCK) * X_BLOCK * bits / 32;
        layout->levels[3].axis = 1;
        layout->levels[3].size = 32 / bits;
        layout->count = 4;
    }
    return true;
}

static Status prepare_weights(Loader *loader, const Node *node, const void **prepared) {
    const void *data[BLOCK_BIAS];
    Layout layouts[BLOCK_BIAS];
    for (size_t i = BLOCK_INTEGERS; i <= BLOCK_ZERO_POINTS; i++) {
        weights_layout(node, i, NULL, &layouts[i]);
        if (!(data[i] = constant_in_layout(node->inputs[i], &layouts[i], loader->arena)))
            return out_of_memory();
    }
    BlockWeights weights = {
        .words = data[BLOCK_INTEGERS],
        .scales = data[BLOCK_SCALES],
        .zero_points = data[BLOCK_ZERO_POINTS],
        .columns = node->inputs[BLOCK_INTEGERS]->shape[0],
        .depth = node->inputs[BLOCK_INTEGERS]->shape[1],
        .block = rush_attr_int(node, "block"),
        .blocks = node->inputs[BLOCK_SCALES]->shape[1],
        .column_words = layouts[BLOCK_INTEGERS].levels[1].size,
        .bits = (int)rush_attr_int(node, "bits"),
        .half_scales = node->inputs[BLOCK_SCALES]->dtype == RUSH_F16,
    };
    *prepared = arena_copy(loader->arena, &weights, sizeof weights);
    return *prepared ? NULL : out_of_memory();
}

/* ---- block_matmul ---- */

/* Products of one `x` are one step: a token's are so short that waiting for the threads counts. */
enum { MOST_SIBLINGS = 4 };

typedef struct Products {
    const BlockKernels *kernels;
    bool rounds;
    Ref reals, x; /* `x` is what the kernel reads: those, or their RoundedBlocks */
    int64_t rows, depth, row_bytes;
    int64_t panels;     /* of all the siblings */
    int64_t strip_rows; /* as many as stay in cache while every panel passes */
    size_t round_tasks, tasks, count;
    struct Sibling {
        const BlockWeights *weights;
        Ref bias, y;
    } siblings[MOST_SIBLINGS];
} Products;

static void round_task(const void *args, const Worker *w, size_t index) {
    const Products *s = args;
    const float *reals = ref_data(w, s->reals);
    char *x = ref_data(w, s->x);
    int64_t end = share(s->rows, s->round_tasks, index + 1);
    for (int64_t row = share(s->rows, s->round_tasks, index); row < end; row++)
        s->kernels->round_row((RoundedBlock *)(x + row * s->row_bytes), reals + row * s->depth,
                              s->depth);
}

static int64_t panels_of(const BlockWeights *weights) {
    return divide_up(weights->columns, BLOCK_PANEL);
}

/* A unit is one panel on one strip of rows. */
static void product_task(const void *args, const Worker *w, size_t index) {
    const Products *s = args;
    int64_t units = divide_up(s->rows, s->strip_rows) * s->panels;
    int64_t end = share(units, s->tasks, index + 1);
    for (int64_t unit = share(units, s->tasks, index); unit < end; unit++) {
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

static void add_sibling(Planner *p, Products *s, const Node *node, const BlockWeights *weights) {
    struct Sibling *sibling = &s->siblings[s->count++];
    sibling->weights = weights;
    sibling->bias = plan_input(p, node->inputs[BLOCK_BIAS], ROW_MAJOR).at;
    sibling->y = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    s->panels += panels_of(weights);
}

static void absorb_siblings(Planner *p, Products *s, const Value *x) {
    const Node *node;
    for (size_t passed = 0; s->count < MOST_SIBLINGS && (node = plan_reader(p, x, passed));) {
        const BlockWeights *weights = plan_prepared(p, node, &lowering_block_matmul);
        if (weights && (rush_attr_int(node, "x_block") != 0) == s->rounds &&
            (!node->inputs[BLOCK_BIAS] || node->inputs[BLOCK_BIAS]->data)) {
            plan_absorb(p, node);
            add_sibling(p, s, node, weights);
        } else {
            passed++;
        }
    }
}

static void matmul_lower(Planner *p, const Node *node, const void *prepared) {
    const BlockWeights *weights = prepared;
    const Value *x = node->inputs[0];
    Products s = {
        .kernels = ISA_SELECT(block_kernels, plan_isa(p)),
        .rounds = rush_attr_int(node, "x_block") != 0,
        .reals = plan_input(p, x, ROW_MAJOR).at,
        .rows = ELEMENTS(x) / weights->depth,
        .depth = weights->depth,
    };
    add_sibling(p, &s, node, weights);
    absorb_siblings(p, &s, x);

    s.row_bytes = s.rounds ? divide_up(s.depth, X_BLOCK) * (int64_t)sizeof(RoundedBlock)
                           : s.depth * (int64_t)sizeof(float);
    s.x = s.rounds ? plan_buffer(p, (size_t)(s.rows * s.row_bytes)) : s.reals;
    s.round_tasks = plan_tasks(p, s.rows, s.depth);
    if (s.rounds)
        plan_step(p, (Step){.name = "round to int8", .task = round_task, .tasks = s.round_tasks},
                  &s, sizeof s);

    int64_t cached_rows = (int64_t)plan_processor(p)->l2_bytes / 8 / s.row_bytes;
    s.strip_rows = min_int(s.rows, (cached_rows / BLOCK_TILE_ROWS + 1) * BLOCK_TILE_ROWS);
    s.tasks =
        plan_tasks(p, divide_up(s.rows, s.strip_rows) * s.panels, (s.strip_rows + 3) * s.depth / 2);
    Step step = {.name = s.rounds ? "int4 matmul" : "matmul of block weights",
                 .task = product_task,
                 .tasks = s.tasks};
    plan_step(p, step, &s, sizeof s);
}

static bool matmul_accept(const Node *node, Reason *reason) {
    int64_t x_block = rush_attr_int(node, "x_block");
    if (x_block && (x_block != X_BLOCK || rush_attr_int(node, "bits") != 4 ||
                    rush_attr_int(node, "block") % X_BLOCK != 0))
        return decline(reason, "activations are rounded only by %d, for 4-bit weights", X_BLOCK);
    return accept_weights(node, reason);
}

const Lowering lowering_block_matmul = {
    .op = &op_block_matmul,
    .takes = PLAIN_NODES,
    .accept = matmul_accept,
    .layout = weights_layout,
    .prepare = prepare_weights,
    .lower = matmul_lower,
};

/* ---- block_index ---- */

typedef struct Lookup {
    const BlockWeights *weights;
    Ref indices, y;
    int64_t count;
    bool wrap;
    size_t tasks;
} Lookup;

static Status check_indices(const void *args, const Worker *w) {
    const Lookup *s = args;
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

static void lookup_task(const void *args, const Worker *w, size_t index) {
    const Lookup *s = args;
    const int64_t *indices = ref_data(w, s->indices);
    float *y = ref_data(w, s->y);
    int64_t end = share(s->count, s->tasks, index + 1);
    for (int64_t i = share(s->count, s->tasks, index); i < end; i++)
        dequantize_column(y + i * s->weights->depth, s->weights,
                          indices[i] < 0 ? indices[i] + s->weights->columns : indices[i]);
}

static void index_lower(Planner *p, const Node *node, const void *prepared) {
    Lookup s = {.weights = prepared,
                .count = ELEMENTS(node->inputs[0]),
                .wrap = rush_attr_int(node, "wrap")};
    s.indices = plan_input(p, node->inputs[0], ROW_MAJOR).at;
    s.y = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    s.tasks = plan_tasks(p, s.count, 4 * s.weights->depth);
    Step step = {
        .name = node->op_name, .task = lookup_task, .tasks = s.tasks, .check = check_indices};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_block_index = {
    .op = &op_block_index,
    .takes = PLAIN_NODES,
    .accept = accept_weights,
    .layout = weights_layout,
    .prepare = prepare_weights,
    .lower = index_lower,
};
