/* Sorts only the elements that can be among the first `count`: a row streams past the largest key
 * that is still wanted, and that limit falls whenever twice as many as are needed have got by.
 *
 * A key has 32 bits. Where a row spans more, its keys are coarse: they lack the low bits, by which
 * the runs of equal keys are sorted afterwards. */
#include "backends/cpu/lower/rows.h"
#include "backends/cpu/lower/select/items.h"
#include "ops/element.h"

typedef struct RowSort {
    const KeyKernels *kernels;
    Rows rows;      /* its `out` takes the positions */
    Strided values; /* in the same order; nowhere if nothing reads them */
    Dtype dtype;
    bool descending;
    int64_t first, end; /* the ranks that are written */
    int64_t capacity;   /* the most items that a row needs at once */
} RowSort;

/* The key of an element that is not float32 is (its whole_key - low) >> shift. */
typedef struct KeyedRow {
    const void *x;
    uint64_t low;
    int shift;
} KeyedRow;

enum { KEY_BLOCK = 64 * KEY_GROUP };

static inline uint64_t double_key(double x) {
    const uint64_t top = UINT64_C(1) << 63, infinity = UINT64_C(0x7ff) << 52;
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint64_t magnitude = bits & ~top, sign = -(bits >> 63);
    return magnitude > infinity ? UINT64_MAX : ((magnitude ^ sign) - sign) ^ top;
}

static inline uint64_t whole_key(const RowSort *s, const void *x, int64_t i) {
    uint64_t flip = s->descending ? UINT64_MAX : 0;
    if (s->dtype == RUSH_F64)
        return double_key(((const double *)x)[i]) ^ flip;
    int64_t number = s->dtype == RUSH_I64    ? ((const int64_t *)x)[i]
                     : s->dtype == RUSH_I32  ? ((const int32_t *)x)[i]
                     : s->dtype == RUSH_BOOL ? ((const uint8_t *)x)[i] != 0
                                             : load_int(x, s->dtype, i);
    return (uint64_t)(number ^ INT64_MIN) ^ flip;
}

static KeyedRow measure_row(const RowSort *s, const void *x) {
    if (s->dtype == RUSH_F32)
        return (KeyedRow){.x = x};
    uint64_t low = UINT64_MAX, high = 0;
    for (int64_t i = 0; i < s->rows.length; i++) {
        uint64_t key = whole_key(s, x, i);
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    return (KeyedRow){x, low, (int)max_int(bit_length(high - low) - 32, 0)};
}

static void make_keys(const RowSort *s, KeyedRow row, uint32_t *restrict keys, int64_t first,
                      int64_t count) {
    if (s->dtype == RUSH_F32)
        s->kernels->of_floats(keys, (const float *)row.x + first, count, s->descending);
    else
        for (int64_t i = 0; i < count; i++)
            keys[i] = (uint32_t)((whole_key(s, row.x, first + i) - row.low) >> row.shift);
}

/* The largest item that may have a rank below `end`. Of coarse keys, any tie may. */
static uint64_t last_wanted(const RowSort *s, KeyedRow row, const uint64_t *items, uint64_t *spare,
                            int64_t count) {
    return items_select(items, spare, count, s->end - 1) | (row.shift ? UINT32_MAX : 0);
}

/* Leaves some items, among which are all those with a rank below `end`, and says how many. */
static int64_t find_candidates(const RowSort *s, KeyedRow row, uint32_t *keys, uint64_t *items,
                               uint64_t *spare) {
    int64_t length = s->rows.length, count = 0, room = 2 * s->end;
    uint32_t limit = UINT32_MAX;
    for (int64_t at = 0; at < length;) {
        /* The blocks double in size, since the limit falls fastest at first. */
        int64_t block = round_up(min_int(max_int(at, room), KEY_BLOCK), KEY_GROUP);
        block = min_int(block, length - at);
        make_keys(s, row, keys, at, block);
        count += s->kernels->keep(items + count, keys, block, at, limit);
        at += block;
        if (count < room || at == length)
            continue;
        uint64_t last = last_wanted(s, row, items, spare, count);
        count = items_keep(items, count, last);
        room = 2 * count;
        /* A later element loses an exact tie, and nothing beats a key of 0. */
        if (!row.shift && !item_key(last))
            break;
        limit = item_key(last) - !row.shift;
    }
    return count;
}

static void sort_coarse_ties(const RowSort *s, KeyedRow row, uint64_t *items, uint64_t *spare,
                             int64_t count) {
    uint64_t low_bits = (UINT64_C(1) << row.shift) - 1;
    for (int64_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && item_key(items[end]) == item_key(items[first]))
            end++;
        if (end - first == 1)
            continue;
        for (int64_t i = first; i < end; i++) {
            int64_t at = item_position(items[i]);
            items[i] = make_item((uint32_t)((whole_key(s, row.x, at) - row.low) & low_bits), at);
        }
        items_sort(items + first, spare, end - first);
    }
}

/* Afterwards the items from `first` to before `end` are those of these ranks. */
static void order_candidates(const RowSort *s, KeyedRow row, uint64_t *items, uint64_t *spare,
                             int64_t count) {
    if (s->end - s->first == 1 && !row.shift) {
        items[s->first] = items_select(items, spare, count, s->first);
        return;
    }
    if (count > s->end && count > FEW_ITEMS / 2)
        count = items_keep(items, count, last_wanted(s, row, items, spare, count));
    items_sort(items, spare, count);
    if (row.shift)
        sort_coarse_ties(s, row, items, spare, count);
}

static inline void pick(char *to, const char *x, const int64_t *positions, int64_t count,
                        size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + (size_t)i * size, x + (size_t)positions[i] * size, size);
}

static void sort_task(const void *args, const Worker *w) {
    const RowSort *s = args;
    const Rows *rows = &s->rows;
    size_t size = rush_dtype_size(s->dtype);
    int64_t written = s->end - s->first;
    uint32_t *keys = w->scratch;
    uint64_t *items = (uint64_t *)(keys + KEY_BLOCK), *spare = items + s->capacity;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        KeyedRow row = measure_row(s, rows_at(rows, &rows->in, w, unit, size));
        order_candidates(s, row, items, spare, find_candidates(s, row, keys, items, spare));
        int64_t *positions = rows_at(rows, &rows->out, w, unit, sizeof *positions);
        for (int64_t i = 0; i < written; i++)
            positions[i] = item_position(items[s->first + i]);
        if (!s->values.at.buffer)
            continue;
        char *values = rows_at(rows, &s->values, w, unit, size);
        /* A constant size makes each copy one instruction. */
        if (size == 4)
            pick(values, row.x, positions, written, 4);
        else if (size == 8)
            pick(values, row.x, positions, written, 8);
        else if (size == 2)
            pick(values, row.x, positions, written, 2);
        else
            pick(values, row.x, positions, written, 1);
    }
}

/* The slice that takes the position of one rank, if that is all that is read, as in a median. */
static const Node *slice_of_one_rank(const Planner *p, const Node *node, int64_t *rank) {
    int64_t axis = rush_attr_int(node, "axis");
    const Node *slice = plan_sole_reader(p, node->outputs[1]);
    if (plan_is_needed(p, node->outputs[0]) || !slice || slice->op != &op_slice ||
        rush_attr_int(slice, "axis") != axis || slice->outputs[0]->shape[axis] != 1)
        return NULL;
    View ranks = {0}, taken;
    ranks.strides[axis] = 1;
    if (!node_view(slice, &ranks, &taken))
        return NULL;
    *rank = taken.offset;
    return slice;
}

static void lower_sort(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *values = node->outputs[0], *positions = node->outputs[1];
    int64_t axis = rush_attr_int(node, "axis"), length = x->shape[axis];
    if (length > UINT32_MAX)
        plan_fail(p, node_blame(fail(RUSH_UNSUPPORTED, "cannot sort 2^32 elements or more"), node));
    RowSort s = {.kernels = ISA_SELECT(key_kernels, plan_isa(p)),
                 .dtype = x->dtype,
                 .descending = rush_attr_int(node, "descending"),
                 .end = values->shape[axis]};
    const Node *slice = slice_of_one_rank(p, node, &s.first);
    if (slice) {
        plan_absorb(p, slice);
        positions = slice->outputs[0];
        s.end = s.first + 1;
    }
    s.rows = plan_rows(p, x, positions, 1U << axis, 16 * s.end < length ? 2 : 20);
    if (plan_is_needed(p, values)) {
        s.values = s.rows.out;
        s.values.at = plan_output_as(p, values, strided_rows((Ref){0}, values, 1U << axis)).at;
    }
    bool may_be_coarse = rush_dtype_size(x->dtype) > sizeof(uint32_t);
    s.capacity = may_be_coarse ? length : min_int(length, 2 * s.end + KEY_BLOCK);
    Step step = rows_step("sort", sort_task, &s.rows);
    step.scratch_bytes = KEY_BLOCK * sizeof(uint32_t) + 2 * (uint64_t)s.capacity * sizeof(uint64_t);
    plan_step(p, step, &s, sizeof s);
}

/* A 16-bit float is sorted as float32, between casts. */
static bool accept_sort(const Node *node, Reason *reason) {
    return !dtype_is_half(node->inputs[0]->dtype) || accept_f32(node, reason);
}

const Lowering lowering_sort = {.accept = accept_sort, .lower = lower_sort};
