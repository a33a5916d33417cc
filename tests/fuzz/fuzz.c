#include "fuzz.h"

#include "ir/type.h"
#include "ops/element.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

/* A valid model may loop for ever, so a run is cancelled after this much processor time. */
enum { RUN_MICROSECONDS = 200000, MEMORY_LIMIT = 12 << 20, MOST_ELEMENTS = 1 << 16 };

static rush_context *volatile running;

static void cancel(int signal) {
    (void)signal;
    if (running)
        rush_context_cancel(running); /* NOLINT(bugprone-signal-handler): it is made for this */
}

int LLVMFuzzerInitialize(int *argc, char ***argv) { /* NOLINT(readability-non-const-parameter) */
    (void)argc, (void)argv;
    rush_limit_memory(MEMORY_LIMIT);
    struct itimerval often = {{0, RUN_MICROSECONDS}, {0, RUN_MICROSECONDS}};
    return sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = cancel, .sa_flags = SA_RESTART},
                     NULL) ||
           setitimer(ITIMER_VIRTUAL, &often, NULL);
}

bool succeeded(Status status) {
    if (!status)
        return true;
    const char *message = rush_status_message(status);
    if (!*message || strstr(message, "internal error") == message) {
        (void)fprintf(stderr, "ERROR: a failure that blames no input: %s\n", message);
        abort();
    }
    rush_status_free(status);
    return false;
}

int64_t vary(unsigned *seed, int64_t number) {
    static const int64_t edges[] = {
        INT64_MIN, INT64_MIN + 1, -1,        INT32_MIN, -129,      16,        17,       64,
        257,       65537,         INT32_MAX, 1LL << 32, 1LL << 40, 1LL << 62, INT64_MAX};
    size_t way = below(seed, 8);
    if (way == 0)
        return 0;
    if (way < 3)
        return (int64_t)((uint64_t)number + below(seed, 5) - 2);
    return way < 5 ? (int64_t)below(seed, 12) - 2 : edges[below(seed, COUNT_OF(edges))];
}

double vary_real(unsigned *seed) {
    static const double edges[] = {NAN, INFINITY, -INFINITY, 1e300, -1e30, 1e-40, 1e-300};
    return below(seed, 3) ? (double)vary(seed, 0) / (double)(1 + below(seed, 4))
                          : edges[below(seed, COUNT_OF(edges))];
}

/* Tame inputs are small, and valid as indices. Wild ones have the least sizes, and any values. */
static bool invent(const rush_tensor_info *info, bool wild, Arena *arena, Tensor *input) {
    *input = (Tensor){.size = sizeof *input, .dtype = info->dtype, .rank = info->rank};
    for (int axis = 0; axis < info->rank; axis++) {
        bool may_grow = !wild && info->min_shape[axis] < 3 && info->max_shape[axis] >= 3;
        input->shape[axis] = may_grow ? 3 : info->min_shape[axis];
    }
    int64_t count = ELEMENTS(input);
    if (count > MOST_ELEMENTS || !(input->data = arena_array(arena, BYTES(input), 1)))
        return false;
    unsigned seed = (unsigned)count;
    for (int64_t i = 0; i < count && !dtype_is_complex(info->dtype); i++) {
        if (dtype_is_float(info->dtype))
            store_real(input->data, info->dtype, i, wild ? vary_real(&seed) : (double)(i % 7 - 3));
        else
            store_int(input->data, info->dtype, i, wild ? vary(&seed, i) : i % 2);
    }
    return true;
}

static void run(rush_context *context, const rush_method_info *method, bool wild) {
    Arena arena = {0};
    Tensor *inputs = ARENA_NEW(&arena, Tensor, method->input_count);
    Tensor *outputs = ARENA_NEW(&arena, Tensor, method->output_count);
    bool ready = inputs && outputs;
    for (size_t i = 0; ready && i < method->input_count; i++)
        ready = invent(method->inputs[i], wild, &arena, &inputs[i]);
    for (size_t i = 0; ready && i < method->output_count; i++)
        outputs[i].size = sizeof *outputs;
    running = context;
    if (ready)
        succeeded(rush_run(context, method->name, inputs, method->input_count, outputs,
                           method->output_count));
    running = NULL;
    arena_release(&arena);
}

void exercise(rush_program *program) {
    rush_context_options options = {.size = sizeof options, .threads = 1};
    rush_context *context = NULL;
    succeeded(rush_context_create(program, &options, &context));
    const rush_method_info *method;
    for (size_t i = 0; context && (method = rush_program_method(program, i)); i++) {
        char *report = NULL;
        succeeded(rush_explain(program, method->name, RUSH_JSON, &report));
        rush_report_free(report);
        run(context, method, false);
        run(context, method, true);
    }
    rush_context_destroy(context);
    rush_program_close(program);
}
