#include "ir/graph.h"

#include <inttypes.h>

void origin_print(Text *text, const Origin *origin) {
    text_add(text, "%s", *origin->op ? origin->op : origin->node);
    /* What is done at a model's edge is no operator of PyTorch's, and goes by its tensor's name. */
    if (*origin->op && *origin->node && !*origin->module && !strchr(origin->op, '.'))
        text_add(text, " of `%s`", origin->node);
    if (*origin->module)
        text_add(text, " in %s", origin->module);
    if (*origin->source)
        text_add(text, " (%s)", origin->source);
}

Status node_blame(Status status, const Node *node) {
    rush_code code = rush_status_code(status);
    if (!status || !node || code == RUSH_OUT_OF_MEMORY || code == RUSH_CANCELLED)
        return status;
    Text text = {0};
    origin_print(&text, node->origin);
    if (text.length && !text.failed)
        status = status_prefix(status, "%s", text.chars);
    memory_release(text_finish(&text));
    return status;
}

static void print_type(Text *text, const Value *value) {
    text_add(text, ": %s%s", rush_dtype_name(value->dtype), SHAPE_TEXT(value));
    const Quant *quant = value->quant;
    if (quant && quant->count == 1)
        text_add(text, " scale %g zero %d", quant->scales[0], quant->zero_points[0]);
    else if (quant)
        text_add(text, " %zu scales", quant->count);
}

/* A constant has no line of its own, so its type is shown wherever it is read. */
static void print_values(Text *text, Value *const *values, size_t count, bool typed) {
    for (size_t i = 0; i < count; i++) {
        text_add(text, "%s", i ? ", " : "");
        if (!values[i]) {
            text_add(text, "_");
            continue;
        }
        text_add(text, "%c%zu", values[i]->data ? '$' : '%', values[i]->id);
        if (typed || values[i]->data)
            print_type(text, values[i]);
    }
}

static void print_graph(Text *text, const Graph *graph, int indent);

static void print_attr(Text *text, const Attr *attr, int indent) {
    text_add(text, " %s=", attr->name);
    if (attr->kind == RUSH_ATTR_TEXT) {
        text_add(text, "%s", attr->text);
    } else if (attr->kind == RUSH_ATTR_GRAPH) {
        print_graph(text, attr->graph, indent);
    } else {
        for (size_t i = 0; i < attr->count; i++) {
            text_add(text, "%s", i ? "," : "");
            if (attr->kind == RUSH_ATTR_REALS)
                text_add(text, "%g", attr->reals[i]);
            else if (attr_known(attr, i))
                text_add(text, "%" PRId64, attr->ints[i]);
            else
                text_add(text, "%%%zu", attr->sizes[i]->id);
        }
    }
}

static void print_graph(Text *text, const Graph *graph, int indent) {
    text_add(text, "(");
    print_values(text, graph->inputs, graph->input_count, true);
    text_add(text, ") {\n");
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        text_add(text, "%*s", indent + 2, "");
        print_values(text, node->outputs, node->output_count, true);
        text_add(text, "%s%s(", node->output_count ? " = " : "", node->op_name);
        print_values(text, node->inputs, node->input_count, false);
        text_add(text, ")");
        for (size_t a = 0; a < node->attr_count; a++)
            print_attr(text, &node->attrs[a], indent + 2);
        text_add(text, "  # %s\n", node->origin->node);
    }
    text_add(text, "%*sreturn ", indent + 2, "");
    print_values(text, graph->outputs, graph->output_count, false);
    text_add(text, "\n%*s}", indent, "");
}

void graph_print(Text *text, const Graph *graph) {
    print_graph(text, graph, 0);
    text_add(text, "\n");
}
