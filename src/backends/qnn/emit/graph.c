#include "emit/graph.h"
#include "chips.h"

#include "emit/operators.h"
#include "emit/watch.h"
#include "half.h"

#include <stdio.h>

typedef struct HtpOperator {
    const char *name;
    HtpTensor (*emit)(OnnxEmitter *e);
    Domain domains;
    int32_t highest_rank;
} HtpOperator;

#define ROW(name, domains, rank) {#name, emit_##name, domains, rank},
static const HtpOperator operators[] = {OPERATORS(ROW)};
#define NAME(name, domains, rank) #name,
const char *const operator_names[] = {OPERATORS(NAME) NULL};

static bool has_type(const rush_value *value) {
    Dtype dtype = value->dtype;
    if (value->quant)
        return dtype == RUSH_I8 || dtype == RUSH_U8 || dtype == RUSH_I16 || dtype == RUSH_U16 ||
               (dtype == RUSH_I32 && value->data);
    return dtype == RUSH_F32 || dtype == RUSH_F16 || dtype == RUSH_BOOL || dtype == RUSH_I32 ||
           dtype == RUSH_I64;
}

static void check_value(OnnxEmitter *e, const HtpOperator *op, const rush_value *value) {
    bool holds_codes = op->emit == emit_block_matmul && value->dtype == RUSH_U8 && value->data;
    if (!has_type(value) && !holds_codes)
        refuse(e,
               "it takes float32, float16, int32, int64, bool and 8- or 16-bit quantized values");
    if (value->rank > op->highest_rank)
        refuse(e, "the HTP's %s has at most %d axes", op->name, op->highest_rank);
    for (int32_t i = 0; i < value->rank; i++) {
        if (value->shape[i] == UNKNOWN)
            refuse(e, "the HTP needs fixed sizes: pin them with --shape");
        if (value->shape[i] == 0)
            refuse(e, "the HTP has no empty tensors");
    }
    if (e->reason[0])
        return;
    if (ELEMENTS(value) > INT32_MAX)
        refuse(e, "the tensor is too large for the HTP");
    HtpType type = type_of(value);
    if (value->quant && !value->data && (type.zero < 0 || type.zero > type_top(type)))
        refuse(e, "the zero point is outside its type");
}

/* True of a bound that is too far out to bind any float16. */
static bool is_idle_bound(const OnnxEmitter *e, size_t input) {
    bool clamps = is_op(e->node, "clamp");
    bool binary = is_op(e->node, "binary");
    if (clamps ? input == 1 : binary && has_kind(e->node, "max"))
        return range_of(e->node->inputs[input]).high <= -HALF_MAX;
    if (clamps ? input == 2 : binary && has_kind(e->node, "min"))
        return is_uniform(e->node->inputs[input]) && real_at(e->node->inputs[input], 0) >= HALF_MAX;
    return false;
}

static void check_constants(OnnxEmitter *e) {
    for (size_t i = 0; i < e->node->input_count; i++) {
        const rush_value *value = e->node->inputs[i];
        Excess excess =
            value && value->data && !value->layout ? excess_of(value, value->data) : (Excess){0};
        if (excess.found && !is_idle_bound(e, i))
            refuse(e, "its constant reaches %g, which is beyond float16", excess.number);
    }
}

/* Finds the node's domain. Constants follow the other operands. */
static void check_node(OnnxEmitter *e, const HtpOperator *op, const rush_settings *settings) {
    const rush_node *node = e->node;
    bool has[RUSH_I64 + 1] = {0}, varies = false;
    for (size_t i = 0; i < node->input_count + node->output_count && !e->reason[0]; i++) {
        bool is_input = i < node->input_count;
        const rush_value *value = is_input ? node->inputs[i] : node->outputs[i - node->input_count];
        if (!value)
            continue;
        check_value(e, op, value);
        if (value->data || e->reason[0])
            continue;
        varies |= is_input;
        has[type_of(value).dtype] = true;
    }
    if (!attrs_known(node))
        refuse(e, "the HTP needs fixed sizes: pin them with --shape");
    if (!varies)
        refuse(e, "all of its operands are constants");
    if (e->reason[0])
        return;

    const rush_value *data = node->inputs[op->emit == emit_select];
    e->domain = has[RUSH_F32] || has[RUSH_F16] ? FLOAT
                : has[RUSH_U16]                ? QUANTIZED_16
                : has[RUSH_U8]                 ? QUANTIZED_8
                : data->dtype == RUSH_BOOL     ? BOOLEAN
                                               : INTEGER;
    e->result = type_of(node->outputs[0]);
    if (e->domain == FLOAT && (e->result.scale || e->result.dtype == RUSH_F16))
        e->result = PLAIN(RUSH_F32);
    const Chip *chip = e->chip = chip_of(settings);
    if (e->domain == FLOAT && chip->generation < FULL_HTP)
        refuse(e, "the HTP of %s, a V%d, has no floats", chip->name, chip->generation);
    if (has[RUSH_F32] && settings->precision != RUSH_F16)
        refuse(e, op->emit == emit_convert ? "the HTP converts float32 by way of float16"
                                           : "the HTP has no float32, and --precision is not f16");
    require_domain(e, op->domains, op->name);
    if (e->strict && e->domain == FLOAT)
        check_constants(e);
}

static void emit_node(OnnxEmitter *e, const rush_node *node, const rush_settings *settings) {
    const HtpOperator *op = operators;
    while (op < operators + COUNT_OF(operators) && !is_op(node, op->name))
        op++;
    e->node = node;
    e->domain = FLOAT;
    if (op == operators + COUNT_OF(operators))
        refuse(e, "the HTP has no %s", node->op_name);
    else
        check_node(e, op, settings);
    if (!e->reason[0])
        define(e, 0, op->emit(e));
}

static bool validate(bool strict, const rush_node *node, const rush_settings *settings,
                     char *reason, size_t capacity) {
    OnnxEmitter e = {.onnx.discards = true, .strict = strict};
    emit_node(&e, node, settings);
    snprintf(reason, capacity, "%s", e.reason);
    return !e.reason[0];
}

bool accept_node(const rush_node *node, const rush_settings *settings, char *reason,
                 size_t capacity) {
    return validate(false, node, settings, reason, capacity);
}

bool admit_node(const rush_node *node, const rush_settings *settings, char *reason,
                size_t capacity) {
    return validate(true, node, settings, reason, capacity);
}

void model_declare_ports(const Model *model, Onnx *onnx) {
    for (size_t i = 0; i < model->input_count + model->output_count; i++) {
        const ModelPort *port = &model->ports[i];
        (i < model->input_count ? onnx_input : onnx_output)(
            onnx, port->name, type_of(port->value).dtype, &port->shape);
    }
}

/* ONNX Runtime pushes transposes as far as they go, and the provider cannot take one that has
 * passed the last QuantizeLinear. An output of fewer axes stops them. Rows are kept where they can
 * be, since one long axis is slow to compile. */
static Shape flattened(const rush_value *output) {
    int64_t count = ELEMENTS(output);
    int64_t row = output->rank > 2 ? output->shape[output->rank - 1] : 1;
    return row > 1 ? (Shape){2, {count / row, row}} : (Shape){1, {count}};
}

static Status emit_graph(OnnxEmitter *e, const rush_graph *graph, const rush_settings *settings,
                         Model *model) {
    model->input_count = graph->input_count;
    model->output_count = graph->output_count;
    size_t port_count = graph->input_count + graph->output_count;
    size_t most_watches = MOST_WATCHES * (graph->node_count + graph->output_count);
    model->ports = memory_allocate((port_count + most_watches) * sizeof(ModelPort));
    model->watches = e->watches = memory_allocate(most_watches * sizeof(Watch));
    e->values = onnx_allocate(&e->onnx, graph->value_count * sizeof *e->values);
    e->blurs = onnx_allocate(&e->onnx, graph->value_count * sizeof *e->blurs);
    if (!model->ports || !model->watches || !e->values || !e->blurs)
        return out_of_memory();
    for (size_t i = 0; i < graph->input_count; i++) {
        const rush_value *input = graph->inputs[i];
        model->ports[i] = (ModelPort){input, ++e->last_name, shape_of(input)};
        e->values[input->id] = (HtpTensor){e->last_name, type_of(input)};
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        emit_node(e, graph->nodes[i], settings);
        if (e->reason[0])
            return host->fail(RUSH_UNSUPPORTED, graph->nodes[i], "%s", e->reason);
        watch_node(e);
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        const rush_value *output = graph->outputs[i];
        Shape flat = flattened(output);
        model->ports[graph->input_count + i] =
            (ModelPort){output, reshape(e, e->values[output->id], flat).name, flat};
        watch_output(e, output);
    }
    static const rush_value number = {.dtype = RUSH_F32};
    for (size_t i = 0; i < e->watch_count; i++)
        model->ports[port_count + i] = (ModelPort){&number, e->watches[i].name, shape_of(&number)};
    model->output_count += model->watch_count = e->watch_count;
    model_declare_ports(model, &e->onnx);
    return onnx_serialize(&e->onnx, &model->bytes);
}

Status model_of_graph(const rush_graph *graph, const rush_settings *settings, Model *model) {
    OnnxEmitter e = {0};
    *model = (Model){0};
    Status status = emit_graph(&e, graph, settings, model);
    onnx_release(&e.onnx);
    return status;
}

Status model_of_node(const rush_graph *graph, rush_node *node, const rush_settings *settings,
                     Model *model) {
    *model = (Model){0};
    rush_graph alone = {.node_count = 1,
                        .output_count = node->output_count,
                        .value_count = graph->value_count,
                        .nodes = &node,
                        .inputs = memory_allocate(node->input_count * sizeof(rush_value *)),
                        .outputs = node->outputs};
    if (!alone.inputs)
        return out_of_memory();
    for (size_t i = 0; i < node->input_count; i++) {
        bool skipped = !node->inputs[i] || node->inputs[i]->data;
        for (size_t k = 0; k < i; k++)
            skipped |= node->inputs[k] == node->inputs[i];
        if (!skipped)
            alone.inputs[alone.input_count++] = node->inputs[i];
    }
    Status status = model_of_graph(&alone, settings, model);
    memory_release(alone.inputs);
    return status;
}

void model_release(Model *model) {
    text_release(&model->bytes);
    memory_release(model->ports);
    memory_release(model->watches);
}
