/* Fourier transforms: chooses a method, and fills its tables. */
#include "backends/cpu/kernels/complex/fft.h"

#include "backends/cpu/lower/complex/pairs.h"
#include "backends/cpu/plan/lowering.h"
#include "ops/reductions/fft.h"

#include <math.h>

/* Lines longer than the first do not fit in the cache side by side. Those shorter than the second
 * make too small a matrix to be transformed alone. */
enum { LONGEST_SIDE_BY_SIDE = 2048, SHORTEST_ALONE = 256 };

/* ---- Tables ---- */

/* Root `power` of `count`, turned by some more `quarters`. On the axes it is exact. */
static void put_root(float *to, int64_t power, int64_t count, bool inverse, int quarters) {
    int64_t quadrant = 4 * power / count;
    double angle = M_PI / 2 * (double)(4 * power % count) / (double)count;
    float re = (float)cos(angle), im = (float)(inverse ? sin(angle) : -sin(angle));
    int64_t turns = ((inverse ? quadrant : -quadrant) + quarters) & 3;
    to[0] = (float[]){re, -im, -re, im}[turns];
    to[1] = (float[]){im, re, -im, -re}[turns];
}

static float *new_table(Planner *p, int64_t count) {
    return plan_allocate(p, (uint64_t)(count + FFT_PADDING) * 2 * sizeof(float));
}

static const float *roots_table(Planner *p, int64_t entries, int64_t count, bool inverse,
                                int quarters) {
    float *table = new_table(p, entries);
    for (int64_t i = 0; table && i < entries; i++)
        put_root(table + 2 * i, i, count, inverse, quarters);
    return table;
}

/* What is left of `length` without its factors up to `largest`. */
static int64_t rough_part(int64_t length, int64_t largest) {
    for (int64_t factor = 2; factor <= largest; factor++)
        while (length % factor == 0)
            length /= factor;
    return length;
}

static FftPasses passes_make(Planner *p, int64_t length, bool inverse) {
    FftPasses passes = {length, .roots = roots_table(p, length, length, inverse, 0)};
    for (uint8_t *radix = passes.radices; length > 1; length /= *radix++) {
        *radix = length % 4 ? 2 : 4;
        while (length % *radix)
            ++*radix;
    }
    return passes;
}

/* The tables for `work` elements. False if memory ran out. */
static bool prepare_smooth(Planner *p, Fft *f) {
    int64_t height = f->alone ? (int64_t)sqrt((double)f->work) : f->work;
    while (f->work % height)
        height--;
    f->columns = passes_make(p, height, f->inverse);
    if (!f->alone)
        return f->columns.roots;
    int64_t width = f->work / height;
    f->rows = passes_make(p, width, f->inverse);
    float *twiddles = new_table(p, f->work);
    for (int64_t i = 0; twiddles && i < f->work; i++)
        put_root(twiddles + 2 * i, i / width * (i % width), f->work, f->inverse, 0);
    f->twiddles = twiddles;
    return f->columns.roots && f->rows.roots && twiddles;
}

static void prepare_chirp(Planner *p, const FftKernels *kernels, Fft *f) {
    Fft plain = *f;
    plain.form = FFT_COMPLEX;
    plain.length = plain.points = f->work;
    plain.gain = (float)(1 / (double)f->work);
    Arena arena = {0};
    float *chirp = new_table(p, f->points), *response = new_table(p, f->work);
    void *scratch = arena_array(&arena, 1, kernels->scratch_bytes(&plain));
    if (chirp && response && scratch) {
        for (int64_t i = 0, square = 0; i < f->points; i++) {
            put_root(chirp + 2 * i, square, 2 * f->points, f->inverse, 0);
            float *mirror = response + 2 * ((f->work - i) % f->work);
            response[2 * i] = mirror[0] = chirp[2 * i];
            response[2 * i + 1] = mirror[1] = -chirp[2 * i + 1];
            square = (square + 2 * i + 1) % (2 * f->points);
        }
        FftStrides dense = {2, 0};
        kernels->transform(&plain, response, dense, response, dense, 1, scratch);
    } else {
        plan_fail(p, out_of_memory());
    }
    arena_release(&arena);
    f->chirp = chirp;
    f->response = response;
}

/* The shortest length of at least `least` that is a power of two times 1, 3, 5, 9 or 25. */
static int64_t easy_length(int64_t least) {
    static const int64_t odd_parts[] = {1, 3, 5, 9, 25};
    int64_t best = INT64_MAX;
    for (size_t i = 0; i < COUNT_OF(odd_parts); i++) {
        int64_t length = odd_parts[i];
        while (length < least)
            length *= 2;
        best = min_int(best, length);
    }
    return best;
}

/* `lines` could go side by side. */
static Fft fft_make(Planner *p, const FftKernels *kernels, const Node *node, int64_t lines) {
    Fft f = {.form = node->op == &op_rfft    ? FFT_FROM_REAL
                     : node->op == &op_irfft ? FFT_TO_REAL
                                             : FFT_COMPLEX,
             .inverse = rush_attr_int(node, "inverse"),
             .gain = (float)fft_gain(node),
             .length = fft_length(node)};
    bool halved = f.form != FFT_COMPLEX && f.length % 2 == 0;
    f.points = halved ? f.length / 2 : f.length;
    bool smooth = rough_part(f.points, FFT_LARGEST_RADIX) == 1;
    f.work = smooth ? f.points : easy_length(2 * f.points - 1);
    f.alone =
        f.work > LONGEST_SIDE_BY_SIDE || (f.work >= SHORTEST_ALONE && 2 * lines <= kernels->lanes);
    if (prepare_smooth(p, &f) && !smooth)
        prepare_chirp(p, kernels, &f);
    if (halved)
        f.turns = roots_table(p, f.points + 1, f.length, f.inverse, f.form == FFT_TO_REAL ? 1 : -1);
    return f;
}

/* ---- Lowering ---- */

typedef struct FftStep {
    const FftKernels *kernels;
    Fft fft;
    Tiling lines;
    Strided in, out; /* in floats */
    FftStrides in_strides, out_strides;
} FftStep;

static void fft_task(const void *args, const Worker *w) {
    const FftStep *s = args;
    const float *from = ref_data(w, s->in.at);
    float *to = ref_data(w, s->out.at);
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&s->lines, i);
        s->kernels->transform(&s->fft, to + tile_offset(&s->lines, &tile, s->out.strides),
                              s->out_strides, from + tile_offset(&s->lines, &tile, s->in.strides),
                              s->in_strides, tile.columns, w->scratch);
    }
}

/* In the order of the operand, or in that which the reader is about to give it, as stft's does. */
static Strided plan_result(Planner *p, const Value *y, const Strided *in) {
    const Node *reader = plan_sole_reader(p, y);
    if (!reader || reader->op != &op_permute)
        return plan_output_like(p, y, in);
    Strided order = {0};
    for (int i = 0; i < y->rank; i++)
        order.strides[rush_attr_find(reader, "axes")->ints[i]] = y->rank - i;
    return plan_output_like(p, y, &order);
}

static bool accept_fft(const Node *node, Reason *reason) {
    return node->inputs[0]->dtype == RUSH_C64 || accept_f32(node, reason);
}

static void lower_fft(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    int axis = (int)rush_attr_int(node, "axis");
    Strided in = plan_input(p, x, ANY_STRIDES);
    FftStep s = {.kernels = ISA_SELECT(fft_kernels, plan_isa(p)), .in = strided_in_floats(in, x)};
    s.out = strided_in_floats(plan_result(p, y, &in), y);
    s.in_strides.along = s.in.strides[axis];
    s.out_strides.along = s.out.strides[axis];

    /* The lines that go side by side are the nearest, unless those would leave most lanes idle. */
    Loop loop = loop_over(x->shape, x->rank);
    int64_t *strides[] = {s.in.strides, s.out.strides};
    loop.shape[axis] = 1;
    loop_simplify(&loop, strides, 2);
    int last = loop.rank - 1, across = last;
    for (int i = last - 1; i >= 0; i--)
        if (4 * loop.shape[across] <= s.kernels->lanes && loop.shape[i] > loop.shape[across])
            across = i;
    loop_move_axis(&loop, strides, 2, across, last);
    s.in_strides.across = s.in.strides[last];
    s.out_strides.across = s.out.strides[last];

    s.fft = fft_make(p, s.kernels, node, loop.shape[last]);
    s.lines = tiling_make(loop, 1, s.fft.alone ? 1 : s.kernels->lanes);
    Step step = {"fft", fft_task, s.lines.count, .cycles = s.fft.work * (s.fft.alone ? 6 : 30),
                 .scratch_bytes = s.kernels->scratch_bytes(&s.fft)};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_fft = {.accept = accept_fft, .lower = lower_fft};
