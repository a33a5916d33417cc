#include "backends/cpu/lower/select/search.h"
#include "backends/cpu/plan/lowering.h"

typedef struct Searches {
    SearchRow *search;
    Ref boundaries, x, to;
    Dtype dtype;
    int64_t length, row_size; /* how many boundaries a row has, and how many elements of x */
} Searches;

/* A search has `spans[i]` boundaries left, from `to[i]` on. They are halved as PyTorch halves them,
 * so all searches have some left until the last round, and then at most one. */
#define DEFINE_SEARCH(name, Type, BEFORE)                                                          \
    static void name(int64_t *restrict to, const void *row, int64_t length, const void *elements,  \
                     int64_t count) {                                                              \
        const Type *boundaries = row, *x = elements;                                               \
        int64_t spans[SIDE_BY_SIDE];                                                               \
        for (int64_t i = 0; i < count; i++) {                                                      \
            to[i] = 0;                                                                             \
            spans[i] = length;                                                                     \
        }                                                                                          \
        for (int64_t rest = length; rest > 1; rest >>= 1)                                          \
            for (int64_t i = 0; i < count; i++) {                                                  \
                int64_t half = spans[i] >> 1, passes = !(x[i] BEFORE boundaries[to[i] + half]);    \
                to[i] += (half + 1) & -passes;                                                     \
                spans[i] = (spans[i] - passes) >> 1;                                               \
            }                                                                                      \
        for (int64_t i = 0; length && i < count; i++)                                              \
            to[i] += spans[i] & !(x[i] BEFORE boundaries[min_int(to[i], length - 1)]);             \
    }
#define DEFINE_SEARCHES(name, Type)                                                                \
    DEFINE_SEARCH(left_##name, Type, <=)                                                           \
    DEFINE_SEARCH(right_##name, Type, <)
DEFINE_SEARCHES(f32, float)
DEFINE_SEARCHES(f64, double)
DEFINE_SEARCHES(i32, int32_t)
DEFINE_SEARCHES(i64, int64_t)

SearchRow *search_row_of(Dtype dtype, bool right) {
    static SearchRow *const by_dtype[][2] = {[RUSH_F32] = {left_f32, right_f32},
                                             [RUSH_F64] = {left_f64, right_f64},
                                             [RUSH_I32] = {left_i32, right_i32},
                                             [RUSH_I64] = {left_i64, right_i64}};
    return by_dtype[dtype][right];
}

static void search_task(const void *args, const Worker *w) {
    const Searches *s = args;
    int64_t *to = ref_data(w, s->to);
    for (int64_t at = w->first, row = at / s->row_size; at < w->end; row++) {
        const void *boundaries = element_at(w, s->boundaries, s->dtype, row * s->length);
        for (int64_t end = min_int(w->end, (row + 1) * s->row_size); at < end;) {
            int64_t count = min_int(end - at, SIDE_BY_SIDE);
            s->search(to + at, boundaries, s->length, element_at(w, s->x, s->dtype, at), count);
            at += count;
        }
    }
}

static void lower_search(Planner *p, const Node *node) {
    const Value *boundaries = node->inputs[0], *x = node->inputs[1];
    Searches s = {.search = search_row_of(x->dtype, rush_attr_int(node, "right")),
                  .dtype = x->dtype,
                  .length = boundaries->shape[boundaries->rank - 1],
                  .row_size = boundaries->rank > 1 ? x->shape[x->rank - 1] : ELEMENTS(x)};
    s.boundaries = plan_input(p, boundaries, ROW_MAJOR).at;
    s.x = plan_input(p, x, ROW_MAJOR).at;
    s.to = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    plan_step(p, (Step){"search", search_task, ELEMENTS(x), .cycles = 30}, &s, sizeof s);
}

const Lowering lowering_search = {.lower = lower_search};
