#include "base/os/isa.h"

#include "base/os/cpus.h"
#include "base/os/thread.h"

#if defined __x86_64__

#include <cpuid.h>

/* The registers of CPUID that matter, by leaf, and the state that the system saves. */
enum { ECX_1, EBX_7, ECX_7, EDX_7, EAX_7_1, XCR0, WORDS };
enum { SAVES_YMM = 0x6, SAVES_ZMM = 0xe0, SAVES_TILES = 0x60000 };

/* What each set needs beyond the one below it. Compilers differ in their names for AMX. */
static const unsigned needs[][WORDS] = {
    [ISA_AVX2] =
        {[ECX_1] = bit_AVX | bit_FMA | bit_F16C, [EBX_7] = bit_AVX2 | bit_BMI, [XCR0] = SAVES_YMM},
    [ISA_AVXVNNI] = {[EAX_7_1] = bit_AVXVNNI},
    [ISA_AVX512] = {[EBX_7] = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL,
                    [ECX_7] = bit_AVX512VNNI,
                    [XCR0] = SAVES_ZMM},
    [ISA_AMX] = {[EAX_7_1] = bit_AVX512BF16,
                 [EDX_7] = 1 << 22 /* bf16 */ | 1 << 24 /* tiles */ | 1 << 25 /* int8 */,
                 [XCR0] = SAVES_TILES},
};

/* Read once, since a virtual machine traps every CPUID. */
static unsigned features[WORDS];

static void read_features(void) {
    unsigned *has = features, unused, last_subleaf = 0;
    __get_cpuid(1, &unused, &unused, &has[ECX_1], &unused);
    __get_cpuid_count(7, 0, &last_subleaf, &has[EBX_7], &has[ECX_7], &has[EDX_7]);
    if (last_subleaf >= 1)
        __cpuid_count(7, 1, has[EAX_7_1], unused, unused, unused);
    if (has[ECX_1] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(has[XCR0]), "=d"(unused) : "c"(0));
}

static bool meets_needs(const unsigned has[WORDS], Isa isa) {
    for (; isa != ISA_SCALAR; isa = isa_below(isa))
        for (int i = 0; i < WORDS; i++)
            if (needs[isa][i] & ~has[i])
                return false;
    return true;
}

static Isa best_for(const unsigned has[WORDS], Isa cap) {
    Isa isa = cap <= ISA_AMX ? cap : ISA_SCALAR;
    while (!meets_needs(has, isa) || (isa == ISA_AMX && !cpu_request_tiles()))
        isa--;
    return isa;
}

Isa isa_best(Isa cap) {
    static Once once;
    run_once(&once, read_features);
    return best_for(features, cap);
}

#elif defined __aarch64__

Isa isa_best(Isa cap) {
    Isa best = !cpu_has_dotprod() ? ISA_NEON : cpu_has_i8mm() ? ISA_I8MM : ISA_DOTPROD;
    return cap < ISA_NEON ? ISA_SCALAR : cap < best ? cap : best;
}

#else

Isa isa_best(Isa cap) {
    (void)cap;
    return ISA_SCALAR;
}

#endif
