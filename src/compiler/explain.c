/* `explain`: what a compiled method takes and gives, and who runs each of its nodes. */
#include "compiler/report.h"
#include "ops/ops.h"
#include "runtime/runtime.h"

static json_t *describe_sizes(const int64_t *sizes, int rank) {
    json_t *list = json_array();
    for (int axis = 0; list && axis < rank; axis++)
        if (json_array_append_new(list, sizes[axis] == INT64_MAX ? json_null()
                                                                 : json_integer(sizes[axis]))) {
            json_decref(list);
            list = NULL;
        }
    return list;
}

static Status add_tensor(json_t *list, const TensorInfo *info) {
    return report_append(list, json_pack("{ss ss so so sb}", "name", info->name, "dtype",
                                         rush_dtype_name(info->dtype), "min_shape",
                                         describe_sizes(info->min_shape, info->rank), "max_shape",
                                         describe_sizes(info->max_shape, info->rank), "written",
                                         info->written));
}

/* The type of the integers that a node computes on, or NULL if any of its operands is a float:
 * both factors of a product count, and otherwise whatever is not a constant. */
static const char *quantized_type(const Node *node) {
    if (node_has(node, TRAIT_ROUNDS_TO_BYTES))
        return rush_dtype_name(RUSH_I8);
    const char *type = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (!input || (input->data && !(node->op->flags & OP_HEAVY && i < 2)))
            continue;
        /* A matmul takes the integers behind a scale that is found at run time. */
        bool dynamic = node->op == &op_matmul && i == 0 && input->producer &&
                       input->producer->op == &op_dequantize;
        if (!input->quant && !dynamic)
            return NULL;
        type = type ? type : rush_dtype_name((dynamic ? input->producer->inputs[0] : input)->dtype);
    }
    return type;
}

static Status add_partition(json_t *partitions, const rush_program *program,
                            const Partition *partition, json_t *nodes) {
    json_t *row = json_pack("{ss s{} so}", "backend", partition ? partition->backend : "runtime",
                            "figures", "nodes", nodes);
    TRY(report_append(partitions, row));
    const rush_figure *figure = partition ? program_figures(program, partition) : NULL;
    for (; figure && figure->name; figure++)
        TRY(report_set(json_object_get(row, "figures"), figure->name, json_figure(figure->value)));
    return NULL;
}

/* `first_id` is that of its graph's first node. */
static Status add_node(json_t *nodes, const Node *node, json_int_t first_id) {
    const Value *result = node->output_count ? node->outputs[0] : NULL;
    json_t *row = json_pack("{sI ss ss? ss? ss? s[]}", "id", first_id + (json_int_t)node->index,
                            "core", node->op_name, "quantized", quantized_type(node), "dtype",
                            result ? rush_dtype_name(result->dtype) : NULL, "shape",
                            result ? SHAPE_TEXT(result) : NULL, "reads");
    TRY(report_append(nodes, row = with_origin(row, node->origin)));
    for (size_t i = 0; i < node->input_count; i++) {
        const Node *source = node->inputs[i] ? node->inputs[i]->producer : NULL;
        if (source && !node_is_size(source))
            TRY(report_append(json_object_get(row, "reads"),
                              json_integer(first_id + (json_int_t)source->index)));
    }
    return NULL;
}

/* The partitions of a branch or loop follow the `runtime` one that ends with its node. */
static Status add_partitions(json_t *partitions, const rush_program *program, const Graph *graph,
                             size_t *next_id) {
    size_t count, next = 0, first_id = *next_id;
    *next_id += graph->node_count;
    const Partition *all = module_partitions(program_module(program), graph, &count);
    const Partition *current = NULL;
    json_t *nodes = NULL;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node_is_size(node))
            continue;
        while (next < count && all[next].end <= i)
            next++;
        const Partition *partition = next < count && all[next].first <= i ? &all[next] : NULL;
        if (!nodes || partition != current) {
            current = partition;
            nodes = json_array();
            TRY(add_partition(partitions, program, partition, nodes));
        }
        TRY(add_node(nodes, node, (json_int_t)first_id));
        const Graph *inner;
        for (size_t j = 0; (inner = node_subgraph(node, j)); j++) {
            TRY(add_partitions(partitions, program, inner, next_id));
            nodes = NULL;
        }
    }
    return NULL;
}

/* Each partition says which of several sizes it serves. */
static Status add_sizes(json_t *findings, const rush_program *program, const Method *first,
                        size_t count) {
    json_t *partitions = json_object_get(findings, "partitions");
    size_t next_id = 0;
    for (size_t k = 0; k < count; k++) {
        size_t earlier = json_array_size(partitions);
        TRY(add_partitions(partitions, program, first[k].graph, &next_id));
        if (count == 1)
            break;
        json_t *size = json_pack("{sI s[]}", "size", (json_int_t)k + 1, "inputs");
        TRY(report_append(json_object_get(findings, "sizes"), size));
        for (size_t i = 0; i < first[k].input_count; i++)
            TRY(add_tensor(json_object_get(size, "inputs"), &first[k].inputs[i]));
        for (size_t i = earlier; i < json_array_size(partitions); i++)
            TRY(report_set(json_array_get(partitions, i), "size", json_integer((json_int_t)k + 1)));
    }
    return NULL;
}

/* Each size of a method draws the same remarks. */
static Status drop_repeats(json_t *rows) {
    json_t *seen = json_object(), *all = json_copy(rows), *row;
    bool kept = seen && all && json_array_clear(rows) == 0;
    for (size_t i = 0; kept && (row = json_array_get(all, i)); i++) {
        char key[1024] = "";
        bool fits = json_dumpb(row, key, sizeof key - 1, JSON_COMPACT) < sizeof key;
        if (!fits || !json_object_get(seen, key))
            kept = json_object_set_new_nocheck(seen, key, json_true()) == 0 &&
                   json_array_append(rows, row) == 0;
    }
    json_decref(seen);
    json_decref(all);
    return kept ? NULL : out_of_memory();
}

static Status describe(json_t *findings, const rush_program *program, const Method *method,
                       size_t size_count) {
    const rush_method_info *info;
    TRY(rush_program_find_method(program, method->name, &info));
    const Module *module = program_module(program);
    for (size_t i = 0; rush_program_notice(program, i); i++)
        TRY(report_append(json_object_get(findings, "notices"),
                          json_string(rush_program_notice(program, i))));
    for (size_t i = 0; rush_program_method(program, i); i++)
        TRY(report_append(json_object_get(findings, "methods"),
                          json_string(rush_program_method(program, i)->name)));
    for (size_t i = 0; i < method->input_count; i++)
        TRY(add_tensor(json_object_get(findings, "inputs"),
                       size_count > 1 ? info->inputs[i] : &method->inputs[i]));
    for (size_t i = 0; i < method->output_count; i++)
        TRY(add_tensor(json_object_get(findings, "outputs"),
                       size_count > 1 ? info->outputs[i] : &method->outputs[i]));
    for (size_t i = 0; i < method->state_count; i++)
        TRY(add_tensor(json_object_get(findings, "state"),
                       &module->states[method->states[i]].info));
    for (size_t i = 0; i < module->refusal_count; i++) {
        const Refusal *refusal = &module->refusals[i];
        json_t *row = json_pack("{ss ss}", "backend", refusal->backend, "reason", refusal->reason);
        TRY(report_append(json_object_get(findings, "refusals"),
                          with_origin(row, refusal->origin)));
    }
    for (size_t i = 0; i < module->rewrite_count; i++) {
        const Rewrite *rewrite = &module->rewrites[i];
        json_t *row = json_pack("{ss ss sb ss?}", "backend", rewrite->backend, "pattern",
                                rewrite->pattern, "fired", !*rewrite->reason, "reason",
                                *rewrite->reason ? rewrite->reason : NULL);
        TRY(report_append(json_object_get(findings, "rewrites"),
                          with_origin(row, rewrite->origin)));
    }
    TRY(size_count > 1 ? drop_repeats(json_object_get(findings, "refusals")) : NULL);
    TRY(size_count > 1 ? drop_repeats(json_object_get(findings, "rewrites")) : NULL);
    return add_sizes(findings, program, method, size_count);
}

/* "[1..8, 3, 2..]" */
static void print_shape(Text *text, const json_t *tensor) {
    const json_t *lows = json_object_get(tensor, "min_shape");
    text_add(text, "[");
    for (size_t axis = 0; axis < json_array_size(lows); axis++) {
        const json_t *low = json_array_get(lows, axis);
        const json_t *high = json_array_get(json_object_get(tensor, "max_shape"), axis);
        text_add(text, "%s%lld", axis ? ", " : "", json_integer_value(low));
        if (json_is_null(high))
            text_add(text, "..");
        else if (!json_equal(low, high))
            text_add(text, "..%lld", json_integer_value(high));
    }
    text_add(text, json_is_true(json_object_get(tensor, "written")) ? "], changed in place" : "]");
}

static void print_shapes(Text *text, const json_t *size) {
    const json_t *input;
    for (size_t i = 0; (input = json_array_get(json_object_get(size, "inputs"), i)); i++) {
        text_add(text, "%s", i ? ", " : "");
        print_shape(text, input);
    }
}

static void print_node_count(Text *text, const json_t *partition) {
    text_add(text, "%zu", json_array_size(json_object_get(partition, "nodes")));
}

static void print_first_place(Text *text, const json_t *partition) {
    print_place(text, json_array_get(json_object_get(partition, "nodes"), 0));
}

static bool same_work(const json_t *node, const json_t *other) {
    return json_equal(json_object_get(node, "core"), json_object_get(other, "core")) &&
           json_equal(json_object_get(node, "quantized"), json_object_get(other, "quantized"));
}

/* "53 int8 conv, 2 convert" */
static void print_work(Text *text, const json_t *partition) {
    const json_t *nodes = json_object_get(partition, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        size_t first = 0, count = 0;
        while (!same_work(node, json_array_get(nodes, first)))
            first++;
        if (first < i)
            continue;
        for (size_t j = i; j < json_array_size(nodes); j++)
            count += same_work(node, json_array_get(nodes, j));
        const char *type = get_text(node, "quantized");
        text_add(text, "%s%zu %s%s%s", i ? ", " : "", count, type ? type : "", type ? " " : "",
                 get_text(node, "core"));
    }
}

static void print_outcome(Text *text, const json_t *rewrite) {
    bool fired = json_is_true(json_object_get(rewrite, "fired"));
    text_add(text, fired ? "fired" : "no: ");
    if (!fired)
        print_names(text, json_object_get(rewrite, "reason"));
}

/* "partition 2 on ethos-u: cycles 48210, sram_bytes 9216" */
static void print_figures(Text *text, const json_t *partitions) {
    json_t *partition, *figure;
    for (size_t i = 0; (partition = json_array_get(partitions, i)); i++) {
        json_t *figures = json_object_get(partition, "figures");
        if (json_object_size(figures) == 0)
            continue;
        text_add(text, "partition %zu on %s", i + 1, get_text(partition, "backend"));
        const char *name, *separator = ":";
        json_object_foreach(figures, name, figure) {
            text_add(text, "%s %s %.12g", separator, name, json_number_value(figure));
            separator = ",";
        }
        text_add(text, "\n");
    }
}

static void print_section(Text *text, const json_t *findings, const char *key,
                          const Column *columns) {
    const json_t *rows = json_object_get(findings, key);
    text_add(text, "\n%s:%s\n", key, json_array_size(rows) ? "" : " none");
    if (json_array_size(rows))
        print_table(text, rows, columns);
}

static void print_explanation(Text *text, const json_t *findings) {
    static const Column tensors[] = {
        {"name", .key = "name"}, {"type", .key = "dtype"}, {"shape", .print = print_shape}, {0}};
    static const Column sizes[] = {
        {"size", .key = "size", .number = "%.0f"}, {"inputs", .print = print_shapes}, {0}};
    static const Column partitions[] = {{"size", .key = "size", .number = "%.0f"},
                                        {"backend", .key = "backend"},
                                        {"nodes", .number = "", .print = print_node_count},
                                        {"from", .print = print_first_place},
                                        {"operators", .print = print_work},
                                        {0}};
    static const Column refusals[] = {{"backend", .key = "backend"},
                                      {"operator", .key = "op"},
                                      {"in", .print = print_place},
                                      {"reason", .key = "reason"},
                                      {0}};
    static const Column rewrites[] = {
        {"backend", .key = "backend"},       {"operator", .key = "op"},
        {"in", .print = print_place},        {"pattern", .key = "pattern"},
        {"outcome", .print = print_outcome}, {0}};
    text_add(text, "method: ");
    print_names(text, json_object_get(findings, "method"));
    if (json_array_size(json_object_get(findings, "methods")) > 1) {
        text_add(text, ", one of ");
        print_names(text, json_object_get(findings, "methods"));
    }
    text_add(text, "\nprecision: %s\n", get_text(findings, "precision"));
    print_section(text, findings, "inputs", tensors);
    print_section(text, findings, "outputs", tensors);
    print_section(text, findings, "state", tensors);
    bool has_sizes = json_array_size(json_object_get(findings, "sizes"));
    if (has_sizes)
        print_section(text, findings, "sizes", sizes);
    print_section(text, findings, "partitions", partitions + !has_sizes);
    print_figures(text, json_object_get(findings, "partitions"));
    const json_t *notice;
    for (size_t i = 0; (notice = json_array_get(json_object_get(findings, "notices"), i)); i++)
        text_add(text, "note: %s\n", json_string_value(notice));
    if (json_array_size(json_object_get(findings, "rewrites")))
        print_section(text, findings, "rewrites", rewrites);
    print_section(text, findings, "refusals", refusals);
}

Status explain_sizes(const rush_program *program, const Method *first, size_t count,
                     rush_format format, char **report) {
    json_t *findings =
        json_pack("{ss ss s[] s[] s[] s[] s[] s[] s[] s[] s[]}", "method", first->name, "precision",
                  rush_dtype_name(program_module(program)->settings.precision), "methods", "inputs",
                  "outputs", "state", "sizes", "partitions", "notices", "rewrites", "refusals");
    return report_finish(describe(findings, program, first, count), findings, format,
                         print_explanation, report);
}

Status rush_explain(const rush_program *program, const char *name, rush_format format,
                    char **report) {
    *report = NULL;
    const Module *module = program_module(program);
    const Method *first;
    TRY(module_find_method(module, name, &first));
    return explain_sizes(program, first, method_size_count(module, first), format, report);
}
