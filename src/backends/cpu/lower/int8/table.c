/* Elementwise nodes that depend on one 8-bit value and on numbers are a table of 256 entries. Their
 * reference kernels fill it in. */
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/int8/int8.h"

enum { ENTRIES = 256, MOST_NODES = 12, MOST_INPUTS = 3 };

/* Member 0 is the argument. Each of the others is a node's result, and follows its operands. */
typedef struct Closure {
    int count;
    const Value *members[1 + MOST_NODES];
    unsigned needs[1 + MOST_NODES]; /* a mask of the members that it is computed from, and itself */
} Closure;

static int member_of(const Closure *c, const Value *value) {
    for (int i = 0; i < c->count; i++)
        if (c->members[i] == value)
            return i;
    return -1;
}

static bool try_to_add(Closure *c, const Node *node) {
    if (node->op != &op_unary && node->op != &op_binary && node->op != &op_clamp &&
        node->op != &op_convert && node->op != &op_select)
        return false;
    const Value *y = node->outputs[0];
    if (c->count > MOST_NODES || member_of(c, y) >= 0 || y->rank != c->members[0]->rank ||
        !(has_coding(y) || y->dtype == RUSH_BOOL))
        return false;
    unsigned needs = 1U << c->count;
    for (size_t i = 0; i < node->input_count; i++) {
        int member = member_of(c, node->inputs[i]);
        if (member >= 0)
            needs |= c->needs[member];
        else if (node->inputs[i] && !is_one_number(node->inputs[i]))
            return false;
    }
    c->members[c->count] = y;
    c->needs[c->count++] = needs;
    return true;
}

const Value *table_argument(const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *x = node->inputs[i];
        if (x && !is_one_number(x))
            return has_byte_coding(x) && try_to_add(&(Closure){1, {x}, {1}}, node) ? x : NULL;
    }
    return NULL;
}

/* True if member `index` is read by nothing but the members in the mask. */
static bool is_private(const Closure *c, int index, unsigned mask) {
    size_t uses = 0;
    for (int m = 1; m < c->count; m++) {
        const Node *node = c->members[m]->producer;
        for (size_t i = 0; mask >> m & 1 && i < node->input_count; i++)
            uses += node->inputs[i] == c->members[index];
    }
    return uses == c->members[index]->use_count;
}

/* The last member that one table can give, or 0. */
static int choose_result(const Closure *c, const Node *first) {
    for (int last = c->count - 1; last > 0; last--) {
        unsigned mask = c->needs[last];
        bool fits = first ? mask & 2 : has_byte_coding(c->members[last]) && is_private(c, 0, mask);
        for (int m = 1; fits && m < last; m++)
            fits = !(mask >> m & 1) || is_private(c, m, mask);
        if (fits)
            return last;
    }
    return 0;
}

/* Takes some entries of the operands of member `index` through its node. */
static Status evaluate(const Closure *c, int index, Entries *entries, int first, int count) {
    const Node *node = c->members[index]->producer;
    Value values[MOST_INPUTS + 1], *slots[MOST_INPUTS + 1] = {0};
    Tensor tensors[MOST_INPUTS + 1], *operands[MOST_INPUTS + 1] = {0};
    size_t inputs = node->input_count;
    for (size_t i = 0; i <= inputs; i++) {
        const Value *value = i < inputs ? node->inputs[i] : node->outputs[0];
        if (!value)
            continue;
        int member = member_of(c, value);
        values[i] = (Value){.dtype = value->dtype,
                            .rank = 1,
                            .shape = {member < 0 ? 1 : count},
                            .quant = value->quant};
        tensors[i] =
            value_tensor(&values[i], member < 0 ? value->data
                                                : (char *)&entries[member] +
                                                      first * rush_dtype_size(value->dtype));
        slots[i] = &values[i];
        operands[i] = &tensors[i];
    }
    Node flat = *node;
    flat.inputs = slots;
    flat.outputs = slots + inputs;
    Arena arena = {0};
    Status status = node_evaluate(
        &flat,
        &(Evaluation){.in = (const Tensor **)operands, .out = operands + inputs, .arena = &arena});
    arena_release(&arena);
    return status;
}

/* A node that fails, as a root does for the bytes below zero, is tried again on each entry. */
static Status fill_entries(const Closure *c, int index, Entries *entries, Gaps *gaps) {
    Status status = evaluate(c, index, entries, 0, ENTRIES);
    if (rush_status_code(status) != RUSH_INVALID_ARGUMENT)
        return status;
    rush_status_free(status);
    for (int i = 0; i < ENTRIES; i++) {
        status = evaluate(c, index, entries, i, 1);
        if (status && rush_status_code(status) != RUSH_INVALID_ARGUMENT)
            return status;
        gaps->at[i] |= status != NULL;
        gaps->any |= status != NULL;
        rush_status_free(status);
    }
    return NULL;
}

const Value *absorb_table(Planner *p, const Value *x, const Node *first, Entries *result,
                          Gaps *gaps) {
    Closure c = {1, {x}, {1}};
    if (first)
        try_to_add(&c, first);
    for (int m = 0; m < c.count; m++) {
        const Node *reader;
        for (size_t i = 0; (reader = plan_reader(p, c.members[m], i)); i++)
            try_to_add(&c, reader);
    }
    int last = choose_result(&c, first);
    Entries entries[1 + MOST_NODES] = {0};
    for (int i = 0; i < ENTRIES; i++)
        entries[0].bytes.entries[i] = (uint8_t)i;
    for (int m = 1; m <= last; m++) {
        Status status = c.needs[last] >> m & 1 ? fill_entries(&c, m, entries, gaps) : NULL;
        if (status)
            plan_fail(p, status);
    }
    if (!first && gaps->any)
        last = 0;
    for (int m = 1; m <= last; m++)
        if (c.needs[last] >> m & 1 && c.members[m]->producer != first)
            plan_absorb(p, c.members[m]->producer);
    *result = entries[last];
    ByteTable *table = &result->bytes;
    for (int i = 0; i < ENTRIES && rush_dtype_size(c.members[last]->dtype) == 1; i++)
        table->changes[i] = table->entries[i] ^ (i % 128 < 16 ? 0 : table->entries[i - 16]);
    return c.members[last];
}
