#include "ir/layout.h"

static int64_t layout_elements(const Layout *layout) {
    int64_t sizes[MAX_RANK];
    for (int i = 0; i < layout->count; i++)
        sizes[i] = layout->levels[i].size;
    return shape_elements(sizes, layout->count);
}

bool layout_fits(const Layout *layout, const rush_value *value) {
    if (layout->count < 1 || layout->count > MAX_RANK || ELEMENTS(value) <= 0)
        return false;
    for (int i = 0; i < layout->count; i++)
        if (layout->levels[i].axis < 0 || layout->levels[i].axis >= value->rank ||
            layout->levels[i].size < 1)
            return false;
    if (layout_elements(layout) > MAX_ELEMENTS)
        return false;
    if (layout->bits &&
        (layout->bits != 4 || value->dtype != RUSH_U8 || layout_elements(layout) % 2 != 0))
        return false;
    for (int axis = 0; axis < value->rank; axis++) {
        int64_t covered = 1;
        for (int i = 0; i < layout->count; i++)
            if (layout->levels[i].axis == axis)
                covered *= layout->levels[i].size;
        if (covered < value->shape[axis] || covered > 2 * value->shape[axis] + 256)
            return false;
    }
    return true;
}

bool layout_equal(const Layout *a, const Layout *b) {
    if (!a || !b || a->count != b->count || a->bits != b->bits)
        return a == b;
    for (int i = 0; i < a->count; i++)
        if (a->levels[i].axis != b->levels[i].axis || a->levels[i].size != b->levels[i].size)
            return false;
    return true;
}

size_t layout_bytes(const Layout *layout, const rush_value *value) {
    if (!layout)
        return BYTES(value);
    size_t elements = (size_t)layout_elements(layout);
    return layout->bits ? elements / 2 : elements * rush_dtype_size(value->dtype);
}

/* A copy between a blocked layout and row-major order, in either direction. */
typedef struct Transfer {
    const Layout *layout;
    const rush_value *value;
    bool packing;
    void *to;
    const void *from;
    int64_t steps[MAX_RANK]; /* how far one turn of each level moves along its axis */
    View blocked, plain;     /* the strides of each level */
} Transfer;

/* Copies the levels from `level` inwards, which start at `position`. As soon as no padding is left
 * inside, they are one strided copy. */
static void transfer(const Transfer *t, int level, int64_t *position, int64_t blocked_offset,
                     int64_t plain_offset) {
    int count = t->layout->count - level;
    int64_t last[MAX_RANK], sizes[MAX_RANK];
    View blocked = {.offset = blocked_offset}, plain = {.offset = plain_offset};
    memcpy(last, position, sizeof last);
    bool padded = false;
    for (int i = 0; i < count; i++) {
        int axis = t->layout->levels[level + i].axis;
        sizes[i] = t->layout->levels[level + i].size;
        blocked.strides[i] = t->blocked.strides[level + i];
        plain.strides[i] = t->plain.strides[level + i];
        last[axis] += (sizes[i] - 1) * t->steps[level + i];
        padded = padded || last[axis] >= t->value->shape[axis];
    }
    if (!padded) {
        view_copy(t->to, t->packing ? &blocked : &plain, t->from, t->packing ? &plain : &blocked,
                  sizes, count, rush_dtype_size(t->value->dtype));
        return;
    }
    int axis = t->layout->levels[level].axis;
    int64_t start = position[axis];
    for (int64_t i = 0; i < sizes[0] && position[axis] < t->value->shape[axis]; i++) {
        transfer(t, level + 1, position, blocked_offset + i * blocked.strides[0],
                 plain_offset + i * plain.strides[0]);
        position[axis] += t->steps[level];
    }
    position[axis] = start;
}

static void reorder(const rush_value *value, const Layout *layout, bool packing, void *to,
                    const void *from) {
    Transfer t = {.layout = layout, .value = value, .packing = packing, .to = to, .from = from};
    View row_major = view_row_major(value->shape, value->rank);
    int64_t position[MAX_RANK] = {0}, stride = 1;
    for (int i = layout->count - 1; i >= 0; i--) {
        t.steps[i] = 1;
        for (int inner = i + 1; inner < layout->count; inner++)
            if (layout->levels[inner].axis == layout->levels[i].axis)
                t.steps[i] *= layout->levels[inner].size;
        t.plain.strides[i] = t.steps[i] * row_major.strides[layout->levels[i].axis];
        t.blocked.strides[i] = stride;
        stride *= layout->levels[i].size;
    }
    if (packing && stride != ELEMENTS(value))
        memset(to, 0, (size_t)stride * rush_dtype_size(value->dtype));
    transfer(&t, 0, position, 0, 0);
}

static Status convert(const rush_value *value, const Layout *layout, bool packing, uint8_t *to,
                      const uint8_t *from) {
    if (!layout->bits) {
        reorder(value, layout, packing, to, from);
        return NULL;
    }
    size_t pairs = layout_bytes(layout, value);
    uint8_t *whole = memory_allocate(2 * pairs); /* in the layout's order, with a byte for each */
    if (!whole)
        return out_of_memory();
    if (packing) {
        reorder(value, layout, true, whole, from);
        for (size_t i = 0; i < pairs; i++)
            to[i] = (uint8_t)((whole[2 * i] & 15) | whole[2 * i + 1] << 4);
    } else {
        for (size_t i = 0; i < pairs; i++) {
            whole[2 * i] = from[i] & 15;
            whole[2 * i + 1] = from[i] >> 4;
        }
        reorder(value, layout, false, to, whole);
    }
    memory_release(whole);
    return NULL;
}

Status constant_pack(const rush_value *constant, const Layout *layout, void *to) {
    if (layout_equal(constant->layout, layout) || ELEMENTS(constant) == 0) {
        memcpy(to, constant->data, ELEMENTS(constant) ? layout_bytes(layout, constant) : 0);
        return NULL;
    }
    if (!constant->layout)
        return convert(constant, layout, true, to, constant->data);
    if (!layout)
        return convert(constant, constant->layout, false, to, constant->data);
    void *plain = memory_allocate(BYTES(constant));
    Status status =
        plain ? convert(constant, constant->layout, false, plain, constant->data) : out_of_memory();
    if (!status)
        status = convert(constant, layout, true, to, plain);
    memory_release(plain);
    return status;
}

const void *constant_in_layout(const rush_value *constant, const Layout *layout, Arena *arena) {
    if (layout_equal(constant->layout, layout))
        return constant->data;
    void *copy = arena_data(arena, layout_bytes(layout, constant));
    Status status = copy ? constant_pack(constant, layout, copy) : out_of_memory();
    rush_status_free(status);
    return status ? NULL : copy;
}
