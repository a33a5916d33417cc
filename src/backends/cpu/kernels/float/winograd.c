#include "backends/cpu/kernels/float/winograd.h"
#include "backends/cpu/kernels/float/sweep.h"
#include "backends/cpu/kernels/vec_math.h"

enum { IN = WINOGRAD_IN, OUT = WINOGRAD_OUT, POINTS = WINOGRAD_POINTS, TAPS = 9 };
enum { WINDOWS = OUT * OUT };

/* ---- The transforms along one axis ----
 *
 * They evaluate at 0, A, -A, B, -B and infinity. With B = 1 / A = 1.5 they round several times less
 * than with the usual 1 and 2, for the same number of operations. */

#define A (2.0 / 3)
#define B 1.5

INLINE Vec plus(Vec sum, double factor, Vec x) {
    return vec_fma(vec_splat((float)factor), x, sum);
}

INLINE void transform_input(Vec v[IN], const Vec d[IN]) {
    Vec a_even = plus(d[4], -B * B, d[2]), a_odd = plus(d[3], -B * B, d[1]);
    Vec b_even = plus(d[4], -A * A, d[2]), b_odd = plus(d[3], -A * A, d[1]);
    v[0] = plus(d[0] + d[4], -(A * A + B * B), d[2]);
    v[1] = plus(a_even, A, a_odd);
    v[2] = plus(a_even, -A, a_odd);
    v[3] = plus(b_even, B, b_odd);
    v[4] = plus(b_even, -B, b_odd);
    v[5] = plus(d[1] + d[5], -(A * A + B * B), d[3]);
}

/* The polynomial of three taps at one point. Its divisor is left to transform_output. */
INLINE Vec transform_taps(int point, Vec g0, Vec g1, Vec g2) {
    if (point == 0 || point == 5)
        return point ? g2 : g0;
    double x = point <= 2 ? A : B;
    return plus(plus(g0, x * x, g2), point % 2 ? x : -x, g1);
}

INLINE void transform_output(Vec y[OUT], const Vec m[IN]) {
    const double a = 1 / (2 * A * A * (A * A - B * B)), b = 1 / (2 * B * B * (B * B - A * A));
    Vec a_even = m[1] + m[2], a_odd = m[1] - m[2], b_even = m[3] + m[4], b_odd = m[3] - m[4];
    y[0] = plus(plus(m[0], a, a_even), b, b_even);
    y[1] = plus(a_odd * (float)(a * A), b * B, b_odd);
    y[2] = plus(a_even * (float)(a * A * A), b * B * B, b_even);
    y[3] = plus(plus(m[5], a * A * A * A, a_odd), b * B * B * B, b_odd);
}

/* ---- A block ---- */

/* In floats from the start of scratch. Each stride has a line to spare, so that the points of one
 * tile fall in different sets of the cache. */
typedef struct ScratchOffsets {
    int64_t weights, weight_stride; /* [IN][planes][depth][PANEL]: one row of points */
    int64_t sums, sum_stride;       /* [POINTS][tiles][layers][PANEL] */
    int64_t inputs, input_stride;   /* [channels / depth][POINTS][tiles][stack][depth] */
    int64_t peaks;                  /* [tiles][stack][WINDOWS] */
    int64_t taps;                   /* [depth][planes][TAPS][PANEL], if they must be widened */
    int64_t stack;                  /* how many planes of the input a tile's layers read */
    int64_t end;
} ScratchOffsets;

static ScratchOffsets lay_out(const Conv *conv, int64_t tiles, int64_t layers, int64_t depth) {
    int64_t planes = conv->kernel[DEPTH], stack = layers + planes - 1;
    ScratchOffsets s = {.weight_stride = (planes * depth | 1) * PANEL,
                        .sum_stride = (tiles * layers | 1) * PANEL,
                        .input_stride = (divide_up(tiles * stack * depth, PANEL) | 1) * PANEL,
                        .stack = stack};
    s.sums = IN * s.weight_stride;
    s.inputs = s.sums + POINTS * s.sum_stride;
    s.peaks = s.inputs + divide_up(conv->inputs, depth) * POINTS * s.input_stride;
    s.taps = s.peaks + tiles * stack * WINDOWS;
    s.end = s.taps + depth * planes * TAPS * PANEL;
    return s;
}

static size_t scratch_bytes(const Conv *conv, int64_t tiles, int64_t layers, int64_t depth) {
    return sizeof(float) * lay_out(conv, tiles, layers, depth).end;
}

typedef struct WinogradTile {
    int64_t image, front, top, left;
    int64_t offset, height, width; /* of its outputs that exist */
    uint32_t blank;                /* a bit for each of those whose window holds only zeros */
    bool uneven; /* some other window holds only what is far smaller than the tile's largest */
} WinogradTile;

static WinogradTile find_tile(const WinogradBlock *b, int64_t index) {
    const Conv *conv = b->conv;
    int64_t across = divide_up(conv->out[WIDTH], OUT), down = divide_up(conv->out[HEIGHT], OUT);
    int64_t plane = index / across / down;
    WinogradTile t = {.image = plane / conv->out[DEPTH],
                      .front = plane % conv->out[DEPTH] * conv->stride[DEPTH] - conv->before[DEPTH],
                      .top = index / across % down * OUT,
                      .left = index % across * OUT};
    t.offset = ((plane * conv->out[HEIGHT] + t.top) * conv->out[WIDTH] + t.left) * b->y_stride;
    t.height = min_int(OUT, conv->out[HEIGHT] - t.top);
    t.width = min_int(OUT, conv->out[WIDTH] - t.left);
    return t;
}

static void find_pixels(const WinogradBlock *b, const WinogradTile *t, int64_t plane,
                        const float *pixels[IN][IN]) {
    const Conv *conv = b->conv;
    int64_t z = t->front + plane, left = t->left - conv->before[WIDTH];
    int64_t width = conv->in[WIDTH], channels = conv->inputs;
    const float *x = b->x, *zeros = b->zeros;
    for (int i = 0; i < IN; i++) {
        int64_t y = t->top + i - conv->before[HEIGHT];
        int64_t line = (t->image * conv->in[DEPTH] + z) * conv->in[HEIGHT] + y;
        bool inside = z >= 0 && z < conv->in[DEPTH] && y >= 0 && y < conv->in[HEIGHT];
        UNROLL for (int j = 0; j < IN; j++) pixels[i][j] =
            inside && (uint64_t)(left + j) < (uint64_t)width
                ? x + (line * width + left + j) * channels
                : zeros;
    }
}

/* Every output of a tile is rounded to the size of the tile's largest input, even one that its
 * window does not hold. Up to this ratio that costs about 1e-5 of the output's own scale. */
#define MOST_UNEVEN 32

/* The largest magnitude in each window of a plane. `peaks` has each pixel's, with the channels
 * folded into one vector. */
INLINE void measure_windows(float *to, Vec peaks[IN][IN]) {
    Vec rows[IN][OUT], windows[WINDOWS];
    UNROLL for (int i = 0; i < IN; i++) {
        UNROLL for (int j = 0; j < OUT; j++) rows[i][j] =
            vec_max(vec_max(peaks[i][j], peaks[i][j + 1]), peaks[i][j + 2]);
    }
    UNROLL for (int k = 0; k < WINDOWS; k++) {
        int i = k / OUT, j = k % OUT;
        windows[k] = vec_max(vec_max(rows[i][j], rows[i + 1][j]), rows[i + 2][j]);
    }
    UNROLL for (int k = 0; k < WINDOWS; k += LANES) {
        vec_transpose(windows + k);
        UNROLL for (int i = 1; i < LANES; i++) windows[k] = vec_max(windows[k], windows[k + i]);
        vec_store(to + k, windows[k]);
    }
}

/* `peaks` has what measure_windows found in each of the tile's planes. */
static void judge_windows(WinogradTile *t, const float *peaks, int64_t planes) {
    Vec windows[WINDOWS / LANES] = {0}, all = {0};
    UNROLL for (int64_t v = 0; v < WINDOWS / LANES; v++) {
        for (int64_t plane = 0; plane < planes; plane++)
            windows[v] = vec_max(vec_load(peaks + plane * WINDOWS + v * LANES), windows[v]);
        all = vec_max(all, windows[v]);
    }
    float least = vec_largest(all) * (1.0F / MOST_UNEVEN);
    uint32_t existing = 0, large = 0, filled = 0;
    for (int i = 0; i < t->height; i++)
        existing |= ((1U << t->width) - 1) << i * OUT;
    UNROLL for (int v = 0; v < WINDOWS / LANES; v++) {
        large |= vec_bits(windows[v] > least) << v * LANES;
        filled |= vec_bits(windows[v] > 0) << v * LANES;
    }
    t->blank = existing & ~filled;
    t->uneven = existing & filled & ~large;
}

/* `count` floats, from `offset` past an address. They need not exist. */
INLINE void prefetch_floats(const float *at, int64_t offset, int64_t count) {
    for (int64_t i = offset; i < offset + count; i += PANEL)
        __builtin_prefetch((const void *)((uintptr_t)at + sizeof(float) * i), 0, 2);
}

/* A volume seldom fits the caches, and a tile reads more lines than the processor follows. */
INLINE void prefetch_next_plane(const Conv *conv, const float *pixels[IN][IN]) {
    for (int i = 0; i < IN; i++)
        prefetch_floats(pixels[i][1], conv->in[HEIGHT] * conv->in[WIDTH] * conv->inputs,
                        (IN - 1) * conv->inputs);
}

INLINE void prefetch_outputs(const WinogradBlock *b, const WinogradTile *t, int64_t column) {
    for (int64_t i = 0; i < t->height; i++)
        for (int64_t j = 0; j < t->width; j++) {
            int64_t at = t->offset + (i * b->conv->out[WIDTH] + j) * b->y_stride + column;
            __builtin_prefetch(b->y + at, 1);
            if (b->finish.residual)
                __builtin_prefetch(b->finish.residual + at);
        }
}

/* One plane of the stack that tile `index` heads. */
static void spread_inputs(const WinogradBlock *b, const ScratchOffsets *s, const WinogradTile *t,
                          int64_t index, int64_t plane) {
    const float *pixels[IN][IN];
    find_pixels(b, t, plane, pixels);
    if (plane + 1 < s->stack)
        prefetch_next_plane(b->conv, pixels);
    Vec peaks[IN][IN];
    int64_t stride = s->input_stride, slot = index * s->stack + plane;
    float *block = b->scratch + s->inputs + slot * b->depth;
    for (int64_t c = 0, within = 0; c < b->conv->inputs; c += LANES, within += LANES) {
        if (within == b->depth) {
            within = 0;
            block += POINTS * stride;
        }
        Vec columns[IN][IN], d[IN], v[IN];
        for (int j = 0; j < IN; j++) {
            UNROLL for (int i = 0; i < IN; i++) {
                d[i] = load_lanes(pixels[i][j] + c, b->conv->inputs - c);
                peaks[i][j] = c ? vec_max(peaks[i][j], vec_abs(d[i])) : vec_abs(d[i]);
            }
            transform_input(columns[j], d);
        }
        float *to = block + within;
        for (int i = 0; i < IN; i++) {
            UNROLL for (int j = 0; j < IN; j++) {
                d[j] = columns[j][i];
            }
            transform_input(v, d);
            UNROLL for (int j = 0; j < IN; j++, to += stride) {
                vec_store(to, v[j]);
            }
        }
    }
    measure_windows(b->scratch + s->peaks + slot * WINDOWS, peaks);
}

INLINE void spread_weights_at(int row, float *to, int64_t stride, const float *taps, int64_t step,
                              int64_t depth) {
    for (int64_t c = 0; c < depth; c++, taps += step, to += PANEL)
        UNROLL for (int64_t lane = 0; lane < PANEL; lane += LANES) {
            Vec g[3];
            UNROLL for (int64_t j = 0; j < 3; j++) {
                g[j] = transform_taps(row, vec_load(taps + j * PANEL + lane),
                                      vec_load(taps + (3 + j) * PANEL + lane),
                                      vec_load(taps + (6 + j) * PANEL + lane));
            }
            UNROLL for (int j = 0; j < IN; j++) {
                vec_store(to + j * stride + lane, transform_taps(j, g[0], g[1], g[2]));
            }
        }
}

/* One row of points, for `depth` input channels of a panel, whose taps are `step` apart. */
static void spread_weights(int row, float *to, int64_t stride, const float *taps, int64_t step,
                           int64_t depth) {
    UNROLL for (int known = 0; known < IN; known++) {
        if (row == known)
            spread_weights_at(known, to, stride, taps, step, depth);
    }
}

/* The taps of some input channels, in the panel that begins at `column`. */
static PanelStretch taps_of(const WinogradBlock *b, int64_t column, int64_t first, int64_t count) {
    int64_t taps = volume(b->conv->kernel);
    return (PanelStretch){
        .weights =
            weights_plus(b->panels, b->format, (column * b->conv->inputs + first * PANEL) * taps),
        .format = b->format,
        .depth = count * taps,
        .columns = min_int(PANEL, b->conv->outputs - column),
        .gains = finish_from(b->finish, 0, column).gains};
}

/* The sums at every point, for one panel. */
static void multiply_points(const WinogradBlock *b, const ScratchOffsets *s,
                            const float *const *rows, int64_t column) {
    int64_t channels = b->conv->inputs, planes = b->conv->kernel[DEPTH];
    int64_t step = planes * TAPS * PANEL, runs[WINOGRAD_MAX_PLANES], start = 0;
    int64_t share_ahead = b->depth * step / POINTS; /* of the taps that come next */
    float *weights = b->scratch + s->weights;
    Sweep sweep = {.rows = rows,
                   .row_count = b->tiles * b->layers,
                   .columns = PANEL,
                   .run_offsets = runs,
                   .c_stride = PANEL,
                   .ahead_step =
                       sweep_pace(b->tiles * b->layers, planes * b->depth, share_ahead, b->format)};
    for (int64_t c = 0; c < channels; c += b->depth) {
        int64_t count = min_int(b->depth, channels - c);
        sweep.depth = planes * count;
        sweep.run_length = count == b->depth ? sweep.depth : count; /* whole planes are adjacent */
        sweep.resumes = c > 0;
        PanelStretch stretch = taps_of(b, column, c, count);
        const float *taps = floats_of(&stretch, b->scratch + s->taps, &(int64_t){0});
        uintptr_t next = (uintptr_t)weights_plus(stretch.weights, b->format, count * step);
        for (int point = 0; point < POINTS; point++, start += s->input_stride) {
            for (int64_t plane = 0; plane < planes; plane++) {
                runs[plane] = start + plane * b->depth;
                if (point % IN == 0)
                    spread_weights(point / IN, weights + plane * count * PANEL, s->weight_stride,
                                   taps + plane * TAPS * PANEL, step, count);
            }
            sweep.panel = weights + point % IN * s->weight_stride;
            sweep.c = b->scratch + s->sums + point * s->sum_stride;
            sweep.ahead = next + point * share_ahead * weight_formats[b->format].size;
            ISA_NAME(gemm_sweep)(&sweep);
        }
    }
}

/* For the tiles that the transforms do not suit. */
static void convolve_plainly(const WinogradBlock *b, const WinogradTile *t, int64_t column,
                             Vec y[OUT][OUT]) {
    const float *pixels[WINOGRAD_MAX_PLANES][IN][IN];
    int64_t channels = b->conv->inputs, planes = b->conv->kernel[DEPTH];
    for (int64_t plane = 0; plane < planes; plane++)
        find_pixels(b, t, plane, pixels[plane]);
    int64_t at = (column & -PANEL) * planes * TAPS * channels + column % PANEL;
    Vec gains = load_gains(b->finish.gains, column, b->conv->outputs - column);
    memset(y, 0, sizeof(Vec[OUT][OUT]));
    for (int64_t c = 0; c < channels; c++)
        for (int64_t plane = 0; plane < planes; plane++)
            for (int tap = 0; tap < TAPS; tap++, at += PANEL) {
                Vec weights = load_weights(b->panels, at, b->format) * gains;
                for (int i = 0; i < OUT; i++)
                    for (int j = 0; j < OUT; j++)
                        y[i][j] = vec_fma(vec_splat(pixels[plane][i + tap / 3][j + tap % 3][c]),
                                          weights, y[i][j]);
            }
}

/* An input may be large only for the weights that it meets, which shows in one channel's outputs:
 * some are then tiny beside the sums that they came from. By chance one may be, but seldom several,
 * and seldom by much. So the amounts by which they fall short are multiplied. */
#define TINY 0x1p-9F
#define LEAST_PRODUCT 0x1p-10F

INLINE bool has_cancelled(const WinogradTile *t, Vec y[OUT][OUT], Vec energy, Vec bias) {
    /* A tile at an edge has fewer outputs, and so fewer chances. */
    float tiny = TINY * OUT * OUT / (float)(t->height * t->width);
    Vec scale = 1 / (tiny * vec_sqrt(energy)), least = vec_abs(bias) * scale, one = vec_splat(1);
    Vec products[OUT] = {one, one, one, one};
    for (int i = 0; i < t->height; i++)
        UNROLL for (int j = 0; j < OUT; j++) {
            if (j < t->width && !(t->blank >> (i * OUT + j) & 1))
                products[j] *= vec_min(vec_fma(vec_abs(y[i][j]), scale, least), one);
        }
    return vec_any(products[0] * products[1] * (products[2] * products[3]) < LEAST_PRODUCT);
}

/* The sums at B and -B are the largest, and transform_output takes only this much of their square.
 */
#define SHARE_AT_B 0.125F

/* False if the results are not to be trusted. That includes a NaN or an infinity, which the
 * transforms smear over the whole tile. */
INLINE bool transform_sums(const WinogradTile *t, const float *sums, int64_t stride, Vec bias,
                           Vec y[OUT][OUT]) {
    Vec columns[IN][OUT], m[IN], energy = {0};
    for (int j = 0; j < IN; j++) {
        UNROLL for (int i = 0; i < IN; i++) {
            m[i] = vec_load(sums + (i * IN + j) * stride);
        }
        transform_output(columns[j], m);
        Vec squares = vec_fma(m[3], m[3], m[4] * m[4]) * SHARE_AT_B;
        UNROLL for (int i = 0; i < IN; i++) squares =
            i == 3 || i == 4 ? squares : vec_fma(m[i], m[i], squares);
        energy = plus(energy, j == 3 || j == 4 ? SHARE_AT_B : 1, squares);
    }
    for (int i = 0; i < OUT; i++) {
        UNROLL for (int j = 0; j < IN; j++) {
            m[j] = columns[j][i];
        }
        transform_output(y[i], m);
    }
    for (uint32_t left = t->blank; left; left &= left - 1)
        y[__builtin_ctz(left) / OUT][__builtin_ctz(left) % OUT] = (Vec){0};
    return !vec_any(~(energy < INFINITY)) && !has_cancelled(t, y, energy, bias);
}

static void gather_outputs(const WinogradBlock *b, const WinogradTile *t, const float *sums,
                           int64_t stride, int64_t column) {
    const Finish finish = b->finish;
    int64_t y_stride = b->y_stride, count = b->conv->outputs - column;
    int64_t row_stride = b->conv->out[WIDTH] * y_stride, at = t->offset + column;
    Vec bias = finish.bias ? load_lanes(finish.bias + column, count) : (Vec){0}, y[OUT][OUT];
    if (t->uneven || !transform_sums(t, sums, stride, bias, y))
        convolve_plainly(b, t, column, y);
    for (int64_t i = 0; i < t->height; i++, at += row_stride)
        for (int64_t j = 0; j < t->width; j++)
            finish_store(&finish, b->y, at + j * y_stride, y[i][j] + bias, count);
}

static void block(const WinogradBlock *b) {
    assert(b->tiles > 0 && b->layers > 0 && b->tiles * b->layers <= WINOGRAD_MAX_TILES &&
           is_aligned(b->scratch));
    assert(b->conv->kernel[DEPTH] <= WINOGRAD_MAX_PLANES);
    assert(b->conv->kernel[HEIGHT] * b->conv->kernel[WIDTH] == TAPS && b->depth % PANEL == 0);
    assert(b->first_column % PANEL == 0 && b->end_column <= b->conv->outputs);
    const Conv *conv = b->conv;
    ScratchOffsets s = lay_out(conv, b->tiles, b->layers, b->depth);
    WinogradTile tiles[WINOGRAD_MAX_TILES];
    const float *rows[WINOGRAD_MAX_TILES];
    int64_t layers = b->layers, count = b->tiles * layers;
    for (int64_t t = 0; t < b->tiles; t++)
        tiles[t * layers] = find_tile(b, b->first_tile + t);
    for (int64_t plane = 0; plane < s.stack; plane++)
        for (int64_t t = 0; t < b->tiles; t++)
            spread_inputs(b, &s, &tiles[t * layers], t, plane);
    for (int64_t t = 0; t < b->tiles; t++)
        for (int64_t z = 0; z < layers; z++) {
            WinogradTile *tile = &tiles[t * layers + z];
            *tile = tiles[t * layers];
            tile->front += z;
            tile->offset += z * conv->out[HEIGHT] * conv->out[WIDTH] * b->y_stride;
            rows[t * layers + z] = b->scratch + s.inputs + (t * s.stack + z) * b->depth;
            judge_windows(tile, b->scratch + s.peaks + (t * s.stack + z) * WINDOWS,
                          conv->kernel[DEPTH]);
        }
    for (int64_t column = b->first_column; column < b->end_column; column += PANEL) {
        multiply_points(b, &s, rows, column);
        for (int64_t t = 0; t < count; t++) {
            if (layers > 1 && t + 2 < count)
                prefetch_outputs(b, &tiles[t + 2], column);
            for (int64_t lane = 0; lane < PANEL && column + lane < b->end_column; lane += LANES)
                gather_outputs(b, &tiles[t], b->scratch + s.sums + t * PANEL + lane, s.sum_stride,
                               column + lane);
        }
    }
    for (int64_t t = 0; b->finish.functions[0] && t < count; t++)
        for (int64_t i = 0; i < tiles[t].height; i++)
            finish_rows(&b->finish,
                        b->y + tiles[t].offset + i * conv->out[WIDTH] * b->y_stride +
                            b->first_column,
                        b->y_stride, tiles[t].width, b->end_column - b->first_column);
}

const WinogradKernels ISA_NAME(winograd_kernels) = {scratch_bytes, block};
