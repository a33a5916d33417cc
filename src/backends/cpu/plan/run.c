/* Runs a plan's steps. */
#include "backends/cpu/plan/planner.h"
#include "base/os/clock.h"
#include "base/pool.h"
#include "ops/element.h"

typedef struct Running {
    const StepPlan *plan;
    const PlannedStep *step;
    char *thread_scratch;
} Running;

static Worker worker(const Running *r, int thread) {
    return (Worker){.buffers = r->plan->addresses,
                    .scratch = r->thread_scratch + (size_t)thread * r->plan->thread_bytes};
}

static void run_task(void *user, size_t index, int thread) {
    const Running *r = user;
    const Step *step = &r->step->step;
    Worker w = worker(r, thread);
    w.first = share(step->units, step->tasks, index);
    w.end = share(step->units, step->tasks, index + 1);
    unpoison(w.scratch, step->scratch_bytes);
    step->task(r->step->args, &w);
    poison(w.scratch, r->plan->thread_bytes);
}

static void bind_buffers(StepPlan *plan, const rush_call *call) {
    const Graph *graph = plan->graph;
    size_t next = 1;
    for (size_t i = 0; i < graph->input_count; i++)
        plan->addresses[next++] = call->inputs[i]->data;
    for (size_t i = 0; i < graph->output_count; i++)
        plan->addresses[next++] = call->outputs[i]->data;
    for (; next < plan->buffer_count; next++) {
        const PlannedBuffer *buffer = &plan->buffers[next];
        plan->addresses[next] = buffer->kind == BUFFER_CONSTANT
                                    ? (char *)buffer->constant
                                    : (char *)call->scratch + buffer->scratch.offset;
    }
}

/* Under AddressSanitizer a step can reach only the scratch memory that its lowering asked for. */
static void set_open(const StepPlan *plan, const PlannedGroup *group, bool open) {
    for (size_t i = 0; POISONING && i < group->access_count; i++) {
        const struct BufferAccess *access = &group->accesses[i];
        size_t bytes = plan->buffers[access->buffer].scratch.bytes;
        if (open)
            unpoison(plan->addresses[access->buffer], bytes - (access->slack ? 0 : SLACK_BYTES));
        else
            poison(plan->addresses[access->buffer], bytes);
    }
}

static Status run_group(const StepPlan *plan, const PlannedGroup *group, rush_call *call) {
    const rush_observer *observer = call->observer;
    bool timed = observer && observer->step;
    Running r = {plan, NULL, (char *)call->scratch + plan->buffer_bytes};
    Worker first = worker(&r, 0);
    double start = timed ? clock_seconds() : 0;
    for (size_t i = 0; i < group->step_count; i++) {
        if (call->cancelled && __atomic_load_n(call->cancelled, __ATOMIC_RELAXED))
            return fail_cancelled();
        r.step = &group->steps[i];
        const Step *step = &r.step->step;
        Status status = step->check ? step->check(r.step->args, &first) : NULL;
        if (status)
            return node_blame(status, group->anchor);
        call->overwrote |= r.step->overwrites;
        pool_run(call->pool, step->tasks, run_task, &r);
        if (plan->met_nan)
            return node_blame(fail_rounding_nan(), group->anchor);
        /* The nodes are reported once, with the step that completes them. */
        bool completes = i + 1 == group->own_steps;
        if (timed && (completes || !r.step->joined)) {
            observer->step(observer->user, step->name, group->nodes,
                           completes ? group->node_count : 0, clock_seconds() - start);
            start = clock_seconds();
        }
    }
    for (size_t i = 0; observer && observer->value && i < group->value_count; i++) {
        const struct Stored *stored = &group->values[i];
        View view = strided_to_view(&stored->where);
        observer->value(observer->user, stored->value, stored->value->dtype,
                        ref_data(&first, stored->where.at), &view);
    }
    return NULL;
}

Status plan_run(StepPlan *plan, rush_call *call) {
    bind_buffers(plan, call);
    plan->met_nan = false;
    Status status = NULL;
    poison(call->scratch, plan->scratch_bytes);
    for (size_t i = 0; i < plan->group_count && !status; i++) {
        set_open(plan, &plan->groups[i], true);
        status = run_group(plan, &plan->groups[i], call);
        set_open(plan, &plan->groups[i], false);
    }
    unpoison(call->scratch, plan->scratch_bytes);
    return status;
}
