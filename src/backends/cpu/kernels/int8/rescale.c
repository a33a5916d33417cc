#include "backends/cpu/kernels/int8/rescale.h"

#include "backends/cpu/kernels/int8/bunch.h"
#include "backends/cpu/kernels/int8/elementwise.h"
#include "backends/cpu/kernels/int8/product.h"

typedef struct Columns {
    FloatGroup scales, biases;
    FloatGroup gains; /* from an activation to its steps */
} Columns;

INLINE Columns columns_at(const Rescale *r, int64_t column) {
    Columns c = {.scales = group_from_floats(r->scales + column),
                 .biases = group_from_floats(r->biases + column)};
    EACH_PART c.gains.parts[i] =
        (r->gains ? vec_load(r->gains + column + i * LANES) : vec_splat(1)) *
        (1 / r->activated.scale);
    return c;
}

INLINE FloatGroup load_sums(const RescaleBlock *b, int64_t at, const bool floats) {
    FloatGroup y = group_from_floats((const float *)b->sums + at);
    if (!floats)
        EACH_PART y.parts[i] = vec_from_int((VecInt)y.parts[i]);
    return y;
}

INLINE FloatGroup scaled(FloatGroup y, const Columns *c) {
    EACH_PART y.parts[i] = vec_fma(y.parts[i], c->scales.parts[i], c->biases.parts[i]);
    return y;
}

INLINE bool changes_floats(const Coding *c) {
    return c->dtype != RUSH_F32 || c->low > -INFINITY || c->high < INFINITY;
}

/* From the steps of the first coding to those of the second. */
INLINE FloatGroup added(const Rescale *r, FloatGroup y, FloatGroup residual, bool rounds) {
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

INLINE FloatGroup activated(FloatGroup y, const Route route, const Columns *c) {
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
    FloatGroup y[BUNCH];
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
            FloatGroup y = load_sums(b, row * b->sums_stride + column, floats);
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
            FloatGroup y = load_sums(b, row * b->sums_stride + column, floats), residual = {0};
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

/* An activation that is rounded or clamped takes some rows at a time through floats on the stack.
 */
static void rescale_staged(const Rescale *r, const RescaleBlock *b, bool floats) {
    enum { STAGED = 4 * INT8_SPAN };
    _Alignas(64) float staged[STAGED];
    const Map store = {.a = FLOAT_CODING, .y = r->activated};
    const int64_t most = STAGED / b->columns;
    const Int8ElementwiseKernels *kernels = &ISA_NAME(int8_elementwise_kernels);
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
            kernels->map(&times, y, y, r->gains + b->column, b->columns);
        }
        const int64_t together = b->stride == b->columns ? part.rows : 1;
        for (int64_t row = 0; row < part.rows; row += together) {
            size_t at = (size_t)(b->at + (top + row) * b->stride);
            kernels->map(&store, (char *)b->output + at * coded_size(&store.y),
                         staged + row * b->columns, NULL, together * b->columns);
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
    assert(b->rows > 0 && b->columns > 0 && b->columns <= b->sums_stride);
    assert(b->columns <= INT8_SPAN && !(r->activation && r->table));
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

const RescaleKernels ISA_NAME(rescale_kernels) = {rescale_ints, rescale_floats};
