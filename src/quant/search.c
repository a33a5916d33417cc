/* --min-snr. Each layer is quantized alone, to find how much of the outputs' noise is its own. The
 * worst are then raised until the figure is reached, and any that it turns out not to need go back.
 */
#include "passes/block_weights.h"
#include "quant/quantizer.h"
#include "quant/storage.h"
#include "quant/weights.h"

#include <math.h>
#include <stdlib.h>

enum { RANKING_CALLS = 4, MOST_TO_PRUNE = 8 };

typedef struct RankedLayer {
    const char *name;
    double snr; /* of the outputs, when it alone is at the scheme's precision */
    bool raised;
} RankedLayer;

typedef struct Search {
    Quantizer *quantizer;
    RankedLayer *layers;
    size_t count;
    const char **names; /* the recipe's list */
} Search;

static bool reads_state(const Module *module, const Node *node) {
    for (const Method *m = module->methods; m < module->methods + module->method_count; m++)
        for (size_t i = m->input_count; i < m->graph->input_count; i++)
            for (size_t k = 0; k < node->input_count; k++)
                if (node->inputs[k] == m->graph->inputs[i] && is_activation(node->inputs[k]))
                    return true;
    return false;
}

/* Whether raising the node could take away some rounding. */
static bool is_candidate(const Quantizer *quantizer, const Node *node) {
    const Recipe *recipe = &quantizer->recipe;
    if (is_exempt(recipe, node) || !node->output_count)
        return false;
    if (planned_matrix(recipe->plan, node, &(Layer){0}))
        return true;
    if (quantizer->plan.whole)
        return false;
    if (!recipe->bits)
        return matrix_of(node) && matrix_of(node)->data && dtype_is_float(node->outputs[0]->dtype);
    if (!is_activation(node->outputs[0]))
        return false;
    if (integers_only(recipe))
        return recipe->bits == 8 && !node->op->view;
    return has_weights(node) || (matrix_of(node) && matrix_of(node)->data) ||
           reads_state(quantizer->module, node);
}

static Status find_layers(void *user, Graph *graph) {
    Search *s = user;
    for (size_t i = 0; i < graph->node_count; i++) {
        RankedLayer layer = {layer_of(graph->nodes[i]), 0, false};
        bool is_new = is_candidate(s->quantizer, graph->nodes[i]);
        for (size_t k = 0; is_new && k < s->count; k++)
            is_new = strcmp(s->layers[k].name, layer.name) != 0;
        if (is_new && !ARENA_PUSH(&s->quantizer->arena, s->layers, s->count, layer))
            return out_of_memory();
    }
    return NULL;
}

static void write_recipe(const Search *s) {
    size_t count = 0;
    for (size_t i = 0; i < s->count; i++)
        if (s->layers[i].raised)
            s->names[count++] = s->layers[i].name;
    s->names[count] = NULL;
    s->quantizer->recipe.raised = s->names;
}

static void raise_first(const Search *s, size_t count) {
    for (size_t i = 0; i < s->count; i++)
        s->layers[i].raised = i < count;
    write_recipe(s);
}

static int worst_first(const void *a, const void *b) {
    const RankedLayer *x = a, *y = b;
    return x->snr != y->snr ? (x->snr > y->snr) - (x->snr < y->snr) : strcmp(x->name, y->name);
}

/* Noise in state adds up, so a few calls would not show it. */
static Status rank_layers(const Search *s) {
    size_t calls = s->quantizer->module->state_count ? 0 : RANKING_CALLS;
    for (size_t i = 0; i < s->count; i++) {
        raise_first(s, s->count);
        s->layers[i].raised = false;
        write_recipe(s);
        Figure alone;
        TRY(measure(s->quantizer, NULL, calls, &alone));
        s->layers[i].snr = alone.snr;
        TRY(report_progress(s->quantizer->request->options, "ranking layers", i + 1, s->count));
    }
    qsort(s->layers, s->count, sizeof *s->layers, worst_first);
    return NULL;
}

static Status try_recipe(const Search *s, Figure *figure) {
    write_recipe(s);
    return measure(s->quantizer, "measuring", 0, figure);
}

/* In float, the last layer that quantizing changes must stay, or nothing would be quantized. */
static size_t most_to_raise(const Search *s) {
    size_t count = s->count;
    if (integers_only(&s->quantizer->recipe))
        return count;
    while (count && isinf(s->layers[count - 1].snr))
        count--;
    return count ? count - 1 : 0;
}

static Status search(Search *s, double goal, Figure *figure) {
    TRY(module_each_graph(s->quantizer->module, find_layers, s));
    if (!(s->names = ARENA_NEW(&s->quantizer->arena, const char *, s->count + 1)))
        return out_of_memory();
    if (s->count)
        TRY(rank_layers(s));
    size_t too_few = 0, enough = most_to_raise(s);
    Figure tried;
    raise_first(s, enough);
    TRY(try_recipe(s, &tried));
    if (tried.snr < goal)
        return fail(RUSH_UNSUPPORTED,
                    "%g dB cannot be reached: `%s` has %.1f dB, and %.1f dB with %zu of %zu layers "
                    "at higher precision",
                    goal, tried.output, figure->snr, tried.snr, enough, s->count);
    *figure = tried;
    while (too_few + 1 < enough) {
        size_t middle = (too_few + enough) / 2;
        raise_first(s, middle);
        TRY(try_recipe(s, &tried));
        *(tried.snr >= goal ? &enough : &too_few) = middle;
        *figure = tried.snr >= goal ? tried : *figure;
    }
    raise_first(s, enough);
    for (size_t i = enough; enough <= MOST_TO_PRUNE && i-- > 1;) {
        s->layers[i - 1].raised = false;
        TRY(try_recipe(s, &tried));
        s->layers[i - 1].raised = tried.snr < goal;
        *figure = tried.snr >= goal ? tried : *figure;
    }
    write_recipe(s);
    return NULL;
}

Status reach_figure(Quantizer *quantizer, Figure *figure) {
    double goal = quantizer->request->options->min_snr;
    TRY(measure(quantizer, "measuring", 0, figure));
    if (!figure->output)
        return fail(
            RUSH_INVALID_ARGUMENT,
            "there is no signal-to-noise ratio to reach: no output holds a finite float but 0");
    return figure->snr >= goal ? NULL : search(&(Search){.quantizer = quantizer}, goal, figure);
}
