#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/lower/float/product.h"

/* ---- 16-bit linear layers ----
 *
 * Their weights stay narrow in the file and are widened in registers, which halves the memory that
 * a token waits for. The other operands are small, and are converted whole. */

static bool is_half_linear(const Node *node) {
    const Value *b = node->inputs[1];
    return (b->dtype == RUSH_F16 || b->dtype == RUSH_BF16) && b->data && b->rank == 2 &&
           rush_attr_int(node, "transpose_b");
}

typedef struct Cast {
    RowFunction function;
    Ref to, from;
    int64_t to_size, from_size, count;
    size_t tasks;
} Cast;

static void cast_task(const void *args, const Worker *w, size_t index) {
    const Cast *c = args;
    int64_t first = share(c->count, c->tasks, index);
    const void *from = (char *)ref_data(w, c->from) + first * c->from_size;
    c->function((char *)ref_data(w, c->to) + first * c->to_size, &from,
                share(c->count, c->tasks, index + 1) - first);
}

/* Between the value's own type and f32. */
static void plan_cast(Planner *p, const Value *value, Ref to, Ref from, bool widens) {
    const ElementwiseKernels *kernels = ISA_SELECT(elementwise_kernels, plan_isa(p));
    Cast cast = {(widens ? kernels->widen : kernels->narrow)[value->dtype],
                 to,
                 from,
                 widens ? 4 : 2,
                 widens ? 2 : 4,
                 ELEMENTS(value),
                 plan_tasks(p, ELEMENTS(value), 1)};
    plan_step(p, (Step){.name = "convert", .task = cast_task, .tasks = cast.tasks}, &cast,
              sizeof cast);
}

static Ref plan_widened(Planner *p, const Value *value) {
    if (!value)
        return (Ref){0};
    Ref wide = plan_floats(p, value->shape, value->rank);
    plan_cast(p, value, wide, plan_input(p, value, ROW_MAJOR).at, true);
    return wide;
}

static void lower_half_linear(Planner *p, const Node *node) {
    const Value *b = node->inputs[1], *y = node->outputs[0];
    int64_t columns = b->shape[0], depth = b->shape[1], rows = ELEMENTS(y) / columns;
    Product product = {
        .shape = {.rows = {1, {rows}, {depth}},
                  .depth_stride = 1,
                  .column_stride = depth,
                  .half = b->dtype,
                  .c_stride = columns},
        .rows = rows,
        .columns = columns,
    };
    gemm_set_depth(&product.shape, depth);
    product.a = plan_widened(p, node->inputs[0]);
    product.b.at = plan_input(p, b, ROW_MAJOR).at;
    product.output.bias = plan_widened(p, node->inputs[2]);
    product.output.at = plan_floats(p, y->shape, y->rank);
    plan_product(p, "matmul", &product);
    plan_cast(p, y, plan_output(p, y, ROW_MAJOR).at, product.output.at, false);
}

/* ---- Any f32 matmul ---- */

static bool matmul_accept(const Node *node, Reason *reason) {
    return is_half_linear(node) || accept_f32(node, reason);
}

static bool matmul_layout(const Node *node, size_t input, const rush_settings *settings,
                          Layout *layout) {
    return rush_attr_int(node, "transpose_b") && layout_matrix(node, input, settings, layout);
}

/* The stride of an operand along a batch axis of the result. */
static int64_t batch_stride(const Value *operand, const Strided *where, const Value *y, int axis) {
    int own = axis - (y->rank - operand->rank);
    return own >= 0 && operand->shape[own] != 1 ? where->strides[own] : 0;
}

static void matmul_lower(Planner *p, const Node *node, const void *prepared) {
    if (is_half_linear(node)) {
        lower_half_linear(p, node);
        return;
    }
    const Value *a = node->inputs[0], *b = node->inputs[1], *y = node->outputs[0];
    int transposed = rush_attr_int(node, "transpose_b") != 0;
    const float *panels = transposed ? prepared : NULL;
    Strided a_at = plan_input(p, a, UNIT_INNER);
    Strided b_at = panels ? (Strided){0} : plan_input(p, b, ANY_STRIDES);
    Product product = {
        .shape = {.packed = panels != NULL,
                  .depth_stride = b_at.strides[b->rank - 2 + transposed],
                  .column_stride = b_at.strides[b->rank - 1 - transposed],
                  .c_stride = y->shape[y->rank - 1]},
        .rows = 1,
        .columns = y->shape[y->rank - 1],
        .a = a_at.at,
        .rectified = is_rectified(a),
        .b = {panels, b_at.at},
    };
    gemm_set_depth(&product.shape, a->shape[a->rank - 1]);

    /* The last batch axes, along which `b` stays the same, are only more rows. */
    int first_row_axis = y->rank - 2;
    while (first_row_axis > 0 && batch_stride(b, &b_at, y, first_row_axis - 1) == 0)
        first_row_axis--;
    for (int axis = 0; axis < first_row_axis; axis++) {
        axes_append(&product.a_batch, y->shape[axis], batch_stride(a, &a_at, y, axis));
        axes_append(&product.b_batch, y->shape[axis], batch_stride(b, &b_at, y, axis));
    }
    for (int axis = first_row_axis; axis < y->rank - 1; axis++) {
        axes_append(&product.shape.rows, y->shape[axis], batch_stride(a, &a_at, y, axis));
        product.rows *= y->shape[axis];
    }
    product.c_step = product.rows * product.columns;

    Fusion fusion = fuse_epilogue(p, node, y->rank - 1);
    product.output = plan_fused_output(p, &fusion, ROW_MAJOR);
    plan_product(p, "matmul", &product);
}

const Lowering lowering_matmul = {
    .op = &op_matmul,
    .takes = PLAIN_NODES,
    .accept = matmul_accept,
    .layout = matmul_layout,
    .prepare = prepare_matrix,
    .lower = matmul_lower,
};
