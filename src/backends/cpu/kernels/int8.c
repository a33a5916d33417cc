#include "backends/cpu/kernels/int8_bunch.h"
#include "backends/cpu/kernels/vec_math.h"

/* ---- Rescaling ---- */

typedef struct Columns {
    Group scales, biases;
    Group gains; /* from an activation to its steps */
} Columns;

INLINE Columns columns_at(const Rescale *r, int64_t column) {
    Columns c = {.scales = group_from_floats(r->scales + column),
                 .biases = group_from_floats(r->biases + column)};
    EACH_PART c.gains.parts[i] =
        (r->gains ? vec_load(r->gains + column + i * LANES) : vec_splat(1)) *
        (1 / r->activated.scale);
    return c;
}

INLINE Group load_sums(const RescaleBlock *b, int64_t at, const bool floats) {
    Group y = group_from_floats((const float *)b->sums + at);
    if (!floats)
        EACH_PART y.parts[i] = vec_from_int((VecInt)y.parts[i]);
    return y;
}

INLINE Group scaled(Group y, const Columns *c) {
    EACH_PART y.parts[i] = vec_fma(y.parts[i], c->scales.parts[i], c->biases.parts[i]);
    return y;
}

INLINE bool changes_floats(const Coding *c) {
    return c->dtype != RUSH_F32 || c->low > -INFINITY || c->high < INFINITY;
}

/* From the steps of the first coding to those of the second. */
INLINE Group added(const Rescale *r, Group y, Group residual, bool rounds) {
    if (rounds) {
        y = group_clamp(y, &r->first);
        if (r->first.dtype != RUSH_F32)
            EACH_PART y.parts[i] = vec_round(y.parts[i]);
    }
    EACH_PART {
        y.parts[i] = vec_fma(y.parts[i], vec_splat(r->gain), residual.parts[i] * r->residual_gain);
    }
    return y;
}

/* The usual ways to bytes have loops of their own, with no test left in them. */
typedef enum Route { PLAIN, LOOK_UP, SILU, GELU, ADD_BYTES, ROUND_AND_ADD_BYTES } Route;

INLINE Group activated(Group y, const Route route, const Columns *c) {
    EACH_PART {
        Vec x = y.parts[i];
        y.parts[i] = (route == SILU ? times_sigmoid(x, x) : vec_gelu(x)) * c->gains.parts[i];
    }
    return y;
}

/* The groups whose sums are at `from`, and whose outputs are at `at`. */
INLINE Bunch rescale_bunch(const Rescale *r, const RescaleBlock *b, const Columns *columns,
                           const int64_t *from, const int64_t *at, const bool floats,
                           const Route route) {
    const bool adds = route == ADD_BYTES || route == ROUND_AND_ADD_BYTES;
    const bool activates = route == SILU || route == GELU;
    const Coding *stored = adds ? &r->second : activates ? &r->activated : &r->first;
    Group y[BUNCH];
    EACH_GROUP {
        y[g] = scaled(load_sums(b, from[g], floats), &columns[g]);
        if (activates)
            y[g] = activated(y[g], route, &columns[g]);
        if (adds)
            y[g] =
                added(r, y[g], group_from_bytes((const uint8_t *)b->residual + at[g], &r->residual),
                      route == ROUND_AND_ADD_BYTES);
        if (floats)
            group_watch(y[g], INT8_GROUP, stored);
    }
    Bunch x = bunch_narrow(y, stored);
    return route == LOOK_UP ? bunch_look_up(x, r->table) : x;
}

/* Bunches that lie along a row, from `column` on. */
INLINE void rescale_across(const Rescale *r, const RescaleBlock *b, int64_t column,
                           const bool floats, const Route route) {
    Columns columns[BUNCH];
    EACH_GROUP columns[g] = columns_at(r, b->column + column + g * INT8_GROUP);
    for (int64_t row = 0; row < b->rows; row++) {
        int64_t from[BUNCH], at[BUNCH];
        EACH_GROUP from[g] = row * b->sums_stride + column + g * INT8_GROUP;
        EACH_GROUP at[g] = b->at + row * b->stride + column + g * INT8_GROUP;
        bunch_store_together((uint8_t *)b->output + at[0],
                             rescale_bunch(r, b, columns, from, at, floats, route));
    }
}

/* Bunches of rows, in one group of columns. The last repeats a row if it has too few. */
INLINE void rescale_down(const Rescale *r, const RescaleBlock *b, int64_t column, const bool floats,
                         const Route route) {
    Columns columns[BUNCH];
    EACH_GROUP columns[g] = columns_at(r, b->column + column);
    const int64_t last_from = column + (b->rows - 1) * b->sums_stride;
    const int64_t last_at = b->at + column + (b->rows - 1) * b->stride;
    for (int64_t top = column, first = b->at + column; top <= last_from;
         top += BUNCH * b->sums_stride, first += BUNCH * b->stride) {
        int64_t from[BUNCH], at[BUNCH];
        EACH_GROUP from[g] = g ? min_int(top + g * b->sums_stride, last_from) : top;
        EACH_GROUP at[g] = g ? min_int(first + g * b->stride, last_at) : first;
        bunch_store(b->output, at, rescale_bunch(r, b, columns, from, at, floats, route));
    }
}

/* At least one group of columns. The last may overlap the one before it. */
INLINE void rescale_to_bytes(const Rescale *r, const RescaleBlock *b, const bool floats,
                             const Route route) {
    int64_t next = 0;
    /* Other sets lack the registers for so many scales. */
    for (; LANES == 16 && next + (int64_t)sizeof(Bunch) <= b->columns; next += sizeof(Bunch))
        rescale_across(r, b, next, floats, route);
    for (; next < b->columns; next += INT8_GROUP)
        rescale_down(r, b, min_int(next, b->columns - INT8_GROUP), floats, route);
}

/* Whole groups, to floats that nothing clamps, with or without a residual of floats. Returns how
 * many columns are done. */
INLINE int64_t rescale_to_floats(const Rescale *r, const RescaleBlock *b, const bool floats) {
    for (int64_t row = 0, at = b->at; row < b->rows; row++, at += b->stride) {
        const float row_scale = b->row_scales ? b->row_scales[row * b->step] : 1;
        for (int64_t column = 0; column + INT8_GROUP <= b->columns; column += INT8_GROUP) {
            const Columns c = columns_at(r, b->column + column);
            Group y = load_sums(b, row * b->sums_stride + column, floats);
            EACH_PART y.parts[i] *= row_scale;
            y = scaled(y, &c);
            if (b->residual)
                EACH_PART y.parts[i] +=
                    vec_load((const float *)b->residual + at + column + i * LANES);
            group_to_floats((float *)b->output + at + column, y);
        }
    }
    return b->columns - b->columns % INT8_GROUP;
}

/* The columns from `first` on, in any way. */
static void rescale_rest(const Rescale *r, const RescaleBlock *b, int64_t first, bool floats) {
    for (int64_t row = 0; row < b->rows; row++)
        for (int64_t column = first; column < b->columns; column += INT8_GROUP) {
            const int64_t at = b->at + row * b->stride + column;
            const int64_t count = group_count(b->columns - column);
            const Columns c = columns_at(r, b->column + column);
            Group y = load_sums(b, row * b->sums_stride + column, floats), residual = {0};
            if (b->row_scales)
                EACH_PART y.parts[i] *= b->row_scales[row * b->step];
            y = scaled(y, &c);
            if (b->residual)
                residual = group_load(b->residual, at, count, &r->residual);
            if (r->twice)
                y = added(r, y, residual, true);
            group_store(b->output, at, count, y, r->twice ? &r->second : &r->first);
            for (int64_t i = at; r->table && i < at + count; i++)
                ((uint8_t *)b->output)[i] = r->table->entries[((uint8_t *)b->output)[i]];
        }
}

/* All but the activation. */
INLINE void rescale_block(const Rescale *rescale, const RescaleBlock *block, const bool floats) {
    /* Copies, since a store of bytes might otherwise change any of their fields. */
    const Rescale r = *rescale;
    const RescaleBlock b = *block;
    const bool whole = b.columns >= INT8_GROUP && !b.row_scales;
    const bool once = whole && !r.twice && is_byte(r.first.dtype);
    const bool adds =
        whole && b.residual && !r.table && is_byte(r.residual.dtype) && is_byte(r.second.dtype);
    int64_t done = b.columns;
    if (once && r.table)
        rescale_to_bytes(&r, &b, floats, LOOK_UP);
    else if (once)
        rescale_to_bytes(&r, &b, floats, PLAIN);
    else if (adds && changes_floats(&r.first))
        rescale_to_bytes(&r, &b, floats, ROUND_AND_ADD_BYTES);
    else if (adds)
        rescale_to_bytes(&r, &b, floats, ADD_BYTES);
    else if (!changes_floats(&r.first) &&
             (!r.twice ||
              (b.residual && r.residual.dtype == RUSH_F32 && !changes_floats(&r.second))))
        done = rescale_to_floats(&r, &b, floats);
    else
        done = 0;
    if (done < b.columns)
        rescale_rest(rescale, block, done, floats);
}

static void rescale_linear(const Rescale *r, const RescaleBlock *b, bool floats) {
    if (floats)
        rescale_block(r, b, true);
    else
        rescale_block(r, b, false);
}

static void map(const Map *shared, void *y, const void *a, const void *b, int64_t count);

/* An activation that is rounded or clamped takes some rows at a time through floats on the stack.
 */
static void rescale_staged(const Rescale *r, const RescaleBlock *b, bool floats) {
    enum { STAGED = 4 * INT8_SPAN };
    _Alignas(64) float staged[STAGED];
    const Map store = {.a = FLOAT_CODING, .y = r->activated};
    const int64_t most = STAGED / b->columns;
    RescaleBlock part = *b;
    part.output = staged, part.at = 0, part.stride = b->columns;
    for (int64_t top = 0; top < b->rows; top += most) {
        part.rows = b->rows - top < most ? b->rows - top : most;
        part.sums = (const float *)b->sums + top * b->sums_stride;
        part.row_scales = b->row_scales ? b->row_scales + top * b->step : NULL;
        rescale_linear(r, &part, floats);
        r->activation(staged, staged, part.rows * b->columns);
        for (int64_t row = 0; r->gains && row < part.rows; row++) {
            const Map times = {MAP_MUL, FLOAT_CODING, FLOAT_CODING, FLOAT_CODING};
            float *y = staged + row * b->columns;
            map(&times, y, y, r->gains + b->column, b->columns);
        }
        const int64_t together = b->stride == b->columns ? part.rows : 1;
        for (int64_t row = 0; row < part.rows; row += together) {
            size_t at = (size_t)(b->at + (top + row) * b->stride);
            map(&store, (char *)b->output + at * coded_size(&store.y), staged + row * b->columns,
                NULL, together * b->columns);
        }
    }
}

/* The activations that nearly every network has need no staging. False if this is none of them. */
static bool rescale_activated(const Rescale *rescale, const RescaleBlock *block) {
    const Rescale r = *rescale;
    const RescaleBlock b = *block;
    if (!r.activation_kind || !is_byte(r.activated.dtype) || r.twice || changes_floats(&r.first) ||
        b.row_scales || b.columns < INT8_GROUP)
        return false;
    if (r.activation_kind == ACTIVATION_SILU)
        rescale_to_bytes(&r, &b, false, SILU);
    else
        rescale_to_bytes(&r, &b, false, GELU);
    return true;
}

static void rescale(const Rescale *r, const RescaleBlock *b, bool floats) {
    if (r->activation && changes_floats(&r->activated)) {
        if (floats || !rescale_activated(r, b))
            rescale_staged(r, b, floats);
        return;
    }
    rescale_linear(r, b, floats);
    for (int64_t row = 0; r->activation && row < b->rows; row++) {
        float *y = (float *)b->output + b->at + row * b->stride;
        r->activation(y, y, b->columns);
    }
}

static void rescale_ints(const Rescale *r, const RescaleBlock *block) {
    rescale(r, block, false);
}

static void rescale_floats(const Rescale *r, const RescaleBlock *block) {
    rescale(r, block, true);
}

/* ---- Float activations ---- */

enum { PAIR = PARTS < 2 ? 1 : 2 }; /* two vectors, if a group has two */

/* A pair of vectors of columns. A lone row keeps four sums of each, so as not to wait on one. */
INLINE void multiply_float_rows(const float *x, const Int8Rows *a, const int8_t *w, float *sums,
                                const int rows) {
    const int64_t depth = a->depth, stride = a->stride;
    Vec parts[INT8_ROWS][PAIR];
    UNROLL for (int i = 0; i < PAIR * INT8_ROWS; i++) parts[i / PAIR][i % PAIR] = (Vec){0};
    for (int64_t k = 0; k < depth; k += 4, w += INT8_QUAD_BYTES) {
        __builtin_prefetch(w + INT8_PREFETCH_BYTES);
        UNROLL for (int j = 0; j < 4; j++) {
            if (k + j == depth)
                break;
            Vec weights[PAIR];
            UNROLL for (int h = 0; h < PAIR; h++) {
                VecBits quads;
                memcpy(&quads, w + h * sizeof quads, sizeof quads);
                weights[h] = vec_from_int((VecInt)(quads << (24 - 8 * j)) >> 24);
            }
            UNROLL for (int i = 0; i < PAIR * rows; i++) {
                Vec *part = &parts[rows == 1 ? j : i / PAIR][i % PAIR];
                *part = vec_fma(vec_splat(x[i / PAIR * stride + k + j]), weights[i % PAIR], *part);
            }
        }
    }
    UNROLL for (int i = 0; i < PAIR * rows; i++) {
        Vec sum = parts[i / PAIR][i % PAIR];
        if (rows == 1)
            sum += parts[1][i] + (parts[2][i] + parts[3][i]);
        vec_store(sums + i / PAIR * INT8_SUMS_STRIDE + i % PAIR * LANES, sum);
    }
}

static void multiply_floats(const Int8Rows *a, const Int8Weights *weights, int64_t first,
                            int64_t count, float *sums) {
    for (int64_t column = 0; column < count * INT8_PANEL; column += PAIR * LANES) {
        const int8_t *w = weights->data + column % INT8_PANEL * 4 +
                          (first + column / INT8_PANEL) * weights->quads * INT8_QUAD_BYTES;
        for (int64_t r = 0; r < a->count;) {
            const float *x = (const float *)a->first + r * a->stride;
            float *to = sums + r * INT8_SUMS_STRIDE + column;
            if (a->count - r >= INT8_ROWS) {
                multiply_float_rows(x, a, w, to, INT8_ROWS);
                r += INT8_ROWS;
            } else {
                multiply_float_rows(x, a, w, to, 1);
                r++;
            }
        }
    }
}

/* ---- 16-bit activations ---- */

static void split_words(uint8_t *restrict low, uint8_t *restrict high, const uint16_t *restrict x,
                        int64_t count) {
    int64_t i = 0;
    for (; i + INT8_GROUP <= count; i += INT8_GROUP)
        for (int k = 0; k < INT8_GROUP; k++)
            low[i + k] = (uint8_t)x[i + k], high[i + k] = (uint8_t)(x[i + k] >> 8);
    for (; i < count; i++)
        low[i] = (uint8_t)x[i], high[i] = (uint8_t)(x[i] >> 8);
}

/* A double holds the whole sum, so that it is rounded only once. */
static void join_sums(void *low, const int32_t *high, int64_t rows, int64_t columns) {
    typedef double Doubles __attribute__((vector_size(8 * LANES)));
    for (int64_t row = 0; row < rows * INT8_SUMS_STRIDE; row += INT8_SUMS_STRIDE)
        for (int64_t at = row; at < row + columns; at += LANES) {
            Doubles sum = __builtin_convertvector(ints_load(high + at), Doubles) * 256 +
                          __builtin_convertvector(ints_load((int32_t *)low + at), Doubles);
            ints_store((int32_t *)low + at, (VecInt) __builtin_convertvector(sum, Vec));
        }
}

/* ---- Depthwise convolution ---- */

INLINE void pair_rows_of(Cell *to, const RowPair *from, const int64_t size) {
    const RowPair p = *from;
    const int32_t flip = (int32_t)(pair_flip_of(p.dtype) * 0x10001U);
    for (int64_t pixel = 0; pixel < p.pixels; pixel++) {
        const uint8_t *a = p.rows[0] + pixel * p.steps[0], *b = p.rows[1] + pixel * p.steps[1];
        Cell *cell = to + pixel;
        for (int64_t group = 0; group < p.groups; group++, cell += p.pitch)
            EACH_PART {
                int64_t at = (group * INT8_GROUP + i * LANES) * size;
                VecInt pairs =
                    size == 1 ? bytes_pair(a + at, b + at)
                              : words_widen(a + at) | (VecInt)((VecBits)words_widen(b + at) << 16);
                ints_store(cell->pairs[i * LANES], pairs ^ flip);
            }
    }
}

static void pair_rows(Cell *to, const RowPair *from) {
    if (is_byte(from->dtype))
        pair_rows_of(to, from, 1);
    else
        pair_rows_of(to, from, 2);
}

INLINE void depthwise_pixels(const DepthwiseRow *row, const Cell *cells, const Cell *w, int32_t *to,
                             const int64_t stride, const int pixels) {
    VecInt sums[PARTS][DEPTHWISE_PIXELS];
    EACH_PART UNROLL for (int p = 0; p < pixels; p++) sums[i][p] = ints_load(w->pairs[i * LANES]);
    int64_t tap = 0;
    do {
        const Cell *x = cells + row->offsets[tap];
        /* Hidden from the compiler, which would keep an offset for each load and spill. */
        __asm__("" : "+r"(x));
        w++;
        EACH_PART {
            VecInt weight = ints_load(w->pairs[i * LANES]);
            PIN(weight);
            UNROLL for (int p = 0; p < pixels; p++) {
                sums[i][p] =
                    pairs_dot(sums[i][p], weight, ints_load(x[p * stride].pairs[i * LANES]));
                PIN(sums[i][p]);
            }
        }
    } while (++tap < row->taps);
    UNROLL for (int p = 0; p < pixels; p++, to += row->groups * INT8_GROUP) {
        EACH_PART ints_store(to + i * LANES, sums[i][p]);
    }
}

INLINE void depthwise_strided(const DepthwiseRow *shared, const int64_t stride) {
    const DepthwiseRow row = *shared;
    const int64_t pixel_sums = row.groups * INT8_GROUP;
    for (int64_t group = 0; group < row.groups; group++) {
        const Cell *x = row.cells + group * row.pitch, *w = row.weights + group * (1 + row.taps);
        int32_t *to = row.sums + group * INT8_GROUP;
        int64_t p = 0;
        for (; p + DEPTHWISE_PIXELS <= row.pixels; p += DEPTHWISE_PIXELS)
            depthwise_pixels(&row, x + p * stride, w, to + p * pixel_sums, stride,
                             DEPTHWISE_PIXELS);
        for (; p + 2 <= row.pixels; p += 2)
            depthwise_pixels(&row, x + p * stride, w, to + p * pixel_sums, stride, 2);
        if (p < row.pixels)
            depthwise_pixels(&row, x + p * stride, w, to + p * pixel_sums, stride, 1);
    }
}

static void depthwise(const DepthwiseRow *row) {
    if (row->stride == 1)
        depthwise_strided(row, 1);
    else if (row->stride == 2)
        depthwise_strided(row, 2);
    else
        depthwise_strided(row, row->stride);
}

/* ---- Elementwise ---- */

/* The usual operands have loops of their own. */
typedef enum MapRoute { ONE_FLOAT, TWO_BYTES, ANY_OPERANDS } MapRoute;

/* In steps of the result. */
INLINE Group map_group(const Map *m, const void *a, const void *b, int64_t at, int64_t count,
                       const MapRoute kind) {
    Group x = kind == ONE_FLOAT   ? group_from_floats((const float *)a + at)
              : kind == TWO_BYTES ? group_from_bytes((const uint8_t *)a + at, &m->a)
                                  : group_load(a, at, count, &m->a);
    if (kind != ONE_FLOAT)
        EACH_PART x.parts[i] *= m->a.scale;
    if (kind == TWO_BYTES || (kind == ANY_OPERANDS && m->op != MAP_COPY)) {
        Group other = kind == TWO_BYTES ? group_from_bytes((const uint8_t *)b + at, &m->b)
                                        : group_load(b, at, count, &m->b);
        EACH_PART {
            Vec left = x.parts[i], right = other.parts[i] * m->b.scale;
            x.parts[i] = m->op == MAP_MUL   ? left * right
                         : m->op == MAP_ADD ? left + right
                                            : left - right;
        }
    }
    EACH_PART x.parts[i] *= 1 / m->y.scale;
    return x;
}

/* Returns how many are done. */
INLINE int64_t map_to_bytes(const Map *m, uint8_t *y, const void *a, const void *b, int64_t count,
                            const MapRoute kind) {
    int64_t at = 0;
    for (; at + (int64_t)sizeof(Bunch) <= count; at += sizeof(Bunch)) {
        Group groups[BUNCH];
        EACH_GROUP groups[g] = map_group(m, a, b, at + g * INT8_GROUP, INT8_GROUP, kind);
        if (kind != TWO_BYTES)
            EACH_GROUP group_watch(groups[g], INT8_GROUP, &m->y);
        bunch_store_together(y + at, bunch_narrow(groups, &m->y));
    }
    return at;
}

static void map(const Map *shared, void *y, const void *a, const void *b, int64_t count) {
    const Map m = *shared;
    int64_t at = 0;
    if (is_byte(m.y.dtype) && m.op == MAP_COPY && m.a.dtype == RUSH_F32)
        at = map_to_bytes(&m, y, a, b, count, ONE_FLOAT);
    else if (is_byte(m.y.dtype) && m.op != MAP_COPY && is_byte(m.a.dtype) && is_byte(m.b.dtype))
        at = map_to_bytes(&m, y, a, b, count, TWO_BYTES);
    else if (is_byte(m.y.dtype))
        at = map_to_bytes(&m, y, a, b, count, ANY_OPERANDS);
    for (; at + INT8_GROUP <= count; at += INT8_GROUP)
        group_store(y, at, INT8_GROUP, map_group(&m, a, b, at, INT8_GROUP, ANY_OPERANDS), &m.y);
    if (at < count)
        group_store(y, at, count - at, map_group(&m, a, b, at, count - at, ANY_OPERANDS), &m.y);
}

static void look_up(uint8_t *y, const uint8_t *x, int64_t count, const ByteTable *table) {
    int64_t at = 0;
    for (Bunch bunch; at + (int64_t)sizeof bunch <= count; at += sizeof bunch) {
        memcpy(&bunch, x + at, sizeof bunch);
        bunch = bunch_look_up(bunch, table);
        memcpy(y + at, &bunch, sizeof bunch);
    }
    for (; at < count; at++)
        y[at] = table->entries[x[at]];
}

INLINE void clamp_some(uint8_t *restrict y, const uint8_t *restrict x, int64_t count, uint8_t flip,
                       uint8_t low, uint8_t high) {
    for (int64_t i = 0; i < count; i++) {
        uint8_t value = x[i] ^ flip;
        value = value > low ? value : low;
        y[i] = (value < high ? value : high) ^ flip;
    }
}

static void clamp(uint8_t *restrict y, const uint8_t *restrict x, int64_t count, uint8_t flip,
                  uint8_t low, uint8_t high) {
    enum { LINE = 64, AHEAD = 8 * LINE }; /* a line at a time keeps up with memcpy */
    int64_t at = 0;
    for (; at + LINE <= count; at += LINE) {
        __builtin_prefetch(x + at + AHEAD);
        __builtin_prefetch(y + at + AHEAD, 1);
        UNROLL for (int64_t i = at; i < at + LINE; i += sizeof(Vec))
            clamp_some(y + i, x + i, sizeof(Vec), flip, low ^ flip, high ^ flip);
    }
    clamp_some(y + at, x + at, count - at, flip, low ^ flip, high ^ flip);
}

/* ---- Pooling ---- */

#define EACH_PIXEL(w, at)                                                                          \
    for (int64_t row = 0; row < (w).rows; row++)                                                   \
        for (int64_t k = 0, at = row * (w).row_stride; k < (w).columns;                            \
             k++, (at) += (w).column_stride)

/* Four groups at a time, which is as far as the slack after an input goes. */
static void max_bytes(uint8_t *y, const uint8_t *x, int64_t channels, const Window *window,
                      uint8_t flip) {
    const Window w = *window;
    Bytes best[4];
    for (int64_t c = 0; c < channels; c += (int64_t)sizeof best) {
        UNROLL for (int i = 0; i < 4; i++) best[i] = (Bytes){0};
        EACH_PIXEL(w, at) {
            UNROLL for (int64_t i = 0; i < 4; i++) best[i] =
                bytes_max(best[i], bytes_load(x + at + c + i * INT8_GROUP) ^ flip);
        }
        Bytes stored[4] = {best[0] ^ flip, best[1] ^ flip, best[2] ^ flip, best[3] ^ flip};
        if (channels - c >= (int64_t)sizeof stored)
            memcpy(y + c, stored, sizeof stored);
        else
            memcpy(y + c, stored, (size_t)(channels - c));
    }
}

static void max_words(uint16_t *y, const uint16_t *x, int64_t channels, const Window *window,
                      int16_t flip) {
    const Window w = *window;
    for (int64_t c = 0; c < channels; c += 2 * (int64_t)LANES) {
        VecWords best = (VecWords){0} + INT16_MIN;
        EACH_PIXEL(w, at) {
            VecWords next = (VecWords)ints_load(x + at + c) ^ flip;
            best ^= (best ^ next) & (next > best);
        }
        best ^= flip;
        size_t rest = (size_t)(channels - c) * sizeof *y;
        memcpy(y + c, &best, rest < sizeof best ? rest : sizeof best);
    }
}

static void max_pool(void *y, const void *x, int64_t channels, const Window *window,
                     rush_dtype dtype) {
    if (is_byte(dtype))
        max_bytes(y, x, channels, window, flip_of(dtype));
    else
        max_words(y, x, channels, window, (int16_t)pair_flip_of(dtype));
}

/* Two groups at a time. */
INLINE void average_of(void *y, const uint8_t *x, int64_t channels, const Window *window,
                       const Map *codings, float divisor, const int64_t size) {
    const Window w = *window;
    const Coding *from = &codings->a, *to = &codings->y;
    const int32_t flip = from->dtype == RUSH_I16 ? 0x8000 : flip_of(from->dtype);
    const int32_t zeros = (from->zero_point + flip) * (int32_t)(w.rows * w.columns);
    for (int64_t c = 0; c < channels; c += 2 * (int64_t)INT8_GROUP) {
        VecInt sums[2 * PARTS] = {0};
        EACH_PIXEL(w, at) {
            UNROLL for (int64_t i = 0; i < 2 * (int64_t)PARTS; i++) {
                const uint8_t *lanes = x + (at + c + i * LANES) * size;
                sums[i] += (size == 1 ? bytes_widen(lanes) : words_widen(lanes)) ^ flip;
            }
        }
        UNROLL for (int64_t g = 0; g < 2; g++) {
            Group mean;
            EACH_PART mean.parts[i] =
                vec_from_int(sums[g * PARTS + i] - zeros) * from->scale / divisor * (1 / to->scale);
            int64_t first = c + g * INT8_GROUP;
            if (first < channels)
                group_store(y, first, group_count(channels - first), mean, to);
        }
    }
}

static void average_pool(void *y, const void *x, int64_t channels, const Window *window,
                         const Map *codings, float divisor) {
    if (is_byte(codings->a.dtype))
        average_of(y, x, channels, window, codings, divisor, 1);
    else
        average_of(y, x, channels, window, codings, divisor, 2);
}

const Int8Kernels ISA_NAME(int8_kernels) = {
    .rescale_ints = rescale_ints,
    .rescale_floats = rescale_floats,
    .multiply_floats = multiply_floats,
    .join_sums = join_sums,
    .split_words = split_words,
    .pair_rows = pair_rows,
    .look_up = look_up,
    .depthwise = depthwise,
    .map = map,
    .clamp = clamp,
    .max_pool = max_pool,
    .average_pool = average_pool,
};
