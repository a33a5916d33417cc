#include "backends/cpu/lower/float/product.h"

#include "backends/cpu/kernels/float/thin.h"
#include "backends/cpu/lower/epilogue.h"

#include <math.h>

/* ---- Weights ---- */

WeightFormat matrix_format(const Node *node, const void *prepared) {
    return weight_format_find(node->inputs[1]->dtype, prepared ? IN_PANELS : BY_STRIDES);
}

bool layout_matrix(const Node *node, size_t input, Layout *layout) {
    const Value *b = node->inputs[1];
    if (input != 1 || b->rank != 2 || b->shape[0] <= 1 || b->shape[1] == 0 ||
        weight_format_find(b->dtype, IN_PANELS) == NO_FORMAT)
        return false;
    *layout = (Layout){
        .count = 3, .levels = {{0, divide_up(b->shape[0], PANEL)}, {1, b->shape[1]}, {0, PANEL}}};
    return true;
}

Status prepare_matrix(Loader *loader, const Node *node, const void **prepared) {
    (void)loader;
    const Value *b = node->inputs[1];
    Layout panels;
    bool packed = b->layout && layout_matrix(node, 1, &panels) && layout_equal(b->layout, &panels);
    *prepared = packed ? b->data : NULL;
    return NULL;
}

/* ---- Matrix products ---- */

bool is_rectified(const Value *value) {
    const Node *node = value->producer;
    float low, high;
    if (node && (node->op->view || node->op == &op_concat || node->op == &op_pool))
        node = node->inputs[0]->producer;
    if (node_rounds_to(node))
        node = node->inputs[0]->producer;
    return node && node->op == &op_clamp && clamp_bounds(node, &low, &high) && low == 0;
}

static bool is_finite(const Value *weight) {
    size_t bytes = weight->layout ? layout_bytes(weight->layout, weight) : BYTES(weight);
    bool finite = true;
    if (weight->dtype == RUSH_F32) {
        for (size_t i = 0; finite && i < bytes / sizeof(float); i++)
            finite = isfinite(((const float *)weight->data)[i]);
    } else {
        uint16_t exponent = weight->dtype == RUSH_F16 ? 0x7c00 : 0x7f80;
        for (size_t i = 0; finite && i < bytes / sizeof(uint16_t); i++)
            finite = (((const uint16_t *)weight->data)[i] & exponent) != exponent;
    }
    return finite;
}

bool weights_are_finite(const Graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if ((node->op != &op_conv && node->op != &op_matmul) || !is_rectified(node->inputs[0]))
            continue;
        const Value *weight = node->inputs[1];
        if (weight->data && matrix_format(node, NULL) != NO_FORMAT && !is_finite(weight))
            return false;
    }
    return true;
}

void axes_append(Axes *axes, int64_t size, int64_t stride) {
    int last = axes->count - 1;
    if (last >= 0 && size == 1)
        return;
    if (last >= 0 && (axes->sizes[last] == 1 || axes->strides[last] == size * stride)) {
        axes->sizes[last] *= size;
        axes->strides[last] = stride;
    } else {
        axes->sizes[axes->count] = size;
        axes->strides[axes->count++] = stride;
    }
}

void gemm_set_depth(GemmShape *shape, int64_t depth) {
    static const int64_t start = 0;
    shape->run_offsets = &start;
    shape->run_count = 1;
    shape->run_length = depth;
}

/* Tiles keep pace with operands that stream from L2, so blocks are as deep as that holds. Each
 * panel is used for a block of rows, which is never so low that the weights' arrival is the limit.
 */
void gemm_choose_blocks(GemmShape *shape, const Processor *processor) {
    int64_t l2 = (int64_t)(processor->l2_bytes / sizeof(float));
    int64_t depth_limit = l2 / 4 / PANEL / (shape->format == F32_PANELS ? 1 : 4);
    shape->block_depth =
        PANEL * even_block(divide_up(gemm_depth(shape), PANEL), depth_limit / PANEL);
    shape->block_rows = min_int(max_int(l2 / 2 / shape->block_depth, 72), MAX_BLOCK_ROWS);
    shape->block_columns = 16L * PANEL;
}

typedef struct ProductStep {
    Product product;
    void (*kernel)(const Gemm *gemm);
    int64_t tile_rows, tile_columns, batch_count;
    size_t batch_parts, row_parts, column_parts;
} ProductStep;

static void product_task(const void *args, const Worker *w) {
    const ProductStep *step = args;
    const Product *product = &step->product;
    const GemmShape *shape = &product->shape;
    size_t index = (size_t)w->first;
    size_t across = index % step->column_parts, down = index / step->column_parts % step->row_parts;
    size_t part = index / step->column_parts / step->row_parts;
    int64_t panels = divide_up(product->columns, step->tile_columns);
    int64_t tiles = divide_up(product->rows, step->tile_rows);
    int64_t column = step->tile_columns * share(panels, step->column_parts, across);
    int64_t column_end = step->tile_columns * share(panels, step->column_parts, across + 1);
    int64_t row = step->tile_rows * share(tiles, step->row_parts, down);
    int64_t row_end = step->tile_rows * share(tiles, step->row_parts, down + 1);

    const float *a = ref_data(w, product->a);
    const void *b = weights_data(&product->b, w);
    float *c = ref_data(w, product->output.at);
    int64_t b_offset = gemm_b_offset(shape, 0, column);
    int64_t end = share(step->batch_count, step->batch_parts, part + 1);
    for (int64_t i = share(step->batch_count, step->batch_parts, part); i < end; i++) {
        int64_t offset = i * product->c_step + row * shape->c_stride + column;
        step->kernel(&(Gemm){
            .shape = shape,
            .first_row = row,
            .rows = min_int(row_end, product->rows) - row,
            .columns = min_int(column_end, product->columns) - column,
            .a = a + axes_offset(&product->a_batch, i),
            .b = gemm_b_plus(shape, b, b_offset + axes_offset(&product->b_batch, i)),
            .c = c + offset,
            .finish = finish_from(output_finish(&product->output, w), offset,
                                  i * product->bias_step + column),
            .panel = w->scratch,
        });
    }
}

/* Fetching a task's weights takes as long as multiplying this many more rows. Fetching its rows,
 * which another core may have written, takes as long as this many more columns. */
enum { FETCH_ROWS = 6, FETCH_COLUMNS = 48 };
/* The last thread finishes about this share of a task after the others. */
#define LAG 0.2

/* Cuts the batch first, and then the rows and columns into the grid that should finish soonest. */
static void choose_parts(ProductStep *step, int64_t tasks, int64_t threads) {
    const Product *product = &step->product;
    int64_t tiles = divide_up(product->rows, step->tile_rows);
    int64_t panels = divide_up(product->columns, step->tile_columns);
    int64_t batch_parts = min_int(step->batch_count, tasks), parts = divide_up(tasks, batch_parts);
    double best = INFINITY;
    step->batch_parts = (size_t)batch_parts;
    for (int64_t down = 1; down <= min_int(parts, tiles); down++)
        for (int64_t across = 1; across <= min_int(parts / down, panels); across++) {
            int64_t rows = min_int(divide_up(tiles, down) * step->tile_rows, product->rows);
            int64_t columns =
                min_int(divide_up(panels, across) * step->tile_columns, product->columns);
            int64_t blocks = divide_up(rows, product->shape.block_rows);
            double turns = (double)divide_up(batch_parts * down * across, threads) + LAG;
            double time =
                turns * (double)(rows + blocks * FETCH_ROWS) * (double)(columns + FETCH_COLUMNS);
            if (time < best) {
                best = time;
                step->row_parts = (size_t)down;
                step->column_parts = (size_t)across;
            }
        }
}

/* Sizes the blocks. NULL unless a shortcut pays, for which `bytes` are then needed. */
static const GemmShortcut *choose_shortcut(const Planner *p, Product *product, size_t *bytes) {
    gemm_choose_blocks(&product->shape, plan_processor(p));
    bool skips = product->rectified && product->b.prepared && plan_weights_are_finite(p);
    const GemmShortcut *shortcut =
        skips ? ISA_SELECT(gemm_sparse, plan_isa(p)) : ISA_SELECT(gemm_strassen, plan_isa(p));
    if (bf16_product(p))
        shortcut = bf16_product(p);
    else if (!shortcut || shortcut->rival != ISA_SELECT(gemm_kernels, plan_isa(p)))
        return NULL;
    if (!gemm_in_panels(&product->shape))
        return NULL;
    *bytes = shortcut->fit(&product->shape, product->rows, product->columns, plan_processor(p));
    return *bytes ? shortcut : NULL;
}

bool has_shortcut(const Planner *p, Product product) {
    size_t bytes;
    return choose_shortcut(p, &product, &bytes) != NULL;
}

void plan_product(Planner *p, const char *name, const Product *product) {
    const GemmKernels *kernels = ISA_SELECT(gemm_kernels, plan_isa(p));
    ProductStep step = {
        .product = *product,
        .kernel = kernels->multiply,
        .tile_rows = kernels->tile_rows,
        .tile_columns = PANEL,
        .batch_count = shape_elements(product->a_batch.sizes, product->a_batch.count),
    };
    GemmShape *shape = &step.product.shape;
    size_t scratch = 0;
    const GemmShortcut *shortcut = choose_shortcut(p, &step.product, &scratch);
    bool thin = product->rows <= FEW_ROWS || product->columns == 1;
    if (has_few_rows(shape, product->rows))
        step.kernel = ISA_SELECT(thin_kernels, plan_isa(p))->few_rows;
    if (thin && gemm_can_dot(shape))
        step.kernel = product->columns == 1 && shape->format == F32_STRIDED
                          ? ISA_SELECT(thin_kernels, plan_isa(p))->one_column
                          : kernels->dot;
    if (!shortcut) {
        scratch = gemm_panel_bytes(shape);
    } else {
        name = shortcut->name;
        step.kernel = shortcut->multiply;
        step.tile_rows = shortcut->rows;
        step.tile_columns = shortcut->columns;
    }

    /* With one block of depth, nothing is stored before the result. */
    if (shape->block_depth >= gemm_depth(shape))
        plan_may_share(p, product->output.at, product->output.residual);

    int64_t tiles = divide_up(product->rows, step.tile_rows) * divide_up(product->columns, PANEL);
    choose_parts(&step,
                 (int64_t)plan_tasks(p, step.batch_count * tiles, 6 * gemm_depth(shape) + 30),
                 plan_threads(p));
    size_t tasks = step.batch_parts * step.row_parts * step.column_parts;
    plan_step(p,
              (Step){.name = name,
                     .task = product_task,
                     .units = (int64_t)tasks,
                     .tasks = tasks,
                     .scratch_bytes = scratch},
              &step, sizeof step);
    plan_rounding(p, &product->output);
}
