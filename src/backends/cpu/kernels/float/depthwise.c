/* A tile is a few neighbouring outputs. Its inputs are reached through a table of pointers, in
 * which padding is a pixel of zeros, so that edges need no code of their own. */
#include "backends/cpu/kernels/float/depthwise.h"
#include "backends/cpu/kernels/float/sweep.h"

/* A kernel row of `width` taps slides along a tile's inputs and loads each of them once. A width of
 * 1 serves any other kernel, tap by tap. */
typedef struct TileForm {
    int pixels, width, stride;
    /* Where a group has several channels, each of its inputs in turn is spread over its lanes. */
    enum { SINGLE_CHANNELS, GROUPS_IN_VECTOR, VECTORS_IN_GROUP } groups;
} TileForm;

/* For the vector of channels at `c`, input `member` of each one's group. */
INLINE Vec load_member(const float *pixel, int64_t c, int64_t member, int64_t group,
                       TileForm form) {
    if (form.groups == VECTORS_IN_GROUP)
        return vec_splat(pixel[(c & -group) + member]);
    Vec x = vec_load(pixel + c);
    if (form.groups == SINGLE_CHANNELS)
        return x;
    VecInt lanes;
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = i;
    return vec_pick(x, (lanes & (int32_t)-group) + (int32_t)member);
}

INLINE int span_of(TileForm form) {
    return (form.pixels - 1) * form.stride + form.width;
}

INLINE int64_t passes_per_line(const Conv *conv, TileForm form) {
    return form.width == 1 ? conv->kernel[WIDTH] : 1;
}

/* For the tile whose first window begins at column `x`. */
INLINE void fill_table(const DepthwiseRow *r, TileForm form, int64_t x) {
    const Conv *conv = r->conv;
    int64_t step = form.width == 1 ? conv->stride[WIDTH] : 1;
    int64_t width = conv->in[WIDTH], channels = conv->outputs;
    const float **table = r->table, *zeros = r->zeros;
    for (int64_t line = 0; line < r->line_count; line++)
        for (int64_t pass = 0; pass < passes_per_line(conv, form); pass++) {
            const float *pixels = r->lines[line].pixels;
            int64_t column = x + pass * conv->dilation[WIDTH];
            for (int j = 0; j < span_of(form); j++, column += step)
                *table++ = (uint64_t)column < (uint64_t)width ? pixels + column * channels : zeros;
        }
}

INLINE void slide(Vec *sums, const float *const *table, int64_t c, int64_t member, int64_t group,
                  const float *taps, TileForm form) {
    Vec weights[7];
    UNROLL for (int64_t k = 0; k < form.width; k++) {
        weights[k] = vec_load(taps + (k * group + member) * PANEL);
    }
    UNROLL for (int j = 0; j < span_of(form); j++) {
        Vec x = load_member(table[j], c, member, group, form);
        UNROLL for (int k = 0; k < form.width; k++) {
            int pixel = (j - k) / form.stride;
            if (j >= k && (j - k) % form.stride == 0 && pixel < form.pixels)
                sums[pixel] = vec_accumulate(sums[pixel], x, weights[k]);
        }
    }
}

/* Asks for a vector's share of the next tile's outputs, and of its inputs in the lines that the
 * row before did not read. Tiles cross those in steps that the processor does not foresee. */
INLINE void prefetch_next(const DepthwiseRow *r, TileForm form, int64_t first, int64_t c) {
    int64_t at = (first + form.pixels) * r->conv->outputs + c * form.pixels;
    UNROLL for (int64_t i = 0; i < (int64_t)form.pixels * LANES; i += PANEL) {
        __builtin_prefetch(r->y + at + i, 1);
    }
    UNROLL for (int64_t line = 1; line <= form.stride; line++) {
        if (line > r->line_count)
            return;
        const float *x = r->lines[r->line_count - line].pixels + at * form.stride;
        UNROLL for (int64_t i = 0; i < (int64_t)form.pixels * form.stride * LANES; i += PANEL) {
            __builtin_prefetch(x + i);
        }
    }
}

/* The outputs from `first` on, whose inputs are `shift` floats past those in the table. */
INLINE void tile(const DepthwiseRow *r, TileForm form, int64_t first, int64_t shift) {
    const Conv *conv = r->conv;
    const Finish finish = finish_from(r->finish, first * conv->outputs, 0);
    int64_t channels = conv->outputs, group = form.groups == SINGLE_CHANNELS ? 1 : r->group;
    int64_t depth = volume(conv->kernel) * group;
    int64_t count = conv->out[WIDTH] - first, passes = passes_per_line(conv, form);
    float *y = r->y + first * channels;
    for (int64_t c = 0; c < channels; c += LANES) {
        if (r->prefetches)
            prefetch_next(r, form, first, c);
        Vec sums[DEPTHWISE_TILE];
        Vec bias = finish.bias ? load_lanes(finish.bias + c, channels - c) : (Vec){0};
        UNROLL for (int i = 0; i < form.pixels; i++) {
            sums[i] = bias;
        }
        const float *panel = r->panels + (c & -PANEL) * depth + (c & (PANEL - 1));
        const float *const *table = r->table;
        for (int64_t line = 0; line < r->line_count; line++)
            for (int64_t pass = 0; pass < passes; pass++, table += span_of(form))
                for (int64_t member = 0; member < group; member++)
                    slide(sums, table, shift + c, member, group,
                          panel + (r->lines[line].first_tap + pass) * group * PANEL, form);

        if (count >= form.pixels && c + LANES <= channels && !finish.residual) {
            if (finish.clamps)
                UNROLL for (int i = 0; i < form.pixels; i++) {
                    sums[i] = vec_clamp(sums[i], vec_splat(finish.low), vec_splat(finish.high));
                }
            UNROLL for (int i = 0; i < form.pixels; i++) {
                vec_store(y + i * channels + c, sums[i]);
            }
            continue;
        }
        Vec rest[DEPTHWISE_TILE];
        UNROLL for (int i = 0; i < form.pixels; i++) {
            rest[i] = sums[i];
        }
        for (int i = 0; i < form.pixels && i < count; i++)
            finish_store(&finish, y, i * channels + c, rest[i], channels - c);
    }
}

INLINE void tiles(const DepthwiseRow *r, TileForm form) {
    const Conv *conv = r->conv;
    int64_t reach =
        (form.pixels - 1) * conv->stride[WIDTH] + (conv->kernel[WIDTH] - 1) * conv->dilation[WIDTH];
    int64_t table_x = -1; /* not negative while the table holds no padding, and can be shifted */
    for (int64_t first = 0; first < conv->out[WIDTH]; first += form.pixels) {
        int64_t x = first * conv->stride[WIDTH] - conv->before[WIDTH];
        if (table_x < 0 || x + reach >= conv->in[WIDTH]) {
            fill_table(r, form, x);
            table_x = x;
        }
        tile(r, form, first, (x - table_x) * conv->outputs);
    }
}

/* Of each kind of group, the form for any kernel is the last. */
#define FOR_GROUPS(X, groups) X(3, 1, groups) X(3, 2, groups) X(1, 1, groups)
#define EACH_FORM(X)                                                                               \
    X(5, 1, SINGLE_CHANNELS)                                                                       \
    X(5, 2, SINGLE_CHANNELS)                                                                       \
    X(7, 1, SINGLE_CHANNELS)                                                                       \
    FOR_GROUPS(X, SINGLE_CHANNELS) FOR_GROUPS(X, GROUPS_IN_VECTOR) FOR_GROUPS(X, VECTORS_IN_GROUP)
#define DEFINE_FORM(width, stride, groups)                                                         \
    static void seven_##width##_##stride##_##groups(const DepthwiseRow *r) {                       \
        tiles(r, (TileForm){7, width, stride, groups});                                            \
    }                                                                                              \
    static void eight_##width##_##stride##_##groups(const DepthwiseRow *r) {                       \
        tiles(r, (TileForm){8, width, stride, groups});                                            \
    }
#define LIST_FORM(width, stride, groups)                                                           \
    {{0, width, stride, groups},                                                                   \
     seven_##width##_##stride##_##groups,                                                          \
     eight_##width##_##stride##_##groups},

EACH_FORM(DEFINE_FORM)

static bool serves(TileForm form, const DepthwiseRow *r) {
    const Conv *conv = r->conv;
    bool slides = form.width == conv->kernel[WIDTH] && form.stride == conv->stride[WIDTH] &&
                  conv->dilation[WIDTH] == 1;
    return (slides || form.width == 1) && form.groups == (r->group == 1      ? SINGLE_CHANNELS
                                                          : r->group < LANES ? GROUPS_IN_VECTOR
                                                                             : VECTORS_IN_GROUP);
}

static void row(const DepthwiseRow *r) {
    assert(r->group > 0 && PANEL % r->group == 0);
    assert(r->line_count <= r->conv->kernel[DEPTH] * r->conv->kernel[HEIGHT]);
    static const struct {
        TileForm form;
        void (*seven)(const DepthwiseRow *r), (*eight)(const DepthwiseRow *r);
    } forms[] = {EACH_FORM(LIST_FORM)};
    const Conv *conv = r->conv;
    size_t f = 0;
    while (!serves(forms[f].form, r))
        f++;
    /* Whichever width of tile wastes less. */
    int64_t width = conv->out[WIDTH];
    (divide_up(width, 7) * 7 < divide_up(width, 8) * 8 ? forms[f].seven : forms[f].eight)(r);
    finish_rows(&r->finish, r->y, conv->outputs, width, conv->outputs);
}

const DepthwiseKernels ISA_NAME(depthwise_kernels) = {row};
