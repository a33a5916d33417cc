/* Quantized depthwise convolution. Rows are counted from the top of the padding, and rows 2n and
 * 2n + 1 are paired in a ring, so that one multiplication takes two taps. A window may start on
 * either row of a pair, and has weights for both of these phases. */
#include "backends/cpu/kernels/int8/depthwise.h"
#include "backends/cpu/lower/int8/int8.h"

enum {
    MOST_TAPS = 255, /* the sum of more 16-bit elements could leave 32 bits */
    MOST_STEP = 32,  /* a larger stride or dilation would waste the ring */
    LINE_GROUPS = 4, /* of bytes, in a cache line */
};

/* The rest are grouped products, whose reason is the one given. */
static bool depthwise_accept(const Node *conv, Reason *reason) {
    if (!int8_product_accept(conv, reason) || conv->inputs[1]->rank > 4)
        return false;
    const Conv c = conv_geometry(conv);
    for (int i = HEIGHT; i <= WIDTH; i++)
        if (c.stride[i] > MOST_STEP || c.dilation[i] > MOST_STEP)
            return false;
    return c.groups > 1 && c.inputs == c.groups && volume(c.kernel) <= MOST_TAPS;
}

typedef struct Phase {
    const Cell *weights; /* as Int8DepthwiseRow's */
    int64_t count;
    int64_t *pairs; /* the `count` that the window reads, from its first on */
} Phase;

/* The zero point, as it is in a cell. */
static int16_t paired_zero(const Coding *x) {
    uint16_t stored =
        rush_dtype_size(x->dtype) == 1 ? (uint8_t)x->zero_point : (uint16_t)x->zero_point;
    return (int16_t)(stored ^ pair_flip_of(x->dtype));
}

/* Of the kernel's rows. */
static int64_t slot_of(int64_t kh, int first_row, int64_t dilation) {
    return dilation == 1 ? (first_row + kh) / 2 : kh;
}

static void pair_weights(Cell *cells, const Node *conv, const int8_t *from, int first_row,
                         int64_t per_group) {
    const Conv g = conv_geometry(conv);
    const int64_t width = g.kernel[WIDTH], height = g.kernel[HEIGHT], dilation = g.dilation[HEIGHT];
    const Coding x = coding_of(conv->inputs[0]);
    const int32_t zero = paired_zero(&x);
    for (int64_t c = 0; c < g.outputs; c++) {
        Cell *group = cells + c / INT8_GROUP * per_group;
        int32_t start = 0;
        for (int64_t kh = 0, row = first_row; kh < height; kh++, row += dilation) {
            Cell *taps = group + 1 + slot_of(kh, first_row, dilation) * width;
            for (int64_t kw = 0; kw < width; kw++, from++) {
                taps[kw].pairs[c % INT8_GROUP][row % 2] = (int16_t)*from;
                start -= zero * *from;
            }
        }
        memcpy(group->pairs[c % INT8_GROUP], &start, sizeof start);
    }
}

static bool prepare_phase(Loader *loader, const Node *conv, int first_row, Phase *phase) {
    const Value *value = conv->inputs[1];
    const Conv c = conv_geometry(conv);
    const int64_t height = c.kernel[HEIGHT], dilation = c.dilation[HEIGHT];
    phase->count = slot_of(height - 1, first_row, dilation) + 1;
    if (!(phase->pairs = ARENA_NEW(loader->arena, int64_t, (size_t)phase->count)))
        return false;
    for (int64_t kh = 0; kh < height; kh++)
        phase->pairs[slot_of(kh, first_row, dilation)] = (first_row + kh * dilation) / 2;
    /* One row, or an even stride, leaves no window that starts on an odd row. */
    if (first_row && (value->rank < 4 || c.stride[HEIGHT] % 2 == 0))
        return true;

    const int64_t per_group = 1 + phase->count * c.kernel[WIDTH];
    size_t bytes = (size_t)(divide_up(value->shape[0], INT8_GROUP) * per_group) * sizeof(Cell);
    bool fresh;
    Cell *cells = loader_derive(loader, conv, first_row ? DERIVED_ODD_PAIRS : DERIVED_EVEN_PAIRS,
                                bytes, &fresh);
    phase->weights = cells;
    if (!cells || !fresh)
        return cells != NULL;
    const int8_t *from = constant_in_layout(value, NULL, loader->arena);
    if (from)
        pair_weights(memset(cells, 0, bytes), conv, from, first_row, per_group);
    return from != NULL;
}

static Status depthwise_prepare(Loader *loader, const Node *conv, const void **prepared) {
    Phase *phases = ARENA_NEW(loader->arena, Phase, 2);
    if (!phases || !prepare_phase(loader, conv, 0, &phases[0]) ||
        !prepare_phase(loader, conv, 1, &phases[1]))
        return out_of_memory();
    *prepared = phases;
    return NULL;
}

/* The work is cut into patches of one image: a band of rows, a strip of columns and a slab of
 * channels. The scratch holds a row's sums, a pixel of padding, and the ring. */
typedef struct Int8Depthwise {
    const Int8DepthwiseKernels *kernels;
    const RescaleKernels *finishing;
    const Phase *phases;
    Conv conv;
    Ref x;
    Coding coding;
    Int8Output output;
    int64_t bands, strips, slabs;
    int64_t strip_pixels, slab_groups;
    int64_t ring_rows, ring_width; /* of each group */
} Int8Depthwise;

typedef struct Patch {
    const uint8_t *first; /* the first channel of the first pixel that the ring takes from row 0 */
    const uint8_t *padding;
    Cell *ring;
    int64_t groups;
    int64_t from, end; /* the ring's pixels that lie within the image */
} Patch;

static int64_t within(int64_t x, int64_t low, int64_t high) {
    return min_int(max_int(x, low), high);
}

static void fill_pair(const Int8Depthwise *a, const Patch *patch, int64_t pair) {
    const Conv *c = &a->conv;
    const int64_t pixel_bytes = c->outputs * (int64_t)rush_dtype_size(a->coding.dtype);
    RowPair rows = {.dtype = a->coding.dtype,
                    .pixels = patch->end - patch->from,
                    .groups = patch->groups,
                    .pitch = a->ring_rows * a->ring_width};
    for (int i = 0; i < 2; i++) {
        int64_t h = 2 * pair + i - c->before[HEIGHT];
        bool inside = h >= 0 && h < c->in[HEIGHT];
        rows.rows[i] = inside ? patch->first + h * c->in[WIDTH] * pixel_bytes : patch->padding;
        rows.steps[i] = inside ? pixel_bytes : 0;
    }
    a->kernels->pair_rows(patch->ring + pair % a->ring_rows * a->ring_width + patch->from, &rows);
}

/* Writes the zero point to the pixel of padding, and to the ring's margins. */
static void pad_patch(const Int8Depthwise *a, const Patch *patch, void *padding) {
    int32_t zero_point = a->coding.zero_point;
    if (rush_dtype_size(a->coding.dtype) == 1)
        memset(padding, zero_point, (size_t)patch->groups * INT8_GROUP);
    else
        for (int64_t i = 0; i < patch->groups * INT8_GROUP; i++)
            ((uint16_t *)padding)[i] = (uint16_t)zero_point;
    Cell zeros;
    a->kernels->pair_rows(&zeros, &(RowPair){{padding, padding}, {0}, a->coding.dtype, 1, 1, 0});
    for (int64_t row = 0; row < patch->groups * a->ring_rows; row++) {
        for (int64_t i = 0; i < patch->from; i++)
            patch->ring[row * a->ring_width + i] = zeros;
        for (int64_t i = patch->end; i < a->ring_width; i++)
            patch->ring[row * a->ring_width + i] = zeros;
    }
}

static void depthwise_patch(const Int8Depthwise *a, const Worker *w, int64_t index) {
    const Conv *c = &a->conv;
    const int64_t channel = index % a->slabs * a->slab_groups * INT8_GROUP;
    const int64_t column = index / a->slabs % a->strips * a->strip_pixels;
    const int64_t band = index / a->slabs / a->strips % a->bands;
    const int64_t image = index / a->slabs / a->strips / a->bands;
    const int64_t left = column * c->stride[WIDTH] - c->before[WIDTH];
    RescaleBlock out = {.sums = w->scratch,
                        .rows = min_int(c->out[WIDTH] - column, a->strip_pixels),
                        .columns = min_int(c->outputs - channel, a->slab_groups * INT8_GROUP),
                        .column = channel,
                        .stride = c->outputs,
                        .residual = ref_data(w, a->output.residual),
                        .output = ref_data(w, a->output.at)};
    Cell *padding = (Cell *)w->scratch + a->strip_pixels * a->slab_groups;
    Patch patch = {.padding = (uint8_t *)padding,
                   .ring = padding + a->slab_groups,
                   .groups = divide_up(out.columns, INT8_GROUP),
                   .from = within(-left, 0, a->ring_width)};
    patch.end = within(c->in[WIDTH] - left, patch.from, a->ring_width);
    patch.first =
        element_at(w, a->x, a->coding.dtype,
                   (image * volume(c->in) + within(left, 0, c->in[WIDTH])) * c->outputs + channel);
    pad_patch(a, &patch, padding);
    out.sums_stride = patch.groups * INT8_GROUP;

    int32_t offsets[MOST_TAPS];
    Int8DepthwiseRow row = {.cells = patch.ring,
                            .offsets = offsets,
                            .stride = c->stride[WIDTH],
                            .pixels = out.rows,
                            .groups = patch.groups,
                            .pitch = a->ring_rows * a->ring_width,
                            .sums = w->scratch};
    int64_t filled = 0, bottom = share(c->out[HEIGHT], (size_t)a->bands, (size_t)band + 1);
    for (int64_t y = share(c->out[HEIGHT], (size_t)a->bands, (size_t)band); y < bottom; y++) {
        const Phase *phase = &a->phases[y * c->stride[HEIGHT] % 2];
        const int64_t top = y * c->stride[HEIGHT] / 2;
        for (filled = max_int(filled, top); filled <= top + phase->pairs[phase->count - 1];)
            fill_pair(a, &patch, filled++);
        row.taps = 0;
        for (int64_t i = 0; i < phase->count; i++) {
            int64_t line = (top + phase->pairs[i]) % a->ring_rows * a->ring_width;
            for (int64_t kw = 0; kw < c->kernel[WIDTH]; kw++)
                offsets[row.taps++] = (int32_t)(line + kw * c->dilation[WIDTH]);
        }
        row.weights = phase->weights + channel / INT8_GROUP * (1 + row.taps);
        a->kernels->depthwise(&row);
        out.at = ((image * c->out[HEIGHT] + y) * c->out[WIDTH] + column) * c->outputs + channel;
        a->finishing->rescale_ints(&a->output.rescale, &out);
    }
}

static void depthwise_task(const void *args, const Worker *w) {
    const Int8Depthwise *a = args;
    for (int64_t patch = w->first; patch < w->end; patch++)
        depthwise_patch(a, w, patch);
}

/* Channels-last, with one channel for each output's. */
static Ref plan_channels(Planner *p, const Value *x, const Conv *c) {
    Ref own = plan_input(p, x, CHANNELS_LAST | WITH_SLACK).at;
    if (c->outputs == c->inputs)
        return own;
    size_t size = rush_dtype_size(x->dtype);
    int64_t shape[] = {ELEMENTS(x), c->outputs / c->inputs};
    Strided repeated = {plan_buffer(p, (uint64_t)(shape[0] * shape[1]) * size), {shape[1], 1}};
    plan_copy(p, repeated, (Strided){own, {1, 0}}, shape, 2, size);
    return repeated.at;
}

/* A patch's cells stay in L1. Its slab is whole cache lines, and its strip as wide as then fits. */
static void choose_patches(const Planner *p, Int8Depthwise *a) {
    const Conv *c = &a->conv;
    const int64_t groups = divide_up(c->outputs, INT8_GROUP), threads = plan_threads(p);
    const int64_t cells = (int64_t)(plan_processor(p)->l1_bytes * 3 / 4 / sizeof(Cell));
    const int64_t per_pixel = 1 + a->ring_rows * c->stride[WIDTH];
    const int64_t fit = max_int(cells / min_int(groups, LINE_GROUPS) / per_pixel, DEPTHWISE_PIXELS);
    int64_t even = divide_up(c->out[WIDTH], divide_up(c->out[WIDTH], fit));
    a->strip_pixels = min_int(c->out[WIDTH], divide_up(even, DEPTHWISE_PIXELS) * DEPTHWISE_PIXELS);
    a->strips = divide_up(c->out[WIDTH], a->strip_pixels);
    a->ring_width =
        (a->strip_pixels - 1) * c->stride[WIDTH] + (c->kernel[WIDTH] - 1) * c->dilation[WIDTH] + 1;
    int64_t per_group = a->strip_pixels + a->ring_rows * (a->ring_width + 2 * c->kernel[WIDTH]);
    a->slab_groups =
        within(cells / per_group / LINE_GROUPS * LINE_GROUPS, LINE_GROUPS, INT8_SPAN / INT8_GROUP);

    int64_t row_bytes = c->out[WIDTH] * c->outputs * (1 + volume(c->stride));
    int64_t band_rows = (int64_t)plan_processor(p)->l2_bytes / 2 / row_bytes;
    a->bands = divide_up(c->out[HEIGHT], max_int(band_rows, 8 * a->ring_rows));
    /* Threads keep to the channels or to the rows that they wrote in the layer before. */
    if (threads_share_columns(c->batch * volume(c->in), c->outputs)) {
        int64_t slabs = divide_up(divide_up(groups, a->slab_groups), threads) * threads;
        a->slab_groups = divide_up(groups, slabs * LINE_GROUPS) * LINE_GROUPS;
    } else if (c->batch < threads) {
        a->bands = min_int(divide_up(c->out[HEIGHT], a->ring_rows),
                           divide_up(a->bands, threads) * threads);
    }
    a->slabs = divide_up(groups, a->slab_groups);
}

static void depthwise_lower(Planner *p, const Node *conv) {
    const Phase *phases = plan_prepared(p, conv);
    Int8Depthwise a = {
        .kernels = ISA_SELECT(int8_depthwise_kernels, plan_isa(p)),
        .finishing = ISA_SELECT(rescale_kernels, plan_isa(p)),
        .phases = phases,
        .conv = conv_geometry(conv),
        .coding = coding_of(conv->inputs[0]),
        .ring_rows = phases[1].pairs[phases[1].count - 1] + 1,
    };
    a.x = plan_channels(p, conv->inputs[0], &a.conv);
    a.output = plan_int8_output(p, conv, 1, CHANNELS_LAST);
    choose_patches(p, &a);
    const Conv *c = &a.conv;
    int64_t groups = min_int(divide_up(c->outputs, INT8_GROUP), a.slab_groups);
    int64_t cells = a.slab_groups * (a.strip_pixels + 1 + a.ring_rows * a.ring_width);
    Step step = {.name = "int8 depthwise",
                 .task = depthwise_task,
                 .units = c->batch * a.bands * a.strips * a.slabs,
                 .cycles =
                     c->out[HEIGHT] / a.bands * a.strip_pixels * groups * (volume(c->kernel) + 8),
                 .scratch_bytes = (uint64_t)cells * sizeof(Cell)};
    plan_step(p, step, &a, sizeof a);
}

const Lowering lowering_int8_depthwise = {.accept = depthwise_accept,
                                          .prepare = depthwise_prepare,
                                          .lower = depthwise_lower,
                                          .derives = true};
