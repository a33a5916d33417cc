/* A kernel file is compiled once for each of several instruction sets, and exports a table of its
 * functions:
 *
 *     ISA_DECLARE(GemmKernels, gemm_kernels);                     in its header
 *     const GemmKernels ISA_NAME(gemm_kernels) = {...};           in the file
 *     const GemmKernels *kernels = ISA_SELECT(gemm_kernels, isa); in a lowering
 *
 * sets.cmake finds each line of the second kind, and lists the sets that have that table in the
 * array `gemm_kernels_tables`. A set that lacks one uses that of the set below it. With none down
 * to scalar, ISA_SELECT gives NULL. */
#pragma once

#include "base/processor.h"

/* KERNELS is the set that a kernel is being compiled for. */
#define ISA_NAME(name) ISA_JOIN(name, KERNELS)
#define ISA_JOIN(name, set) ISA_PASTE(name, set)
#define ISA_PASTE(name, set) name##_##set

#define ISA_DECLARE(Type, name)                                                                    \
    extern const Type ISA_NAME(name);                                                              \
    extern const void *const name##_tables[ISA_COUNT]

#define ISA_SELECT(name, isa) ((__typeof__(&ISA_NAME(name)))isa_first_table(name##_tables, isa))

static inline const void *isa_first_table(const void *const *tables, Isa isa) {
    while (!tables[isa] && isa != ISA_SCALAR)
        isa = isa_below(isa);
    return tables[isa];
}
