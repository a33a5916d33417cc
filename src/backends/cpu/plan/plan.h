/* All that a lowering or a fusion may ask of the planner.
 *
 * Nodes are lowered in order. Whatever one lowering touches stays live through all of its steps,
 * so its outputs overlap no input but by plan_may_share. As with Builder, the first failure sticks
 * and later calls do no harm, so a lowering runs straight through. */
#pragma once

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/plan/strided.h"
#include "base/counts.h"

typedef struct Planner Planner;
struct Lowering;

/* ---- Running ---- */

typedef struct Worker {
    char *const *buffers;
    void *scratch;      /* this thread's Step.scratch_bytes, aligned to 64 and not cleared */
    int64_t first, end; /* the units that this task does */
} Worker;

static inline void *ref_data(const Worker *w, Ref ref) {
    return ref.buffer ? w->buffers[ref.buffer] + ref.offset : NULL;
}

static inline void *element_at(const Worker *w, Ref ref, Dtype dtype, int64_t index) {
    ref.offset += index * (int64_t)rush_dtype_size(dtype);
    return ref_data(w, ref);
}

typedef struct Step {
    const char *name; /* of the kernel, for profiles; must outlive the plan */
    /* The work is `units` that take about `cycles` each. Tasks share them out, on any thread. Each
     * thread starts on its own even share of the tasks, in order, and then helps the others. */
    void (*task)(const void *args, const Worker *w);
    int64_t units, cycles;
    size_t tasks; /* in place of `cycles`. With no units there are no tasks, whatever this says */
    uint64_t scratch_bytes;
    /* Optional. Runs first, on one thread, without `scratch`; its failure is the node's. */
    Status (*check)(const void *args, const Worker *w);
} Step;

/* ---- Planning ---- */

const Processor *plan_processor(const Planner *p);
Dtype plan_precision(const Planner *p);
/* False if a product may not skip its zeros, since a zero times an infinity is NaN. */
bool plan_weights_are_finite(const Planner *p);
static inline Isa plan_isa(const Planner *p) {
    return plan_processor(p)->isa;
}
int plan_threads(const Planner *p);
/* As a Step is cut: between 1 and `units`, and 1 if sharing would not pay. */
size_t plan_tasks(const Planner *p, int64_t units, int64_t cycles);

/* Zeroed memory that lasts as long as the plan. NULL, after failing the plan, if there is none. */
void *plan_allocate(Planner *p, uint64_t bytes);
/* A task that rounds a NaN to an integer sets this, and the run fails when its step ends. */
bool *plan_nan_flag(const Planner *p);
void plan_fail(Planner *p, Status status);

/* Appends a step, with a copy of `args`. */
void plan_step(Planner *p, Step step, const void *args, size_t args_bytes);
/* This lowering's steps from here on share its work, so a profile has them as one kernel. */
void plan_join_steps(Planner *p, const char *name);

/* An operand, as it is if that meets `storage`, or else a copy, which later readers share. A
 * constant is row-major here, whatever its layout. NULL gives {0}. */
Strided plan_input(Planner *p, const Value *value, unsigned storage);
/* The same, where the axes in the bit mask `inner` are contiguous, in their order. */
Strided plan_input_rows(Planner *p, const Value *value, unsigned inner);
/* Memory for a value that this lowering computes: the caller's own, where that is possible. */
Strided plan_output(Planner *p, const Value *value, unsigned storage);
/* The same, with these dense strides. */
Strided plan_output_as(Planner *p, const Value *value, Strided order);
/* The same, with its axes in the order of `like`, unless a hint or the caller wants another. */
Strided plan_output_like(Planner *p, const Value *value, const Strided *like);
/* If only a concat of channels reads the value, defines it as its part of that concat's result,
 * which is channels-last. The concat then has nothing to copy. */
bool plan_output_in_concat(Planner *p, const Value *value, Strided *where);
/* For a node that overwrites: defines its output as its first operand's elements, in that operand's
 * own memory if nothing else needs them. Call plan_input for the other operands first. */
Strided plan_overwrite(Planner *p, const Node *node);
/* Promises that this lowering reads each element of `input` only before it first writes the one at
 * the same offset in `output`, and in the same task. They are then one buffer, if they are of one
 * size and nothing else needs the input. */
void plan_may_share(Planner *p, Ref output, Ref input);
/* Uncleared memory, aligned to 64 and followed by slack. It lasts through this lowering's steps, or
 * as long as a value that is defined in it. */
Ref plan_buffer(Planner *p, uint64_t bytes);
/* Read-only memory that outlives the plan. */
Ref plan_constant(Planner *p, const void *data);
/* In place of plan_output: the value will be here, as within a padded plan_buffer. */
void plan_define(Planner *p, const Value *value, Strided where);
/* Appends a step that copies elements between places that do not overlap. */
void plan_copy(Planner *p, Strided to, Strided from, const int64_t *shape, int rank, size_t size);

/* ---- Fusing ---- */

/* The node that reads `value`, if nothing else does and it is yet to be lowered; or NULL. */
const Node *plan_sole_reader(const Planner *p, const Value *value);
/* Every such reader, once for each operand slot; NULL past the last. */
const Node *plan_reader(const Planner *p, const Value *value, size_t index);
/* True if the caller reads the value, or a node that is yet to be lowered does. */
bool plan_is_needed(const Planner *p, const Value *value);
/* True if plan_input can give the value now, without waiting for a later node. */
bool plan_has(const Planner *p, const Value *value);
/* The lowering that accepted the node, and what it prepared. */
const struct Lowering *plan_lowering(const Planner *p, const Node *node);
const void *plan_prepared(const Planner *p, const Node *node);
/* This lowering computes `node` too. Each of its operands is one that the plan has, or that this
 * lowering computes; values that never reach memory need no plan_output. */
void plan_absorb(Planner *p, const Node *node);
