#include "backends/cpu/kernels/int8/elementwise.h"

#include "backends/cpu/kernels/int8/bunch.h"

/* The usual operands have loops of their own. */
typedef enum MapRoute { ONE_FLOAT, TWO_BYTES, ANY_OPERANDS } MapRoute;

/* In steps of the result. */
INLINE FloatGroup map_group(const Map *m, const void *a, const void *b, int64_t at, int64_t count,
                            const MapRoute kind) {
    FloatGroup x = kind == ONE_FLOAT   ? group_from_floats((const float *)a + at)
                   : kind == TWO_BYTES ? group_from_bytes((const uint8_t *)a + at, &m->a)
                                       : group_load(a, at, count, &m->a);
    if (kind != ONE_FLOAT)
        EACH_PART x.parts[i] *= m->a.scale;
    if (kind == TWO_BYTES || (kind == ANY_OPERANDS && m->op != MAP_COPY)) {
        FloatGroup other = kind == TWO_BYTES ? group_from_bytes((const uint8_t *)b + at, &m->b)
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
        FloatGroup groups[BUNCH];
        EACH_GROUP groups[g] = map_group(m, a, b, at + g * INT8_GROUP, INT8_GROUP, kind);
        if (kind != TWO_BYTES)
            EACH_GROUP group_watch(groups[g], INT8_GROUP, &m->y);
        bunch_store_together(y + at, bunch_narrow(groups, &m->y));
    }
    return at;
}

static void map(const Map *shared, void *y, const void *a, const void *b, int64_t count) {
    assert(shared->op == MAP_COPY || b || !count);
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
    assert(y == x || are_apart(y, x, count));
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
    assert(are_apart(y, x, count));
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

const Int8ElementwiseKernels ISA_NAME(int8_elementwise_kernels) = {look_up, map, clamp};
