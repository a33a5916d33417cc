/* Fails each allocation in turn, through compiling, loading and running: every one must come back
 * as a status, and leave nothing allocated. Those of jansson, minizip and zlib fail too. */
#include "arrays/npy.h"
#include "ir/type.h"

#include <errno.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
/* AddressSanitizer makes every arena item an allocation, so there the later ones are sampled. */
#ifdef __SANITIZE_ADDRESS__
enum { SPARSE = 1 };
#define REAL_MALLOC __interceptor_malloc
#else
enum { SPARSE = 0 };
#define REAL_MALLOC __libc_malloc
#endif
void *REAL_MALLOC(size_t bytes);

/* The linker sends our own calls here. */
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes);
json_t *__real_json_loadb(const char *text, size_t length, size_t flags, json_error_t *error);
json_t *__wrap_json_loadb(const char *text, size_t length, size_t flags, json_error_t *error);

static long until_failure = -1;
static bool fail_libraries;
static long parser_allocations = -1; /* outside the parser */

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    bool fails = !fail_libraries && until_failure-- == 0;
    return fails ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
}

json_t *__wrap_json_loadb(const char *text, size_t length, size_t flags, json_error_t *error) {
    parser_allocations = 0;
    json_t *json = __real_json_loadb(text, length, flags, error);
    parser_allocations = -1;
    return json;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* The parser's thousands are sampled. Its buffer for a token doubles, and is spared: jansson 2.14
 * drops a character if that fails, which is why the importer makes sure of the room beforehand. */
static bool may_fail(size_t bytes) {
    if (parser_allocations < 0)
        return fail_libraries;
    return fail_libraries && (bytes & (bytes - 1)) && parser_allocations++ % 97 == 0;
}

/* Every shared library finds this one before libc's. A sanitizer calls it before it is ready. */
__attribute__((visibility("default"), no_sanitize("address", "undefined"))) void *
malloc(size_t size) {
    if (until_failure < 0 || !may_fail(size) || until_failure-- != 0)
        return REAL_MALLOC(size);
    errno = ENOMEM;
    return NULL;
}

static const char *model_path = "examples/digits/digits.pt2";

static Status compile_and_run(const rush_compile_options *options) {
    static uint8_t pixels[2 * 8 * 8];
    rush_context_options threads = {.size = sizeof threads, .threads = 1};
    rush_program *program;
    rush_context *context = NULL;
    TRY(rush_compile(model_path, options, &program));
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

/* Each limit is a little over what the run before it was found to need. */
static void any_limit_gives_an_error_and_keeps_nothing(void **state) {
    for (size_t limit = 1; limit;) {
        rush_limit_memory(limit);
        Status status = compile_and_run(*state);
        assert_true(status ? rush_status_code(status) == RUSH_OUT_OF_MEMORY : limit > 1);
        limit = status ? memory_shortfall().needed + limit / 16 : 0;
        rush_status_free(status);
        rush_limit_memory(1);
        assert_null(memory_allocate(2));
        assert_int_equal(memory_shortfall().needed, 2);
    }
    rush_limit_memory(0);
}

/* The same model with its entries deflated, as a zip tool would leave it. */
static void deflate_model(const char *path) {
    static char contents[1 << 17], name[256];
    unzFile from = unzOpen(model_path);
    zipFile to = zipOpen(path, APPEND_STATUS_CREATE);
    for (int found = unzGoToFirstFile(from); found == UNZ_OK; found = unzGoToNextFile(from)) {
        unzGetCurrentFileInfo(from, &(unz_file_info){0}, name, sizeof name, NULL, 0, NULL, 0);
        unzOpenCurrentFile(from);
        int count = unzReadCurrentFile(from, contents, sizeof contents);
        zipOpenNewFileInZip(to, name, NULL, NULL, 0, NULL, 0, NULL, Z_DEFLATED, Z_BEST_SPEED);
        assert_int_equal(zipWriteInFileInZip(to, contents, (unsigned)count), ZIP_OK);
    }
    unzClose(from);
    assert_int_equal(zipClose(to, NULL), ZIP_OK);
}

static void every_allocation_of_a_library_may_fail(void **state) {
    static char path[] = "/tmp/rushlight-model-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    deflate_model(path);
    model_path = path;
    fail_libraries = true;
    every_allocation_may_fail(state);
    unlink(path);
}

static int save_calibration(void **state) {
    static char path[64];
    strcpy(path, "/tmp/rushlight-calibration-XXXXXX");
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
        cmocka_unit_test_prestate_setup_teardown(any_limit_gives_an_error_and_keeps_nothing,
                                                 save_calibration, remove_calibration, &quantized),
        cmocka_unit_test_prestate_setup_teardown(every_allocation_of_a_library_may_fail,
                                                 save_calibration, remove_calibration, &quantized),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
