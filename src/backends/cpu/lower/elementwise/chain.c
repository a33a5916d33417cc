#include "backends/cpu/lower/elementwise/chain.h"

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
    else if (o->curve)
        curve_apply(o->curve, to, operands[o->of_second], count);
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

/* One of `parts` of what follows this tile, in each tensor that it uses in place. */
static void fetch_ahead(const Chain *c, void *const *registers, const char *scratch,
                        int64_t elements, size_t part, size_t parts) {
    for (int r = 0; r < c->port_count; r++) {
        if (registers[r] == scratch + (size_t)r * c->register_bytes)
            continue;
        size_t bytes = (size_t)elements * c->ports[r].size;
        uintptr_t next = (uintptr_t)registers[r] + bytes;
        for (size_t at = part * 64; at < bytes; at += parts * 64)
            __builtin_prefetch((const void *)(next + at), 0, 2); /* NOLINT(*-int-to-ptr) */
    }
}

void chain_task(const void *args, const Worker *w) {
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
            if (c->streams)
                fetch_ahead(c, registers, scratch, tile.rows * tile.columns, (size_t)k,
                            (size_t)c->instruction_count);
            operate(&in->operation, registers[in->to], operands, tile.rows * tile.columns);
        }
    }
}

void allocate_registers(Chain *c) {
    int last_read[MAX_REGISTERS], kept = 0;
    for (int r = 0; r < c->register_count; r++)
        last_read[r] = r < c->port_count ? MAX_INSTRUCTIONS : -1;
    for (int k = c->instruction_count - 1; k >= 0; k--)
        for (int i = 0; last_read[c->instructions[k].to] >= 0 && i < MAX_OPERANDS; i++)
            if (last_read[c->instructions[k].operands[i]] < 0)
                last_read[c->instructions[k].operands[i]] = k;
    Register names[MAX_REGISTERS] = {0};
    int busy_until[MAX_REGISTERS];
    c->register_count = c->port_count;
    for (int r = 0; r < c->port_count; r++)
        names[r] = (Register)r;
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
            names[in.to] = (Register)r;
        }
        in.to = names[in.to];
        for (int i = 0; i < MAX_OPERANDS; i++)
            in.operands[i] = names[in.operands[i]];
        c->instructions[kept++] = in;
    }
    c->instruction_count = kept;
}
