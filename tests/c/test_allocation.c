/* Fails each allocation in turn, through compiling, loading and running: every one must come back
 * as a status, and leave nothing allocated. */
#include "arrays/npy.h"
#include "ir/type.h"

#include <errno.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

/* The linker sends our own calls here. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes);

/* AddressSanitizer makes every arena item an allocation, so there the later ones are sampled. */
#ifdef __SANITIZE_ADDRESS__
enum { SPARSE = 1 };
#else
enum { SPARSE = 0 };
#endif

static long until_failure = -1;

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    return until_failure-- == 0 ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static Status compile_and_run(const rush_compile_options *options) {
    static uint8_t pixels[2 * 8 * 8];
    rush_context_options threads = {.size = sizeof threads, .threads = 1};
    rush_program *program;
    rush_context *context = NULL;
    TRY(rush_compile("examples/digits/digits.pt2", options, &program));
    Status status = rush_context_create(program, &threads, &context);
    Tensor input = {
        .size = sizeof input, .data = pixels, .dtype = RUSH_U8, .rank = 3, .shape = {2, 8, 8}};
    Tensor outputs[] = {{.size = sizeof(Tensor)}, {.size = sizeof(Tensor)}};
    if (!status)
        status = rush_run(context, NULL, &input, 1, outputs, 2);
    rush_context_destroy(context);
    rush_program_close(program);
    return status;
}

/* Leaks are the sanitizer build's to find. */
static void every_allocation_may_fail(void **state) {
    bool reached = true;
    for (long turn = 0; reached; turn += 1 + SPARSE * turn / 128) {
        until_failure = turn;
        Status status = compile_and_run(*state);
        reached = until_failure < 0;
        until_failure = -1;
        if (status && (!reached || rush_status_code(status) != RUSH_OUT_OF_MEMORY))
            fail_msg("allocation %ld: %s", turn, rush_status_message(status));
        assert_true(reached || turn > 10);
        rush_status_free(status);
    }
}

static int save_calibration(void **state) {
    static char path[] = "/tmp/rushlight-calibration-XXXXXX";
    uint8_t pixels[2 * 8 * 8];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(i % 17);
    Array array = {"arr_0",
                   .tensor = {.data = pixels, .dtype = RUSH_U8, .rank = 3, .shape = {2, 8, 8}}};
    ((rush_compile_options *)*state)->calibration = path;
    return close(mkstemp(path)) != 0 || npz_write(path, (Arrays){&array, 1});
}

static int remove_calibration(void **state) {
    return unlink(((rush_compile_options *)*state)->calibration);
}

int main(void) {
    rush_compile_options cpu = {.size = sizeof cpu}, reference = cpu, quantized = cpu;
    reference.backends = (const char *[]){"reference", NULL};
    quantized.quantize = "int8";
    quantized.threads = 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_allocation_may_fail, &cpu),
        cmocka_unit_test_prestate(every_allocation_may_fail, &reference),
        cmocka_unit_test_prestate_setup_teardown(every_allocation_may_fail, save_calibration,
                                                 remove_calibration, &quantized),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
