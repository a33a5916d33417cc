/* Softmax and the normalizations, in float64. A unit of work is a row, or a group of channels. */
#include "backends/cpu/kernels/doubles/rows.h"
#include "backends/cpu/lower/rows.h"

typedef struct DoubleRows {
    const DoubleRowKernels *kernels;
    Rows rows;
    SoftmaxForm form;
    Ref weight, bias;
    double epsilon;
    bool centered;
    int64_t groups, channels, area; /* of a group_norm; the channels are those of one group */
} DoubleRows;

static DoubleRows double_rows_of(Planner *p, const Node *node) {
    DoubleRows s = {.kernels = ISA_SELECT(double_row_kernels, plan_isa(p))};
    if (node->op != &op_softmax) {
        s.weight = plan_input(p, node->inputs[1], ROW_MAJOR).at;
        s.bias = plan_input(p, node->inputs[2], ROW_MAJOR).at;
        s.epsilon = rush_attr_real(node, "epsilon");
    }
    return s;
}

static void softmax_task(const void *args, const Worker *w) {
    const DoubleRows *s = args;
    const Rows *rows = &s->rows;
    for (int64_t row = w->first; row < w->end; row++)
        s->kernels->softmax(rows_at(rows, &rows->out, w, row, sizeof(double)),
                            rows_at(rows, &rows->in, w, row, sizeof(double)), rows->length,
                            s->form);
}

static void lower_softmax(Planner *p, const Node *node) {
    DoubleRows s = double_rows_of(p, node);
    s.form = rush_attr_int(node, "log") ? LOG_SOFTMAX : PLAIN_SOFTMAX;
    s.rows = plan_rows(p, node->inputs[0], node->outputs[0], 1U << rush_attr_int(node, "axis"), 6);
    plan_step(p, rows_step("softmax", softmax_task, &s.rows), &s, sizeof s);
}

static void layer_norm_task(const void *args, const Worker *w) {
    const DoubleRows *s = args;
    const Rows *rows = &s->rows;
    for (int64_t row = w->first; row < w->end; row++) {
        const double *x = rows_at(rows, &rows->in, w, row, sizeof(double));
        s->kernels->normalize(rows_at(rows, &rows->out, w, row, sizeof(double)), x, rows->length,
                              s->kernels->measure(x, rows->length, s->epsilon, s->centered),
                              ref_data(w, s->weight), ref_data(w, s->bias), 1);
    }
}

static void lower_layer_norm(Planner *p, const Node *node) {
    DoubleRows s = double_rows_of(p, node);
    s.centered = !rush_attr_int(node, "rms");
    s.rows = plan_rows(p, node->inputs[0], node->outputs[0], trailing_axes(node), 2);
    plan_step(p, rows_step("layer_norm", layer_norm_task, &s.rows), &s, sizeof s);
}

static void group_norm_task(const void *args, const Worker *w) {
    const DoubleRows *s = args;
    for (int64_t group = w->first; group < w->end; group++) {
        int64_t start = group * s->channels * s->area, channel = group % s->groups * s->channels;
        const double *x = element_at(w, s->rows.in.at, RUSH_F64, start);
        double *to = element_at(w, s->rows.out.at, RUSH_F64, start);
        RowMoments moments = s->kernels->measure(x, s->channels * s->area, s->epsilon, true);
        for (int64_t c = 0; c < s->channels; c++)
            s->kernels->normalize(to + c * s->area, x + c * s->area, s->area, moments,
                                  element_at(w, s->weight, RUSH_F64, channel + c),
                                  element_at(w, s->bias, RUSH_F64, channel + c), 0);
    }
}

static void lower_group_norm(Planner *p, const Node *node) {
    const Value *x = node->inputs[0];
    DoubleRows s = double_rows_of(p, node);
    s.groups = rush_attr_int(node, "groups");
    s.channels = x->shape[1] / s.groups;
    s.area = shape_elements(x->shape + 2, x->rank - 2);
    s.rows.in = plan_input(p, x, ROW_MAJOR);
    s.rows.out = plan_output(p, node->outputs[0], ROW_MAJOR);
    Step step = {"group_norm", group_norm_task, x->shape[0] * s.groups,
                 .cycles = 2 * s.channels * s.area + 50};
    plan_step(p, step, &s, sizeof s);
}

const Lowering lowering_double_softmax = {.accept = accept_f64, .lower = lower_softmax};
const Lowering lowering_double_layer_norm = {.accept = accept_f64, .lower = lower_layer_norm};
const Lowering lowering_double_group_norm = {.accept = accept_f64, .lower = lower_group_norm};
