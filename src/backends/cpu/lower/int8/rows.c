/* softmax, layer_norm and reductions with a quantized side. A row is widened into scratch memory,
 * so no tensor of floats is stored. */
#include "backends/cpu/lower/rows.h"
#include "backends/cpu/lower/int8/int8.h"

typedef struct CodedRows CodedRows;
struct CodedRows {
    /* Gives `results` floats for a row, and may use as many again after them. */
    void (*compute)(const CodedRows *s, const Worker *w, float *y, const void *x);
    const Int8ElementwiseKernels *casts;
    const RowKernels *kernels;
    Rows rows;
    int64_t results;
    Coding x, y;
    Ref weight, bias;
    float epsilon;
    bool log, rms, mean;
    Fold fold;
};

static void rows_task(const void *args, const Worker *w) {
    const CodedRows *s = args;
    const Rows *rows = &s->rows;
    for (int64_t row = w->first; row < w->end; row++) {
        s->compute(s, w, w->scratch, rows_at(rows, &rows->in, w, row, rush_dtype_size(s->x.dtype)));
        s->casts->map(&(Map){.a = FLOAT_CODING, .y = s->y},
                      rows_at(rows, &rows->out, w, row, rush_dtype_size(s->y.dtype)), w->scratch,
                      NULL, s->results);
    }
}

static const float *real_row(const CodedRows *s, float *scratch, const void *x) {
    if (s->x.dtype == RUSH_F32)
        return x;
    s->casts->map(&(Map){.a = s->x, .y = FLOAT_CODING}, scratch, x, NULL, s->rows.length);
    return scratch;
}

static void softmax_row(const CodedRows *s, const Worker *w, float *y, const void *x) {
    (void)w;
    s->kernels->softmax(y, real_row(s, y + s->results, x), s->rows.length, s->log);
}

static void layer_norm_row(const CodedRows *s, const Worker *w, float *y, const void *x) {
    Normalization n = {ref_data(w, s->weight), ref_data(w, s->bias), s->epsilon, s->rms};
    s->kernels->layer_norm(y, real_row(s, y + s->results, x), s->rows.length, &n);
}

enum { EXACT_TERMS = 256 }; /* a float holds the sum of this many 16-bit integers */

/* On the integers themselves, which are scaled only at the end. */
static void reduce_row(const CodedRows *s, const Worker *w, float *y, const void *x) {
    (void)w;
    Map steps = {.a = s->x, .y = FLOAT_CODING};
    steps.a.scale = 1;
    double total = 0;
    for (int64_t at = 0; at < s->rows.length; at += EXACT_TERMS) {
        int64_t count = min_int(EXACT_TERMS, s->rows.length - at);
        s->casts->map(&steps, y, (const char *)x + (size_t)at * rush_dtype_size(s->x.dtype), NULL,
                      count);
        double part = s->kernels->fold_row[s->fold](y, count);
        total = at == 0               ? part
                : s->fold == FOLD_SUM ? total + part
                : s->fold == FOLD_MAX ? fmax(total, part)
                                      : fmin(total, part);
    }
    *y = (float)(total * s->x.scale / (s->mean ? (double)s->rows.length : 1));
}

static void add_step(Planner *p, const Node *node, const char *name, unsigned axes, CodedRows s) {
    const Value *x = node->inputs[0];
    const bool reduces = node->op == &op_reduce;
    s.casts = ISA_SELECT(int8_elementwise_kernels, plan_isa(p));
    s.kernels = ISA_SELECT(row_kernels, plan_isa(p));
    s.x = coding_of(x);
    s.y = coding_of(node->outputs[0]);
    const Value *y = absorb_rounding(p, node->outputs[0], &s.y);
    if (reduces) {
        Strided in = plan_input_rows(p, x, axes);
        s.rows =
            rows_make(x, axes, in, on_input_axes(node, axes, plan_output(p, y, ANY_STRIDES)), 1);
    } else {
        s.rows = plan_rows(p, x, y, axes, 1);
    }
    s.results = reduces ? 1 : s.rows.length;
    Step step = rows_step(name, rows_task, &s.rows);
    step.scratch_bytes = (uint64_t)max_int(2 * s.results, EXACT_TERMS) * sizeof(float);
    plan_step(p, step, &s, sizeof s);
}

static void softmax_lower(Planner *p, const Node *node) {
    add_step(p, node, "int8 softmax", 1U << rush_attr_int(node, "axis"),
             (CodedRows){softmax_row, .log = rush_attr_int(node, "log")});
}

static void layer_norm_lower(Planner *p, const Node *node) {
    CodedRows s = {layer_norm_row, .epsilon = (float)rush_attr_real(node, "epsilon"),
                   .rms = rush_attr_int(node, "rms")};
    s.weight = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    s.bias = plan_input(p, node->inputs[2], ROW_MAJOR).at;
    add_step(p, node, "int8 layer_norm", trailing_axes(node), s);
}

static Fold fold_of(const Node *node) {
    return node_is_kind(node, &op_reduce, "max")   ? FOLD_MAX
           : node_is_kind(node, &op_reduce, "min") ? FOLD_MIN
                                                   : FOLD_SUM;
}

static void reduce_lower(Planner *p, const Node *node) {
    add_step(p, node, "int8 reduce", reduced_axes(node),
             (CodedRows){reduce_row, .fold = fold_of(node),
                         .mean = node_is_kind(node, &op_reduce, "mean")});
}

static bool reduce_accept(const Node *node, Reason *reason) {
    if (!node->inputs[0]->quant || node_is_kind(node, &op_reduce, "prod"))
        return decline(reason, "it is not a sum, a mean or an extreme of integers");
    return accept_coded_input(node, reason);
}

const Lowering lowering_int8_softmax = {.accept = accept_coded_input, .lower = softmax_lower};
const Lowering lowering_int8_layer_norm = {.accept = accept_coded_input, .lower = layer_norm_lower};
const Lowering lowering_int8_reduce = {.accept = reduce_accept, .lower = reduce_lower};
