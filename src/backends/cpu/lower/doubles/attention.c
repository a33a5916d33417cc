/* Attention in float64. A unit of work is a block of one head's queries, whose scores are stored.
 */
#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/kernels/doubles/rows.h"
#include "backends/cpu/kernels/plain_product.h"
#include "backends/cpu/lower/attention/decoding.h"
#include "backends/cpu/plan/lowering.h"

#include <math.h>

enum { BLOCK_QUERIES = 48 };

typedef struct DoubleAttention {
    const PlainProductKernels *products;
    const DoubleRowKernels *rows;
    CopyBlock copy;
    AttentionOperands at;
    int64_t heads, heads_per_key, queries, keys, width, v_width;
    double scale;
    bool causal, mask_is_bool;
} DoubleAttention;

/* Sets `whole.to` to the product of `whole.a` and `b`, whose strides are by depth and by column. */
static void multiply(const DoubleAttention *s, PanelProduct whole, const double *b,
                     const int64_t *strides, double *panel) {
    int64_t width = s->products->panel_bytes / (int64_t)sizeof(double);
    for (int64_t row = 0; row < whole.rows; row++)
        memset((double *)whole.to + row * whole.to_stride, 0, sizeof(double) * whole.columns);
    for (int64_t column = 0; column < whole.columns; column += width)
        for (int64_t k = 0; k < whole.depth; k += PLAIN_DEPTH) {
            PanelProduct p = whole;
            p.to = (double *)whole.to + column;
            p.a = (const double *)whole.a + k;
            p.panel = panel;
            p.columns = min_int(width, whole.columns - column);
            p.depth = min_int(PLAIN_DEPTH, whole.depth - k);
            if (p.columns < width) /* stray subnormals would be slow */
                memset(panel, 0, sizeof(double) * p.depth * width);
            s->copy(panel, (int64_t[]){width, 1}, b + k * strides[0] + column * strides[1], strides,
                    p.depth, p.columns, sizeof(double));
            s->products->f64.multiply(&p);
        }
}

static void weigh(const DoubleAttention *s, double *scores, int64_t keys, int64_t query,
                  const void *mask) {
    int64_t stride = s->at.mask.strides[3], seen = s->causal ? min_int(query + 1, keys) : keys;
    for (int64_t j = 0; j < seen; j++) {
        scores[j] *= s->scale;
        if (mask && !s->mask_is_bool)
            scores[j] += ((const double *)mask)[j * stride];
        else if (mask && !((const uint8_t *)mask)[j * stride])
            scores[j] = -INFINITY;
    }
    s->rows->softmax(scores, scores, seen, ATTENTION_SOFTMAX);
    memset(scores + seen, 0, sizeof(double) * (keys - seen));
}

static void attention_task(const void *args, const Worker *w) {
    const DoubleAttention *s = args;
    const AttentionOperands *at = &s->at;
    const size_t size = sizeof(double);
    int64_t blocks = divide_up(s->queries, BLOCK_QUERIES);
    double *panel = w->scratch, *scores = panel + PLAIN_DEPTH * s->products->panel_bytes / size;
    for (int64_t unit = w->first; unit < w->end; unit++) {
        int64_t first = unit % blocks * BLOCK_QUERIES, head = unit / blocks % s->heads;
        int64_t batch = unit / blocks / s->heads, shared = head / s->heads_per_key;
        int64_t count = min_int(BLOCK_QUERIES, s->queries - first);
        int64_t keys = s->causal ? min_int(first + count, s->keys) : s->keys;
        const double *q = row_at(w, &at->q, batch, head, first, size);
        multiply(s, (PanelProduct){scores, q, NULL, keys, at->q.strides[2], count, keys, s->width},
                 row_at(w, &at->k, batch, shared, 0, size),
                 (int64_t[]){at->k.strides[3], at->k.strides[2]}, panel);
        for (int64_t i = 0; i < count; i++)
            weigh(s, scores + i * keys, keys, first + i,
                  row_at(w, &at->mask, batch, head, first + i, s->mask_is_bool ? 1 : size));
        double *out = row_at(w, &at->out, batch, head, first, size);
        multiply(
            s, (PanelProduct){out, scores, NULL, at->out.strides[2], keys, count, s->v_width, keys},
            row_at(w, &at->v, batch, shared, 0, size), at->v.strides + 2, panel);
    }
}

static void lower_attention(Planner *p, const Node *node) {
    const Value *q = node->inputs[0], *k = node->inputs[1], *v = node->inputs[2],
                *mask = node->inputs[3];
    DoubleAttention s = {
        .products = ISA_SELECT(plain_product_kernels, plan_isa(p)),
        .rows = ISA_SELECT(double_row_kernels, plan_isa(p)),
        .copy = ISA_SELECT(copy_kernels, plan_isa(p))->block,
        .heads = q->shape[1],
        .heads_per_key = q->shape[1] / k->shape[1],
        .queries = q->shape[2],
        .keys = k->shape[2],
        .width = q->shape[3],
        .v_width = v->shape[3],
        .scale = rush_attr_real(node, "scale"),
        .causal = rush_attr_int(node, "causal"),
        .mask_is_bool = mask && mask->dtype == RUSH_BOOL,
    };
    s.at.q = plan_input(p, q, UNIT_INNER);
    s.at.k = plan_input(p, k, ANY_STRIDES);
    s.at.v = plan_input(p, v, ANY_STRIDES);
    s.at.mask = mask ? strided_broadcast(plan_input(p, mask, ANY_STRIDES), mask, 4) : (Strided){0};
    s.at.out = plan_output(p, node->outputs[0], ROW_MAJOR);
    int64_t scores = min_int(s.queries, BLOCK_QUERIES) * s.keys;
    Step step = {"attention", attention_task,
                 q->shape[0] * s.heads * divide_up(s.queries, BLOCK_QUERIES),
                 .cycles = scores * (s.width + s.v_width) / 4 + 100,
                 .scratch_bytes = PLAIN_DEPTH * s.products->panel_bytes + sizeof(double) * scores};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_double_attention = {.accept = accept_f64, .lower = lower_attention};
