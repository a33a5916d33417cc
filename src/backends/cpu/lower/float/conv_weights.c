/* The panels in which a convolution keeps its weights, whose order depends on its method. */
#include "backends/cpu/lower/float/conv.h"

static ConvMethod choose_method(const Node *node) {
    const Value *weight = node->inputs[1];
    int64_t groups = rush_attr_int(node, "groups"), inputs = weight->shape[1];
    bool narrow = PANEL % inputs == 0 && weight->shape[0] == groups * inputs;
    if (groups > 1 && (inputs == 1 || narrow))
        return CONV_DEPTHWISE;
    return winograd_pays(node) ? CONV_WINOGRAD : CONV_DIRECT;
}

typedef struct WeightPacking {
    int64_t groups, outputs, inputs, taps; /* each group has panels of its own */
    bool winograd;
    size_t size; /* of an element */
    Ref to, from;
} WeightPacking;

static WeightPacking packing_of(const Node *node) {
    const Value *weight = node->inputs[1];
    ConvMethod method = choose_method(node);
    int64_t groups = method == CONV_DEPTHWISE ? 1 : rush_attr_int(node, "groups");
    return (WeightPacking){.groups = groups,
                           .outputs = weight->shape[0] / groups,
                           .inputs = weight->shape[1],
                           .taps = shape_elements(weight->shape + 2, weight->rank - 2),
                           .winograd = method == CONV_WINOGRAD,
                           .size = rush_dtype_size(weight->dtype)};
}

static int64_t group_elements(const WeightPacking *k) {
    return divide_up(k->outputs, PANEL) * PANEL * k->inputs * k->taps;
}

/* A constant `size` makes each memcpy one move. */
static inline void pack_elements(const WeightPacking *k, char *to, const char *from, size_t size) {
    static const float zero;
    int64_t depth = k->inputs * k->taps;
    for (int64_t g = 0; g < k->groups; g++, from += size * k->outputs * depth)
        for (int64_t first = 0; first < k->outputs; first += PANEL)
            for (int64_t d = 0; d < depth; d++) {
                int64_t at = k->winograd ? d : d % k->inputs * k->taps + d / k->inputs;
                for (int64_t o = first; o < first + PANEL; o++, to += size)
                    memcpy(to,
                           o < k->outputs ? from + size * (o * depth + at) : (const char *)&zero,
                           size);
            }
}

static void pack_weights(const WeightPacking *k, void *to, const void *from) {
    if (k->size == sizeof(float))
        pack_elements(k, to, from, sizeof(float));
    else
        pack_elements(k, to, from, sizeof(uint16_t));
}

bool conv_layout(const Node *node, size_t input, Layout *layout) {
    const Value *weight = node->inputs[1];
    WeightPacking packing = packing_of(node);
    /* A layout can pad an axis, but not each of its groups. */
    if (input != 1 || (packing.groups > 1 && packing.outputs % PANEL))
        return false;
    *layout =
        (Layout){.count = weight->rank + 1, .levels = {{0, divide_up(weight->shape[0], PANEL)}}};
    for (int level = 1; level < weight->rank; level++) {
        int axis = packing.winograd ? level : level + 1 < weight->rank ? level + 1 : 1;
        layout->levels[level].axis = axis;
        layout->levels[level].size = weight->shape[axis];
    }
    layout->levels[weight->rank].size = PANEL;
    return true;
}

typedef struct PreparedConv {
    const void *panels;
    ConvMethod method; /* which their order has settled, for every size of input */
} PreparedConv;

static const void *prepare_panels(Loader *loader, const Node *node) {
    Layout layout;
    if (conv_layout(node, 1, &layout))
        return constant_in_layout(node->inputs[1], &layout, loader->arena);
    WeightPacking packing = packing_of(node);
    bool fresh;
    void *panels = loader_derive(loader, node, DERIVED_FLOAT_PANELS,
                                 packing.size * packing.groups * group_elements(&packing), &fresh);
    if (!panels || !fresh)
        return panels;
    const void *plain = constant_in_layout(node->inputs[1], NULL, loader->arena);
    if (!plain)
        return NULL;
    pack_weights(&packing, panels, plain);
    return panels;
}

Status conv_prepare(Loader *loader, const Node *node, const void **result) {
    /* Weights that the file stores in panels need nothing from the cache. */
    if (!node->inputs[1]->data || (loader->recording && conv_layout(node, 1, &(Layout){0})))
        return NULL;
    PreparedConv prepared = {prepare_panels(loader, node), choose_method(node)};
    *result = prepared.panels ? arena_copy(loader->arena, &prepared, sizeof prepared) : NULL;
    return *result ? NULL : out_of_memory();
}

static void pack_task(const void *args, const Worker *w) {
    const WeightPacking *packing = args;
    pack_weights(packing, ref_data(w, packing->to), ref_data(w, packing->from));
}

Ref plan_packing(Planner *p, const Node *node) {
    WeightPacking packing = packing_of(node);
    packing.from = plan_input(p, node->inputs[1], ROW_MAJOR).at;
    packing.to = plan_floats(p, (int64_t[]){packing.groups, group_elements(&packing)}, 2);
    plan_step(p, (Step){"pack_weights", pack_task, .units = 1}, &packing, sizeof packing);
    return packing.to;
}

typedef struct WeightWidening {
    const WidenKernels *kernels;
    PanelStretch all;
    Ref to;
} WeightWidening;

static void widen_task(const void *args, const Worker *w) {
    const WeightWidening *s = args;
    PanelStretch part = s->all;
    part.weights = weights_plus(part.weights, part.format, w->first * part.panel_stride);
    part.columns = min_int(w->end * PANEL, part.columns) - w->first * PANEL;
    part.gains = part.gains ? part.gains + w->first * PANEL : NULL;
    s->kernels->panels(ref_data(w, ref_plus(s->to, w->first * part.panel_stride)), &part);
}

void plan_wide_weights(Planner *p, ConvPlan *plan) {
    if (plan->format == F32_PANELS)
        return;
    WeightPacking packing = packing_of(plan->node);
    int64_t depth = packing.inputs * packing.taps, panels = divide_up(packing.outputs, PANEL);
    WeightWidening s = {ISA_SELECT(widen_kernels, plan_isa(p)),
                        {plan->weights.prepared, plan->format, depth * PANEL, depth,
                         packing.outputs, plan->epilogue.finish.gains},
                        plan_floats(p, (int64_t[]){panels, depth, PANEL}, 3)};
    plan_step(p, (Step){"widen_weights", widen_task, panels, .cycles = 3 * depth}, &s, sizeof s);
    plan->weights = (Weights){.at = s.to};
    plan->format = F32_PANELS;
}

ConvPlan conv_plan(const Planner *p, const Node *node) {
    const PreparedConv *prepared = plan_prepared(p, node);
    return (ConvPlan){.node = node,
                      .x = node->inputs[0],
                      .conv = conv_geometry(node),
                      .method = prepared ? prepared->method : choose_method(node),
                      .weights = {.prepared = prepared ? prepared->panels : NULL},
                      .format = weight_format_find(node->inputs[1]->dtype, IN_PANELS)};
}
