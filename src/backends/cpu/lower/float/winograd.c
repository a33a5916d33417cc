#include "backends/cpu/kernels/float/winograd.h"
#include "backends/cpu/lower/float/conv.h"

static int64_t tile_count(const Conv *conv) {
    return conv->batch * divide_up(conv->out[HEIGHT], WINOGRAD_OUT) *
           divide_up(conv->out[WIDTH], WINOGRAD_OUT);
}

bool winograd_pays(const Node *node) {
    Conv conv = conv_geometry(node);
    for (int i = HEIGHT; i < SPATIAL; i++)
        if (conv.kernel[i] != 3 || conv.stride[i] != 1 || conv.dilation[i] != 1)
            return false;
    if (node->inputs[0]->rank != 4 || conv.groups != 1 || conv.inputs % 8)
        return false;
    /* A size that is not known yet is taken to be a modest one. */
    conv.batch = conv.batch == UNKNOWN ? 1 : conv.batch;
    for (int i = HEIGHT; i < SPATIAL; i++)
        conv.out[i] = conv.out[i] == UNKNOWN ? 16 : conv.out[i];

    /* The costs are for one input channel and one panel, in multiplications by a row of the panel:
     * the products, the transforms of the inputs and outputs, and that of the weights. */
    int64_t tiles = max_int(tile_count(&conv), 4);
    int64_t per_tile = WINOGRAD_POINTS + 25 / divide_up(conv.outputs, PANEL) + 450 / conv.inputs;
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
    Output output;
    const float *zeros;
    int64_t depth, y_stride;
    size_t blocks, column_parts;
} Winograd;

static void winograd_task(const void *args, const Worker *w) {
    const Winograd *g = args;
    const Conv *conv = &g->conv;
    size_t index = (size_t)w->first, block = index / g->column_parts,
           part = index % g->column_parts;
    int64_t panels = divide_up(conv->outputs, PANEL);
    int64_t first_tile = share(tile_count(conv), g->blocks, block);
    g->kernels->block(&(WinogradBlock){
        .conv = conv,
        .first_tile = first_tile,
        .tiles = share(tile_count(conv), g->blocks, block + 1) - first_tile,
        .first_column = PANEL * share(panels, g->column_parts, part),
        .end_column = min_int(PANEL * share(panels, g->column_parts, part + 1), conv->outputs),
        .depth = g->depth,
        .x = ref_data(w, g->x),
        .panels = weights_data(&g->weights, w),
        .zeros = g->zeros,
        .y = ref_data(w, g->output.at),
        .y_stride = g->y_stride,
        .finish = output_finish(&g->output, w),
        .scratch = w->scratch,
    });
}

void plan_winograd(Planner *p, const ConvPlan *plan) {
    const Conv *conv = &plan->conv;
    int64_t tiles = tile_count(conv), threads = plan_threads(p);
    int64_t l1_rows = (int64_t)(plan_processor(p)->l1_bytes / sizeof(float)) / PANEL;
    Winograd g = {
        .conv = *conv,
        .kernels = ISA_SELECT(winograd_kernels, plan_isa(p)),
        .x = plan_input(p, plan->x, CHANNELS_LAST).at,
        .weights = plan->weights,
        .zeros = plan_allocate(p, sizeof(float) * conv->inputs),
        .depth = PANEL * even_block(divide_up(conv->inputs, PANEL), l1_rows / 8 / PANEL),
    };
    g.output = plan_pixel_output(p, &plan->epilogue, &g.y_stride);

    /* Each block transforms the weights again, and each part of the columns the inputs, so there
     * are only as many of either as give the threads equal shares. */
    int64_t blocks = divide_up(tiles, WINOGRAD_MAX_TILES);
    int64_t parts = min_int(max_int(threads / blocks, 1), divide_up(conv->outputs, PANEL));
    blocks = min_int(divide_up(blocks, threads / parts) * (threads / parts), tiles);
    g.blocks = (size_t)blocks;
    g.column_parts = (size_t)parts;
    plan_step(
        p,
        (Step){.name = "winograd",
               .task = winograd_task,
               .units = (int64_t)(g.blocks * g.column_parts),
               .tasks = g.blocks * g.column_parts,
               .scratch_bytes = g.kernels->scratch_bytes(conv, divide_up(tiles, blocks), g.depth)},
        &g, sizeof g);
}
