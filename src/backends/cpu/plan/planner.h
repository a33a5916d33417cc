/* What loading, planning and running share. Lowerings see only plan.h. */
#pragma once

#include "backends/cpu/plan/lowering.h"
#include "base/poison.h"

/* How far plan_has and plan_output look through views. */
enum { MAX_VIEWS = 8 };

typedef struct LoadedNode {
    const Lowering *lowering;
    const void *prepared;
} LoadedNode;

typedef struct Executable {
    Arena arena;
    Processor processor;
    Dtype precision;     /* the narrowest float that f32 nodes may compute in */
    bool finite_weights; /* see plan_weights_are_finite */
    LoadedNode *nodes;   /* by index */
    const Fusion *fusions;
    size_t fusion_count;
} Executable;

typedef struct PlannedStep {
    Step step;
    const void *args;
    bool overwrites; /* writes to one of the graph's inputs */
    bool joined;     /* see plan_join_steps */
} PlannedStep;

/* What one lowering did: its nodes, its steps, and the values that those leave in memory. */
typedef struct PlannedGroup {
    size_t node_count, step_count, value_count, access_count;
    const Node *anchor; /* the node whose lowering it was */
    const Node **nodes;
    PlannedStep *steps;
    size_t own_steps; /* those before the copies to the caller's outputs */
    struct Stored {
        const Value *value;
        Strided where;
    } * values;
    struct BufferAccess {
        size_t buffer;
        bool slack;
    } * accesses; /* only if POISONING: all that the steps may touch */
} PlannedGroup;

/* Buffer 0 is no buffer. The graph's inputs follow, then its outputs, then all the others. */
typedef struct PlannedBuffer {
    enum { BUFFER_CALLERS, BUFFER_STATE, BUFFER_CONSTANT, BUFFER_SCRATCH } kind;
    const void *constant;
    rush_buffer scratch; /* its lifetime is counted in groups */
    size_t last_uses;    /* how often the last of those asked for it */
    size_t over;         /* see plan_may_share; once placed, the buffer whose memory it has, or 0 */
} PlannedBuffer;

typedef struct StepPlan {
    Arena arena;
    const Graph *graph;
    size_t group_count, buffer_count;
    PlannedGroup *groups;
    PlannedBuffer *buffers;
    char **addresses; /* of each buffer, during a run */
    /* The call's scratch memory holds the buffers, and then a share for each thread. */
    size_t buffer_bytes, thread_bytes, scratch_bytes;
    bool met_nan; /* see plan_nan_flag */
} StepPlan;

/* One of the places that hold a value. */
typedef struct Place {
    Strided where;
    struct Place *next;
} Place;

typedef struct ValueState {
    Place *places; /* NULL until it is computed; copies follow the first */
    Ref reserved;  /* its channels-last memory, if a part of it is written early */
    size_t output; /* the buffer in which the caller expects it, or 0 */
    size_t unread; /* how many of its uses are still to come */
    size_t reader_count;
    const Node **readers;
} ValueState;

struct Planner {
    StepPlan *plan;
    const Executable *executable;
    int threads;
    Status status;
    Arena arena; /* released when the plan is made */
    ValueState *values;
    bool *lowered;      /* by node */
    PlannedGroup group; /* the one being made */
    bool overwriting;
    const char *joined_name;
};

static inline bool allocated(Planner *p, bool success) {
    if (!success)
        plan_fail(p, out_of_memory());
    return success;
}

Status plan_make(const Executable *executable, const Graph *graph, int threads, StepPlan *plan);
Status plan_run(StepPlan *plan, rush_call *call);

/* Undoes each plan_absorb of this group, but that of its anchor. */
void planner_give_back(Planner *p);
/* Gives each scratch buffer its offset, once all the steps are known. */
Status planner_place_buffers(Planner *p);
/* True if `writer` may change the buffer of its first operand, since nothing else needs that. */
bool planner_may_overwrite(const Planner *p, const Node *writer);
