/* The contract of rushlight.h, on the demo's classifier of digits. */
#include "../harness/scratch.h"
#include "rushlight.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define MODEL "examples/digits/digits.pt2"
#define IMAGES "examples/digits/digits.npy"
#define LENT ((rush_tensor){.size = sizeof(rush_tensor)})

enum { DIGITS = 10, SIDE = 8 };

typedef struct Fixture {
    rush_program *program;
    rush_context *context;
    uint8_t pixels[DIGITS][SIDE * SIDE]; /* a 0, a 1, and so on */
} Fixture;

static void assert_ok(rush_status status) {
    if (status)
        fail_msg("%s", rush_status_message(status));
}

static void assert_fails(rush_status status, rush_code code, const char *words) {
    assert_non_null(status);
    if (rush_status_code(status) != code || !strstr(rush_status_message(status), words))
        fail_msg("wanted %d with '%s', but got %d: %s", code, words, rush_status_code(status),
                 rush_status_message(status));
    rush_status_free(status);
}

static int set_up(void **state) {
    Fixture *fixture = *state = calloc(1, sizeof *fixture);
    FILE *file = fopen(IMAGES, "rb");
    assert_non_null(file);
    assert_int_equal(fseek(file, -(long)sizeof fixture->pixels, SEEK_END), 0);
    assert_int_equal(fread(fixture->pixels, sizeof fixture->pixels, 1, file), 1);
    assert_int_equal(fclose(file), 0);
    assert_ok(rush_compile(MODEL, NULL, &fixture->program));
    assert_ok(rush_context_create(fixture->program, NULL, &fixture->context));
    return 0;
}

static int tear_down(void **state) {
    Fixture *fixture = *state;
    rush_context_destroy(fixture->context);
    rush_program_close(fixture->program);
    free(fixture);
    return 0;
}

static rush_tensor images(Fixture *fixture, int first, int count) {
    return (rush_tensor){.size = sizeof(rush_tensor),
                         .data = fixture->pixels[first],
                         .dtype = RUSH_U8,
                         .rank = 3,
                         .shape = {count, SIDE, SIDE}};
}

/* Asserts nothing, so that any thread may call it. */
static bool recognizes(Fixture *fixture, rush_context *context, int first, int count) {
    rush_tensor input = images(fixture, first, count), outputs[] = {LENT, LENT};
    rush_status status = rush_run(context, NULL, &input, 1, outputs, 2);
    const rush_tensor *digits = &outputs[0];
    bool right =
        !status && digits->dtype == RUSH_I64 && digits->rank == 1 && digits->shape[0] == count;
    for (int i = 0; right && i < count; i++)
        right = ((const int64_t *)digits->data)[i] == first + i;
    rush_status_free(status);
    return right;
}

static void assert_works_and_close(Fixture *fixture, rush_program *program) {
    rush_context *context = NULL;
    assert_ok(rush_context_create(program, NULL, &context));
    assert_true(recognizes(fixture, context, 0, DIGITS));
    rush_context_destroy(context);
    rush_program_close(program);
}

static void success_and_null_handles_are_harmless(void **state) {
    (void)state;
    assert_int_equal(rush_status_code(NULL), RUSH_OK);
    rush_status_free(NULL);
    rush_context_destroy(NULL);
    rush_program_close(NULL);
    rush_pool_destroy(NULL);
    rush_report_free(NULL);
    assert_string_equal(rush_version(), RUSH_VERSION);
    assert_string_equal(rush_dtype_name(RUSH_BF16), "bfloat16");
    assert_int_equal(rush_dtype_size(RUSH_C64), 8);
    assert_null(rush_dtype_name((rush_dtype)99));
    assert_int_equal(rush_dtype_size((rush_dtype)0), 0);
}

static void a_program_describes_itself(void **state) {
    Fixture *fixture = *state;
    const rush_method_info *method = rush_program_method(fixture->program, 0);
    assert_string_equal(method->name, "forward");
    assert_int_equal(method->input_count, 1);
    assert_int_equal(method->output_count, 2);
    assert_string_equal(method->outputs[1]->name, "confidence");
    const rush_tensor_info *input = method->inputs[0];
    assert_int_equal(input->dtype, RUSH_U8);
    assert_int_equal(input->rank, 3);
    assert_true(input->min_shape[0] <= 1 && input->max_shape[0] == INT64_MAX);
    assert_true(input->min_shape[2] == SIDE && input->max_shape[2] == SIDE);
    assert_false(input->written);
    assert_null(rush_program_method(fixture->program, 1));
    assert_null(rush_program_state(fixture->program, 0));
}

static void one_context_serves_any_batch(void **state) {
    Fixture *fixture = *state;
    for (int first = 0; first < DIGITS; first++)
        assert_true(recognizes(fixture, fixture->context, first, DIGITS - first));
}

static void an_output_stays_within_the_callers_buffer(void **state) {
    Fixture *fixture = *state;
    int64_t digits[2] = {-1, -1};
    rush_tensor input = images(fixture, 7, 1), outputs[] = {LENT, LENT};
    outputs[0].data = digits;
    outputs[0].capacity = sizeof *digits;
    assert_ok(rush_run(fixture->context, "forward", &input, 1, outputs, 2));
    assert_ptr_equal(outputs[0].data, digits);
    assert_int_equal(digits[0], 7);

    input = images(fixture, 7, 2);
    outputs[1] = LENT;
    assert_fails(rush_run(fixture->context, NULL, &input, 1, outputs, 2), RUSH_INVALID_ARGUMENT,
                 "capacity");
    assert_int_equal(digits[1], -1);
}

static void two_outputs_cannot_share_a_place(void **state) {
    Fixture *fixture = *state;
    int64_t memory[4];
    rush_tensor input = images(fixture, 7, 2), outputs[] = {LENT, LENT};
    outputs[0].data = memory;
    outputs[0].capacity = sizeof memory;
    outputs[1].data = memory + 2;
    outputs[1].capacity = sizeof memory / 2;
    assert_ok(rush_run(fixture->context, NULL, &input, 1, outputs, 2));
    outputs[1].data = memory + 1;
    assert_fails(rush_run(fixture->context, NULL, &input, 1, outputs, 2), RUSH_INVALID_ARGUMENT,
                 "overlap");
}

static void a_wrong_call_fails_and_leaves_the_context_usable(void **state) {
    Fixture *fixture = *state;
    rush_context *context = fixture->context;
    rush_tensor good = images(fixture, 0, 1), outputs[] = {LENT, LENT};
    rush_tensor wrong[] = {good, good, good, good, good, good, good};
    const char *const words[] = {"size", "uint8", "uint8", "rank", "axis 1", "axis 0", "data"};
    wrong[0].size = 0;
    wrong[1].dtype = RUSH_F32;
    wrong[2].dtype = (rush_dtype)99;
    wrong[3].rank = RUSH_MAX_RANK + 1;
    wrong[4].shape[1] = SIDE + 1;
    wrong[5].shape[0] = -1;
    wrong[6].data = NULL;
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        assert_fails(rush_run(context, NULL, &wrong[i], 1, outputs, 2), RUSH_INVALID_ARGUMENT,
                     words[i]);
    assert_fails(rush_run(context, NULL, NULL, 0, outputs, 2), RUSH_INVALID_ARGUMENT, "1 input");
    assert_fails(rush_run(context, NULL, &good, 1, NULL, 0), RUSH_INVALID_ARGUMENT, "2 outputs");
    assert_fails(rush_run(context, "other", &good, 1, outputs, 2), RUSH_INVALID_ARGUMENT, "other");
    assert_fails(rush_state_read(context, "cache", outputs), RUSH_INVALID_ARGUMENT, "cache");
    assert_fails(rush_state_write(context, "cache", &good), RUSH_INVALID_ARGUMENT, "cache");
    assert_true(recognizes(fixture, context, 0, DIGITS));
}

static void a_cancel_between_runs_is_forgotten(void **state) {
    Fixture *fixture = *state;
    rush_context_cancel(fixture->context);
    assert_true(recognizes(fixture, fixture->context, 0, 1));
}

static void a_clone_outlives_its_source(void **state) {
    Fixture *fixture = *state;
    rush_context *source = NULL, *clone = NULL;
    assert_ok(rush_context_create(fixture->program, NULL, &source));
    assert_ok(rush_context_clone(source, NULL, &clone));
    rush_context_destroy(source);
    assert_true(recognizes(fixture, clone, 0, 1));
    rush_context_destroy(clone);
}

static void a_saved_program_opens_again(void **state) {
    Fixture *fixture = *state;
    const char *path = scratch_path("saved.rush");
    rush_program *program = NULL;
    assert_ok(rush_program_save(fixture->program, path));
    assert_ok(rush_program_open(path, NULL, &program));
    assert_int_equal(unlink(path), 0);
    assert_works_and_close(fixture, program);
    assert_fails(rush_program_open(path, NULL, &program), RUSH_SYSTEM, path);
    assert_fails(rush_program_open(MODEL, NULL, &program), RUSH_INVALID_FILE, MODEL);
    assert_fails(rush_compile(IMAGES, NULL, &program), RUSH_INVALID_FILE, "digits.npy");
}

/* The file has other bytes on either side, as an APK has. Those within the length are ignored too,
 * and make it large enough to be mapped. */
static void a_program_opens_from_any_part_of_a_file(void **state) {
    enum { PADDED = 2 << 20 };
    Fixture *fixture = *state;
    size_t count = 0;
    const void *bytes = rush_program_bytes(fixture->program, &count);
    const size_t offsets[] = {0, 4, 64, 70001, 70016};
    for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++) {
        FILE *file = fopen(scratch_path("bundle"), "w+b");
        assert_int_equal(fseek(file, (long)offsets[i], SEEK_SET), 0);
        assert_int_equal(fwrite(bytes, 1, count, file), count);
        assert_int_equal(fseek(file, PADDED, SEEK_CUR) || fputc(1, file) != 1 || fclose(file), 0);
        file = fopen(scratch_path("bundle"), "rb");
        int descriptor = fileno(file);
        const size_t lengths[] = {count, PADDED, 0};
        rush_program *programs[3], *none;
        for (size_t j = 0; j < 3; j++)
            assert_ok(rush_program_open_descriptor(descriptor, offsets[i], lengths[j], NULL,
                                                   &programs[j]));
        assert_fails(rush_program_open_descriptor(descriptor, offsets[i], count - 1, NULL, &none),
                     RUSH_INVALID_FILE, "cut short");
        assert_fails(rush_program_open_descriptor(descriptor, offsets[i], UINT64_MAX, NULL, &none),
                     RUSH_INVALID_ARGUMENT, "and so not");
        assert_int_equal(lseek(descriptor, 0, SEEK_CUR), 0);
        assert_int_equal(fclose(file), 0);
        assert_fails(rush_program_open_descriptor(descriptor + 100, 0, 0, NULL, &none), RUSH_SYSTEM,
                     "descriptor");
        for (size_t j = 0; j < 3; j++)
            assert_works_and_close(fixture, programs[j]);
    }
}

/* Bytes past a file's end are ignored, and make this one large enough to be mapped. */
static void a_programs_bytes_outlast_its_file(void **state) {
    Fixture *fixture = *state;
    const char *path = scratch_path("large.rush");
    rush_program *early = NULL, *late = NULL;
    assert_ok(rush_program_save(fixture->program, path));
    assert_int_equal(truncate(path, 2 << 20), 0);
    assert_ok(rush_program_open(path, NULL, &early));
    assert_ok(rush_program_open(path, NULL, &late));
    size_t count = 0;
    const void *bytes = rush_program_bytes(early, &count);
#ifdef _WIN32 /* which lets nobody write to it */
    assert_int_not_equal(truncate(path, 0), 0);
    assert_non_null(rush_program_bytes(late, &count));
#else
    assert_int_equal(truncate(path, 0), 0);
    assert_int_equal(unlink(path), 0);
    assert_null(rush_program_bytes(late, &count));
    assert_int_equal(count, 0);
#endif
    const void *expected = rush_program_bytes(fixture->program, &count);
    assert_true(memcmp(bytes, expected, count) == 0);
    rush_program_close(early);
    rush_program_close(late);
}

static void memory_opens_at_any_alignment_but_not_cut_short(void **state) {
    Fixture *fixture = *state;
    size_t count = 0;
    const void *bytes = rush_program_bytes(fixture->program, &count);
    rush_program *program = NULL;
    assert_ok(rush_program_open_memory(bytes, count, NULL, &program));
    assert_ptr_equal(rush_program_bytes(program, &count), bytes);
    assert_works_and_close(fixture, program);

    char *shifted = malloc(count + 1);
    memcpy(shifted + 1, bytes, count);
    assert_ok(rush_program_open_memory(shifted + 1, count, NULL, &program));
    assert_works_and_close(fixture, program);
    for (size_t kept = 0; kept < count; kept += 1 + kept / 4)
        assert_fails(rush_program_open_memory(shifted + 1, kept, NULL, &program), RUSH_INVALID_FILE,
                     "");
    free(shifted);
}

static void compiling_twice_gives_the_same_bytes(void **state) {
    Fixture *fixture = *state;
    rush_program *again = NULL;
    assert_ok(rush_compile(MODEL, NULL, &again));
    size_t count = 0, count_again = 0;
    const void *bytes = rush_program_bytes(fixture->program, &count);
    const void *bytes_again = rush_program_bytes(again, &count_again);
    assert_int_equal(count, count_again);
    assert_true(memcmp(bytes, bytes_again, count) == 0);
    rush_program_close(again);
}

static void a_later_headers_options_pass_while_the_new_fields_are_zero(void **state) {
    Fixture *fixture = *state;
    struct {
        rush_context_options known;
        size_t added;
    } later = {.known = {.size = sizeof later, .threads = 1}};
    rush_context *context = NULL;
    assert_ok(rush_context_create(fixture->program, &later.known, &context));
    rush_context_destroy(context);
    later.added = 1;
    assert_fails(rush_context_create(fixture->program, &later.known, &context), RUSH_UNSUPPORTED,
                 "rush_context_options");
    later.known.size = 0;
    assert_fails(rush_context_create(fixture->program, &later.known, &context),
                 RUSH_INVALID_ARGUMENT, "size");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(success_and_null_handles_are_harmless),
        cmocka_unit_test(a_program_describes_itself),
        cmocka_unit_test(one_context_serves_any_batch),
        cmocka_unit_test(an_output_stays_within_the_callers_buffer),
        cmocka_unit_test(two_outputs_cannot_share_a_place),
        cmocka_unit_test(a_wrong_call_fails_and_leaves_the_context_usable),
        cmocka_unit_test(a_cancel_between_runs_is_forgotten),
        cmocka_unit_test(a_clone_outlives_its_source),
        cmocka_unit_test(a_saved_program_opens_again),
        cmocka_unit_test(a_program_opens_from_any_part_of_a_file),
        cmocka_unit_test(a_programs_bytes_outlast_its_file),
        cmocka_unit_test(memory_opens_at_any_alignment_but_not_cut_short),
        cmocka_unit_test(compiling_twice_gives_the_same_bytes),
        cmocka_unit_test(a_later_headers_options_pass_while_the_new_fields_are_zero),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
