#include "backends/cpu/kernels/indexed.h"

#include "backends/cpu/kernels/isa.h"

/* Chosen rows follow no pattern that the processor could foresee, so they are fetched ahead. */
enum { LINES_AHEAD = 48, CACHE_LINE = 64, MOST_VECTORS = 8, LONG_ROW_BYTES = 1024 };

typedef uint64_t Wide __attribute__((vector_size(4 * LANES)));
enum { WIDE_LANES = LANES / 2 };

/* An index is in range just if neither of its distances from the bounds has the top bit. */
static bool within(const int64_t *indices, int64_t count, int64_t least, int64_t end) {
    uint64_t first = (uint64_t)least, last = (uint64_t)end - 1, distances = 0;
    Wide all = {0};
    int64_t i = 0;
    for (; i + WIDE_LANES <= count; i += WIDE_LANES) {
        Wide some = (Wide)ints_load(indices + i);
        all |= (some - first) | (last - some);
    }
    for (; i < count; i++)
        distances |= ((uint64_t)indices[i] - first) | (last - (uint64_t)indices[i]);
    for (int lane = 0; lane < WIDE_LANES; lane++)
        distances |= all[lane];
    return !(distances >> 63);
}

static void locate(int64_t *offsets, const RowPlaces *places, int64_t count) {
    assert(count >= 0);
    const RowPlaces p = *places;
    int64_t i = 0;
    if (!p.indices || p.index_step == sizeof(int64_t)) {
        Wide starts = {0};
        UNROLL for (int lane = 0; lane < WIDE_LANES; lane++) starts[lane] = p.first + lane * p.step;
        for (; i + WIDE_LANES <= count; i += WIDE_LANES, starts += (uint64_t)p.step * WIDE_LANES) {
            Wide given = p.indices ? (Wide)ints_load(p.indices + i * p.index_step) : (Wide){0};
            given += -(given >> 63) & (uint64_t)p.wrap;
            ints_store(offsets + i, (VecInt)(starts + given * (uint64_t)p.stride));
        }
    }
    for (; i < count; i++) {
        int64_t index = p.indices ? wrapped_index(p.indices + i * p.index_step, p.wrap) : 0;
        offsets[i] = p.first + i * p.step + index * p.stride;
    }
}

/* A constant `piece` makes each memcpy one move. The last overlaps the one before it. */
INLINE void copy_in_pieces(char *to, const char *from, const RowList *rows, int64_t bytes,
                           int64_t piece) {
    int64_t lead = LINES_AHEAD / divide_up(bytes, CACHE_LINE);
    for (int64_t i = 0, count = rows->count; i < count; i++) {
        char *target = to + rows->to[i];
        const char *source = from + rows->from[i];
        const char *ahead = from + rows->from[min_int(i + lead, count - 1)];
        for (int64_t at = 0; at < bytes - piece; at += piece) {
            __builtin_prefetch(ahead + at);
            memcpy(target + at, source + at, (size_t)piece);
        }
        __builtin_prefetch(ahead + bytes - piece);
        memcpy(target + bytes - piece, source + bytes - piece, (size_t)piece);
    }
}

static void copy_rows(char *to, const char *from, const RowList *rows, int64_t bytes) {
    assert(bytes > 0 && rows->count <= LISTED_ROWS);
    if (bytes >= LONG_ROW_BYTES)
        for (int64_t i = 0; i < rows->count; i++)
            memcpy(to + rows->to[i], from + rows->from[i], (size_t)bytes);
    else if (bytes >= CACHE_LINE)
        copy_in_pieces(to, from, rows, bytes, CACHE_LINE);
    else if (bytes >= 16)
        copy_in_pieces(to, from, rows, bytes, 16);
    else if (bytes >= 4)
        copy_in_pieces(to, from, rows, bytes, 4);
    else
        copy_in_pieces(to, from, rows, bytes, 1);
}

INLINE Vec merged(Vec held, Vec value, Merge merge) {
    if (merge == MERGE_SUM)
        return held + value;
    if (merge == MERGE_PROD)
        return held * value;
    VecInt wins = merge == MERGE_MAX ? value > held : value < held;
    return vec_select(wins | (value != value), value, held); /* NOLINT(misc-redundant-expression) */
}

/* Some `vectors` of every row, or with `part` only that many floats. They stay in registers while
 * the rows go to one place, as those of a bag do. */
INLINE void merge_columns(char *to, const char *from, const RowList *rows, Merge merge, bool scaled,
                          int vectors, int64_t part) {
    int64_t lead = LINES_AHEAD / divide_up(vectors * (int64_t)sizeof(Vec), CACHE_LINE);
    for (int64_t i = 0, count = rows->count; i < count;) {
        int64_t place = rows->to[i];
        float *target = (float *)(to + place);
        const char *next_target = to + rows->to[min_int(i + lead, count - 1)];
        Vec held[MOST_VECTORS];
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            if (v * sizeof(Vec) % CACHE_LINE == 0)
                __builtin_prefetch(next_target + v * sizeof(Vec));
            held[v] = part ? vec_load_part(target, part) : vec_load(target + v * LANES);
        }
        do {
            const float *source = (const float *)(from + rows->from[i]);
            const char *ahead = from + rows->from[min_int(i + lead, count - 1)];
            UNROLL for (int64_t v = 0; v < vectors; v++) {
                if (v * sizeof(Vec) % CACHE_LINE == 0)
                    __builtin_prefetch(ahead + v * sizeof(Vec));
                Vec value = part ? vec_load_part(source, part) : vec_load(source + v * LANES);
                held[v] = merged(held[v], scaled ? value * rows->factors[i] : value, merge);
            }
        } while (++i < count && rows->to[i] == place);
        if (part)
            vec_store_part(target, held[0], part);
        else
            UNROLL for (int64_t v = 0; v < vectors; v++) vec_store(target + v * LANES, held[v]);
    }
}

INLINE void merge_rows_by(char *to, const char *from, const RowList *rows, int64_t width,
                          Merge merge, bool scaled) {
    while (width > 0) {
        int64_t left = width / LANES;
        int64_t vectors = left >= MOST_VECTORS ? MOST_VECTORS : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        if (vectors == MOST_VECTORS)
            merge_columns(to, from, rows, merge, scaled, MOST_VECTORS, 0);
        else if (vectors == 4)
            merge_columns(to, from, rows, merge, scaled, 4, 0);
        else if (vectors == 2)
            merge_columns(to, from, rows, merge, scaled, 2, 0);
        else if (left)
            merge_columns(to, from, rows, merge, scaled, 1, 0);
        else
            merge_columns(to, from, rows, merge, scaled, 1, width);
        to += vectors * sizeof(Vec);
        from += vectors * sizeof(Vec);
        width -= vectors * LANES;
    }
}

static void merge_rows(char *to, const char *from, const RowList *rows, int64_t width, Merge merge,
                       bool scaled) {
    assert(width > 0 && rows->count <= LISTED_ROWS);
    assert(merge != MERGE_SET && (!scaled || merge == MERGE_SUM));
    if (scaled)
        merge_rows_by(to, from, rows, width, MERGE_SUM, true);
    else if (merge == MERGE_SUM)
        merge_rows_by(to, from, rows, width, MERGE_SUM, false);
    else if (merge == MERGE_PROD)
        merge_rows_by(to, from, rows, width, MERGE_PROD, false);
    else if (merge == MERGE_MAX)
        merge_rows_by(to, from, rows, width, MERGE_MAX, false);
    else
        merge_rows_by(to, from, rows, width, MERGE_MIN, false);
}

static void widen_rows(float *to, const char *from, const RowList *rows, int64_t width, bool bf16) {
    assert(width > 0 && width <= WIDENED_COLUMNS && rows->count <= LISTED_ROWS);
    uint16_t rest[LANES] = {0};
    for (int64_t i = 0, count = rows->count; i < count; i++, to += WIDENED_COLUMNS) {
        const uint16_t *source = (const uint16_t *)(from + rows->from[i]);
        const char *ahead = from + rows->from[min_int(i + LINES_AHEAD / 2, count - 1)];
        for (int64_t at = 0; at < width; at += LANES) {
            __builtin_prefetch(ahead + at * sizeof *source);
            const uint16_t *halves = source + at;
            if (at + LANES > width)
                halves = memcpy(rest, halves, (size_t)(width - at) * sizeof *rest);
            vec_store(to + at, bf16 ? vec_load_bf16(halves) : vec_load_f16(halves));
        }
    }
}

static void reverse(void *to, const void *last, int64_t count) {
    assert(count >= 0);
    int32_t *target = to;
    const int32_t *source = last;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        VecInt words = ints_load(source - i - (LANES - 1)), reversed = {0};
        UNROLL for (int lane = 0; lane < LANES; lane++) reversed[lane] = words[LANES - 1 - lane];
        ints_store(target + i, reversed);
    }
    for (; i < count; i++)
        memcpy(target + i, source - i, sizeof *target);
}

const IndexedKernels ISA_NAME(indexed_kernels) = {within,     locate,     copy_rows,
                                                  merge_rows, widen_rows, reverse};
