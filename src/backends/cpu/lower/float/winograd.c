#include "backends/cpu/kernels/float/winograd.h"
#include "backends/cpu/lower/float/conv.h"

static int64_t tile_count(const Conv *conv) {
    return conv->batch * conv->out[DEPTH] * divide_up(conv->out[HEIGHT], WINOGRAD_OUT) *
           divide_up(conv->out[WIDTH], WINOGRAD_OUT);
}

bool winograd_pays(const Node *node) {
    Conv conv = conv_geometry(node);
    for (int i = HEIGHT; i < SPATIAL; i++)
        if (conv.kernel[i] != 3 || conv.stride[i] != 1 || conv.dilation[i] != 1)
            return false;
    bool slides = conv.stride[DEPTH] == 1 && conv.dilation[DEPTH] == 1;
    if (conv.kernel[DEPTH] > (slides ? WINOGRAD_MAX_PLANES : 1) || conv.groups != 1 ||
        conv.inputs < 8 || conv.inputs % 2)
        return false;
    /* A size that is not known yet is taken to be a modest one. */
    conv.batch = conv.batch == UNKNOWN ? 1 : conv.batch;
    for (int i = 0; i < SPATIAL; i++)
        conv.out[i] = conv.out[i] == UNKNOWN ? 16 : conv.out[i];

    /* The costs are for one input channel and one panel, in multiplications by a row of the panel:
     * the products, the transforms of the inputs and outputs, and that of the weights. */
    int64_t tiles = max_int(tile_count(&conv), 4);
    int64_t per_tile = WINOGRAD_POINTS + 25 / divide_up(conv.outputs, PANEL) +
                       450 / (conv.inputs * conv.kernel[DEPTH]);
    int64_t cost = tiles * per_tile + 150 * divide_up(tiles, WINOGRAD_MAX_TILES);
    /* After a ReLU, the direct sum skips many of its nine terms for each output. */
    bool sparse =
        is_rectified(node->inputs[0]) && conv.outputs % PANEL == 0 && conv.outputs >= 4L * PANEL;
    return (double)cost < (sparse ? 5.5 : 8) * (double)(conv.batch * volume(conv.out));
}

typedef struct Winograd {
    Conv conv;
    const WinogradKernels *kernels;
    Ref x;
    Weights weights;
    WeightFormat format;
    Output output;
    const float *zeros;
    int64_t depth, y_stride;
    size_t blocks, column_parts;
    int64_t block_tiles, block_layers; /* where the kernel has several planes */
} Winograd;

/* The tiles of one block. */
typedef struct TileRange {
    int64_t first, tiles, layers;
} TileRange;

static TileRange find_range(const Winograd *g, size_t block) {
    const Conv *conv = &g->conv;
    if (conv->kernel[DEPTH] == 1) {
        int64_t first = share(tile_count(conv), g->blocks, block);
        return (TileRange){first, share(tile_count(conv), g->blocks, block + 1) - first, 1};
    }
    int64_t planes = conv->out[DEPTH], area = tile_count(conv) / conv->batch / planes;
    int64_t across = divide_up(area, g->block_tiles), deep = divide_up(planes, g->block_layers);
    int64_t slab = (int64_t)block / across, tile = (int64_t)block % across * g->block_tiles;
    int64_t plane = slab % deep * g->block_layers;
    return (TileRange){(slab / deep * planes + plane) * area + tile,
                       min_int(g->block_tiles, area - tile),
                       min_int(g->block_layers, planes - plane)};
}

static void winograd_task(const void *args, const Worker *w) {
    const Winograd *g = args;
    const Conv *conv = &g->conv;
    size_t index = (size_t)w->first, block = index / g->column_parts,
           part = index % g->column_parts;
    int64_t panels = divide_up(conv->outputs, PANEL);
    TileRange range = find_range(g, block);
    g->kernels->block(&(WinogradBlock){
        .conv = conv,
        .first_tile = range.first,
        .tiles = range.tiles,
        .layers = range.layers,
        .first_column = PANEL * share(panels, g->column_parts, part),
        .end_column = min_int(PANEL * share(panels, g->column_parts, part + 1), conv->outputs),
        .depth = g->depth,
        .x = ref_data(w, g->x),
        .panels = weights_data(&g->weights, w),
        .format = g->format,
        .zeros = g->zeros,
        .y = ref_data(w, g->output.at),
        .y_stride = g->y_stride,
        .finish = output_finish(&g->output, w),
        .scratch = w->scratch,
    });
}

/* Each block transforms the weights again, and each part of the columns the inputs, so there are
 * only as many of either as give the threads equal shares. */
static void cut_blocks(Winograd *g, int64_t threads) {
    enum { DEEP_ENOUGH = 12 }; /* layers, beside which the planes before and after cost little */
    const Conv *conv = &g->conv;
    int64_t tiles = tile_count(conv), blocks = divide_up(tiles, WINOGRAD_MAX_TILES);
    int64_t parts = min_int(max_int(threads / blocks, 1), divide_up(conv->outputs, PANEL));
    if (conv->kernel[DEPTH] == 1) {
        blocks = min_int(divide_up(blocks, threads / parts) * (threads / parts), tiles);
        g->block_tiles = divide_up(tiles, blocks);
        g->block_layers = 1;
    } else {
        int64_t planes = conv->out[DEPTH], area = tiles / conv->batch / planes;
        g->block_layers = even_block(planes, DEEP_ENOUGH);
        g->block_tiles = even_block(area, WINOGRAD_MAX_TILES / g->block_layers);
        blocks = conv->batch * divide_up(planes, g->block_layers) * divide_up(area, g->block_tiles);
    }
    g->blocks = (size_t)blocks;
    g->column_parts = (size_t)parts;
}

void plan_winograd(Planner *p, const ConvPlan *plan) {
    const Conv *conv = &plan->conv;
    int64_t l1_rows = (int64_t)(plan_processor(p)->l1_bytes / sizeof(float)) / PANEL;
    Winograd g = {
        .conv = *conv,
        .kernels = ISA_SELECT(winograd_kernels, plan_isa(p)),
        .x = plan_input(p, plan->x, CHANNELS_LAST).at,
        .weights = plan->weights,
        .format = plan->format,
        .zeros = plan_allocate(p, sizeof(float) * conv->inputs),
        .depth = PANEL * even_block(divide_up(conv->inputs, PANEL),
                                    l1_rows / 8 / PANEL / conv->kernel[DEPTH]),
    };
    g.output = plan_pixel_output(p, &plan->epilogue, &g.y_stride);
    cut_blocks(&g, plan_threads(p));
    plan_step(p,
              (Step){.name = "winograd",
                     .task = winograd_task,
                     .units = (int64_t)(g.blocks * g.column_parts),
                     .tasks = g.blocks * g.column_parts,
                     .scratch_bytes =
                         g.kernels->scratch_bytes(conv, g.block_tiles, g.block_layers, g.depth)},
              &g, sizeof g);
}
