/* The instruction sets that have kernels, and which of them this process may use. */
#pragma once

/* Each architecture's are in order of preference. */
typedef enum Isa {
    ISA_SCALAR, /* portable C */
    ISA_AVX2,   /* with FMA and F16C */
    ISA_AVXVNNI,
    ISA_AVX512, /* F, BW, DQ, VL and VNNI */
    ISA_AMX,    /* int8 and bf16, with AVX-512's bf16 conversions */
    ISA_NEON,
    ISA_DOTPROD,
    ISA_I8MM,
    ISA_COUNT,
} Isa;

#ifdef __aarch64__
#define ISA_HIGHEST ISA_I8MM
#else
#define ISA_HIGHEST ISA_AMX
#endif

/* The best other set that every processor with this one has. */
static inline Isa isa_below(Isa isa) {
    return isa == ISA_AVX512 ? ISA_AVX2 : isa == ISA_NEON ? ISA_SCALAR : isa - 1;
}

/* The best that is usable, up to `cap`. Another architecture's cap leaves ISA_SCALAR. */
Isa isa_best(Isa cap);
