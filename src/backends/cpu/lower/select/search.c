/* Binary searches. Several go side by side and take no branch, so that their loads overlap. */
#include "backends/cpu/plan/lowering.h"

typedef void SearchRow(int64_t *to, const void *boundaries, int64_t length, const void *x,
                       int64_t count, bool right);

typedef struct Searches {
    SearchRow *search;
    Ref boundaries, x, to;
    Dtype dtype;
    int64_t length, row_size; /* how many boundaries a row has, and how many elements of x */
    bool right;
} Searches;

enum { SIDE_BY_SIDE = 16 };

/* A search that has ended probes a boundary that it has seen, and so stays where it is. */
#define DEFINE_SEARCH(name, Type)                                                                  \
    static void name(int64_t *to, const void *boundaries, int64_t length, const void *x,           \
                     int64_t count, bool right) {                                                  \
        int64_t low[SIDE_BY_SIDE] = {0}, high[SIDE_BY_SIDE];                                       \
        for (int i = 0; i < SIDE_BY_SIDE; i++)                                                     \
            high[i] = length;                                                                      \
        for (int64_t rest = length; rest; rest >>= 1)                                              \
            for (int64_t i = 0; i < count; i++) {                                                  \
                int64_t middle = min_int((low[i] + high[i]) >> 1, length - 1);                     \
                Type probe = ((const Type *)boundaries)[middle], sought = ((const Type *)x)[i];    \
                int64_t before = -(int64_t)(right ? probe > sought : probe >= sought);             \
                low[i] = (low[i] & before) | ((middle + 1) & ~before);                             \
                high[i] = (middle & before) | (high[i] & ~before);                                 \
            }                                                                                      \
        memcpy(to, low, (size_t)count * sizeof *to);                                               \
    }
DEFINE_SEARCH(search_f32, float)
DEFINE_SEARCH(search_f64, double)
DEFINE_SEARCH(search_i32, int32_t)
DEFINE_SEARCH(search_i64, int64_t)

static void search_task(const void *args, const Worker *w) {
    const Searches *s = args;
    int64_t *to = ref_data(w, s->to);
    for (int64_t at = w->first, row = at / s->row_size; at < w->end; row++) {
        const void *boundaries = element_at(w, s->boundaries, s->dtype, row * s->length);
        for (int64_t end = min_int(w->end, (row + 1) * s->row_size); at < end;) {
            int64_t count = min_int(end - at, SIDE_BY_SIDE);
            s->search(to + at, boundaries, s->length, element_at(w, s->x, s->dtype, at), count,
                      s->right);
            at += count;
        }
    }
}

static void lower_search(Planner *p, const Node *node) {
    static SearchRow *const by_dtype[] = {[RUSH_F32] = search_f32,
                                          [RUSH_F64] = search_f64,
                                          [RUSH_I32] = search_i32,
                                          [RUSH_I64] = search_i64};
    const Value *boundaries = node->inputs[0], *x = node->inputs[1];
    Searches s = {.search = by_dtype[x->dtype],
                  .dtype = x->dtype,
                  .length = boundaries->shape[boundaries->rank - 1],
                  .row_size = boundaries->rank > 1 ? x->shape[x->rank - 1] : ELEMENTS(x),
                  .right = rush_attr_int(node, "right")};
    s.boundaries = plan_input(p, boundaries, ROW_MAJOR).at;
    s.x = plan_input(p, x, ROW_MAJOR).at;
    s.to = plan_output(p, node->outputs[0], ROW_MAJOR).at;
    plan_step(p, (Step){"search", search_task, ELEMENTS(x), .cycles = 30}, &s, sizeof s);
}

const Lowering lowering_search = {.lower = lower_search};
