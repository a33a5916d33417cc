/* Sorts items, each of which is a key above the position that it came from. */
#include "backends/cpu/lower/rows.h"
#include "base/bits.h"

#include <math.h>

typedef struct RowSort {
    Rows rows;
    Strided positions; /* the second output, as rows.out */
    int64_t kept;
    bool descending;
} RowSort;

enum { SHORT_ROW = 48 };

/* Ordered as the floats are, with the two zeros equal and NaN last. */
static uint32_t sort_key(float x) {
    uint32_t bits = float_bits(x + 0);
    return isnan(x) ? UINT32_MAX : bits >> 31 ? ~bits : bits | 1U << 31;
}

static void insertion_sort(uint64_t *items, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        uint64_t item = items[i];
        int64_t at = i;
        for (; at > 0 && items[at - 1] > item; at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

/* Four stable passes, one for each byte of the key, end where they began. */
static void radix_sort(uint64_t *items, uint64_t *spare, int64_t count) {
    for (int shift = 32; shift < 64; shift += 8) {
        uint32_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[(items[i] >> shift & 255) + 1]++;
        for (int digit = 0; digit < 256; digit++)
            starts[digit + 1] += starts[digit];
        for (int64_t i = 0; i < count; i++)
            spare[starts[items[i] >> shift & 255]++] = items[i];
        uint64_t *sorted = spare;
        spare = items;
        items = sorted;
    }
}

static void sort_task(const void *args, const Worker *w) {
    const RowSort *s = args;
    const Rows *rows = &s->rows;
    uint64_t *items = w->scratch;
    for (int64_t row = w->first; row < w->end; row++) {
        const float *x = rows_at(rows, &rows->in, w, row, sizeof(float));
        float *values = rows_at(rows, &rows->out, w, row, sizeof(float));
        int64_t *positions = rows_at(rows, &s->positions, w, row, sizeof(int64_t));
        for (int64_t i = 0; i < rows->length; i++)
            items[i] =
                (uint64_t)(s->descending ? ~sort_key(x[i]) : sort_key(x[i])) << 32 | (uint64_t)i;
        if (rows->length <= SHORT_ROW)
            insertion_sort(items, rows->length);
        else
            radix_sort(items, items + rows->length, rows->length);
        for (int64_t i = 0; i < s->kept; i++) {
            positions[i] = (uint32_t)items[i];
            values[i] = x[positions[i]];
        }
    }
}

static void lower_sort(Planner *p, const Node *node) {
    const Value *x = node->inputs[0], *values = node->outputs[0];
    int64_t axis = rush_attr_int(node, "axis");
    if (x->shape[axis] > UINT32_MAX)
        plan_fail(p, node_blame(fail(RUSH_UNSUPPORTED, "cannot sort 2^32 elements or more"), node));
    RowSort s = {.rows = plan_rows(p, x, values, 1U << axis, 20),
                 .kept = values->shape[axis],
                 .descending = rush_attr_int(node, "descending")};
    s.positions = s.rows.out;
    s.positions.at =
        plan_output_as(p, node->outputs[1], strided_rows((Ref){0}, values, 1U << axis)).at;
    Step step = rows_step("sort", sort_task, &s.rows);
    step.scratch_bytes = 2 * (size_t)s.rows.length * sizeof(uint64_t);
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_sort = {.accept = accept_f32, .lower = lower_sort};
