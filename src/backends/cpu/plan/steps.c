/* Adds steps, and tells lowerings what they are planned for. */
#include "backends/cpu/plan/planner.h"

/* A task must outweigh waking a thread and moving its data to another core. */
enum { MIN_TASK_CYCLES = 8000, TASKS_PER_THREAD = 4 };

Dtype plan_precision(const Planner *p) {
    return p->executable->precision;
}

bool plan_weights_are_finite(const Planner *p) {
    return p->executable->finite_weights;
}

const Processor *plan_processor(const Planner *p) {
    return &p->executable->processor;
}

int plan_threads(const Planner *p) {
    return p->threads;
}

size_t plan_tasks(const Planner *p, int64_t units, int64_t cycles) {
    int64_t threads = p->threads;
    double worthwhile = (double)units * (double)cycles / MIN_TASK_CYCLES;
    int64_t tasks = threads == 1 ? 1 : threads * TASKS_PER_THREAD;
    tasks = min_int(worthwhile < (double)tasks ? (int64_t)worthwhile : tasks, units);
    return (size_t)(tasks > threads ? tasks - tasks % threads : max_int(tasks, 1));
}

void plan_fail(Planner *p, Status status) {
    p->status = status_first(p->status, status);
}

void *plan_allocate(Planner *p, uint64_t bytes) {
    void *memory = arena_array(&p->plan->arena, bytes, 1);
    allocated(p, memory != NULL);
    return memory;
}

bool *plan_nan_flag(const Planner *p) {
    return &p->plan->met_nan;
}

void plan_step(Planner *p, Step step, const void *args, size_t args_bytes) {
    Arena *arena = &p->plan->arena;
    step.name = p->joined_name ? p->joined_name : step.name;
    if (!step.units)
        step.tasks = 0;
    else if (!step.tasks)
        step.tasks = plan_tasks(p, step.units, step.cycles);
    PlannedStep planned = {step, arena_copy(arena, args, args_bytes), p->overwriting,
                           p->joined_name != NULL};
    allocated(p, planned.args && ARENA_PUSH(arena, p->group.steps, p->group.step_count, planned));
    size_t bytes = align_up(request_of(step.scratch_bytes), MEMORY_ALIGNMENT);
    if (bytes > p->plan->thread_bytes)
        p->plan->thread_bytes = bytes;
}

void plan_join_steps(Planner *p, const char *name) {
    p->joined_name = name;
}
