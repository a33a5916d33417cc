#include "backends/cpu/kernels/float/thin.h"

#include "backends/cpu/kernels/float/sweep.h"

/* Enough sums side by side that none waits for the last of its own. */
enum { ROW_SUMS = 8, COLUMN_SUMS = 4, AHEAD_BYTES = 1024 };

/* The first column of a sum, in one of several panels that are `apart`. */
INLINE int64_t column_of(int64_t first, int64_t apart, int64_t sum) {
    return first + sum / PANEL_VECS * apart + sum % PANEL_VECS * LANES;
}

/* Memory serves several long streams faster than one, so the panels lie far apart. */
INLINE void multiply_row(const Gemm *g, int64_t row, int64_t column, int64_t apart,
                         WeightFormat format) {
    const GemmShape *shape = g->shape;
    const float *a = g->a + axes_offset(&shape->rows, g->first_row + row) + *shape->run_offsets;
    int64_t depth = shape->run_length;
    const void *b[ROW_SUMS];
    Vec sums[ROW_SUMS] = {0};
    UNROLL for (int64_t v = 0; v < ROW_SUMS; v++) {
        int64_t own =
            column_of(column, apart, v) < g->columns ? column_of(column, apart, v) : column;
        b[v] = weights_plus(g->b, format, (own & -PANEL) * depth + own % PANEL);
    }
    for (int64_t k = 0; k < depth; k++)
        UNROLL for (int v = 0; v < ROW_SUMS; v++) {
            if (v % PANEL_VECS == 0)
                __builtin_prefetch((const char *)weights_plus(b[v], format, k * PANEL) +
                                   AHEAD_BYTES);
            sums[v] = vec_fma(vec_splat(a[k]), load_weights(b[v], k * PANEL, format), sums[v]);
        }
    Vec done[ROW_SUMS];
    UNROLL for (int v = 0; v < ROW_SUMS; v++) done[v] = sums[v];
    for (int64_t v = 0; v < ROW_SUMS && column_of(column, apart, v) < g->columns; v++) {
        int64_t at = column_of(column, apart, v), count = g->columns - at;
        Vec bias = g->finish.bias ? load_lanes(g->finish.bias + at, count) : (Vec){0};
        Vec sum = vec_fma(done[v], load_gains(g->finish.gains, at, count), bias);
        finish_store(&g->finish, g->c, row * shape->c_stride + at, sum, count);
    }
}

static void few_rows(const Gemm *g) {
    assert(gemm_is_sound(g) && gemm_in_panels(g->shape) && g->shape->run_count == 1);
    int64_t apart = PANEL * divide_up(g->columns, (int64_t)ROW_SUMS * LANES);
    for (int64_t column = 0; column < apart; column += PANEL)
        for (int64_t row = 0; row < g->rows; row++)
            UNROLL for (WeightFormat format = 0; format < NO_FORMAT; format++) {
                if (weight_formats[format].layout == IN_PANELS && format == g->shape->format)
                    multiply_row(g, row, column, apart, format);
            }
    finish_rows(&g->finish, g->c, g->shape->c_stride, g->rows, g->columns);
}

INLINE float dot(const float *a, const float *b, int64_t depth) {
    Vec sums[COLUMN_SUMS] = {0};
    int64_t k = 0;
    for (; k + (int64_t)COLUMN_SUMS * LANES <= depth; k += (int64_t)COLUMN_SUMS * LANES)
        UNROLL for (int64_t v = 0; v < COLUMN_SUMS; v++) sums[v] =
            vec_fma(vec_load(a + k + v * LANES), vec_load(b + k + v * LANES), sums[v]);
    for (; k < depth; k += LANES)
        sums[0] = vec_fma(load_lanes(a + k, depth - k), load_lanes(b + k, depth - k), sums[0]);
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void one_column(const Gemm *g) {
    assert(gemm_is_sound(g) && g->columns == 1 && g->shape->format == F32_STRIDED &&
           gemm_can_dot(g->shape));
    const Finish finish = g->finish;
    const float *rows[MAX_BLOCK_ROWS];
    for (int64_t first = 0; first < g->rows; first += MAX_BLOCK_ROWS) {
        int64_t count = min_int(MAX_BLOCK_ROWS, g->rows - first);
        gemm_find_rows(rows, g, first, count);
        for (int64_t i = 0; i < count; i++) {
            float sum = dot(rows[i], g->b, g->shape->run_length) + (finish.bias ? *finish.bias : 0);
            finish_store(&finish, g->c, (first + i) * g->shape->c_stride, vec_splat(sum), 1);
        }
    }
    finish_rows(&finish, g->c, g->shape->c_stride, g->rows, 1);
}

const ThinKernels ISA_NAME(thin_kernels) = {few_rows, one_column};
