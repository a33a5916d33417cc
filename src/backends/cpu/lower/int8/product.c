/* Quantized conv and matmul. A matmul is a convolution of one tap over a batch of single pixels. */

#include "backends/cpu/kernels/int8/wide.h"
#include "backends/cpu/lower/int8/int8.h"

/* 16-bit activations are multiplied as two planes of bytes, the low one first. */
typedef struct Plane {
    Ref x;
    Dtype dtype;        /* a matmul's may be f32 */
    int32_t zero_point; /* unless they are found at run time */
} Plane;

/* A row is what one output pixel reads, in one group. */
typedef struct Int8Product {
    const Int8ProductKernels *kernels;
    const RescaleKernels *finishing;
    const WideProductKernels *wide;
    const Int8Weights *weights;
    Conv conv;
    Plane planes[2];
    int64_t plane_count;
    DynamicRows dynamic; /* all zero for an `x` whose type has its scale */
    bool pointwise;      /* each row is the pixel of the same index, and need not be gathered */
    Int8Output output;
    int64_t rows, tap_bytes;
    size_t row_tasks, column_tasks; /* the first shares out the rows of all groups */
    int64_t tile_rows;
    int64_t block_rows, span; /* the rows and the panels that stay in cache together */
    int64_t ahead_bytes;
    bool streams; /* its rows come from beyond L2, and matter more than the next weights */
    /* The scratch holds a tile's sums, its gathered rows, and then a block's encoded tiles. */
    int64_t row_bytes, gathered_at, tiles_at, tile_bytes;
} Int8Product;

enum { PIECE = 16 };

/* Both may write up to a PIECE too much, and the first may read as much. */
static inline void copy_pieces(uint8_t *to, const uint8_t *from, int64_t bytes) {
    if (bytes > 8 * (int64_t)PIECE)
        memcpy(to, from, (size_t)bytes);
    else
        for (int64_t i = 0; i < bytes; i += PIECE)
            memcpy(to + i, from + i, PIECE);
}

static inline void fill_pieces(uint8_t *to, uint8_t value, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += PIECE)
        memset(to + i, value, PIECE);
}

/* Collects one line of a window's taps, from column `left` of a line of the image on. */
static void gather_line(const Int8Product *a, const uint8_t *line, uint8_t zero, int64_t left,
                        uint8_t *to) {
    const Conv *c = &a->conv;
    const int64_t tap = a->tap_bytes, pixel = c->inputs, width = c->in[WIDTH];
    const int64_t taps = c->kernel[WIDTH], dilation = c->dilation[WIDTH];
    for (int64_t k = 0, w = left; k < taps; k++, w += dilation)
        if (w >= 0 && w < width)
            copy_pieces(to + k * tap, line + w * pixel, tap);
        else
            fill_pieces(to + k * tap, zero, tap);
}

/* Collects the windows of `count` outputs that lie side by side, from the one at `at` on. */
static void gather_windows(const Int8Product *a, const uint8_t *image, uint8_t zero,
                           const int64_t *at, int64_t count, uint8_t *to) {
    const Conv *c = &a->conv;
    const int64_t pixel = c->inputs, stride = c->stride[WIDTH], row_bytes = a->row_bytes;
    const int64_t bytes = c->kernel[WIDTH] * a->tap_bytes;
    const int64_t left = at[WIDTH] * stride - c->before[WIDTH];
    /* A line that starts from column 0 to this one is a single run of bytes. */
    const int64_t last_plain =
        c->dilation[WIDTH] * pixel == a->tap_bytes ? c->in[WIDTH] - c->kernel[WIDTH] : -1;
    for (int64_t kd = 0; kd < c->kernel[DEPTH]; kd++)
        for (int64_t kh = 0; kh < c->kernel[HEIGHT]; kh++, to += bytes) {
            int64_t d = at[DEPTH] * c->stride[DEPTH] - c->before[DEPTH] + kd * c->dilation[DEPTH];
            int64_t h =
                at[HEIGHT] * c->stride[HEIGHT] - c->before[HEIGHT] + kh * c->dilation[HEIGHT];
            if (d < 0 || d >= c->in[DEPTH] || h < 0 || h >= c->in[HEIGHT]) {
                for (int64_t r = 0; r < count; r++)
                    fill_pieces(to + r * row_bytes, zero, bytes);
                continue;
            }
            const uint8_t *line = image + (d * c->in[HEIGHT] + h) * c->in[WIDTH] * pixel;
            for (int64_t r = 0, w = left; r < count; r++, w += stride)
                if (w >= 0 && w <= last_plain)
                    copy_pieces(to + r * row_bytes, line + w * pixel, bytes);
                else
                    gather_line(a, line, zero, w, to + r * row_bytes);
        }
}

static void gather_rows(const Int8Product *a, const uint8_t *x, uint8_t zero, int64_t first,
                        int64_t count, uint8_t *to) {
    const Conv *c = &a->conv;
    for (int64_t r = 0; r < count;) {
        int64_t at[SPATIAL], image = first + r;
        for (int axis = WIDTH; axis >= DEPTH; image /= c->out[axis--])
            at[axis] = image % c->out[axis];
        int64_t side_by_side = min_int(count - r, c->out[WIDTH] - at[WIDTH]);
        gather_windows(a, x + image * volume(c->in) * c->inputs, zero, at, side_by_side,
                       to + r * a->row_bytes);
        r += side_by_side;
    }
}

static Int8Rows find_rows(const Int8Product *a, const Worker *w, const Plane *x, int64_t group,
                          int64_t first, int64_t count) {
    const Conv *c = &a->conv;
    const int32_t *zero_points = ref_data(w, a->dynamic.zero_points);
    Int8Rows rows = {.count = count,
                     .depth = a->tap_bytes * volume(c->kernel),
                     .stride = a->pointwise ? c->inputs : a->row_bytes,
                     .flip = flip_of(x->dtype),
                     .zero_points =
                         zero_points ? zero_points + first * a->dynamic.step : &x->zero_point,
                     .step = a->dynamic.step,
                     .lasting = a->pointwise || a->plane_count * a->block_rows == a->tile_rows};
    if (a->pointwise) {
        rows.first = element_at(w, x->x, x->dtype, first * c->inputs + group * a->tap_bytes);
    } else {
        uint8_t *gathered = (uint8_t *)w->scratch + a->gathered_at;
        gather_rows(a, element_at(w, x->x, x->dtype, group * a->tap_bytes), (uint8_t)x->zero_point,
                    first, count, gathered);
        rows.first = gathered;
    }
    return rows;
}

/* While these rows meet these panels. After a layer's weights, the file has the next layer's. */
static Int8Ahead weights_after(const Int8Product *a, int64_t rows, int64_t first, int64_t end) {
    const int64_t quads = a->weights->quads;
    uintptr_t at = (uintptr_t)(a->weights->data + end * quads * INT8_QUAD_BYTES);
    return (Int8Ahead){at, at + (uintptr_t)a->ahead_bytes,
                       (float)a->ahead_bytes / (float)(rows * (end - first) * INT8_PANEL * quads)};
}

/* While the tile before meets these panels: the wider of a tile's inputs and its outputs. */
static Int8Ahead tile_at(const Int8Product *a, const Worker *w, int64_t row, int64_t panels) {
    const Conv *c = &a->conv;
    const Rescale *r = &a->output.rescale;
    const uint8_t *first = ref_data(w, a->planes[0].x);
    int64_t row_bytes = c->inputs;
    if (!a->pointwise || c->outputs > c->inputs) {
        const uint8_t *residual = ref_data(w, a->output.residual);
        first = residual ? residual : ref_data(w, a->output.at);
        row_bytes =
            c->outputs * (int64_t)rush_dtype_size(residual ? r->residual.dtype : a->output.dtype);
    }
    uintptr_t at = (uintptr_t)first + (uintptr_t)(row * row_bytes);
    return (Int8Ahead){at, at + (uintptr_t)(a->tile_rows * row_bytes),
                       (float)row_bytes / (float)(panels * INT8_PANEL * a->weights->quads)};
}

/* Computes rows [first, end) of one group, in this task's share of its columns. A panel that
 * straddles two groups is multiplied for both, and each keeps its own columns. */
static void multiply_rows(const Int8Product *a, const Worker *w, int64_t group, int64_t first,
                          int64_t end, size_t column_task) {
    int64_t outputs = a->conv.outputs, left = group * (outputs / a->conv.groups),
            right = left + outputs / a->conv.groups;
    int64_t panels = divide_up(right, INT8_PANEL) - left / INT8_PANEL;
    int64_t first_panel = left / INT8_PANEL + share(panels, a->column_tasks, column_task);
    int64_t end_panel = left / INT8_PANEL + share(panels, a->column_tasks, column_task + 1);
    const float *scales = ref_data(w, a->dynamic.scales);
    const Int8Encoder fresh = {.weights = a->weights, .panels = end_panel - first_panel};
    Int8Encoder encoders[2] = {fresh, fresh};
    int32_t *sums[2] = {w->scratch, (int32_t *)w->scratch + a->tile_rows * INT8_SUMS_STRIDE};
    RescaleBlock out = {.sums_stride = INT8_SUMS_STRIDE,
                        .stride = outputs,
                        .residual = ref_data(w, a->output.residual),
                        .output = ref_data(w, a->output.at),
                        .step = a->dynamic.step};

    if (first_panel < end_panel)
        encoders[0].ahead = weights_after(a, end - first, first_panel, end_panel);
    for (int64_t top = first; top < end; top += a->block_rows) {
        int64_t bottom = min_int(end, top + a->block_rows);
        if (a->streams && first_panel < end_panel)
            encoders[0].ahead = tile_at(a, w, bottom, end_panel - first_panel);
        for (int64_t panel = first_panel; panel < end_panel; panel += a->span) {
            int64_t span = min_int(a->span, end_panel - panel), column = panel * INT8_PANEL;
            out.column = max_int(column, left);
            out.columns = min_int(right, column + span * INT8_PANEL) - out.column;
            out.sums = (int32_t *)w->scratch + (out.column - column);
            uint8_t *tile = (uint8_t *)w->scratch + a->tiles_at;
            if (a->block_rows > a->tile_rows)
                encoders[0].ahead = weights_after(a, bottom - top, panel, panel + span);
            for (int64_t row = top; row < bottom; row += a->tile_rows) {
                out.rows = min_int(a->tile_rows, bottom - row);
                out.at = row * outputs + out.column;
                out.row_scales = scales ? scales + row * out.step : NULL;
                if (a->planes[0].dtype == RUSH_F32) {
                    Int8Rows rows = find_rows(a, w, a->planes, group, row, out.rows);
                    a->wide->multiply_floats(&rows, a->weights, panel, span, w->scratch);
                    a->finishing->rescale_floats(&a->output.rescale, &out);
                    continue;
                }
                for (int64_t i = 0; i < a->plane_count; i++, tile += a->tile_bytes) {
                    if (panel == first_panel) {
                        Int8Rows rows = find_rows(a, w, &a->planes[i], group, row, out.rows);
                        a->kernels->encode(&encoders[i], &rows, tile);
                    }
                    a->kernels->multiply(tile, a->weights, panel, span, sums[i]);
                }
                if (a->plane_count == 1) {
                    a->finishing->rescale_ints(&a->output.rescale, &out);
                } else {
                    a->wide->join_sums(sums[0], sums[1], out.rows, span * INT8_PANEL);
                    a->finishing->rescale_floats(&a->output.rescale, &out);
                }
            }
        }
    }
}

/* Rows are shared out in whole units. */
static void product_task(const void *args, const Worker *w) {
    const Int8Product *a = args;
    size_t index = (size_t)w->first;
    int64_t units = divide_up(a->rows, a->kernels->rows), all = units * a->conv.groups;
    int64_t first = share(all, a->row_tasks, index % a->row_tasks);
    int64_t end = share(all, a->row_tasks, index % a->row_tasks + 1);
    while (first < end) {
        int64_t unit = first % units, count = min_int(end - first, units - unit);
        multiply_rows(a, w, first / units, unit * a->kernels->rows,
                      min_int(a->rows, (unit + count) * a->kernels->rows), index / a->row_tasks);
        first += count;
    }
}

typedef struct Split {
    const WideProductKernels *kernels;
    Ref x, low, high;
} Split;

static void split_task(const void *args, const Worker *w) {
    const Split *s = args;
    s->kernels->split_words(element_at(w, s->low, RUSH_U8, w->first),
                            element_at(w, s->high, RUSH_U8, w->first),
                            element_at(w, s->x, RUSH_U16, w->first), w->end - w->first);
}

/* ---- Planning ---- */

static void plan_planes(Planner *p, const Value *x, Storage order, Int8Product *a) {
    const int32_t zero_point = coding_of(x).zero_point;
    a->plane_count = 1;
    if (a->dynamic.dtype) {
        a->planes[0] = (Plane){a->dynamic.integers, a->dynamic.dtype, 0};
    } else if (rush_dtype_size(x->dtype) != 2) {
        Ref at = plan_input(p, x, x->quant ? order | WITH_SLACK : order).at;
        a->planes[0] = (Plane){at, x->dtype, zero_point};
    } else {
        int64_t elements = ELEMENTS(x);
        Split s = {a->wide, .x = plan_input(p, x, order).at};
        s.low = plan_buffer(p, (uint64_t)elements);
        s.high = plan_buffer(p, (uint64_t)elements);
        size_t tasks = plan_tasks(p, divide_up(elements, 8), 1);
        plan_step(p, (Step){"int16 split", split_task, elements, .tasks = tasks}, &s, sizeof s);
        a->planes[0] = (Plane){s.low, RUSH_U8, zero_point & UINT8_MAX};
        a->planes[1] = (Plane){s.high, x->dtype == RUSH_I16 ? RUSH_I8 : RUSH_U8, zero_point >> 8};
        a->plane_count = 2;
    }
}

/* A tile and its sums stay in L1. Weights that fit in L2 are read again for every tile; larger ones
 * are read once for a block of tiles, a span at a time. Threads divide the larger side. */
static void choose_blocks(const Planner *p, Int8Product *a) {
    int64_t l1 = (int64_t)plan_processor(p)->l1_bytes, l2 = (int64_t)plan_processor(p)->l2_bytes;
    int64_t depth = 4 * a->weights->quads, threads = plan_threads(p);
    int64_t panels = divide_up(a->conv.outputs / a->conv.groups, INT8_PANEL);
    const int64_t unit = a->kernels->rows;
    int64_t units = divide_up(a->rows, unit) * a->conv.groups;
    int64_t cycles = depth * INT8_ROWS / 2; /* of a unit times a panel */
    bool large = panels * INT8_PANEL * depth > l2 / 2;

    a->ahead_bytes = l2 / 4;
    a->streams = !large && a->conv.groups == 1 &&
                 a->rows * max_int(a->conv.inputs, a->conv.outputs) > 2 * l2;
    a->span = min_int(panels + 1, INT8_SPAN / INT8_PANEL);
    if (large)
        a->span = min_int(a->span, divide_up(l2 / 4, INT8_PANEL * depth));
    int64_t row_footprint = 2 * depth + a->span * INT8_PANEL * (int64_t)sizeof(int32_t);
    a->tile_rows = unit * min_int(INT8_MAX_ROWS / unit, divide_up(l1 / 2, unit * row_footprint));
    a->block_rows =
        a->tile_rows * (large ? divide_up(min_int(a->rows, l2 / 4 / depth + 1), a->tile_rows) : 1);

    int64_t row_tasks =
        large ? min_int(units, threads) : (int64_t)plan_tasks(p, units, panels * cycles);
    int64_t column_tasks = 1;
    if (threads_share_columns(a->rows * a->conv.groups, panels * INT8_PANEL)) {
        column_tasks = min_int((int64_t)plan_tasks(p, panels, units * cycles), threads);
        row_tasks = min_int(row_tasks, divide_up(threads, column_tasks));
    }
    a->row_tasks = (size_t)row_tasks;
    a->column_tasks = (size_t)column_tasks;
}

/* Completes `a`, which has its weights and its geometry, and adds its step. */
static void plan_int8_product(Planner *p, const Node *node, Int8Product *a) {
    const Value *x = node->inputs[0];
    const Conv *c = &a->conv;
    bool conv = node->op == &op_conv;
    Storage order = conv ? CHANNELS_LAST : ROW_MAJOR;
    a->kernels = ISA_SELECT(int8_product_kernels, plan_isa(p));
    a->finishing = ISA_SELECT(rescale_kernels, plan_isa(p));
    a->wide = ISA_SELECT(wide_product_kernels, plan_isa(p));
    plan_planes(p, x, order, a);
    a->pointwise = true;
    for (int i = DEPTH; i <= WIDTH; i++)
        a->pointwise &=
            c->kernel[i] == 1 && c->stride[i] == 1 && c->before[i] == 0 && c->in[i] == c->out[i];
    a->output = plan_int8_output(p, node, conv ? 1 : x->rank - 1, order);
    /* A last group of columns that overlaps the one before it would read the residual again. */
    if (c->outputs / c->groups % INT8_GROUP == 0)
        plan_may_share(p, a->output.at, a->output.residual);
    a->rows = c->batch * volume(c->out);
    a->tap_bytes = c->inputs / c->groups;
    choose_blocks(p, a);

    a->row_bytes = a->pointwise ? 0 : divide_up(4 * a->weights->quads + 2 * PIECE, 64) * 64;
    a->gathered_at = a->plane_count * a->tile_rows * INT8_SUMS_STRIDE * (int64_t)sizeof(int32_t);
    a->tiles_at = a->gathered_at + a->tile_rows * a->row_bytes;
    a->tile_bytes = (int64_t)a->kernels->tile_bytes(a->weights, a->tile_rows);
    Step step = {
        .name = conv                             ? "int8 conv"
                : a->planes[0].dtype == RUSH_F32 ? "matmul of int8 weights"
                                                 : "int8 matmul",
        .task = product_task,
        .units = (int64_t)(a->row_tasks * a->column_tasks),
        .tasks = a->row_tasks * a->column_tasks,
        .scratch_bytes =
            (uint64_t)(a->tiles_at + a->block_rows / a->tile_rows * a->plane_count * a->tile_bytes),
    };
    plan_step(p, step, a, sizeof *a);
}

static void conv_lower(Planner *p, const Node *node) {
    const ProductWeights *weights = plan_prepared(p, node);
    if (weights->winograd)
        int8_winograd_lower(p, node, weights->winograd);
    else
        plan_int8_product(p, node,
                          &(Int8Product){.weights = &weights->plain, .conv = conv_geometry(node)});
}

static Conv matmul_geometry(const Node *node) {
    const Value *x = node->inputs[0];
    return (Conv){.batch = shape_elements(x->shape, x->rank - 1),
                  .groups = 1,
                  .inputs = node->inputs[1]->shape[1],
                  .outputs = node->inputs[1]->shape[0],
                  .in = {1, 1, 1},
                  .out = {1, 1, 1},
                  .kernel = {1, 1, 1},
                  .stride = {1, 1, 1}};
}

void plan_int8_matmul(Planner *p, const Node *node, DynamicRows x) {
    const ProductWeights *weights = plan_prepared(p, node);
    plan_int8_product(
        p, node,
        &(Int8Product){.weights = &weights->plain, .conv = matmul_geometry(node), .dynamic = x});
}

static void matmul_lower(Planner *p, const Node *node) {
    plan_int8_matmul(p, node, (DynamicRows){0});
}

const Lowering lowering_int8_conv = {
    .accept = int8_product_accept,
    .layout = int8_product_layout,
    .prepare = int8_product_prepare,
    .lower = conv_lower,
    .derives = true,
};
const Lowering lowering_int8_matmul = {
    .accept = int8_product_accept,
    .layout = int8_product_layout,
    .prepare = int8_product_prepare,
    .lower = matmul_lower,
    .derives = true,
};
