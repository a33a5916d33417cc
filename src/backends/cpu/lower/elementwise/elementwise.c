/* Neighbouring elementwise nodes of one shape become one chain. */
#include "backends/cpu/lower/elementwise/chain.h"
#include "backends/cpu/lower/lowerings.h"
#include "backends/cpu/lower/reduce/totals.h"

#include <stdio.h>

enum {
    TILE = 512,         /* elements, or more if they are narrow */
    SHORT_CHAIN = 4,    /* one with no more registers than this has room for twice the tile */
    SCALAR_CYCLES = 30, /* of a call for one element */
};

typedef struct ChainBuilder {
    Planner *p;
    int node_count, output_count, form_count, scalar_count;
    size_t widest; /* the bytes of any register's element */
    const Node *nodes[MAX_NODES];
    const Value *ports[MAX_PORTS];
    struct {
        const Value *value;
        Dtype dtype;
        Register at;
    } forms[MAX_PORTS + 4 * MAX_NODES]; /* the register that has a value in some type */
    Chain chain;
} ChainBuilder;

static bool computes(const ChainBuilder *b, const Value *value) {
    for (int i = 0; i < b->node_count; i++)
        if (b->nodes[i] == value->producer)
            return true;
    return false;
}

static int port_of(const ChainBuilder *b, const Value *value) {
    for (int i = 0; i < b->chain.port_count; i++)
        if (b->ports[i] == value)
            return i;
    return -1;
}

/* How many of the chain's values something else is going to read. */
static int count_outputs(const ChainBuilder *b) {
    int count = 0;
    for (int i = 0; i < b->node_count; i++)
        count += plan_is_needed(b->p, b->nodes[i]->outputs[0]);
    return count;
}

static int new_operands(const ChainBuilder *b, const Node *node) {
    int count = 0;
    for (size_t i = 0; i < node->input_count; i++)
        count +=
            node->inputs[i] && !computes(b, node->inputs[i]) && port_of(b, node->inputs[i]) < 0;
    return count;
}

static void add_node(ChainBuilder *b, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (input && !computes(b, input) && port_of(b, input) < 0)
            b->ports[b->chain.port_count++] = input;
    }
    b->nodes[b->node_count++] = node;
}

/* Its register is that of its operand. */
static bool renames_bits(const Node *node) {
    const Value *x = node->inputs[0], *y = node->outputs[0];
    return node->op == &op_bitcast && rush_dtype_size(x->dtype) == rush_dtype_size(y->dtype) &&
           rush_dtype_size(x->dtype) > 1 && !dtype_is_complex(x->dtype) &&
           !dtype_is_complex(y->dtype) && !x->quant && !y->quant;
}

/* A node whose divisors are checked starts a chain, since they must be in memory. */
static bool can_join(const ChainBuilder *b, const Node *node) {
    const Lowering *lowering = plan_lowering(b->p, node);
    return (lowering == &lowering_elementwise ||
            (lowering == &lowering_bitcast && renames_bits(node))) &&
           SAME_SHAPE(node->outputs[0], b->nodes[0]->outputs[0]) && !has_unknown_divisor(node) &&
           !reduction_can_cast(b->p, node);
}

/* Adds the node, after the later ones that compute operands for it alone, as both sides of a
 * `where` do. If it fails, it may have added some of those. */
static bool join(ChainBuilder *b, const Node *node, int depth) {
    if (depth == MAX_NODES || !can_join(b, node))
        return false;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (input && !computes(b, input) && !plan_has(b->p, input) &&
            !(plan_sole_reader(b->p, input) && join(b, input->producer, depth + 1)))
            return false;
    }
    if (b->node_count == MAX_NODES ||
        b->chain.port_count + b->output_count + new_operands(b, node) >= MAX_PORTS)
        return false;
    add_node(b, node);
    return true;
}

static void gather_nodes(ChainBuilder *b, const Node *first) {
    add_node(b, first);
    for (int i = 0; i < b->node_count; i++) {
        const Node *reader;
        for (size_t r = 0; (reader = plan_reader(b->p, b->nodes[i]->outputs[0], r));) {
            int node_count = b->node_count, port_count = b->chain.port_count;
            b->output_count = count_outputs(b);
            if (join(b, reader, 0)) {
                for (int j = node_count; j < b->node_count; j++)
                    plan_absorb(b->p, b->nodes[j]);
            } else {
                b->node_count = node_count;
                b->chain.port_count = port_count;
                r++;
            }
        }
    }
}

static void make_room(ChainBuilder *b, Dtype dtype) {
    b->widest = rush_dtype_size(dtype) > b->widest ? rush_dtype_size(dtype) : b->widest;
}

static Register emit(ChainBuilder *b, Operation operation, const Register operands[MAX_OPERANDS]) {
    Instruction *in = &b->chain.instructions[b->chain.instruction_count++];
    *in = (Instruction){operation,
                        (Register)b->chain.register_count++,
                        {operands[0], operands[1], operands[2], operands[3]}};
    b->scalar_count += operation.unary || operation.binary || operation.curve;
    return in->to;
}

/* To the same type, this copies. */
static Register emit_cast(ChainBuilder *b, Register at, Dtype from, Dtype to) {
    do {
        Isa isa = plan_isa(b->p);
        Dtype next = to;
        if (!cast_find(isa, from, next) && (dtype_is_half(from) || dtype_is_half(to)))
            next = RUSH_F32;
        if (!cast_find(isa, from, next))
            next = RUSH_I32;
        at = emit(b, (Operation){.row.function = cast_find(isa, from, next)},
                  (Register[MAX_OPERANDS]){at});
        make_room(b, next);
        from = next;
    } while (from != to);
    return at;
}

static Register remember(ChainBuilder *b, const Value *value, Dtype dtype, Register at) {
    b->forms[b->form_count].value = value;
    b->forms[b->form_count].dtype = dtype;
    b->forms[b->form_count++].at = at;
    make_room(b, dtype);
    return at;
}

/* -1 if none has it yet. */
static int register_with(const ChainBuilder *b, const Value *value, Dtype dtype) {
    for (int i = 0; i < b->form_count; i++)
        if (b->forms[i].value == value && b->forms[i].dtype == dtype)
            return b->forms[i].at;
    return -1;
}

static Register register_as(ChainBuilder *b, const Value *value, Dtype dtype) {
    int at = register_with(b, value, dtype);
    if (at >= 0)
        return (Register)at;
    Register stored = (Register)register_with(b, value, value->dtype);
    return remember(b, value, dtype, emit_cast(b, stored, value->dtype, dtype));
}

/* A caller's bool may be any byte. */
static void emit_input(ChainBuilder *b, Register port) {
    const Value *input = b->ports[port];
    remember(b, input, input->dtype,
             input->dtype == RUSH_BOOL ? emit_cast(b, port, RUSH_BOOL, RUSH_BOOL) : port);
}

/* The row that makes a select's comparison too, if that is of floats and in this chain. */
static const NamedRow *comparing_select(const ChainBuilder *b, const Node *node) {
    const Node *test = node->op == &op_select ? node->inputs[0]->producer : NULL;
    if (!test || test->op != &op_binary || !computes(b, node->inputs[0]) ||
        operand_dtype(test) != RUSH_F32 || operand_dtype(node) != RUSH_F32)
        return NULL;
    char kind[32];
    (void)snprintf(kind, sizeof kind, "select_%s", rush_attr_text(test, "kind"));
    return row_find(plan_isa(b->p), RUSH_F32, kind);
}

/* The slope, if such a select gives x where that is greater, and a multiple of x elsewhere. */
static const Value *leak_of(const ChainBuilder *b, const Node *node) {
    const Value *x = node->inputs[1];
    const Node *test = node->inputs[0]->producer, *product = node->inputs[2]->producer;
    bool leaks = node_is_kind(test, &op_binary, "gt") && test->inputs[0] == x &&
                 computes(b, node->inputs[2]) && node_is_kind(product, &op_binary, "mul");
    return leaks && product->inputs[0] == x ? product->inputs[1] : NULL;
}

/* A cast to 16 bits rounds by itself. */
static const Value *first_operand(const ChainBuilder *b, const Node *node) {
    const Value *x = node->inputs[0];
    bool rounds_again = node->op == &op_convert && computes(b, x) &&
                        node_rounds_to(x->producer) == node->outputs[0]->dtype;
    return rounds_again ? x->producer->inputs[0] : x;
}

/* The product, if the node adds one of floats that this chain computes. */
static const Value *added_product(const ChainBuilder *b, const Node *node) {
    bool adds = node_is_kind(node, &op_binary, "add") && operand_dtype(node) == RUSH_F32;
    for (int i = 0; adds && i < 2; i++)
        if (computes(b, node->inputs[i]) &&
            node_is_kind(node->inputs[i]->producer, &op_binary, "mul"))
            return node->inputs[i];
    return NULL;
}

static Register emit_fused(ChainBuilder *b, const NamedRow *row, const Value *const *values) {
    Register operands[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++)
        operands[i] = register_as(b, values[i], RUSH_F32);
    return emit(b, (Operation){.row = *row}, operands);
}

static Register emit_rows(ChainBuilder *b, const Node *node, const RowFormula *formula) {
    Dtype dtype = formula->dtype;
    const NamedRow *row = comparing_select(b, node);
    if (row) {
        Value *const *compared = node->inputs[0]->producer->inputs;
        const Value *values[] = {compared[0], compared[1], node->inputs[1], node->inputs[2]};
        const Value *slope = leak_of(b, node);
        if (slope) {
            row = row_find(plan_isa(b->p), dtype, "leaky");
            values[2] = values[3] = slope;
        }
        return emit_fused(b, row, values);
    }
    const Value *product = added_product(b, node);
    if (product) {
        Value *const *factors = product->producer->inputs;
        const Value *term = node->inputs[node->inputs[0] == product];
        return emit_fused(b, row_find(plan_isa(b->p), dtype, "mul_add"),
                          (const Value *[]){factors[0], factors[1], term, term});
    }
    Register at =
        register_as(b, first_operand(b, node), node->op == &op_select ? RUSH_BOOL : dtype);
    for (int i = 0; i < formula->count; i++) {
        Register operands[MAX_OPERANDS] = {at};
        for (size_t j = formula->rows[i].first, k = 1; j < formula->rows[i].end; j++)
            operands[k++] = register_as(b, node->inputs[j], dtype);
        at = emit(b, formula->rows[i].operation, operands);
    }
    return at;
}

/* The last instruction gives the result, unless it is a bitcast that nothing outside reads. */
static Register emit_result(ChainBuilder *b, const Node *node) {
    const Value *x = node->inputs[0], *result = node->outputs[0];
    if (node->op == &op_bitcast) {
        Register at = register_as(b, x, x->dtype);
        return port_of(b, result) < 0 ? at : emit_cast(b, at, x->dtype, x->dtype);
    }
    const RowFormula *formula = plan_prepared(b->p, node);
    Dtype dtype = formula->dtype;
    Register at = emit_rows(b, node, formula);
    if (formula->count && result->dtype == RUSH_BOOL && operand_dtype(node) != RUSH_BOOL)
        dtype = RUSH_BOOL; /* it was a test */

    /* Narrowing rounds or wraps, so it is done even for a value that is never stored. */
    if (dtype != result->dtype || formula->count == 0)
        at = emit_cast(b, at, dtype, result->dtype);
    return at;
}

static void emit_node(ChainBuilder *b, const Node *node) {
    const Value *result = node->outputs[0];
    Register at = emit_result(b, node);
    int port = port_of(b, result);
    if (port >= 0)
        at = b->chain.instructions[b->chain.instruction_count - 1].to = (Register)port;
    remember(b, result, result->dtype, at);
}

static bool is_broadcast(const Strided *where, const Value *value) {
    for (int axis = 0; axis < value->rank; axis++)
        if (value->shape[axis] > 1 && where->strides[axis] == 0)
            return true;
    return false;
}

/* All outputs are dense in one order: that of the first whole input, unless they want another. */
static void open_ports(ChainBuilder *b) {
    Chain *c = &b->chain;
    const Value *shape = b->nodes[0]->outputs[0];
    Strided order = strided_dense((Ref){0}, shape, ROW_MAJOR);
    for (int i = c->port_count - 1; i >= 0; i--) {
        const Value *input = b->ports[i];
        Strided where = strided_broadcast(plan_input(b->p, input, ANY_STRIDES), input, shape->rank);
        c->ports[i] = (Port){where, rush_dtype_size(input->dtype), false};
        if (!is_broadcast(&where, shape))
            order = where;
    }
    const int input_count = c->port_count;
    for (int i = b->node_count - 1; i >= 0; i--) {
        const Value *output = b->nodes[i]->outputs[0];
        bool first = c->port_count == input_count;
        if (!first && !plan_is_needed(b->p, output))
            continue;
        order =
            first ? plan_output_like(b->p, output, &order) : plan_output_as(b->p, output, order);
        b->ports[c->port_count] = output;
        c->ports[c->port_count++] = (Port){order, rush_dtype_size(output->dtype), true};
    }
    c->register_count = c->port_count;
}

static void cut_into_tiles(ChainBuilder *b) {
    Chain *c = &b->chain;
    const Value *shape = b->nodes[0]->outputs[0];
    int64_t *strides[MAX_PORTS];
    for (int i = 0; i < c->port_count; i++)
        strides[i] = c->ports[c->port_count - 1 - i].where.strides;
    Loop loop = loop_over(shape->shape, shape->rank);
    loop_simplify(&loop, strides, (size_t)c->port_count);
    int64_t tile = b->widest < sizeof(float) ? TILE * (int64_t)(sizeof(float) / b->widest) : TILE;
    if (c->register_count <= SHORT_CHAIN && b->widest <= sizeof(float) && !b->scalar_count)
        tile *= 2;
    /* An odd number of cache lines, so that registers fall on different sets. */
    c->register_bytes = (size_t)tile * b->widest + 64;
    /* Only whole rows share a tile, so each output's part is contiguous. */
    int64_t columns = min_int(loop.shape[loop.rank - 1], tile);
    int64_t rows = min_int(loop.shape[loop.rank - 2], tile / columns);
    c->tiling = tiling_make(loop, rows, columns);
    c->streams = c->instruction_count > 1 && BYTES(shape) > plan_processor(b->p)->l2_bytes;
}

static void lower_elementwise(Planner *p, const Node *node) {
    ChainBuilder b = {.p = p, .chain.copy = ISA_SELECT(copy_kernels, plan_isa(p))->block};
    if (has_unknown_divisor(node))
        plan_divisor_check(p, node->inputs[1]);
    gather_nodes(&b, node);
    open_ports(&b);
    for (Register port = 0; !b.chain.ports[port].written; port++)
        emit_input(&b, port);
    for (int i = 0; i < b.node_count; i++)
        emit_node(&b, b.nodes[i]);
    allocate_registers(&b.chain);
    cut_into_tiles(&b);
    const Tiling *t = &b.chain.tiling;
    int64_t elements = t->rows * t->columns;
    Step step = {.name = "elementwise",
                 .task = chain_task,
                 .units = t->count,
                 .cycles = (elements * (int64_t)b.widest / 16 + 20) *
                               (b.chain.port_count + b.chain.instruction_count) / 2 +
                           elements * b.scalar_count * SCALAR_CYCLES,
                 .scratch_bytes = (uint64_t)b.chain.register_count * b.chain.register_bytes};
    plan_step(p, step, &b.chain,
              offsetof(Chain, instructions) +
                  (size_t)b.chain.instruction_count * sizeof(Instruction));
}

static bool accept_elementwise(const Node *node, Reason *reason) {
    return !dtype_is_complex(operand_dtype(node)) ||
           decline(reason, "no kernel for complex numbers");
}

const Lowering lowering_elementwise = {
    .accept = accept_elementwise, .prepare = prepare_formula, .lower = lower_elementwise};
