/* The points are cut into parts, each with totals of its own, which are added up at the end. How
 * many parts there are depends on the sizes alone, so the sums do not depend on the threads. */
#include "backends/cpu/lower/select/search.h"
#include "backends/cpu/plan/lowering.h"

typedef struct Histogram {
    SearchRow *search;
    Dtype dtype;
    Strided points; /* each coordinate is contiguous */
    Ref weights, edges[MAX_RANK], totals, to;
    int rank;
    int64_t bins[MAX_RANK], count, cells, parts;
} Histogram;

enum { MOST_PARTS = 16, LEAST_PART = 1 << 14 };

static inline double real_at(const void *data, Dtype dtype, int64_t index) {
    return dtype == RUSH_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

static void add_points(const Histogram *s, const Worker *w, double *totals, int64_t first,
                       int64_t count) {
    int64_t cells[SIDE_BY_SIDE] = {0}, passed[SIDE_BY_SIDE];
    bool outside[SIDE_BY_SIDE] = {0};
    for (int axis = 0; axis < s->rank; axis++) {
        const void *edges = ref_data(w, s->edges[axis]);
        const void *x = element_at(w, s->points.at, s->dtype, axis * s->points.strides[1] + first);
        double last = real_at(edges, s->dtype, s->bins[axis]);
        s->search(passed, edges, s->bins[axis], x, count);
        for (int64_t i = 0; i < count; i++) {
            outside[i] |= !passed[i] | !(real_at(x, s->dtype, i) <= last);
            cells[i] = cells[i] * s->bins[axis] + passed[i] - 1;
        }
    }
    const void *weights = ref_data(w, s->weights);
    for (int64_t i = 0; i < count; i++)
        if (!outside[i])
            totals[cells[i]] += weights ? real_at(weights, s->dtype, first + i) : 1;
}

static void parts_task(const void *args, const Worker *w) {
    const Histogram *s = args;
    for (int64_t part = w->first; part < w->end; part++) {
        double *totals = element_at(w, s->totals, RUSH_F64, part * s->cells);
        memset(totals, 0, (size_t)s->cells * sizeof *totals);
        int64_t end = share(s->count, s->parts, part + 1);
        for (int64_t at = share(s->count, s->parts, part); at < end; at += SIDE_BY_SIDE)
            add_points(s, w, totals, at, min_int(end - at, SIDE_BY_SIDE));
    }
}

static void sums_task(const void *args, const Worker *w) {
    const Histogram *s = args;
    const double *totals = ref_data(w, s->totals);
    double *to = ref_data(w, s->to);
    for (int64_t cell = w->first; cell < w->end; cell++) {
        to[cell] = 0;
        for (int64_t part = 0; part < s->parts; part++)
            to[cell] += totals[part * s->cells + cell];
    }
}

static void lower_histogram(Planner *p, const Node *node) {
    const Value *points = node->inputs[0], *y = node->outputs[0];
    Histogram s = {.search = search_row_of(points->dtype, true),
                   .dtype = points->dtype,
                   .rank = y->rank,
                   .count = points->shape[0],
                   .cells = ELEMENTS(y)};
    s.parts = max_int(min_int(s.count / max_int(LEAST_PART, 8 * s.cells), MOST_PARTS), 1);
    s.points = plan_input_rows(p, points, 1U << 0);
    s.weights = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    for (int axis = 0; axis < y->rank; axis++) {
        s.edges[axis] = plan_input(p, node->inputs[2 + axis], ROW_MAJOR).at;
        s.bins[axis] = y->shape[axis];
    }
    s.to = plan_output(p, y, ROW_MAJOR).at;
    s.totals = s.parts == 1 ? s.to : plan_buffer(p, (uint64_t)(s.parts * s.cells) * sizeof(double));
    plan_join_steps(p, "histogram");
    Step parts = {"histogram", parts_task, s.parts, .cycles = 30 * s.count / s.parts};
    plan_step(p, parts, &s, sizeof s);
    if (s.parts > 1)
        plan_step(p, (Step){"histogram", sums_task, s.cells, .cycles = s.parts}, &s, sizeof s);
}

const Lowering lowering_histogram = {.lower = lower_histogram};
