/* The planner alone, with lowerings and fusions that these tests make up. */
#include "backends/cpu/plan/planner.h"
#include "ir/builder.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

/* A whole number of cache lines, so that nothing but a gap can lie between two buffers. */
enum { NODES = 4, LENGTH = 48, TENSOR_BYTES = LENGTH * sizeof(float), SCRATCH_BYTES = 128 };

/* Each step also reads one byte, at `offset` in one of these. */
typedef enum Target { NOTHING, INPUT, INPUT_WITH_SLACK, OUTPUT, OWN_BUFFER, SCRATCH } Target;
static struct {
    Target target;
    int64_t offset;
} probe;

typedef struct Addition {
    Ref x, y, own;
    float amount;
} Addition;

static void add_task(const void *args, const Worker *w) {
    const Addition *s = args;
    const float *x = ref_data(w, s->x);
    float *y = ref_data(w, s->y);
    for (int64_t i = w->first; i < w->end; i++)
        y[i] = x[i] + s->amount;
}

static void probe_task(const void *args, const Worker *w) {
    const Addition *s = args;
    const volatile char *targets[] = {
        [INPUT] = ref_data(w, s->x),  [INPUT_WITH_SLACK] = ref_data(w, s->x),
        [OUTPUT] = ref_data(w, s->y), [OWN_BUFFER] = ref_data(w, s->own),
        [SCRATCH] = w->scratch,
    };
    (void)targets[probe.target][probe.offset];
}

static void plan_addition(Planner *p, const Node *first, const Node *last, float amount) {
    bool probes = probe.target && first->index == 1; /* both of its tensors are the plan's own */
    unsigned slack = probes && probe.target == INPUT_WITH_SLACK ? WITH_SLACK : 0;
    Addition s = {.amount = amount};
    s.x = plan_input(p, first->inputs[0], ROW_MAJOR | slack).at;
    s.y = plan_output(p, last->outputs[0], ROW_MAJOR).at;
    s.own = plan_buffer(p, TENSOR_BYTES);
    plan_step(p, (Step){"add", add_task, LENGTH, .tasks = 5}, &s, sizeof s);
    if (probes)
        plan_step(p, (Step){"probe", probe_task, 1, .tasks = 1, SCRATCH_BYTES}, &s, sizeof s);
}

static void add_one(Planner *p, const Node *node) {
    plan_addition(p, node, node, 1);
}

static const Lowering adds_one = {.lower = add_one}, unused = {0};

/* Gives what a chain of nodes makes of each element, where each node is lowered to add one. */
static float run_chain(const Fusion *fusions, size_t fusion_count, int threads) {
    Arena arena = {0};
    Graph graph = {0};
    Builder b = {.arena = &arena, .graph = &graph};
    LoadedNode nodes[NODES];
    Value *value = build_input(&b, RUSH_F32, (int64_t[]){LENGTH}, 1);
    for (int i = 0; i < NODES; i++) {
        value = build(&b, &op_unary, IN(value), ATTRS(A_TEXT("kind", "neg")));
        nodes[i] = (LoadedNode){.lowering = &adds_one};
    }
    build_output(&b, value);
    assert_null(b.status);
    graph_refresh(&graph);

    Executable executable = {.nodes = nodes, .fusions = fusions, .fusion_count = fusion_count};
    assert_null(processor_detect(&executable.processor));
    StepPlan plan;
    assert_null(plan_make(&executable, &graph, threads, &plan));
    float x[LENGTH] = {0}, y[LENGTH] = {0};
    rush_call call = {.inputs = (const rush_tensor *[]){&(rush_tensor){.data = x}},
                      .outputs = (const rush_tensor *[]){&(rush_tensor){.data = y}},
                      .scratch = arena_data(&arena, plan.scratch_bytes)};
    assert_null(plan_run(&plan, &call));
    assert_memory_equal(y, y + 1, sizeof y - sizeof *y);
    arena_release(&plan.arena);
    arena_release(&arena);
    return y[0];
}

static bool add_ten_for_a_pair(Planner *p, const Node *node) {
    const Node *next = plan_sole_reader(p, node->outputs[0]);
    if (!next)
        return false;
    plan_absorb(p, next);
    plan_addition(p, node, next, 10);
    return true;
}

static bool absorb_and_decline(Planner *p, const Node *node) {
    while ((node = plan_sole_reader(p, node->outputs[0])))
        plan_absorb(p, node);
    return false;
}

static void a_fusion_sees_only_the_nodes_of_its_lowering(void **state) {
    (void)state;
    assert_true(run_chain(&(Fusion){&adds_one, add_ten_for_a_pair}, 1, 1) == 20);
    assert_true(run_chain(&(Fusion){&unused, add_ten_for_a_pair}, 1, 1) == NODES);
}

static void a_fusion_that_declines_gives_its_nodes_back(void **state) {
    (void)state;
    const Fusion fusions[] = {{&adds_one, absorb_and_decline}, {&adds_one, add_ten_for_a_pair}};
    assert_true(run_chain(fusions, 1, 1) == NODES);
    assert_true(run_chain(fusions, 2, 1) == 20);
}

#if POISONING

#include <sys/wait.h>
#include <unistd.h>

static bool is_caught(Target target, int64_t offset, int threads) {
    pid_t child = fork();
    if (child == 0) {
        probe.target = target;
        probe.offset = offset;
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        close(STDERR_FILENO);
        run_chain(NULL, 0, threads);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status != 0;
}

static void the_sanitizer_sees_an_overrun_of_one_byte(void **state) {
    (void)state;
    const int64_t sizes[] = {[INPUT] = TENSOR_BYTES,
                             [INPUT_WITH_SLACK] = TENSOR_BYTES + SLACK_BYTES,
                             [OUTPUT] = TENSOR_BYTES,
                             [OWN_BUFFER] = TENSOR_BYTES + SLACK_BYTES,
                             [SCRATCH] = SCRATCH_BYTES};
    /* Buffers are laid out another way for several threads. */
    for (int threads = 1; threads <= 2; threads++)
        for (Target target = INPUT; target <= SCRATCH; target++) {
            assert_false(is_caught(target, sizes[target] - 1, threads));
            assert_true(is_caught(target, sizes[target], threads));
        }
}

#else

static void the_sanitizer_sees_an_overrun_of_one_byte(void **state) {
    (void)state;
    print_message("needs a build with RUSH_SANITIZE\n");
    skip();
}

#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fusion_sees_only_the_nodes_of_its_lowering),
        cmocka_unit_test(a_fusion_that_declines_gives_its_nodes_back),
        cmocka_unit_test(the_sanitizer_sees_an_overrun_of_one_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
