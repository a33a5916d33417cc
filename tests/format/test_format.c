/* Damaged .rush files: each is refused with a message, or runs. */
#include "base/table.h"
#include "format/header.h"
#include "ir/type.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

static int compile_model(void **state) {
    return rush_compile("examples/digits/digits.pt2", NULL, (rush_program **)state) != NULL;
}

static int compile_in_4_bits(void **state) {
    rush_compile_options options = {.size = sizeof options, .quantize = "int4"};
    return rush_compile("examples/digits/digits.pt2", &options, (rush_program **)state) != NULL;
}

static int close_model(void **state) {
    rush_program_close(*state);
    return 0;
}

static uint8_t *copy_image(void **state, size_t *bytes) {
    const void *image = rush_program_bytes(*state, bytes);
    uint8_t *copy = memory_allocate(*bytes);
    assert_non_null(copy);
    return memcpy(copy, image, *bytes);
}

static void assert_refused(const void *image, size_t bytes, const char *reason) {
    rush_program *program;
    Status status = rush_program_open_memory(image, bytes, NULL, &program);
    assert_null(program);
    assert_non_null(strstr(rush_status_message(status), reason));
    rush_status_free(status);
}

static void a_file_cut_short_says_so(void **state) {
    size_t bytes;
    const void *image = rush_program_bytes(*state, &bytes);
    for (size_t kept = 4; kept < bytes; kept += 1 + kept / 16)
        assert_refused(image, kept, "cut short");
    assert_refused(image, bytes - 1, "cut short");
    assert_refused(image, 0, "empty");
}

static void a_changed_description_fails_its_checksum(void **state) {
    size_t bytes;
    uint8_t *image = copy_image(state, &bytes);
    image[sizeof(Header) + 40] ^= 1;
    assert_refused(image, bytes, "checksum");
    memory_release(image);
}

static void a_newer_file_names_the_release_that_it_needs(void **state) {
    size_t bytes;
    uint8_t *image = copy_image(state, &bytes);
    ((Header *)image)->version++;
    memcpy(((Header *)image)->release, "7.1.0", sizeof "7.1.0");
    assert_refused(image, bytes, "needs Rushlight 7.1.0");
    memory_release(image);
}

static void compiling_twice_gives_the_same_bytes(void **state) {
    void *again;
    assert_int_equal(compile_model(&again), 0);
    size_t bytes, bytes_again;
    const void *image = rush_program_bytes(*state, &bytes);
    const void *image_again = rush_program_bytes(again, &bytes_again);
    assert_int_equal(bytes, bytes_again);
    assert_memory_equal(image, image_again, bytes);
    rush_program_close(again);
}

static Status run_on_zeros(const rush_program *program) {
    static float zeros[1 << 14];
    const rush_method_info *method = rush_program_method(program, 0);
    if (method->input_count != 1 || method->output_count != 2)
        return NULL;
    Tensor input = {.size = sizeof input,
                    .data = zeros,
                    .dtype = method->inputs[0]->dtype,
                    .rank = method->inputs[0]->rank};
    for (int axis = 0; axis < input.rank; axis++)
        input.shape[axis] =
            method->inputs[0]->min_shape[axis] ? method->inputs[0]->min_shape[axis] : 2;
    if (BYTES(&input) > sizeof zeros)
        return NULL;
    rush_context *context;
    TRY(rush_context_create(program, &(rush_context_options){sizeof(rush_context_options), 1, NULL},
                            &context));
    Tensor outputs[] = {{.size = sizeof(Tensor)}, {.size = sizeof(Tensor)}};
    Status status = rush_run(context, NULL, &input, 1, outputs, 2);
    rush_context_destroy(context);
    return status;
}

/* The checksum is made right again, as a hostile file's would be. */
static void no_changed_byte_crashes_it(void **state) {
    size_t bytes, refused = 0, ran = 0;
    uint8_t *image = copy_image(state, &bytes), *description = image + sizeof(Header);
    Header *header = (Header *)image;
    static const uint8_t changes[] = {1, 6, 0x80};
    for (size_t i = 0; i < header->description_bytes * COUNT_OF(changes); i++) {
        uint8_t *byte = &description[i / COUNT_OF(changes)];
        *byte ^= changes[i % COUNT_OF(changes)];
        header->description_hash = hash_bytes(0, description, header->description_bytes);
        rush_program *program;
        Status status = rush_program_open_memory(image, bytes, NULL, &program);
        if (!status)
            status = run_on_zeros(program);
        assert_true(!status || *rush_status_message(status));
        ++*(status ? &refused : &ran);
        rush_status_free(status);
        rush_program_close(program);
        *byte ^= changes[i % COUNT_OF(changes)];
    }
    assert_true(refused > 0 && ran > 0);
    memory_release(image);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_cut_short_says_so),
        cmocka_unit_test(a_changed_description_fails_its_checksum),
        cmocka_unit_test(a_newer_file_names_the_release_that_it_needs),
        cmocka_unit_test(compiling_twice_gives_the_same_bytes),
        cmocka_unit_test(no_changed_byte_crashes_it),
    };
    const struct CMUnitTest narrow_tests[] = {cmocka_unit_test(no_changed_byte_crashes_it)};
    return cmocka_run_group_tests(tests, compile_model, close_model) +
           cmocka_run_group_tests(narrow_tests, compile_in_4_bits, close_model);
}
