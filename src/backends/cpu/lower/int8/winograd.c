/* Plans the convolutions that int8_winograd.h describes. */
#include "backends/cpu/kernels/int8/winograd.h"

#include "backends/cpu/lower/int8/int8.h"

enum {
    MOST_INPUTS = INT8_MAX_DEPTH / 9 / 4, /* four times a sum must fit in 32 bits */
    FEWEST_TILES = 16 * INT8_ROWS,        /* to be worth reading the larger weights */
    MOST_STACKS = 8,
};

static int64_t tiles_along(const Conv *c, int axis) {
    return divide_up(c->out[axis], 2);
}

static size_t weight_bytes(const Conv *c) {
    return (size_t)(divide_up(c->outputs, INT8_PANEL) * INT8_POINTS * c->inputs / 2) * sizeof(Cell);
}

/* Where bytes have a dot product of their own, they are multiplied faster than this could be. */
bool int8_winograd_pays(const Processor *processor, const Node *node) {
    if (processor->isa != ISA_AVX2 || node->op != &op_conv || node->inputs[0]->rank != 4 ||
        !has_byte_coding(node->inputs[0]))
        return false;
    const Conv c = conv_geometry(node);
    for (int i = HEIGHT; i <= WIDTH; i++)
        if (c.kernel[i] != 3 || c.stride[i] != 1 || c.dilation[i] != 1 || c.out[i] < 8)
            return false;
    return c.groups == 1 && c.inputs % INT8_CHANNELS == 0 && c.inputs <= MOST_INPUTS &&
           c.outputs >= 2 * (int64_t)INT8_PANEL && weight_bytes(&c) <= processor->l2_bytes &&
           max_int(c.batch, 1) * tiles_along(&c, HEIGHT) * tiles_along(&c, WIDTH) >= FEWEST_TILES;
}

const Cell *int8_winograd_weights(Loader *loader, const Node *conv, const Int8Weights *weights) {
    const Int8WinogradKernels *kernels = ISA_SELECT(int8_winograd_kernels, loader->processor.isa);
    const Conv c = conv_geometry(conv);
    bool fresh;
    Cell *cells = loader_derive(loader, conv, DERIVED_WINOGRAD, weight_bytes(&c), &fresh);
    for (int64_t i = 0; cells && fresh && i < weights->panels; i++)
        kernels->transform_weights(cells + i * INT8_POINTS * c.inputs / 2,
                                   weights->data + i * weights->quads * INT8_QUAD_BYTES,
                                   c.inputs / 4);
    return cells;
}

/* A block of tiles is transformed once, and stays in L2 while each panel multiplies it. The scratch
 * holds two rows of sums, the block's stacks, and a pixel of padding. */
typedef struct Int8Winograd {
    const Int8WinogradKernels *kernels;
    const RescaleKernels *finishing;
    const Cell *weights;
    Conv conv;
    Ref x;
    Coding coding;
    Int8Output output;
    int64_t tiles, block_stacks, stack_pairs;
} Int8Winograd;

enum { STACK_SUMS = 2 * INT8_ROWS * INT8_PANEL }; /* in one row */

/* Tiles that lie side by side, from the output pixel of the first on. */
typedef struct TileRun {
    int64_t image, top, left, count;
} TileRun;

static TileRun run_from(const Conv *c, int64_t tile, int64_t end) {
    int64_t across = tiles_along(c, WIDTH), down = tiles_along(c, HEIGHT), line = tile / across;
    return (TileRun){line / down, line % down * 2, tile % across * 2,
                     min_int(end - tile, across - tile % across)};
}

static void transform_run(const Int8Winograd *a, const uint8_t *x, const uint8_t *padding,
                          TileRun run, int64_t index, int32_t *stacks) {
    const Conv *c = &a->conv;
    x += run.image * volume(c->in) * c->inputs;
    for (int64_t i = 0; i < run.count; i++, index++) {
        const uint8_t *pixels[INT8_POINTS];
        for (int k = 0; k < INT8_POINTS; k++) {
            int64_t h = run.top + k / 4 - c->before[HEIGHT];
            int64_t w = run.left + 2 * i + k % 4 - c->before[WIDTH];
            bool inside = h >= 0 && h < c->in[HEIGHT] && w >= 0 && w < c->in[WIDTH];
            pixels[k] = inside ? x + (h * c->in[WIDTH] + w) * c->inputs : padding;
        }
        int32_t *to =
            stacks + index / INT8_ROWS * a->stack_pairs + index % INT8_ROWS * c->inputs / 2;
        a->kernels->transform_tile(to, pixels, c->inputs / 4, &a->coding);
    }
}

static void compute_block(const Int8Winograd *a, const Worker *w, int64_t first, int64_t end) {
    const Conv *c = &a->conv;
    int32_t *sums[2] = {w->scratch, (int32_t *)w->scratch + a->block_stacks * STACK_SUMS};
    int32_t *stacks = sums[1] + a->block_stacks * STACK_SUMS;
    uint8_t *padding =
        memset(stacks + a->block_stacks * a->stack_pairs, a->coding.zero_point, (size_t)c->inputs);
    TileRun runs[MOST_STACKS * INT8_ROWS];
    int run_count = 0;
    for (int64_t tile = first; tile < end; tile += runs[run_count++].count) {
        runs[run_count] = run_from(c, tile, end);
        transform_run(a, ref_data(w, a->x), padding, runs[run_count], tile - first, stacks);
    }

    RescaleBlock out = {.sums_stride = INT8_PANEL,
                        .stride = c->outputs,
                        .residual = ref_data(w, a->output.residual),
                        .output = ref_data(w, a->output.at)};
    for (; out.column < c->outputs; out.column += INT8_PANEL) {
        const Cell *panel = a->weights + out.column / INT8_PANEL * INT8_POINTS * c->inputs / 2;
        for (int64_t i = 0; i < divide_up(end - first, INT8_ROWS); i++)
            a->kernels->multiply(stacks + i * a->stack_pairs, panel, c->inputs / 4,
                                 sums[0] + i * STACK_SUMS, sums[1] + i * STACK_SUMS);
        out.columns = min_int(INT8_PANEL, c->outputs - out.column);
        int64_t done = 0;
        for (const TileRun *run = runs; run < runs + run_count; done += run++->count)
            for (int64_t y = run->top; y < min_int(run->top + 2, c->out[HEIGHT]); y++) {
                int64_t pixel = (run->image * c->out[HEIGHT] + y) * c->out[WIDTH] + run->left;
                out.sums = sums[y % 2] + 2 * done * INT8_PANEL;
                out.rows = min_int(2 * run->count, c->out[WIDTH] - run->left);
                out.at = pixel * c->outputs + out.column;
                a->finishing->rescale_ints(&a->output.rescale, &out);
            }
    }
}

static void winograd_task(const void *args, const Worker *w) {
    const Int8Winograd *a = args;
    int64_t block = a->block_stacks * INT8_ROWS;
    int64_t end = min_int(a->tiles, w->end * INT8_ROWS);
    for (int64_t tile = w->first * INT8_ROWS; tile < end; tile += block)
        compute_block(a, w, tile, min_int(end, tile + block));
}

void int8_winograd_lower(Planner *p, const Node *conv, const Cell *weights) {
    const Conv c = conv_geometry(conv);
    Int8Winograd a = {
        .kernels = ISA_SELECT(int8_winograd_kernels, plan_isa(p)),
        .finishing = ISA_SELECT(rescale_kernels, plan_isa(p)),
        .weights = weights,
        .conv = c,
        .x = plan_input(p, conv->inputs[0], CHANNELS_LAST).at,
        .coding = coding_of(conv->inputs[0]),
        .tiles = c.batch * tiles_along(&c, HEIGHT) * tiles_along(&c, WIDTH),
        .stack_pairs = c.inputs / 2 * INT8_POINTS * INT8_ROWS,
    };
    a.output = plan_int8_output(p, conv, 1, CHANNELS_LAST);
    int64_t fit = (int64_t)(plan_processor(p)->l2_bytes / 4 / sizeof(int32_t)) / a.stack_pairs;
    a.block_stacks = min_int(max_int(fit, 1), MOST_STACKS);
    int64_t words = a.block_stacks * (2 * (int64_t)STACK_SUMS + a.stack_pairs);
    Step step = {.name = "int8 winograd",
                 .task = winograd_task,
                 .units = divide_up(a.tiles, INT8_ROWS),
                 .cycles = a.stack_pairs * c.outputs / 12,
                 .scratch_bytes = (uint64_t)words * sizeof(int32_t) + (uint64_t)c.inputs};
    plan_step(p, step, &a, sizeof a);
}
