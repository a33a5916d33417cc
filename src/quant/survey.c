/* Reads the calibration data once, for numbers that would spoil the ranges or the figure. */
#include "ops/element.h"
#include "quant/quantizer.h"

#include <math.h>
#include <stdlib.h>

#define DWARFS 16 /* times the median call's range: the others then lose half of their 8 bits */

/* The greatest magnitude in one call's array. */
typedef struct Peak {
    double magnitude;
    size_t call;
} Peak;

typedef struct Input {
    bool may_mask;
    Peak *peaks; /* but for those that are 0 */
    size_t count, calls;
} Input;

typedef struct Survey {
    const Module *module;
    Arena *arena;
    Input **inputs; /* by method and position */
    size_t call;
} Survey;

/* Minus infinity is how a mask hides. In an input that brings it to a product, it is a mistake. */
static Status find_mask(Arena *arena, const Graph *graph, const Value *input, bool *may_mask) {
    bool *reached = ARENA_NEW(arena, bool, graph->value_count);
    if (!reached)
        return out_of_memory();
    reached[input->id] = dtype_is_float(input->dtype);
    *may_mask = true;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        bool passes = false;
        for (size_t k = 0; k < node->input_count; k++) {
            if (!node->inputs[k] || !reached[node->inputs[k]->id] ||
                input_has(node, k, TRAIT_ABSORBS_INFINITY))
                continue;
            passes = true;
            /* A product's bias is only added, and may be a mask that was folded into it. */
            *may_mask &= !(node->op->flags & OP_HEAVY) || input_has(node, k, TRAIT_BIAS);
        }
        for (size_t k = 0; k < node->output_count; k++)
            reached[node->outputs[k]->id] = passes && dtype_is_float(node->outputs[k]->dtype);
    }
    return NULL;
}

static Status find_peak(const Tensor *array, const char *name, bool may_mask, double *peak) {
    for (int64_t i = 0, count = ELEMENTS(array); i < count; i++) {
        double number = load_real(array->data, array->dtype, i);
        if (may_mask && number < MASKED)
            continue;
        if (!isfinite(number))
            return fail(RUSH_INVALID_ARGUMENT, "`%s` holds %s", name,
                        isnan(number) ? "NaN"
                        : number > 0  ? "infinity"
                                      : "minus infinity, and the model does not use it as a mask");
        *peak = fabs(number) > *peak ? fabs(number) : *peak;
    }
    return NULL;
}

static Status survey_call(void *user, size_t method_index, const Tensor *arrays) {
    Survey *s = user;
    const Method *method = &s->module->methods[method_index];
    for (size_t i = 0; i < method->input_count; i++) {
        Input *input = &s->inputs[method_index][i];
        Peak peak = {0, s->call};
        TRY(find_peak(&arrays[i], method->inputs[i].name, input->may_mask, &peak.magnitude));
        input->calls++;
        if (peak.magnitude > 0 && !ARENA_PUSH(s->arena, input->peaks, input->count, peak))
            return out_of_memory();
    }
    s->call++;
    return NULL;
}

static int greatest_first(const void *a, const void *b) {
    const Peak *x = a, *y = b;
    return (x->magnitude < y->magnitude) - (x->magnitude > y->magnitude);
}

static Status warn_of_loud_call(Quantizer *quantizer, const char *name, const Input *input) {
    qsort(input->peaks, input->count, sizeof *input->peaks, greatest_first);
    double greatest = input->peaks[0].magnitude, median = input->peaks[input->count / 2].magnitude;
    if (greatest <= DWARFS * median)
        return NULL;
    const char *place = samples_place(&quantizer->samples, input->peaks[0].call, &quantizer->arena);
    if (!place)
        return out_of_memory();
    return quantizer_warn(quantizer,
                          arena_format(&quantizer->arena,
                                       "%s: `%s` reaches %.3g, and only %.3g in the median call\n"
                                       "help: a range that holds both leaves the others few steps; "
                                       "check that every sample is prepared alike",
                                       place, name, greatest, median));
}

/* Zeros are usual in a mask or among indices, unless the calls hold nothing else. */
static Status warn_of_method(Quantizer *quantizer, const Method *method, const Input *inputs) {
    bool blank = true;
    for (size_t i = 0; i < method->input_count; i++)
        blank = blank && !inputs[i].count;
    for (size_t i = 0; i < method->input_count && inputs[i].calls; i++) {
        const TensorInfo *info = &method->inputs[i];
        if (!inputs[i].count && (blank || !inputs[i].may_mask))
            TRY(quantizer_warn(quantizer,
                               arena_format(&quantizer->arena,
                                            "`%s` is all zeros in the calibration data, so "
                                            "no range or figure holds for other values",
                                            info->name)));
        if (inputs[i].count && dtype_is_float(info->dtype) && quantizer->scheme->activation_bits)
            TRY(warn_of_loud_call(quantizer, info->name, &inputs[i]));
    }
    return NULL;
}

/* Each size has its own ranges. */
static Status require_calls(const Survey *s, size_t first, size_t count) {
    for (size_t i = first; count > 1 && i < first + count; i++)
        if (!s->inputs[i]->calls)
            return status_append(
                append_sizes(fail(RUSH_INVALID_ARGUMENT,
                                  "no calibration call of `%s` has the shapes ",
                                  s->module->methods[i].name),
                             &s->module->methods[i]),
                "\nhelp: give samples of each --shape, in a folder if they need several files");
    return NULL;
}

Status survey_samples(Quantizer *quantizer) {
    const Module *module = quantizer->module;
    Survey s = {.module = module, .arena = &quantizer->arena};
    if (!(s.inputs = ARENA_NEW(s.arena, Input *, module->method_count)))
        return out_of_memory();
    for (size_t i = 0; i < module->method_count; i++) {
        const Method *method = &module->methods[i];
        if (!(s.inputs[i] = ARENA_NEW(s.arena, Input, method->input_count)))
            return out_of_memory();
        for (size_t k = 0; k < method->input_count; k++)
            TRY(find_mask(s.arena, method->graph, method->graph->inputs[k],
                          &s.inputs[i][k].may_mask));
    }
    TRY(samples_visit(&quantizer->samples, NULL, 0, survey_call, &s));
    for (size_t i = 0, count; quantizer->scheme->activation_bits && i < module->method_count;
         i += count) {
        count = method_size_count(module, &module->methods[i]);
        TRY(require_calls(&s, i, count));
    }
    for (size_t i = 0; i < module->method_count; i++)
        TRY(warn_of_method(quantizer, &module->methods[i], s.inputs[i]));
    return NULL;
}
