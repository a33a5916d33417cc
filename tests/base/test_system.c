/* What base/os promises on every system. */
#include "../harness/scratch.h"
#include "base/os/library.h"
#include "base/os/mapping.h"
#include "base/os/pages.h"
#include "base/os/path.h"
#include "base/os/process.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define FOREIGN "modèle 模型 🕯"

static const char *own_path;

static void assert_ok(Status status) {
    if (status)
        fail_msg("%s", rush_status_message(status));
}

static void assert_fails(Status status, const char *words) {
    assert_non_null(status);
    if (!strstr(rush_status_message(status), words))
        fail_msg("wanted '%s', but got: %s", words, rush_status_message(status));
    rush_status_free(status);
}

static Bytes bytes_of(const char *text) {
    return (Bytes){(const uint8_t *)text, strlen(text)};
}

static void assert_holds(const char *path, const char *expected) {
    Text text = {0};
    assert_ok(file_read(path, &text));
    assert_int_equal(text.length, strlen(expected));
    assert_memory_equal(text.chars, expected, text.length);
    text_release(&text);
}

static void assert_lists(const char *path, const char *expected) {
    Listing listing;
    const char *names = "";
    assert_ok(folder_list(path, &scratch_arena, &listing));
    for (size_t i = 0; i < listing.count; i++)
        names = arena_format(&scratch_arena, "%s%s;", names, listing.names[i]);
    assert_string_equal(names, expected);
}

static void a_path_may_be_long_and_in_any_script(void **state) {
    (void)state;
    const char *folder = scratch_path("deep");
    for (int i = 0; i < 30; i++)
        folder = arena_format(&scratch_arena, "%s/" FOREIGN, folder);
    const char *path = arena_format(&scratch_arena, "%s/" FOREIGN ".rush", folder);
    assert_ok(folder_create_private(folder));
    assert_ok(file_replace(path, bytes_of("first\r\n\032")));
    assert_holds(path, "first\r\n\032");
    assert_ok(file_replace(path, bytes_of("second\n")));
    assert_holds(path, "second\n");
    assert_lists(folder, FOREIGN ".rush;");
    assert_true(path_is_folder(folder) && !path_is_folder(path) && path_exists(path));
    assert_true(
        paths_are_one_file(path, arena_format(&scratch_arena, "%s/./" FOREIGN ".rush", folder)));
    folder_remove(scratch_path("deep"));
    assert_false(path_exists(scratch_path("deep")));
}

static void a_failure_names_the_file(void **state) {
    (void)state;
    Mapping mapping;
    assert_fails(file_replace(scratch_path("none/" FOREIGN), bytes_of("")), FOREIGN);
    assert_fails(file_replace(scratch_path("."), bytes_of("")), "cannot write");
    assert_fails(mapping_open(scratch_path(FOREIGN), &mapping), FOREIGN);
    assert_fails(mapping_open(scratch_path("."), &mapping), "is a folder");
    Library *library;
    assert_ok(file_write(scratch_path("text"), bytes_of("no library")));
    assert_fails(library_open(scratch_path("text"), &library), "text");
}

/* A system may refuse the save, but it must then leave the old file whole. */
static void a_save_never_changes_what_is_mapped(void **state) {
    (void)state;
    static char old[2 << 20];
    memset(old, 'a', sizeof old - 1);
    const char *path = scratch_path("mapped");
    Mapping mapping;
    assert_ok(file_write(path, bytes_of(old)));
    assert_ok(mapping_open(path, &mapping));
    assert_non_null(mapping.region);
    Status refusal = file_replace(path, bytes_of("new"));
#ifndef _WIN32
    assert_ok(refusal);
#endif
    assert_memory_equal(mapping.bytes.data, old, sizeof old - 1);
    assert_ok(mapping_close(&mapping, path, NULL));
    assert_holds(path, refusal ? old : "new");
    rush_status_free(refusal);
}

static void a_folder_is_listed_in_natural_order(void **state) {
    (void)state;
    const char *names[] = {"list/a10", "list/a9b", "list/.hidden", "list/b", "list/a9", "list/a11"};
    assert_ok(folder_create(scratch_path("list")));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_ok(file_write(scratch_path(names[i]), bytes_of("")));
    assert_lists(scratch_path("list"), "a9;a9b;a10;a11;b;");
}

static void wildcards_are_a_shells(void **state) {
    (void)state;
    static const char *const matching[][2] = {{"*", ""},
                                              {"a*c", "a.b/c"},
                                              {"*.conv?", "x.conv1.conv2"},
                                              {"l[0-3].*", "l2.fc"},
                                              {"[!a-c]", "d"},
                                              {"[]a]", "]"},
                                              {"[a-]", "-"},
                                              {"a\\*", "a*"},
                                              {"*a*a*b", "aaab"},
                                              {"[", "["}};
    static const char *const others[][2] = {{"a", "A"},      {"?", ""},       {"[0-3]", "4"},
                                            {"", "a"},       {"[!a-c]", "b"}, {"a\\*", "ab"},
                                            {"*a*b", "aaaa"}};
    for (size_t i = 0; i < COUNT_OF(matching); i++)
        assert_true(wildcards_match(matching[i][0], matching[i][1]));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(wildcards_match(others[i][0], others[i][1]));
}

static void clearing_reaches_every_byte_and_no_other(void **state) {
    (void)state;
    enum { BYTES = 5 << 20, EDGE = 100 };
    char *memory = memory_allocate(BYTES);
    memset(memory, 1, BYTES);
    pages_clear(memory + EDGE, BYTES - 2 * EDGE);
    assert_true(bytes_are_zero(memory + EDGE, BYTES - 2 * EDGE));
    assert_true(memory[EDGE - 1] == 1 && memory[BYTES - EDGE] == 1);
    memory_release(memory);
}

/* This program, given arguments, prints them and leaves a mark in its folder. */
static void a_child_gets_its_words_as_they_are(void **state) {
    (void)state;
    const char *words[] = {own_path, "", "a \"b\" \\\"c\\", "$HOME %PATH% ; *", FOREIGN, NULL};
    Text output = {0};
    bool succeeded;
    assert_ok(folder_create(scratch_path(FOREIGN " folder")));
    assert_ok(process_run(&(Process){.arguments = words, scratch_path(FOREIGN " folder"), NULL},
                          &output, &succeeded));
    assert_string_equal(output.chars, "\na \"b\" \\\"c\\\n$HOME %PATH% ; *\n" FOREIGN "\n");
    assert_true(succeeded && path_exists(scratch_path(FOREIGN " folder/mark")));
    words[0] = "no-such-program";
    assert_ok(process_run(&(Process){.arguments = words}, &output, &succeeded));
    assert_true(!succeeded && strstr(output.chars, "cannot run no-such-program"));
    text_release(&output);
}

int main(int argc, char **argv) {
    process_begin(&argc, &argv);
    for (int i = 1; i < argc; i++)
        puts(argv[i]);
    if (argc > 1)
        return file_write("mark", bytes_of("")) != NULL;
    own_path = argv[0];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_may_be_long_and_in_any_script),
        cmocka_unit_test(a_failure_names_the_file),
        cmocka_unit_test(a_save_never_changes_what_is_mapped),
        cmocka_unit_test(a_folder_is_listed_in_natural_order),
        cmocka_unit_test(wildcards_are_a_shells),
        cmocka_unit_test(clearing_reaches_every_byte_and_no_other),
        cmocka_unit_test(a_child_gets_its_words_as_they_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
