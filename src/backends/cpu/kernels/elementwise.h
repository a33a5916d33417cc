/* Elementwise operators, a row at a time.
 *
 * They compute on wide elements, of which there are two kinds. Floats of up to 32 bits are float,
 * and so are bools, as 0 and 1; integers are int64_t. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "ir/type.h"

#include <string.h>

/* Rows are dense, and `to` may be one of the operands. */
typedef void (*Activation)(float *to, const float *from, int64_t count);
typedef void (*RowFunction)(void *to, const void *const *operands, int64_t count);

typedef struct NamedRow {
    const char *kind;
    RowFunction function;
    Activation activation; /* in place of `function`, for one float operand */
} NamedRow;

typedef struct ElementwiseKernels {
    const NamedRow *floats, *integers; /* by the kind of their operands; each ends with {0} */
    /* By stored dtype, and NULL where that is wide already. These cannot work in place. */
    RowFunction widen[RUSH_I64 + 1], narrow[RUSH_I64 + 1];
} ElementwiseKernels;

ISA_DECLARE(ElementwiseKernels, elementwise_kernels);

static inline bool has_wide_form(Dtype dtype) {
    return dtype != RUSH_F64 && !dtype_is_complex(dtype);
}

static inline const NamedRow *row_find(const NamedRow *rows, const char *kind) {
    while (rows->kind && strcmp(rows->kind, kind) != 0)
        rows++;
    return rows->kind ? rows : NULL;
}

/* The function of a float unary node of this kind; NULL if there is none. */
static inline Activation activation_find(Isa isa, const char *kind) {
    const NamedRow *row = row_find(ISA_SELECT(elementwise_kernels, isa)->floats, kind);
    return row ? row->activation : NULL;
}
