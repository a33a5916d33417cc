/* Elementwise operators and casts, a row at a time. Their files are in elementwise/. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "ir/type.h"

#include <string.h>

/* Rows are dense. `to` may be `from`. */
typedef void (*Activation)(float *to, const float *from, int64_t count);
/* `to` overlaps no operand. A bool is a byte, 0 or 1, and no integer divisor is 0. */
typedef void (*RowFunction)(void *to, const void *const *operands, int64_t count);

typedef struct NamedRow {
    const char *kind;
    RowFunction function;
    Activation activation; /* in place of `function`, from one float to another */
} NamedRow;

/* By the type of the operands. A list ends with {0}, or is NULL. */
typedef struct KindKernels {
    const NamedRow *rows[RUSH_I64 + 1];
} KindKernels;

ISA_DECLARE(KindKernels, float_rows);
ISA_DECLARE(KindKernels, transcendental_rows);
ISA_DECLARE(KindKernels, double_rows);
ISA_DECLARE(KindKernels, polynomial_rows);
ISA_DECLARE(KindKernels, half_rows);
ISA_DECLARE(KindKernels, integer_rows);

typedef struct CastKernels {
    /* By the types from and to. A type's own is a copy, but for bool it makes any byte 0 or 1.
     * Where there is none, a 16-bit float goes by way of float32, and anything else by way of
     * int32. */
    RowFunction casts[RUSH_I64 + 1][RUSH_I64 + 1];
} CastKernels;

ISA_DECLARE(CastKernels, cast_kernels);

static inline RowFunction cast_find(Isa isa, Dtype from, Dtype to) {
    return ISA_SELECT(cast_kernels, isa)->casts[from][to];
}

/* NULL if no kernel has this kind of node, on operands of this type. */
static inline const NamedRow *row_find(Isa isa, Dtype dtype, const char *kind) {
    const KindKernels *tables[] = {
        ISA_SELECT(float_rows, isa),  ISA_SELECT(transcendental_rows, isa),
        ISA_SELECT(double_rows, isa), ISA_SELECT(polynomial_rows, isa),
        ISA_SELECT(half_rows, isa),   ISA_SELECT(integer_rows, isa)};
    for (size_t i = 0; i < sizeof tables / sizeof(KindKernels *); i++)
        for (const NamedRow *row = tables[i]->rows[dtype]; row && row->kind; row++)
            if (strcmp(row->kind, kind) == 0)
                return row;
    return NULL;
}

/* The function of a float unary node of this kind; NULL if there is none. */
static inline Activation activation_find(Isa isa, const char *kind) {
    const NamedRow *row = row_find(isa, RUSH_F32, kind);
    return row ? row->activation : NULL;
}
