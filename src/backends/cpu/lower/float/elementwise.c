/* Neighbouring elementwise nodes of one shape become one chain: a short program of row functions,
 * run on a tile at a time. Values that only the chain reads never leave L1. */
#include "backends/cpu/kernels/elementwise.h"

#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/lowerings.h"
#include "backends/cpu/lower/reduce/totals.h"
#include "backends/cpu/plan/loop.h"
#include "ops/element.h"
#include "ops/kernel.h"

#include <stdio.h>

enum {
    TILE = 512,      /* elements, or more if they are narrow */
    SHORT_CHAIN = 4, /* one with no more registers than this has room for twice the tile */
    MAX_NODES = 16,
    MAX_PORTS = 12,
    MAX_OPERANDS = 4,
    /* A node casts three operands twice at most, takes two rows, and casts its result twice. */
    MAX_INSTRUCTIONS = 10 * MAX_NODES + MAX_PORTS,
    MAX_REGISTERS = MAX_PORTS + MAX_INSTRUCTIONS,
    SCALAR_CYCLES = 30, /* of a call for one element */
};

/* ---- What one node computes ---- */

/* A kernel, or for a kind that has none, the operator's own function of doubles or of int64_t. */
typedef struct Operation {
    NamedRow row;
    rush_function unary;
    const Combiner *binary;
    bool on_integers;
} Operation;

/* Each row takes the running result, which starts as input 0, and then some of the other inputs. */
typedef struct RowFormula {
    Dtype dtype; /* that it computes in */
    int count;
    struct {
        Operation operation;
        size_t first, end;
    } rows[2];
} RowFormula;

static bool is_half(Dtype dtype) {
    return dtype == RUSH_F16 || dtype == RUSH_BF16;
}

/* The next type that holds every value of this one; 0 if there is none. */
static Dtype wider(Dtype dtype) {
    if (dtype_is_float(dtype))
        return is_half(dtype) ? RUSH_F32 : dtype == RUSH_F32 ? RUSH_F64 : 0;
    return dtype == RUSH_I64 ? 0 : dtype == RUSH_I32 ? RUSH_I64 : RUSH_I32;
}

/* Widens the formula's type until it has a kernel, or is the widest. */
static void formula_add(RowFormula *formula, Isa isa, const char *kind, size_t first, size_t end) {
    const NamedRow *row;
    while (!(row = row_find(isa, formula->dtype, kind)) && wider(formula->dtype))
        formula->dtype = wider(formula->dtype);
    Operation operation = {.on_integers = formula->dtype == RUSH_I64};
    if (row)
        operation.row = *row;
    else if (first == end)
        operation.unary = unary_function(kind);
    else
        operation.binary = combiner_named(kind);
    formula->rows[formula->count].operation = operation;
    formula->rows[formula->count].first = first;
    formula->rows[formula->count++].end = end;
}

static Dtype operand_dtype(const Node *node) {
    return node->inputs[node->op == &op_select]->dtype;
}

static bool rounds_integers(const Node *node, Isa isa) {
    return node->op == &op_unary && !dtype_is_float(operand_dtype(node)) &&
           !row_find(isa, RUSH_I64, rush_attr_text(node, "kind"));
}

static Status prepare_elementwise(Loader *loader, const Node *node, const void **prepared) {
    Isa isa = loader->processor.isa;
    RowFormula formula = {.dtype = operand_dtype(node)};
    if (node->op == &op_select) {
        formula_add(&formula, isa, "select", 1, 3);
    } else if (node->op == &op_clamp && node->inputs[1] && node->inputs[2] &&
               clamp_bounds(node, &(float){0}, &(float){0})) {
        formula_add(&formula, isa, "between", 1, 3);
    } else if (node->op == &op_clamp) {
        if (node->inputs[1])
            formula_add(&formula, isa, "max", 1, 2);
        if (node->inputs[2])
            formula_add(&formula, isa, "min", 2, 3);
    } else if (node->op != &op_convert && !rounds_integers(node, isa)) {
        formula_add(&formula, isa, rush_attr_text(node, "kind"), 1, node->input_count);
    }
    *prepared = arena_copy(loader->arena, &formula, sizeof formula);
    return *prepared ? NULL : out_of_memory();
}

static bool accept_elementwise(const Node *node, Reason *reason) {
    return !dtype_is_complex(operand_dtype(node)) ||
           decline(reason, "no kernel for complex numbers");
}

/* ---- Integer divisors ---- */

/* True if the node divides by integers that might be 0. */
static bool has_unknown_divisor(const Node *node) {
    if (node->op != &op_binary || dtype_is_float(operand_dtype(node)) ||
        !combiner_named(rush_attr_text(node, "kind"))->divides)
        return false;
    const Value *divisor = node->inputs[1];
    return !is_one_number(divisor) || load_int(divisor->data, divisor->dtype, 0) == 0;
}

typedef struct Divisors {
    Ref at;
    int64_t count;
    size_t size;
} Divisors;

/* A constant `size` makes the memcpy one load. */
static inline bool has_zero(const char *integers, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, integers + (size_t)i * size, size);
        if (!bits)
            return true;
    }
    return false;
}

static Status check_divisors(const void *args, const Worker *w) {
    const Divisors *d = args;
    const char *integers = ref_data(w, d->at);
    bool found = d->size == 1   ? memchr(integers, 0, (size_t)d->count) != NULL
                 : d->size == 2 ? has_zero(integers, d->count, 2)
                 : d->size == 4 ? has_zero(integers, d->count, 4)
                                : has_zero(integers, d->count, 8);
    REQUIRE(!found, "integer division by zero");
    return NULL;
}

static void plan_divisor_check(Planner *p, const Value *divisor) {
    Divisors d = {plan_input(p, divisor, ROW_MAJOR).at, ELEMENTS(divisor),
                  rush_dtype_size(divisor->dtype)};
    plan_step(p, (Step){.name = "check divisors", .check = check_divisors}, &d, sizeof d);
}

/* ---- Running a chain ---- */

/* A tensor in memory. Port i is register i, which points into that tensor wherever it can. */
typedef struct Port {
    Strided where;
    size_t size;
    bool written;
} Port;

typedef struct Instruction {
    Operation operation;
    uint8_t to, operands[MAX_OPERANDS];
} Instruction;

typedef struct Chain {
    CopyBlock copy;
    Tiling tiling;
    int port_count, instruction_count, register_count;
    size_t register_bytes;
    Port ports[MAX_PORTS];
    Instruction instructions[MAX_INSTRUCTIONS];
} Chain;

/* What a port's scratch register holds, so that a broadcast operand is spread out only once. */
typedef struct Gathered {
    const char *from;
    int64_t rows, columns;
} Gathered;

static void *port_tile(const Chain *c, const Port *port, const Worker *w, const Tile *tile,
                       void *scratch, Gathered *held) {
    const int64_t *strides = port->where.strides + c->tiling.loop.rank - 2;
    char *from = (char *)ref_data(w, port->where.at) +
                 tile_offset(&c->tiling, tile, port->where.strides) * (int64_t)port->size;
    if (port->written || (strides[1] == 1 && (tile->rows == 1 || strides[0] == tile->columns)))
        return from;
    if (held->from != from || held->rows < tile->rows || held->columns != tile->columns) {
        c->copy(scratch, (int64_t[]){tile->columns, 1}, from, strides, tile->rows, tile->columns,
                port->size);
        *held = (Gathered){from, tile->rows, tile->columns};
    }
    return scratch;
}

static void operate(const Operation *o, void *to, const void *const *operands, int64_t count) {
    const double *a = operands[0], *b = operands[1];
    const int64_t *m = operands[0], *n = operands[1];
    if (o->row.function)
        o->row.function(to, operands, count);
    else if (o->row.activation)
        o->row.activation(to, operands[0], count);
    else if (o->unary)
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i] = o->unary(a[i]);
    else if (o->on_integers)
        for (int64_t i = 0; i < count; i++)
            ((int64_t *)to)[i] = o->binary->integer(m[i], n[i]);
    else
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i] = o->binary->real(a[i], b[i]);
}

static void chain_task(const void *args, const Worker *w) {
    const Chain *c = args;
    char *scratch = w->scratch;
    void *registers[MAX_REGISTERS];
    Gathered held[MAX_PORTS] = {0};
    for (int r = 0; r < c->register_count; r++)
        registers[r] = scratch + (size_t)r * c->register_bytes;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&c->tiling, i);
        for (int r = 0; r < c->port_count; r++)
            registers[r] = port_tile(c, &c->ports[r], w, &tile,
                                     scratch + (size_t)r * c->register_bytes, &held[r]);
        for (int k = 0; k < c->instruction_count; k++) {
            const Instruction *in = &c->instructions[k];
            const void *operands[] = {registers[in->operands[0]], registers[in->operands[1]],
                                      registers[in->operands[2]], registers[in->operands[3]]};
            operate(&in->operation, registers[in->to], operands, tile.rows * tile.columns);
        }
    }
}

/* ---- Building a chain ---- */

typedef struct ChainBuilder {
    Planner *p;
    int node_count, output_count, form_count, scalar_count;
    size_t widest; /* the bytes of any register's element */
    const Node *nodes[MAX_NODES];
    const Value *ports[MAX_PORTS];
    struct {
        const Value *value;
        Dtype dtype;
        uint8_t at;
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

/* A node whose divisors are checked starts a chain, since they must be in memory. */
static bool can_join(const ChainBuilder *b, const Node *node) {
    return plan_lowering(b->p, node) == &lowering_elementwise &&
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

static uint8_t emit(ChainBuilder *b, Operation operation, const uint8_t operands[MAX_OPERANDS]) {
    Instruction *in = &b->chain.instructions[b->chain.instruction_count++];
    *in = (Instruction){operation,
                        (uint8_t)b->chain.register_count++,
                        {operands[0], operands[1], operands[2], operands[3]}};
    b->scalar_count += operation.unary || operation.binary;
    return in->to;
}

/* To the same type, this copies. */
static uint8_t emit_cast(ChainBuilder *b, uint8_t at, Dtype from, Dtype to) {
    do {
        Isa isa = plan_isa(b->p);
        Dtype next = to;
        if (!cast_find(isa, from, next) && (is_half(from) || is_half(to)))
            next = RUSH_F32;
        if (!cast_find(isa, from, next))
            next = RUSH_I32;
        at = emit(b, (Operation){.row.function = cast_find(isa, from, next)},
                  (uint8_t[MAX_OPERANDS]){at});
        make_room(b, next);
        from = next;
    } while (from != to);
    return at;
}

static uint8_t remember(ChainBuilder *b, const Value *value, Dtype dtype, uint8_t at) {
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

static uint8_t register_as(ChainBuilder *b, const Value *value, Dtype dtype) {
    int at = register_with(b, value, dtype);
    if (at >= 0)
        return (uint8_t)at;
    uint8_t stored = (uint8_t)register_with(b, value, value->dtype);
    return remember(b, value, dtype, emit_cast(b, stored, value->dtype, dtype));
}

/* A caller's bool may be any byte. */
static void emit_input(ChainBuilder *b, uint8_t port) {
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

/* A cast to 16 bits rounds by itself. */
static const Value *first_operand(const ChainBuilder *b, const Node *node) {
    const Value *x = node->inputs[0];
    bool rounds_again = node->op == &op_convert && computes(b, x) &&
                        node_rounds_to(x->producer) == node->outputs[0]->dtype;
    return rounds_again ? x->producer->inputs[0] : x;
}

static uint8_t emit_rows(ChainBuilder *b, const Node *node, const RowFormula *formula) {
    Dtype dtype = formula->dtype;
    const NamedRow *row = comparing_select(b, node);
    if (row) {
        Value *const *compared = node->inputs[0]->producer->inputs;
        const Value *values[] = {compared[0], compared[1], node->inputs[1], node->inputs[2]};
        uint8_t operands[MAX_OPERANDS];
        for (int i = 0; i < MAX_OPERANDS; i++)
            operands[i] = register_as(b, values[i], dtype);
        return emit(b, (Operation){.row = *row}, operands);
    }
    uint8_t at = register_as(b, first_operand(b, node), node->op == &op_select ? RUSH_BOOL : dtype);
    for (int i = 0; i < formula->count; i++) {
        uint8_t operands[MAX_OPERANDS] = {at};
        for (size_t j = formula->rows[i].first, k = 1; j < formula->rows[i].end; j++)
            operands[k++] = register_as(b, node->inputs[j], dtype);
        at = emit(b, formula->rows[i].operation, operands);
    }
    return at;
}

static void emit_node(ChainBuilder *b, const Node *node) {
    const RowFormula *formula = plan_prepared(b->p, node);
    const Value *result = node->outputs[0];
    Dtype dtype = formula->dtype;
    uint8_t at = emit_rows(b, node, formula);
    if (formula->count && result->dtype == RUSH_BOOL && operand_dtype(node) != RUSH_BOOL)
        dtype = RUSH_BOOL; /* it was a test */

    /* Narrowing rounds or wraps, so it is done even for a value that is never stored. */
    if (dtype != result->dtype || formula->count == 0)
        at = emit_cast(b, at, dtype, result->dtype);
    int port = port_of(b, result);
    if (port >= 0)
        at = b->chain.instructions[b->chain.instruction_count - 1].to = (uint8_t)port;
    remember(b, result, result->dtype, at);
}

/* Drops the instructions whose results nothing reads, and lets the others share registers, so that
 * a tile's few stay in L1. No instruction writes a register that it reads. */
static void allocate_registers(Chain *c) {
    int last_read[MAX_REGISTERS], kept = 0;
    for (int r = 0; r < c->register_count; r++)
        last_read[r] = r < c->port_count ? MAX_INSTRUCTIONS : -1;
    for (int k = c->instruction_count - 1; k >= 0; k--)
        for (int i = 0; last_read[c->instructions[k].to] >= 0 && i < MAX_OPERANDS; i++)
            if (last_read[c->instructions[k].operands[i]] < 0)
                last_read[c->instructions[k].operands[i]] = k;
    uint8_t names[MAX_REGISTERS] = {0};
    int busy_until[MAX_REGISTERS];
    c->register_count = c->port_count;
    for (int r = 0; r < c->port_count; r++)
        names[r] = (uint8_t)r;
    for (int k = 0; k < c->instruction_count; k++) {
        Instruction in = c->instructions[k];
        if (last_read[in.to] < 0)
            continue;
        if (in.to >= c->port_count) {
            int r = c->port_count;
            while (r < c->register_count && busy_until[r] >= k)
                r++;
            c->register_count += r == c->register_count;
            busy_until[r] = last_read[in.to];
            names[in.to] = (uint8_t)r;
        }
        in.to = names[in.to];
        for (int i = 0; i < MAX_OPERANDS; i++)
            in.operands[i] = names[in.operands[i]];
        c->instructions[kept++] = in;
    }
    c->instruction_count = kept;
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
}

static void lower_elementwise(Planner *p, const Node *node) {
    ChainBuilder b = {.p = p, .chain.copy = ISA_SELECT(copy_kernels, plan_isa(p))->block};
    if (has_unknown_divisor(node))
        plan_divisor_check(p, node->inputs[1]);
    gather_nodes(&b, node);
    open_ports(&b);
    for (uint8_t port = 0; !b.chain.ports[port].written; port++)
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
                 .scratch_bytes = (size_t)b.chain.register_count * b.chain.register_bytes};
    plan_step(p, step, &b.chain,
              offsetof(Chain, instructions) +
                  (size_t)b.chain.instruction_count * sizeof(Instruction));
}

const Lowering lowering_elementwise = {
    .accept = accept_elementwise, .prepare = prepare_elementwise, .lower = lower_elementwise};
