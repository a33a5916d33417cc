/* Many contexts share one program. */
#include "../harness/scratch.h"
#include "runtime/runtime.h"

#include <setjmp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { CALLERS = 4, IMAGES = 3 };
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { CALLS = 1000 };
#else
enum { CALLS = 100000 };
#endif

typedef struct Shared {
    rush_program *program;
    rush_pool *pool;
    atomic_int arrivals;
    uint8_t pixels[IMAGES][8][8];
    float first[IMAGES][IMAGES]; /* the confidences, by batch size less one */
} Shared;

typedef struct Caller {
    Shared *shared;
    rush_context_options options;
    Thread thread;
    int wrong;
} Caller;

static bool classify(rush_context *context, Shared *shared, int images, float *scores) {
    rush_tensor input = {sizeof input, shared->pixels, .dtype = RUSH_U8, .rank = 3,
                         .shape = {images, 8, 8}};
    rush_tensor outputs[] = {{.size = sizeof input},
                             {sizeof input, scores, .capacity = sizeof shared->first[0]}};
    Status status = rush_run(context, NULL, &input, 1, outputs, 2);
    rush_status_free(status);
    return !status;
}

static void call_in_turn(Caller *caller, rush_context *context, int count) {
    for (int call = 0; call < count; call++) {
        float scores[IMAGES] = {0};
        caller->wrong += !classify(context, caller->shared, 1 + call % IMAGES, scores) ||
                         memcmp((void *)scores, (void *)caller->shared->first[call % IMAGES],
                                sizeof scores) != 0;
    }
}

/* A barrier for the callers and the test. */
static void meet(Shared *shared) {
    int everyone = (shared->arrivals++ / (CALLERS + 1) + 1) * (CALLERS + 1);
    while (shared->arrivals < everyone)
        thread_yield();
}

/* The test looks at the heap while every caller stands between two barriers. */
static void work(void *user) {
    Caller *caller = user;
    rush_context *context = NULL;
    Status status = rush_context_create(caller->shared->program, &caller->options, &context);
    caller->wrong = status != NULL;
    for (int stage = 0; stage < 2; stage++) {
        if (!status)
            call_in_turn(caller, context, stage ? CALLS / CALLERS : IMAGES);
        meet(caller->shared);
        meet(caller->shared);
    }
    rush_status_free(status);
    rush_context_destroy(context);
}

/* A request that the limit refuses says how much is in use. */
static size_t heap_at_rest(Shared *shared) {
    meet(shared);
    rush_limit_memory(1);
    assert_null(memory_allocate(1));
    size_t bytes = memory_shortfall().needed;
    rush_limit_memory(0);
    meet(shared);
    return bytes;
}

static void callers_get_identical_results_in_flat_memory(void **state) {
    (void)state;
    static Shared shared;
    for (size_t i = 0; i < sizeof shared.pixels; i++)
        ((uint8_t *)shared.pixels)[i] = (uint8_t)(i * i % 17);
    rush_context *context;
    assert_null(rush_compile("examples/digits/digits.pt2", NULL, &shared.program));
    assert_null(rush_pool_create(2, &shared.pool));
    assert_null(rush_context_create(shared.program, NULL, &context));
    for (int images = 1; images <= IMAGES; images++)
        assert_true(classify(context, &shared, images, shared.first[images - 1]));
    rush_context_destroy(context);

    /* One works alone, one has a pool of its own, and two share one. */
    Caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        rush_context_options options = {sizeof options, i < 2 ? i + 1 : 0,
                                        i < 2 ? NULL : shared.pool};
        callers[i] = (Caller){&shared, .options = options};
        assert_null(thread_start(&callers[i].thread, work, &callers[i]));
    }
    size_t warm = heap_at_rest(&shared);
    assert_int_equal(heap_at_rest(&shared), warm);
    for (int i = 0; i < CALLERS; i++) {
        thread_join(&callers[i].thread);
        assert_int_equal(callers[i].wrong, 0);
    }
    rush_pool_destroy(shared.pool);
    rush_program_close(shared.program);
}

typedef struct Counter {
    rush_context *context;
    Thread thread;
    atomic_bool done;
    int wrong;
} Counter;

enum { COUNTS = 100, WIDTH = 4, CACHE_ROWS = 6, MOST_OUTPUTS = 16 };

/* Each run of the golden model adds 1 to the first row of its cache. One that is cancelled either
 * leaves the state alone or asks for a reset, so after it the count starts again. */
static void count_runs(void *user) {
    Counter *counter = user;
    float x[WIDTH] = {1, 2, 3, 4}, cache[CACHE_ROWS][WIDTH];
    int64_t row = 1;
    rush_tensor inputs[] = {{sizeof *inputs, x, .dtype = RUSH_F32, .rank = 2, .shape = {1, WIDTH}},
                            {sizeof *inputs, &row, .dtype = RUSH_I64, .rank = 1, .shape = {1}}};
    size_t output_count = rush_program_method(context_program(counter->context), 0)->output_count;
    for (int finished = 0, count = 0; finished < COUNTS && !counter->wrong;) {
        rush_tensor outputs[MOST_OUTPUTS], state = {sizeof state, cache, .capacity = sizeof cache};
        for (size_t i = 0; i < MOST_OUTPUTS; i++)
            outputs[i] = (rush_tensor){.size = sizeof *outputs};
        Status status = rush_run(counter->context, NULL, inputs, 2, outputs, output_count);
        finished += !status;
        count = status ? 0 : count + 1;
        if (rush_status_code(status) == RUSH_CANCELLED) {
            rush_status_free(status);
            status = rush_state_reset(counter->context);
        }
        if (!status)
            status = rush_state_read(counter->context, "cache", &state);
        counter->wrong = status || cache[0][0] != (float)count;
        rush_status_free(status);
    }
    counter->done = true;
}

static void each_context_has_its_own_state_and_is_cancelled_alone(void **state) {
    (void)state;
    rush_program *program;
    rush_context_options options = {.size = sizeof options};
    assert_null(rush_program_open("tests/compat/0.1.0/stateful.rush", NULL, &program));
    assert_true(rush_program_method(program, 0)->output_count <= MOST_OUTPUTS);
    assert_null(rush_pool_create(2, &options.pool));
    Counter counters[CALLERS] = {0};
    for (Counter *c = counters; c < counters + CALLERS; c++) {
        assert_null(rush_context_create(program, &options, &c->context));
        assert_null(thread_start(&c->thread, count_runs, c));
    }
    for (int i = 0; i < COUNTS && !counters[0].done; i++) {
        rush_context_cancel(counters[0].context);
        wait_seconds(1e-4);
    }
    for (Counter *c = counters; c < counters + CALLERS; c++) {
        thread_join(&c->thread);
        assert_int_equal(c->wrong, 0);
        rush_tensor cache = {.size = sizeof cache};
        assert_null(rush_state_read(c->context, "cache", &cache));
        assert_true(c == counters || *(float *)cache.data == COUNTS);
        rush_context_destroy(c->context);
    }
    rush_pool_destroy(options.pool);
    rush_program_close(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_get_identical_results_in_flat_memory),
        cmocka_unit_test(each_context_has_its_own_state_and_is_cancelled_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
