/* Neighbouring elementwise nodes of one shape become one chain: a short program of row functions,
 * run on a tile at a time. Values that only the chain reads never leave L1. */
#include "backends/cpu/kernels/elementwise.h"

#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/lowerings.h"
#include "backends/cpu/plan/loop.h"
#include "ops/element.h"

enum {
    TILE = 512, /* elements */
    /* An odd number of cache lines, so that registers fall on different sets. */
    REGISTER_BYTES = TILE * 8 + 64,
    MAX_NODES = 16,
    MAX_PORTS = 12,
    /* A node takes up to two rows, then narrows and widens; each input widens. */
    MAX_INSTRUCTIONS = 4 * MAX_NODES + MAX_PORTS,
    MAX_REGISTERS = MAX_PORTS + MAX_INSTRUCTIONS,
};

/* ---- What one node computes ---- */

/* Each row takes the running result, which starts as input 0, and then some of the other inputs. */
typedef struct RowFormula {
    int count;
    struct {
        const NamedRow *row;
        size_t first, end;
    } rows[2];
} RowFormula;

static bool formula_add(RowFormula *formula, const NamedRow *rows, const char *kind, size_t first,
                        size_t end) {
    formula->rows[formula->count].row = row_find(rows, kind);
    formula->rows[formula->count].first = first;
    formula->rows[formula->count].end = end;
    return formula->rows[formula->count++].row != NULL;
}

/* The row that takes one dtype's wide form to another's, or NULL if they are the same. */
static const char *conversion(Dtype from, Dtype to) {
    if (to == RUSH_BOOL)
        return "to_bool";
    if (dtype_is_integer(from) == dtype_is_integer(to))
        return NULL;
    return dtype_is_integer(to) ? "to_integer" : "to_float";
}

static bool formula_make(const Node *node, Isa isa, RowFormula *formula) {
    const ElementwiseKernels *kernels = ISA_SELECT(elementwise_kernels, isa);
    Dtype dtype = node->inputs[node->op == &op_select]->dtype;
    const NamedRow *rows = dtype_is_integer(dtype) ? kernels->integers : kernels->floats;
    *formula = (RowFormula){0};
    if (node->op == &op_select)
        return formula_add(formula, rows, "select", 1, 3);
    if (node->op == &op_clamp)
        return (!node->inputs[1] || formula_add(formula, rows, "max", 1, 2)) &&
               (!node->inputs[2] || formula_add(formula, rows, "min", 2, 3));
    if (node->op == &op_convert) {
        const char *kind = conversion(dtype, node->outputs[0]->dtype);
        return !kind || formula_add(formula, rows, kind, 1, 1);
    }
    const char *kind = rush_attr_text(node, "kind");
    if (dtype == RUSH_BOOL && strcmp(kind, "add") == 0)
        kind = "or";
    return formula_add(formula, rows, kind, 1, node->input_count);
}

static bool divides_integers(const Node *node) {
    return dtype_is_integer(node->outputs[0]->dtype) &&
           (node_is_kind(node, &op_binary, "div_floor") ||
            node_is_kind(node, &op_binary, "div_trunc") ||
            node_is_kind(node, &op_binary, "remainder") || node_is_kind(node, &op_binary, "fmod"));
}

static bool accept_elementwise(const Node *node, Reason *reason) {
    Dtype dtype = node->inputs[node->op == &op_select]->dtype;
    if (!has_wide_form(dtype) || !has_wide_form(node->outputs[0]->dtype))
        return decline(reason, "no kernel for float64 or complex64");
    RowFormula formula;
    if (!formula_make(node, ISA_SCALAR, &formula))
        return decline(reason, "no kernel for %s of %s", rush_attr_text(node, "kind"),
                       rush_dtype_name(dtype));
    if (divides_integers(node) &&
        !(is_one_number(node->inputs[1]) && load_int(node->inputs[1]->data, dtype, 0) > 0))
        return decline(reason, "an integer divisor must be one positive constant");
    return true;
}

static Status prepare_elementwise(Loader *loader, const Node *node, const void **prepared) {
    RowFormula formula;
    formula_make(node, loader->processor.isa, &formula);
    *prepared = arena_copy(loader->arena, &formula, sizeof formula);
    return *prepared ? NULL : out_of_memory();
}

/* ---- Running a chain ---- */

/* A tensor in memory. Port i is register i, which points into that tensor wherever it can. */
typedef struct Port {
    Strided where;
    size_t size;
    bool written;
} Port;

typedef struct Instruction {
    NamedRow row;
    uint8_t to, operands[3];
} Instruction;

typedef struct Chain {
    CopyBlock copy;
    Tiling tiling;
    int port_count, instruction_count, register_count;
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

static void chain_task(const void *args, const Worker *w) {
    const Chain *c = args;
    char *scratch = w->scratch;
    void *registers[MAX_REGISTERS];
    Gathered held[MAX_PORTS] = {0};
    for (int r = 0; r < c->register_count; r++)
        registers[r] = scratch + (size_t)r * REGISTER_BYTES;
    for (int64_t i = w->first; i < w->end; i++) {
        Tile tile = tiling_tile(&c->tiling, i);
        for (int r = 0; r < c->port_count; r++)
            registers[r] = port_tile(c, &c->ports[r], w, &tile,
                                     scratch + (size_t)r * REGISTER_BYTES, &held[r]);
        for (int k = 0; k < c->instruction_count; k++) {
            const Instruction *in = &c->instructions[k];
            const void *operands[] = {registers[in->operands[0]], registers[in->operands[1]],
                                      registers[in->operands[2]]};
            if (in->row.activation)
                in->row.activation(registers[in->to], operands[0], tile.rows * tile.columns);
            else
                in->row.function(registers[in->to], operands, tile.rows * tile.columns);
        }
    }
}

/* ---- Building a chain ---- */

typedef struct ChainBuilder {
    Planner *p;
    const ElementwiseKernels *kernels;
    int node_count, wide_count;
    const Node *nodes[MAX_NODES];
    const Value *ports[MAX_PORTS];
    struct {
        const Value *value;
        uint8_t at;
    } wide[MAX_PORTS + MAX_NODES]; /* the register with each value's wide form */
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
static int output_count(const ChainBuilder *b) {
    int count = 0;
    for (int i = 0; i < b->node_count; i++)
        count += plan_is_needed(b->p, b->nodes[i]->outputs[0]);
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

static bool can_join(const ChainBuilder *b, const Node *node) {
    if (b->node_count == MAX_NODES || plan_lowering(b->p, node) != &lowering_elementwise ||
        !SAME_SHAPE(node->outputs[0], b->nodes[0]->outputs[0]) ||
        b->chain.port_count + output_count(b) + (int)node->input_count > MAX_PORTS)
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !computes(b, node->inputs[i]) && !plan_has(b->p, node->inputs[i]))
            return false;
    return true;
}

static void gather_nodes(ChainBuilder *b, const Node *first) {
    add_node(b, first);
    for (int i = 0; i < b->node_count; i++) {
        const Node *reader;
        for (size_t r = 0; (reader = plan_reader(b->p, b->nodes[i]->outputs[0], r));) {
            if (can_join(b, reader)) {
                plan_absorb(b->p, reader);
                add_node(b, reader);
            } else {
                r++;
            }
        }
    }
}

static uint8_t emit(ChainBuilder *b, NamedRow row, const uint8_t operands[3]) {
    Instruction *in = &b->chain.instructions[b->chain.instruction_count++];
    *in = (Instruction){
        row, (uint8_t)b->chain.register_count++, {operands[0], operands[1], operands[2]}};
    return in->to;
}

/* `function` may be NULL, for a cast that changes nothing. */
static uint8_t emit_cast(ChainBuilder *b, RowFunction function, uint8_t from) {
    return function ? emit(b, (NamedRow){.function = function}, (uint8_t[3]){from}) : from;
}

static uint8_t remember(ChainBuilder *b, const Value *value, uint8_t at) {
    b->wide[b->wide_count].value = value;
    b->wide[b->wide_count++].at = at;
    return at;
}

static uint8_t wide_register(ChainBuilder *b, const Value *value) {
    for (int i = 0; i < b->wide_count; i++)
        if (b->wide[i].value == value)
            return b->wide[i].at;
    return remember(b, value,
                    emit_cast(b, b->kernels->widen[value->dtype], (uint8_t)port_of(b, value)));
}

static void copy_floats(void *to, const void *const *operands, int64_t count) {
    memcpy(to, operands[0], (size_t)count * sizeof(float));
}

static void copy_integers(void *to, const void *const *operands, int64_t count) {
    memcpy(to, operands[0], (size_t)count * sizeof(int64_t));
}

static void emit_node(ChainBuilder *b, const Node *node) {
    const RowFormula *formula = plan_prepared(b->p, node);
    const Value *result = node->outputs[0];
    uint8_t at = wide_register(b, node->inputs[0]);
    for (int i = 0; i < formula->count; i++) {
        uint8_t operands[3] = {at};
        for (size_t j = formula->rows[i].first, k = 1; j < formula->rows[i].end; j++)
            operands[k++] = wide_register(b, node->inputs[j]);
        at = emit(b, *formula->rows[i].row, operands);
    }

    /* Narrowing rounds or wraps, so it is done even for a value that is never stored. */
    int port = port_of(b, result);
    RowFunction narrow = b->kernels->narrow[result->dtype];
    if (port < 0 && result->dtype == RUSH_BOOL) {
        remember(b, result, at);
        return;
    }
    if (!narrow && port >= 0 && formula->count == 0)
        narrow = result->dtype == RUSH_F32 ? copy_floats : copy_integers;
    at = emit_cast(b, narrow, at);
    if (port >= 0)
        b->chain.instructions[b->chain.instruction_count - 1].to = (uint8_t)port;
    else
        remember(b, result, emit_cast(b, b->kernels->widen[result->dtype], at));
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
    /* Only whole rows share a tile, so each output's part is contiguous. */
    int64_t columns = min_int(loop.shape[loop.rank - 1], TILE);
    int64_t rows = min_int(loop.shape[loop.rank - 2], TILE / columns);
    c->tiling = tiling_make(loop, rows, columns);
}

static void lower_elementwise(Planner *p, const Node *node) {
    Isa isa = plan_isa(p);
    ChainBuilder b = {.p = p,
                      .kernels = ISA_SELECT(elementwise_kernels, isa),
                      .chain.copy = ISA_SELECT(copy_kernels, isa)->block};
    gather_nodes(&b, node);
    open_ports(&b);
    for (int i = 0; i < b.node_count; i++)
        emit_node(&b, b.nodes[i]);
    cut_into_tiles(&b);
    const Tiling *t = &b.chain.tiling;
    Step step = {.name = "elementwise",
                 .task = chain_task,
                 .units = t->count,
                 .cycles = (t->rows * t->columns / 4 + 20) * b.chain.register_count / 2,
                 .scratch_bytes = (size_t)b.chain.register_count * REGISTER_BYTES};
    plan_step(p, step, &b.chain,
              offsetof(Chain, instructions) +
                  (size_t)b.chain.instruction_count * sizeof(Instruction));
}

const Lowering lowering_elementwise = {
    .accept = accept_elementwise, .prepare = prepare_elementwise, .lower = lower_elementwise};
