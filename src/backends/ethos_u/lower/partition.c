#include "partition.h"

#include "lowering.h"

#include <stdio.h>

#define OPERATORS(X)                                                                               \
    X("adaptive_pool", lower_adaptive_pool)                                                        \
    X("binary", lower_binary)                                                                      \
    X("clamp", lower_clamp)                                                                        \
    X("concat", lower_concat)                                                                      \
    X("conv", lower_conv)                                                                          \
    X("conv_transpose", lower_conv_transpose)                                                      \
    X("convert", lower_convert)                                                                    \
    X("expand", lower_expand)                                                                      \
    X("gather", lower_gather)                                                                      \
    X("group_norm", lower_group_norm)                                                              \
    X("index", lower_index)                                                                        \
    X("layer_norm", lower_layer_norm)                                                              \
    X("matmul", lower_matmul)                                                                      \
    X("pad", lower_pad)                                                                            \
    X("permute", lower_same_bytes)                                                                 \
    X("pool", lower_pool)                                                                          \
    X("reduce", lower_reduce)                                                                      \
    X("reinterpret", lower_same_bytes)                                                             \
    X("reshape", lower_same_bytes)                                                                 \
    X("resize", lower_resize)                                                                      \
    X("select", lower_select)                                                                      \
    X("slice", lower_slice)                                                                        \
    X("slice_put", lower_slice_put)                                                                \
    X("softmax", lower_softmax)                                                                    \
    X("unary", lower_unary)

#define NAME(name, lower) name,
#define LOWER(name, lower) lower,

const char *const operator_names[] = {OPERATORS(NAME) NULL};
static Lower *const lowerings[] = {OPERATORS(LOWER) NULL};

static Lower *find_lowering(const rush_node *node) {
    size_t i = 0;
    while (operator_names[i] && !is_op(node, operator_names[i]))
        i++;
    return lowerings[i];
}

static void check_value(Tosa *t, const rush_value *value, bool u85) {
    bool readable = has_grid(value) || (value->data && value->dtype == RUSH_F32);
    require(t, readable || value->dtype != RUSH_F32,
            "it computes on integers, and this is float32");
    require(t, value->dtype != RUSH_BOOL || u85, "only U85 has comparisons and bools");
    require(t, readable, "it has only integers of 8, 16 and 32 bits");
    require(t, value->data || is_on_grid(value),
            "a zero point must be 0 on 16 bits, and within the type's range on 8");
    require(t, value->rank <= TOSA_MAX_RANK, "a tensor has more than %d axes", TOSA_MAX_RANK);
    for (int axis = 0; axis < value->rank; axis++) {
        require(t, value->shape[axis] != UNKNOWN, "it needs fixed sizes; pin them with --shape");
        require(t, value->shape[axis] != 0, "a tensor is empty");
    }
    require(t, t->refusal[0] || ELEMENTS(value) <= INT32_MAX / 8, "a tensor is too large");
    for (int64_t i = 0; !t->refusal[0] && value->dtype == RUSH_F32 && i < ELEMENTS(value); i++)
        require(t, !isnan(real_at(value, i)), "its constant has a NaN");
}

static void check_node(Tosa *t, const rush_node *node, bool u85) {
    require(t, !is_op(node, "recurrent"),
            "it has no recurrent layers, and --quantize unrolls only those of up to 32 steps");
    require(t, find_lowering(node), "it has no %s", node->op_name);
    require(t, node->output_count == 1, "it cannot give the positions of what it pools");
    if (find_lowering(node) == lower_convert)
        require(t, node->inputs[0]->dtype != RUSH_F32 && node->outputs[0]->dtype != RUSH_F32,
                "it has no floats, so the CPU converts them");
    bool varies = false;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i])
            check_value(t, node->inputs[i], u85);
        varies |= node->inputs[i] && !node->inputs[i]->data;
    }
    for (size_t i = 0; i < node->output_count; i++)
        check_value(t, node->outputs[i], u85);
    require(t, varies, "all its operands are constant");
    require(t, attrs_known(node), "it needs fixed sizes; pin them with --shape");
}

bool accepts(const rush_node *node, bool u85, char *reason, size_t capacity) {
    Tosa t = {.dry = true};
    check_node(&t, node, u85);
    if (!t.refusal[0])
        find_lowering(node)(&(Lowerer){.t = &t, .u85 = u85}, node);
    snprintf(reason, capacity, "%s", t.refusal);
    return !t.refusal[0];
}

int64_t rescale_sum(int64_t sum, float input_scale, float weight_scale, float output_scale) {
    FixedFactor s = scaling_for(INT32, (double)input_scale * weight_scale / output_scale);
    if (s.shift < 2 || sum != (int32_t)sum)
        return INT64_MAX;
    return (sum * s.multiplier + (INT64_C(1) << (s.shift - 1))) >> s.shift;
}

static void add_output(Lowerer *l, const rush_value *value, Text *names) {
    int id = tosa_output(l->t, fetch(l, value, row_major()));
    if (names)
        text_add(names, "%s\"t%d\"", names->length ? "," : "", id);
}

static Status lower_nodes(Lowerer *l, const rush_graph *graph, size_t count, Text *names) {
    for (size_t i = 0; i < graph->input_count; i++) {
        const rush_value *value = graph->inputs[i];
        l->stored[value->id].tensor =
            tosa_input(l->t, grid_of(value).type, stored_shape(value, row_major()));
    }
    for (size_t i = 0; i < count; i++) {
        const rush_node *node = graph->nodes[i];
        const rush_value *result = node->outputs[0];
        TosaTensor y = find_lowering(node)(l, node);
        if (l->t->refusal[0])
            return host->fail(RUSH_UNSUPPORTED, node, "`ethos-u` cannot write it: %s",
                              l->t->refusal);
        l->stored[result->id].tensor = reshaped(y, stored_shape(result, l->orders[result->id]));
    }
    for (size_t i = 0; i < graph->output_count; i++)
        if (graph->outputs[i]->producer->index < count)
            add_output(l, graph->outputs[i], names);
    for (size_t i = count; i < graph->node_count; i++) {
        for (size_t k = 0; k < graph->nodes[i]->input_count; k++) {
            const rush_value *value = graph->nodes[i]->inputs[k];
            if (value && value->producer && value->producer->index < count)
                add_output(l, value, names);
        }
    }
    return NULL;
}

Status partition_write(const rush_graph *graph, size_t node_count, bool u85, Text *json,
                       Text *output_names) {
    Tosa t = {0};
    Arena arena = {0};
    rush_order *orders = ARENA_NEW(&arena, rush_order, graph->value_count);
    Lowerer l = {&t, u85, orders, ARENA_NEW(&arena, Stored, graph->value_count)};
    Status status = orders && l.stored ? NULL : out_of_memory();
    if (!status) {
        host->arrange(graph, orders);
        status = lower_nodes(&l, graph, node_count, output_names);
    }
    tosa_finish(&t, json);
    arena_release(&arena);
    if (!status && (json->failed || (output_names && output_names->failed)))
        status = out_of_memory();
    return status;
}
