/* quantize and dequantize with scales for any blocks. A tile is some blocks that are neighbours in
 * memory, or part of one, and its scales and zero points are first spread out over its elements. */
#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/elementwise/quantize.h"
#include "backends/cpu/lower/lowerings.h"
#include "backends/cpu/plan/loop.h"

enum { TILE = 1024 };

typedef struct Spread {
    double scales[TILE], zeros[TILE]; /* room for either type */
    int32_t integers[TILE];
} Spread;

typedef struct Blockwise {
    const QuantizeKernels *kernels;
    CopyBlock copy;
    RowFunction cast; /* between the stored integers and int32 */
    QuantizeForm form;
    bool quantizes, *met_nan;
    Ref reals, integers, scales, zeros;
    Dtype dtype, scale_dtype, zero_dtype;
    /* A line is the last axis that has several blocks, with those after it. */
    Tiling tiling; /* over the lines, a line's blocks, and a block's elements in that line */
    int64_t line_length;
    int outer_rank;
    int64_t shape[MAX_RANK], widths[MAX_RANK];
} Blockwise;

static int64_t first_block(const Blockwise *s, int64_t line) {
    int64_t block = 0, blocks = s->tiling.loop.shape[1];
    for (int axis = s->outer_rank - 1; axis >= 0; axis--) {
        block += line % s->shape[axis] / s->widths[axis] * blocks;
        blocks *= divide_up(s->shape[axis], s->widths[axis]);
        line /= s->shape[axis];
    }
    return block;
}

static void spread(const Blockwise *s, void *to, const void *from, Dtype dtype, const Tile *tile) {
    size_t size = rush_dtype_size(dtype);
    if (tile->columns == 1)
        memcpy(to, from, (size_t)tile->rows * size);
    else
        s->copy(to, (int64_t[]){tile->columns, 1}, from, (int64_t[]){1, 0}, tile->rows,
                tile->columns, size);
}

static void blockwise_task(const void *args, const Worker *w) {
    const Blockwise *s = args;
    Spread *own = w->scratch;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        Tile tile = tiling_tile(&s->tiling, unit);
        int64_t start = tile.row * s->tiling.loop.shape[2] + tile.column;
        int64_t count = min_int(tile.rows * tile.columns, s->line_length - start);
        if (count <= 0) /* a line's last block may be short */
            continue;
        int64_t block = first_block(s, tile.outer) + tile.row;
        spread(s, own->scales, element_at(w, s->scales, s->scale_dtype, block), s->scale_dtype,
               &tile);
        spread(s, own->zeros, element_at(w, s->zeros, s->zero_dtype, block), s->zero_dtype, &tile);
        int64_t at = tile.outer * s->line_length + start;
        float *reals = element_at(w, s->reals, RUSH_F32, at);
        void *integers = element_at(w, s->integers, s->dtype, at);
        if (s->quantizes) {
            if (!s->kernels->quantize(&s->form, own->integers, reals, own->scales, own->zeros,
                                      count))
                __atomic_store_n(s->met_nan, true, __ATOMIC_RELAXED);
            s->cast(integers, (const void *[]){own->integers}, count);
        } else {
            s->cast(own->integers, (const void *[]){integers}, count);
            s->kernels->dequantize(reals, own->integers, (void *)own->scales, (void *)own->zeros,
                                   count);
        }
    }
}

static void cut_into_tiles(Blockwise *s, const Value *x, const int64_t *block) {
    int last = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        s->shape[axis] = x->shape[axis];
        s->widths[axis] = block[axis] ? min_int(block[axis], x->shape[axis]) : x->shape[axis];
        last = s->widths[axis] < x->shape[axis] ? axis : last;
    }
    s->outer_rank = last;
    s->line_length = shape_elements(x->shape + last, x->rank - last);
    int64_t width = shape_elements(s->widths + last, x->rank - last);
    int64_t sizes[] = {shape_elements(x->shape, last), divide_up(s->line_length, width), width};
    int64_t columns = min_int(width, TILE);
    s->tiling = tiling_make(loop_over(sizes, 3), min_int(sizes[1], TILE / columns), columns);
}

static Dtype stored_dtype(const Node *node) {
    return node->op == &op_quantize ? node->outputs[0]->dtype : node->inputs[0]->dtype;
}

static void blockwise_lower(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *scale = node->inputs[1], *zero = node->inputs[2];
    Isa isa = plan_isa(p);
    Scaling doubles = scale->rank ? DOUBLE_SCALES : ONE_DOUBLE_SCALE;
    Blockwise s = {
        .kernels = ISA_SELECT(quantize_kernels, isa),
        .copy = ISA_SELECT(copy_kernels, isa)->block,
        .form = {scale->dtype == RUSH_F32 ? FLOAT_SCALES : doubles, dtype_is_float(zero->dtype),
                 (float)rush_attr_int(node, "min"), (float)rush_attr_int(node, "max")},
        .quantizes = node->op == &op_quantize,
        .met_nan = plan_nan_flag(p),
        .scales = plan_input(p, scale, ROW_MAJOR).at,
        .zeros = plan_input(p, zero, ROW_MAJOR).at,
        .dtype = stored_dtype(node),
        .scale_dtype = scale->dtype,
        .zero_dtype = zero->dtype,
    };
    Ref from = plan_input(p, x, ROW_MAJOR).at, to = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    s.reals = s.quantizes ? from : to;
    s.integers = s.quantizes ? to : from;
    s.cast = s.quantizes ? cast_find(isa, RUSH_I32, s.dtype) : cast_find(isa, s.dtype, RUSH_I32);
    cut_into_tiles(&s, x, rush_attr_ints(node, "block"));
    Step step = {node->op_name, blockwise_task, s.tiling.count,
                 s.tiling.rows * s.tiling.columns + 100, .scratch_bytes = sizeof(Spread)};
    plan_step(p, step, &s, sizeof s);
}

static bool blockwise_accept(const Node *node, Reason *reason) {
    Dtype dtype = stored_dtype(node);
    return rush_dtype_size(dtype) <= 2 ||
           decline(reason, "no kernel for %s of %s", node->op_name, rush_dtype_name(dtype));
}

const Lowering lowering_blockwise = {.accept = blockwise_accept, .lower = blockwise_lower};
