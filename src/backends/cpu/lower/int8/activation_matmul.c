/* The matmul of two 8-bit activations. Each matrix of the second is packed as if it were weights,
 * which takes about as long as multiplying it by a few rows. */
#include "backends/cpu/lower/int8/int8.h"
#include "backends/cpu/plan/loop.h"

enum {
    FEWEST_ROWS = 4 * INT8_ROWS,
    LEAST_DEPTH = 32,                     /* or floats are as fast */
    MOST_DEPTH = INT32_MAX / (255 * 255), /* for a 32-bit sum */
    TILE_ROWS = 4 * INT8_ROWS,
};

/* The scratch holds a tile's sums, the tile, the packed matrix, and its facts. */
typedef struct ActivationProduct {
    const Int8ProductKernels *kernels;
    const RescaleKernels *finishing;
    Loop batch;
    Strided a, b; /* on the axes of `batch` */
    Coding a_coding, b_coding;
    int64_t rows, depth, columns, row_stride, column_stride;
    Int8Weights packed; /* its last panel is a column of ones, which gives each row's sum */
    Int8Output output;
    int64_t tile_at, packed_at, facts_at;
} ActivationProduct;

/* Unsigned bytes are lowered by 128. */
static void pack(const ActivationProduct *s, const uint8_t *b, uint8_t *to) {
    const int64_t panel_bytes = s->packed.quads * INT8_QUAD_BYTES, whole = s->depth / 4;
    const uint8_t flip = flip_of(s->b_coding.dtype) ^ 0x80;
    memset(to, 0, (size_t)(s->packed.panels * panel_bytes));
    for (int64_t n = 0; n < s->columns; n++, b += s->column_stride) {
        uint8_t *column = to + n / INT8_PANEL * panel_bytes + n % INT8_PANEL * 4;
        for (int64_t q = 0; q < whole; q++) {
            uint32_t quad;
            memcpy(&quad, b + 4 * q, sizeof quad);
            quad ^= flip * 0x01010101U;
            memcpy(column + q * INT8_QUAD_BYTES, &quad, sizeof quad);
        }
        for (int64_t k = 4 * whole; k < s->depth; k++)
            column[whole * INT8_QUAD_BYTES + k % 4] = b[k] ^ flip;
    }
    for (int64_t k = 0; k < s->depth; k++)
        to[(s->packed.panels - 1) * panel_bytes + k / 4 * INT8_QUAD_BYTES + k % 4] = 1;
}

static void subtract(int32_t *sums, int64_t panels, int32_t amount) {
    for (; panels--; sums += INT8_PANEL)
        for (int n = 0; n < INT8_PANEL; n++)
            sums[n] -= amount;
}

static void multiply_tile(const ActivationProduct *s, const Worker *w, const Int8Weights *packed,
                          int64_t first_row, int64_t rows) {
    const void *tile = (char *)w->scratch + s->tile_at;
    const int32_t zero_point = s->b_coding.zero_point + flip_of(s->b_coding.dtype) - 128;
    const int64_t panels = packed->panels - 1, most = INT8_SPAN / INT8_PANEL;
    int32_t *sums = w->scratch, excess[TILE_ROWS] = {0};
    if (zero_point)
        s->kernels->multiply(tile, packed, panels, 1, sums);
    for (int64_t r = 0; zero_point && r < rows; r++)
        excess[r] = zero_point * sums[r * INT8_SUMS_STRIDE];
    for (int64_t panel = 0; panel < panels; panel += most) {
        int64_t span = min_int(most, panels - panel), column = panel * INT8_PANEL;
        s->kernels->multiply(tile, packed, panel, span, sums);
        for (int64_t r = 0; zero_point && r < rows; r++)
            subtract(sums + r * INT8_SUMS_STRIDE, span, excess[r]);
        RescaleBlock out = {.sums = sums,
                            .sums_stride = INT8_SUMS_STRIDE,
                            .rows = rows,
                            .columns = min_int(INT8_SPAN, s->columns - column),
                            .column = column,
                            .at = first_row * s->columns + column,
                            .stride = s->columns,
                            .residual = ref_data(w, s->output.residual),
                            .output = ref_data(w, s->output.at)};
        s->finishing->rescale_ints(&s->output.rescale, &out);
    }
}

static const uint8_t *matrix_at(const ActivationProduct *s, const Worker *w, const Strided *side,
                                int64_t index) {
    return element_at(w, side->at, RUSH_U8,
                      loop_offset(&s->batch, s->batch.rank, side->strides, index));
}

static void product_task(const void *args, const Worker *w) {
    const ActivationProduct *s = args;
    uint8_t *scratch = w->scratch;
    Int8Weights packed = s->packed;
    packed.data = (int8_t *)scratch + s->packed_at;
    packed.facts = scratch + s->facts_at;
    Int8Encoder encoder = {.weights = &packed, .panels = packed.panels};
    const uint8_t *held = NULL;
    int64_t tiles = divide_up(s->rows, TILE_ROWS);
    for (int64_t unit = w->first; unit < w->end; unit++) {
        const int64_t matrix = unit / tiles, row = unit % tiles * TILE_ROWS;
        const uint8_t *b = matrix_at(s, w, &s->b, matrix);
        if (b != held) {
            pack(s, held = b, scratch + s->packed_at);
            s->kernels->survey(&packed, scratch + s->facts_at);
        }
        Int8Rows rows = {.first = matrix_at(s, w, &s->a, matrix) + row * s->row_stride,
                         .count = min_int(TILE_ROWS, s->rows - row),
                         .depth = s->depth,
                         .stride = s->row_stride,
                         .flip = flip_of(s->a_coding.dtype),
                         .zero_points = &s->a_coding.zero_point,
                         .lasting = true};
        s->kernels->encode(&encoder, &rows, scratch + s->tile_at);
        multiply_tile(s, w, &packed, matrix * s->rows + row, rows.count);
    }
}

static void lower_product(Planner *p, const Node *node) {
    const Value *a = node->inputs[0], *b = node->inputs[1], *y = node->outputs[0];
    const int last = y->rank - 1, transposed = rush_attr_int(node, "transpose_b") != 0;
    Strided left = plan_input(p, a, UNIT_INNER | WITH_SLACK);
    Strided right = plan_input_rows(p, b, 1U << (b->rank - 2 + transposed));
    ActivationProduct s = {.kernels = ISA_SELECT(int8_product_kernels, plan_isa(p)),
                           .finishing = ISA_SELECT(rescale_kernels, plan_isa(p)),
                           .batch = loop_over(y->shape, y->rank - 2),
                           .a = strided_broadcast(left, a, y->rank),
                           .b = strided_broadcast(right, b, y->rank),
                           .a_coding = coding_of(a),
                           .b_coding = coding_of(b),
                           .rows = y->shape[last - 1],
                           .depth = a->shape[a->rank - 1],
                           .columns = y->shape[last]};
    s.row_stride = s.a.strides[last - 1];
    s.column_stride = s.b.strides[last - transposed];
    s.packed = (Int8Weights){.panels = divide_up(s.columns, INT8_PANEL) + 1,
                             .quads = divide_up(s.depth, 4)};
    s.output = plan_int8_output(p, node, last, ROW_MAJOR);
    s.tile_at = (int64_t)sizeof(int32_t) * TILE_ROWS * INT8_SUMS_STRIDE;
    s.packed_at = s.tile_at + (int64_t)s.kernels->tile_bytes(&s.packed, TILE_ROWS);
    s.facts_at = s.packed_at + s.packed.panels * s.packed.quads * INT8_QUAD_BYTES;
    int64_t tiles = ELEMENTS(&s.batch) * divide_up(s.rows, TILE_ROWS);
    int64_t tasks = (int64_t)plan_tasks(p, tiles, s.depth * s.columns * TILE_ROWS / 32);
    Step step = {.name = "int8 matmul of activations",
                 .task = product_task,
                 .units = tiles,
                 .tasks = (size_t)min_int(tasks, max_int(ELEMENTS(&s.batch), plan_threads(p))),
                 .scratch_bytes = (uint64_t)s.facts_at + s.kernels->facts_bytes(&s.packed)};
    plan_step(p, step, &s, sizeof s);
}

static bool accept_product(const Node *node, Reason *reason) {
    const Value *a = node->inputs[0], *b = node->inputs[1], *bias = node->inputs[2];
    if (!has_byte_coding(a) || !has_byte_coding(b) || b->data || !has_coding(node->outputs[0]) ||
        (bias && !bias->data))
        return false; /* the reason is that of the product by weights */
    int64_t rows = a->shape[a->rank - 2], depth = a->shape[a->rank - 1];
    return ((rows == UNKNOWN || rows >= FEWEST_ROWS) && depth >= LEAST_DEPTH &&
            depth <= MOST_DEPTH) ||
           decline(reason, "a product of activations of this shape is faster in float");
}

const Lowering lowering_int8_activation_matmul = {.accept = accept_product, .lower = lower_product};
