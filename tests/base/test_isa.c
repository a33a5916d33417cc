/* The choice of instruction set, for x86 processors and systems that are described by their bits.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* the library has its own */

#ifdef __x86_64__

/* The linker puts this in place of the system's. */
long __wrap_syscall(long number, long request, long feature);
long __wrap_syscall(long number, long request, long feature) {
    assert_int_equal(number, 158); /* arch_prctl */
    assert_int_equal(request, 0x1023);
    assert_int_equal(feature, 18);
    return mock_type(long);
}

#define isa_best isa_best_here
#include "base/os/isa.c" /* NOLINT(bugprone-suspicious-include) */

/* The bits, as Intel's manual numbers them. */
#define AVX_FMA_F16C (1U << 28 | 1U << 12 | 1U << 29)
#define AVX2_BMI (1U << 5 | 1U << 3)
#define F_DQ_BW_VL (1U << 16 | 1U << 17 | 1U << 30 | 1U << 31)
#define VNNI (1U << 11)
#define AMX (1U << 22 | 1U << 24 | 1U << 25)
#define AVX_VNNI (1U << 4)
#define BF16 (1U << 5)

static void each_processor_gets_its_best(void **state) {
    (void)state;
    static const struct {
        unsigned has[WORDS];
        Isa cap, best;
    } cases[] = {
        {{AVX_FMA_F16C, 0, 0, 0, 0, 0x7}, ISA_AMX, ISA_SCALAR},
        {{AVX_FMA_F16C, AVX2_BMI, 0, 0, 0, 0x7}, ISA_AMX, ISA_AVX2},
        {{AVX_FMA_F16C, AVX2_BMI, 0, 0, AVX_VNNI, 0x7}, ISA_AMX, ISA_AVXVNNI},
        {{AVX_FMA_F16C, AVX2_BMI | F_DQ_BW_VL, 0, 0, 0, 0xe7}, ISA_AMX, ISA_AVX2},
        {{AVX_FMA_F16C, AVX2_BMI | F_DQ_BW_VL, VNNI, 0, BF16, 0xe7}, ISA_AMX, ISA_AVX512},
        /* A cap is no promise that the processor has that set. */
        {{AVX_FMA_F16C, AVX2_BMI | F_DQ_BW_VL, VNNI, 0, 0, 0xe7}, ISA_AVXVNNI, ISA_AVX2},
        {{~0U, ~0U, ~0U, ~0U, ~0U, ~0U}, ISA_AVX512, ISA_AVX512},
        {{~0U, ~0U, ~0U, ~0U, ~0U, ~0U}, ISA_NEON, ISA_SCALAR},
        /* The system does not save the registers. */
        {{~0U, ~0U, ~0U, ~0U, ~0U, 0x3}, ISA_AMX, ISA_SCALAR},
        {{~0U, ~0U, ~0U, ~0U, ~0U, 0x7}, ISA_AMX, ISA_AVXVNNI},
        {{~0U, ~0U, ~0U, ~0U, ~0U, 0xe7}, ISA_AMX, ISA_AVX512},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        assert_int_equal(best_for(cases[i].has, cases[i].cap), cases[i].best);
}

static void tiles_need_permission(void **state) {
    (void)state;
    const unsigned has[WORDS] = {AVX_FMA_F16C, AVX2_BMI | F_DQ_BW_VL, VNNI, AMX, BF16, 0x600e7};
    will_return(__wrap_syscall, 0);
    assert_int_equal(best_for(has, ISA_AMX), ISA_AMX);
    will_return(__wrap_syscall, -1);
    assert_int_equal(best_for(has, ISA_AMX), ISA_AVX512);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_processor_gets_its_best),
                                       cmocka_unit_test(tiles_need_permission)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void) {
    print_message("Skipped: this is not x86\n");
    return 0;
}

#endif
