/* A file in kernels/ is compiled for each instruction set that CMakeLists.txt names it for, and
 * exports a table of its functions under a name that says which:
 *
 *     ISA_DECLARE(GemmKernels, gemm_kernels);                     in a header
 *     const GemmKernels ISA_NAME(gemm_kernels) = {...};           in kernels/gemm.c
 *     const GemmKernels *kernels = ISA_SELECT(gemm_kernels, isa); in a lowering
 *
 * A set that has no such table uses that of the set below it. With none down to scalar, the result
 * is NULL. */
#ifndef RUSH_BACKENDS_CPU_KERNELS_DISPATCH_H
#define RUSH_BACKENDS_CPU_KERNELS_DISPATCH_H

#include "base/processor.h"

#define ISA_DECLARE(Type, name)                                                                    \
    extern const Type __attribute__((weak, visibility("hidden"))) name##_scalar, name##_avx2,      \
        name##_avxvnni, name##_avx512, name##_amx, name##_neon, name##_dotprod, name##_i8mm

#define ISA_SELECT(name, isa)                                                                      \
    ((__typeof__(&name##_scalar))isa_first_table(                                                  \
        (const void *[ISA_COUNT]){&name##_scalar, &name##_avx2, &name##_avxvnni, &name##_avx512,   \
                                  &name##_amx, &name##_neon, &name##_dotprod, &name##_i8mm},       \
        isa))

static inline const void *isa_first_table(const void *const *tables, Isa isa) {
    while (!tables[isa] && isa != ISA_SCALAR)
        isa = isa_below(isa);
    return tables[isa];
}

#endif
