/* Under AddressSanitizer, going one byte past a tensor ends the process, wherever it lies. */
#include "base/poison.h"
#include "runtime/runtime.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#undef fail
#include <cmocka.h>

#if POISONING

#include <sys/wait.h>
#include <unistd.h>

/* The write is made by a child, whose report comes back through a pipe. */
static void assert_caught(const void *address) {
    int ends[2], ending;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        *(volatile char *)address = 1;
        _exit(0);
    }
    close(ends[1]);
    FILE *report = fdopen(ends[0], "r");
    bool reported = false;
    for (char line[256]; fgets(line, sizeof line, report);)
        reported = reported || strstr(line, "ERROR: AddressSanitizer");
    assert_int_equal(fclose(report), 0);
    assert_int_equal(waitpid(child, &ending, 0), child);
    assert_true(reported && ending != 0);
}

/* Symbols would take seconds for each report. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "symbolize=0";
}

static void assert_fenced(const void *data, size_t bytes) {
    assert_null(__asan_region_is_poisoned((void *)data, bytes));
    assert_caught((const char *)data + bytes);
}

typedef struct Tally {
    rush_context *context;
    int in_scratch, elsewhere;
} Tally;

static void check_tensor(Tally *tally, const void *data, size_t bytes) {
    Bytes scratch = context_scratch(tally->context);
    bool inside = (uintptr_t)data - (uintptr_t)scratch.data < scratch.count;
    *(inside ? &tally->in_scratch : &tally->elsewhere) += 1;
    assert_fenced(data, bytes);
}

static void check_value(void *tally, const Value *value, Dtype dtype, const void *data,
                        const View *view) {
    (void)dtype, (void)view;
    check_tensor(tally, data, BYTES(value));
}

static Status check_outputs(void *tally, const Graph *graph, const Tensor *const *outputs,
                            double seconds) {
    (void)seconds;
    for (size_t i = 0; i < graph->output_count; i++)
        check_tensor(tally, outputs[i]->data, BYTES(outputs[i]));
    return NULL;
}

/* The second batch is smaller, so it lies in memory that is too large for it. */
static void run_digits(rush_compile_options options, Tracer tracer) {
    static uint8_t pixels[3][8][8];
    rush_program *program;
    Tally tally = {0};
    options.size = sizeof options;
    assert_null(rush_compile("examples/digits/digits.pt2", &options, &program));
    rush_context_options alone = {sizeof alone, .threads = 1};
    assert_null(rush_context_create(program, &alone, &tally.context));
    tracer.observer.user = &tally;
    context_set_tracer(tally.context, &tracer);
    for (int batch = 3; batch >= 2; batch--) {
        Tensor input = {sizeof input, pixels, .dtype = RUSH_U8, .rank = 3, .shape = {batch, 8, 8}};
        Tensor outputs[] = {{.size = sizeof input}, {.size = sizeof input}};
        assert_null(rush_run(tally.context, NULL, &input, 1, outputs, 2));
    }
    assert_true(tally.in_scratch > 0 && tally.elsewhere > 0);
    rush_context_destroy(tally.context);
    rush_program_close(program);
}

static void past_a_reference_kernels_result(void **state) {
    (void)state;
    run_digits((rush_compile_options){.backends = (const char *[]){"reference", NULL}},
               (Tracer){.observer.value = check_value});
}

static void past_a_tensor_between_partitions(void **state) {
    (void)state;
    run_digits((rush_compile_options){.exclude = (const char *[]){"aten.conv*", NULL}},
               (Tracer){.leave = check_outputs});
}

static void around_an_arenas_allocation(void **state) {
    (void)state;
    Arena arena = {0};
    for (size_t bytes = 0; bytes < 100; bytes += 32) {
        const char *data = arena_data(&arena, bytes);
        assert_non_null(arena_data(&arena, bytes));
        assert_fenced(data, bytes);
        assert_caught(data - 1);
    }
    arena_release(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(past_a_reference_kernels_result),
                                       cmocka_unit_test(past_a_tensor_between_partitions),
                                       cmocka_unit_test(around_an_arenas_allocation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void) {
    print_message("Skipped: this build has no AddressSanitizer; `make sanitize` runs it\n");
    return 0;
}

#endif
