#include "passes/passes.h"

typedef struct Twins {
    Table constants, nodes;
} Twins;

/* Larger constants are the same only if they share their memory, as tied weights do. */
enum { MOST_COMPARED_BYTES = 4096 };

static bool same_type(const Value *a, const Value *b) {
    return a->dtype == b->dtype && SAME_SHAPE(a, b) && quant_equal(a->quant, b->quant);
}

static bool same_constant(const void *left, const void *right) {
    const Value *a = left, *b = right;
    return same_type(a, b) && (a->data == b->data || memcmp(a->data, b->data, BYTES(a)) == 0);
}

static uint64_t hash_constant(const Value *value) {
    return BYTES(value) <= MOST_COMPARED_BYTES ? hash_bytes(0, value->data, BYTES(value))
                                               : hash_bytes(0, &value->data, sizeof value->data);
}

static Bytes attr_bytes(const Attr *attr) {
    if (attr->kind == RUSH_ATTR_TEXT)
        return (Bytes){(const uint8_t *)attr->text, strlen(attr->text)};
    return (Bytes){(const uint8_t *)attr->ints, attr->count * sizeof *attr->ints};
}

static bool same_attr(const Attr *a, const Attr *b) {
    Bytes x = attr_bytes(a), y = attr_bytes(b);
    return x.count == y.count && memcmp(x.data, y.data, x.count) == 0 && !a->sizes == !b->sizes &&
           (!a->sizes || memcmp(a->sizes, b->sizes, a->count * sizeof(Value *)) == 0);
}

static bool same_node(const void *left, const void *right) {
    const Node *a = left, *b = right;
    bool same = a->op == b->op && a->input_count == b->input_count &&
                a->output_count == b->output_count &&
                memcmp(a->inputs, b->inputs, a->input_count * sizeof(Value *)) == 0;
    for (size_t i = 0; same && i < a->attr_count; i++)
        same = same_attr(&a->attrs[i], &b->attrs[i]);
    for (size_t i = 0; same && i < a->output_count; i++)
        same = same_type(a->outputs[i], b->outputs[i]);
    return same;
}

static uint64_t hash_node(const Node *node) {
    uint64_t hash = hash_bytes(0, node->op->name, strlen(node->op->name));
    for (Operands it = {.node = node}; next_operand(&it);)
        hash = hash_bytes(hash, it.slot, sizeof(Value *));
    for (size_t i = 0; i < node->attr_count; i++)
        hash =
            hash_bytes(hash, attr_bytes(&node->attrs[i]).data, attr_bytes(&node->attrs[i]).count);
    return hash;
}

static bool no_memory(Rewriter *r) {
    builder_fail(&r->builder, out_of_memory());
    return false;
}

/* After a guard that two sizes are equal, the earlier serves for both. */
static void merge_guarded_sizes(Rewriter *r, const Node *check) {
    Value *a = NULL, *b = NULL;
    if (node_is_size(check) && matches(check->inputs[0], BINARY("eq", ANY(&a), ANY(&b))) &&
        a != b && a->is_size && b->is_size && a->dtype == RUSH_I64) {
        bool a_first = a->producer->index < b->producer->index;
        r->replacements[(a_first ? b : a)->id] = a_first ? a : b;
    }
}

bool merge_twins(Rewriter *r, Node *node) {
    if (node->op == &op_check)
        merge_guarded_sizes(r, node);
    Twins *twins = memo_for(r, NULL, sizeof *twins);
    if (!twins)
        return false;
    twins->constants.equal = same_constant;
    twins->nodes.equal = same_node;
    for (size_t i = 0; i < node->input_count; i++) {
        Value *input = node->inputs[i];
        if (!input || !input->data)
            continue;
        Value *first = table_intern(&twins->constants, &r->temporary, hash_constant(input), input);
        if (!first)
            return no_memory(r);
        set_operand(&node->inputs[i], first);
    }
    if ((node->op->flags & OP_IMPURE) || node_subgraph(node, 0))
        return true;
    const Node *first = table_intern(&twins->nodes, &r->temporary, hash_node(node), node);
    if (!first)
        return no_memory(r);
    for (size_t i = 0; first != node && i < node->output_count; i++)
        replace(r, node->outputs[i], first->outputs[i]);
    return first == node;
}
