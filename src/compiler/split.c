#include "compiler/split.h"

#include "ir/op.h"

#include <string.h>

enum { MANY_PIECES = 10, SLIVER_PERCENT = 25 };

/* A majority vote finds the reason that most of its refusals give, if most give one. */
static const Refusal *typical_refusal(const Module *module, const char *backend) {
    const Refusal *leader = NULL;
    size_t lead = 0;
    for (size_t i = 0; i < module->refusal_count; i++) {
        const Refusal *r = &module->refusals[i];
        if (r->excused || strcmp(r->backend, backend) != 0)
            continue;
        leader = lead ? leader : r;
        lead = strcmp(r->reason, leader->reason) == 0 ? lead + 1 : lead - 1;
    }
    return leader;
}

/* Its multiplications; or where sizes are not known, its weights, each used at least once. */
static double work_of(const Node *node) {
    bool known = true;
    double weights = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        known = known && (!x || SHAPE_KNOWN(x));
        weights += x && x->data ? (double)ELEMENTS(x) : 0;
    }
    for (size_t i = 0; i < node->output_count; i++)
        known = known && SHAPE_KNOWN(node->outputs[i]);
    return !node->op->multiplies ? 0 : known ? node->op->multiplies(node) : weights;
}

void suggest_quantizing(Text *text, const Module *module, const rush_backend *backend,
                        bool quantizes) {
    for (size_t i = 0; i < module->partition_count; i++) {
        const Partition *part = &module->partitions[i];
        for (size_t k = part->first; k < part->end; k++)
            quantizes |=
                part->graph->nodes[k]->output_count && part->graph->nodes[k]->outputs[0]->quant;
    }
    if (!quantizes && (backend->flags & RUSH_INTEGERS_ONLY) &&
        module->settings.precision == RUSH_F32)
        text_add(text, "\nhelp: --quantize int8 --calibration SAMPLES makes a model for an NPU");
}

void describe_poor_split(Text *text, const Module *module, const rush_backend *backend,
                         bool quantizes) {
    const Refusal *refusal = typical_refusal(module, backend->name);
    if (!refusal || !(backend->flags & RUSH_COSTLY_BOUNDARY))
        return;
    size_t pieces = 0;
    double own = 0, all = 0;
    for (size_t i = 0; i < module->partition_count; i++) {
        const Partition *part = &module->partitions[i];
        bool is_own = strcmp(part->backend, backend->name) == 0;
        pieces += is_own;
        for (size_t k = part->first; k < part->end; k++) {
            double work = work_of(part->graph->nodes[k]);
            all += work;
            own += is_own ? work : 0;
        }
    }
    if (!pieces)
        text_add(text, "`%s` takes none of the model", backend->name);
    else if (100 * own < SLIVER_PERCENT * all)
        text_add(text, "`%s` takes only %.0f%% of the model's multiplications", backend->name,
                 100 * own / all);
    else if (pieces >= MANY_PIECES * module->method_count)
        text_add(text, "`%s` takes the model in %zu pieces, and each costs a transfer",
                 backend->name, pieces);
    else
        return;
    text_add(text, "; for instance ");
    origin_print(text, refusal->origin);
    text_add(text, ": %s", refusal->reason);
    suggest_quantizing(text, module, backend, quantizes);
    text_add(text, "\nhelp: `rushlight explain` lists every refusal");
}
