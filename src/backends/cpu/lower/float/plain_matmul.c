/* matmul of float64, int32 and int64. A task copies one panel of `b` at a time, and sweeps its rows
 * over that. A product with only a few rows or columns is dot products instead. */
#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/plain_product.h"
#include "backends/cpu/lower/lowerings.h"
#include "backends/cpu/plan/loop.h"

enum { UNIT_ROWS = 192, FEW = 4 };

typedef struct PlainMatmul {
    PlainProduct kernels;
    CopyBlock copy;
    void (*make_quads)(void *to, const void *from, int64_t depth); /* for int8 */
    const int8_t *quads; /* every panel of a constant `b` of int8, in its place */
    Strided a, b, y; /* with the result's axes, where those of `b` are its depth and its columns */
    Ref bias;
    Dtype dtype, a_dtype;
    Tiling tiling; /* of the result */
    int64_t depth, panel_width;
    bool by_dots;
} PlainMatmul;

static void plain_matmul_task(const void *args, const Worker *w) {
    static const int64_t zero = 0;
    const PlainMatmul *s = args;
    const Tiling *t = &s->tiling;
    int rows_axis = t->loop.rank - 2;
    int64_t size = (int64_t)rush_dtype_size(s->dtype),
            a_size = (int64_t)rush_dtype_size(s->a_dtype);
    const int64_t *b_strides = s->b.strides + rows_axis;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        Tile tile = tiling_tile(t, unit);
        Tile a_tile = {.outer = tile.outer, .row = tile.row};
        Tile b_tile = {.outer = tile.outer, .column = tile.column};
        const char *a = element_at(w, s->a.at, s->a_dtype, tile_offset(t, &a_tile, s->a.strides));
        const void *bias = element_at(w, s->bias, s->dtype, tile.column);
        PanelProduct p = {
            .to = element_at(w, s->y.at, s->dtype, tile_offset(t, &tile, s->y.strides)),
            .panel = w->scratch,
            .to_stride = s->y.strides[rows_axis],
            .a_stride = s->a.strides[rows_axis],
            .rows = tile.rows,
            .columns = tile.columns,
        };
        s->copy(p.to, (int64_t[]){p.to_stride, 1}, bias ? bias : &zero,
                (int64_t[]){0, bias != NULL}, p.rows, p.columns, (size_t)size);
        if (s->quads) {
            p.a = a, p.depth = s->depth;
            p.panel = s->quads + tile.column * round_up(s->depth, 4);
            s->kernels.multiply(&p);
            continue;
        }
        const char *b = element_at(w, s->b.at, s->dtype, tile_offset(t, &b_tile, s->b.strides));
        if (s->by_dots) {
            for (int64_t j = 0; s->depth && j < p.columns; j++)
                for (int64_t i = 0; i < p.rows; i++)
                    s->kernels.dot((char *)p.to + (i * p.to_stride + j) * size,
                                   a + i * p.a_stride * size, b + j * b_strides[1] * size,
                                   s->depth);
            continue;
        }
        if (p.columns < s->panel_width) /* stray subnormals would be slow */
            memset(w->scratch, 0, (size_t)(min_int(s->depth, PLAIN_DEPTH) * s->panel_width * size));
        for (int64_t k = 0; k < s->depth; k += PLAIN_DEPTH) {
            p.a = a + k * a_size;
            p.depth = min_int(PLAIN_DEPTH, s->depth - k);
            s->copy(w->scratch, (int64_t[]){s->panel_width, 1}, b + k * b_strides[0] * size,
                    b_strides, p.depth, p.columns, (size_t)size);
            if (s->make_quads)
                s->make_quads(w->scratch, w->scratch, p.depth);
            s->kernels.multiply(&p);
        }
    }
}

/* ---- int8 operands, which torch._int_mm widens to int32 ---- */

static bool holds_bytes(const Value *x) {
    if (!x->data)
        return x->producer && x->producer->op == &op_convert &&
               x->producer->inputs[0]->dtype == RUSH_I8 && !x->producer->inputs[0]->quant;
    const int32_t *integers = x->data;
    for (int64_t i = 0, count = ELEMENTS(x); i < count; i++)
        if (integers[i] < INT8_MIN || integers[i] > INT8_MAX)
            return false;
    return true;
}

typedef struct ByteOperands {
    const int8_t *quads; /* NULL unless `b` is a constant matrix */
} ByteOperands;

static const int8_t *pack_quads(Loader *loader, const PlainProductKernels *kernels,
                                const Value *b) {
    int64_t columns = b->shape[0], depth = b->shape[1], width = kernels->panel_bytes / 4;
    int64_t padded = round_up(depth, 4);
    size_t bytes = (size_t)(round_up(columns, width) * padded);
    int8_t *quads = arena_data(loader->arena, bytes);
    if (!quads)
        return NULL;
    memset(quads, 0, bytes);
    const int32_t *integers = b->data;
    for (int64_t j = 0; j < columns; j++) {
        int8_t *column = quads + (j - j % width) * padded + j % width * 4;
        for (int64_t k = 0; k < depth; k++)
            column[(k - k % 4) * width + k % 4] = (int8_t)integers[j * depth + k];
    }
    return quads;
}

/* Prepares nothing unless bytes can be multiplied. */
static Status plain_matmul_prepare(Loader *loader, const Node *node, const void **prepared) {
    const PlainProductKernels *kernels = ISA_SELECT(plain_product_kernels, loader->processor.isa);
    const Value *a = node->inputs[0], *b = node->inputs[1];
    *prepared = NULL;
    if (!kernels->multiply_bytes || a->dtype != RUSH_I32 || !holds_bytes(a) || !holds_bytes(b))
        return NULL;
    bool packs = b->data && b->rank == 2 && ELEMENTS(b) && rush_attr_int(node, "transpose_b");
    ByteOperands bytes = {packs ? pack_quads(loader, kernels, b) : NULL};
    *prepared = arena_copy(loader->arena, &bytes, sizeof bytes);
    return *prepared && (bytes.quads || !packs) ? NULL : out_of_memory();
}

typedef struct ToBytes {
    RowFunction cast;
    Ref to, from;
} ToBytes;

static void to_bytes_task(const void *args, const Worker *w) {
    const ToBytes *s = args;
    const void *from = element_at(w, s->from, RUSH_I32, w->first);
    s->cast(element_at(w, s->to, RUSH_I8, w->first), &from, w->end - w->first);
}

static Strided plan_bytes(Planner *p, const Value *x) {
    ToBytes s = {cast_find(plan_isa(p), RUSH_I32, RUSH_I8),
                 plan_buffer(p, (uint64_t)ELEMENTS(x) + 3), plan_input(p, x, ROW_MAJOR).at};
    plan_step(p, (Step){"convert", to_bytes_task, ELEMENTS(x), .cycles = 1}, &s, sizeof s);
    return strided_dense(s.to, x, ROW_MAJOR);
}

/* ---- Lowering ---- */

static void plain_matmul_lower(Planner *p, const Node *node) {
    const Value *a = node->inputs[0], *b = node->inputs[1], *y = node->outputs[0];
    const PlainProductKernels *kernels = ISA_SELECT(plain_product_kernels, plan_isa(p));
    int transposed = rush_attr_int(node, "transpose_b") != 0, last = y->rank - 1;
    int64_t rows = y->shape[last - 1], columns = y->shape[last];
    PlainMatmul s = {
        .kernels = y->dtype == RUSH_F64   ? kernels->f64
                   : y->dtype == RUSH_I32 ? kernels->i32
                                          : kernels->i64,
        .copy = ISA_SELECT(copy_kernels, plan_isa(p))->block,
        .bias = plan_input(p, node->inputs[2], ROW_MAJOR).at,
        .dtype = y->dtype,
        .a_dtype = y->dtype,
        .depth = a->shape[a->rank - 1],
        .panel_width = kernels->panel_bytes / (int64_t)rush_dtype_size(y->dtype),
        .by_dots = columns < FEW || (rows < FEW && transposed),
    };
    const ByteOperands *bytes = plan_prepared(p, node);
    if (bytes && (bytes->quads || !s.by_dots)) {
        s.quads = bytes->quads;
        s.make_quads = kernels->make_quads;
        s.kernels.multiply = kernels->multiply_bytes;
        s.a_dtype = RUSH_I8;
    }
    s.a = s.a_dtype == RUSH_I8 ? plan_bytes(p, a) : plan_input(p, a, UNIT_INNER);
    s.b = s.by_dots ? plan_input_rows(p, b, 1U << (b->rank - 2 + transposed))
                    : plan_input(p, b, ANY_STRIDES);
    s.a = strided_broadcast(s.a, a, y->rank);
    s.b = strided_broadcast(s.b, b, y->rank);
    if (transposed) {
        int64_t column_stride = s.b.strides[last - 1];
        s.b.strides[last - 1] = s.b.strides[last];
        s.b.strides[last] = column_stride;
    }
    s.y = plan_output(p, y, ROW_MAJOR);
    s.tiling = tiling_make(loop_over(y->shape, y->rank), min_int(rows, UNIT_ROWS),
                           min_int(columns, s.panel_width));
    Step step = {"plain matmul", plain_matmul_task, s.tiling.count,
                 (s.tiling.rows + 8) * s.tiling.columns * s.depth / 8 + 50,
                 .scratch_bytes = (uint64_t)(PLAIN_DEPTH * kernels->panel_bytes)};
    plan_step(p, step, &s, sizeof s);
}

static bool plain_matmul_accept(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[0]->dtype;
    return dtype == RUSH_F64 || dtype == RUSH_I32 || dtype == RUSH_I64 ||
           decline(reason, "no kernel for matmul of %s", rush_dtype_name(dtype));
}

const Lowering lowering_plain_matmul = {
    .accept = plain_matmul_accept, .prepare = plain_matmul_prepare, .lower = plain_matmul_lower};
