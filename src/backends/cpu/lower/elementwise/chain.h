/* A chain is a short program of row functions, run on a tile at a time. Values that only the chain
 * reads never leave L1. */
#pragma once

#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/lower/elementwise/formula.h"
#include "backends/cpu/plan/loop.h"

enum {
    MAX_NODES = 24,
    MAX_PORTS = 16,
    MAX_OPERANDS = 4,
    /* A node casts three operands twice at most, takes two rows, and casts its result twice. */
    MAX_INSTRUCTIONS = 10 * MAX_NODES + MAX_PORTS,
    MAX_REGISTERS = MAX_PORTS + MAX_INSTRUCTIONS,
};

/* A tensor in memory. Port i is register i, which points into that tensor wherever it can. */
typedef struct Port {
    Strided where;
    size_t size;
    bool written;
} Port;

typedef uint16_t Register;

typedef struct Instruction {
    Operation operation;
    Register to, operands[MAX_OPERANDS];
} Instruction;

typedef struct Chain {
    CopyBlock copy;
    Tiling tiling;
    int port_count, instruction_count, register_count;
    size_t register_bytes;
    bool streams; /* its tensors lie beyond L2, and its instructions would take turns to wait */
    Port ports[MAX_PORTS];
    Instruction instructions[MAX_INSTRUCTIONS];
} Chain;

/* Step.task, whose units are the tiles. */
void chain_task(const void *args, const Worker *w);

/* Drops the instructions whose results nothing reads, and lets the others share registers, so that
 * a tile's few stay in L1. No instruction writes a register that it reads. */
void allocate_registers(Chain *c);
