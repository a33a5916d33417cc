/* What loading, planning and running share. Lowerings see only plan.h. */
#ifndef RUSH_BACKENDS_CPU_PLAN_PLANNER_H
#define RUSH_BACKENDS_CPU_PLAN_PLANNER_H

#include "backends/cpu/plan/lowering.h"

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
typedef struct Group {
    size_t node_count, step_count, value_count;
    const Node *anchor; /* the node whose lowering it was */
    const Node **nodes;
    PlannedStep *steps;
    size_t own_steps; /* those before the copies to the caller's outputs */
    struct Stored {
        const Value *value;
        Strided where;
    } * values;
} Group;

/* Buffer 0 is no buffer. The graph's inputs follow, then its outputs, then all the others. */
typedef struct Buffer {
    enum { BUFFER_CALLERS, BUFFER_STATE, BUFFER_CONSTANT, BUFFER_SCRATCH } kind;
    const void *constant;
    rush_buffer scratch; /* its lifetime is counted in groups */
    size_t last_uses;    /* how often the last of those asked for it */
    size_t over;         /* see plan_may_share; once placed, the buffer whose memory it has, or 0 */
} Buffer;

typedef struct Plan {
    Arena arena;
    const Graph *graph;
    size_t group_count, buffer_count;
    Group *groups;
    Buffer *buffers;
    char **addresses; /* of each buffer, during a run */
    /* The call's scratch memory holds the buffers, and then a share for each thread. */
    size_t buffer_bytes, thread_bytes;
    bool met_nan; /* see plan_nan_flag */
} Plan;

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
    Plan *plan;
    const Executable *executable;
    int threads;
    Status status;
    Arena arena; /* released when the plan is made */
    ValueState *values;
    bool *lowered; /* by node */
    Group group;   /* the one being made */
    bool overwriting;
    const char *joined_name;
};

/* A View's offset counts from `Strided.at`. */
static inline View strided_to_view(const Strided *where) {
    View view = {0};
    memcpy(view.strides, where->strides, sizeof view.strides);
    return view;
}

static inline Strided strided_from_view(Ref at, View view, Dtype dtype) {
    Strided where = {{at.buffer, at.offset + view.offset * (int64_t)rush_dtype_size(dtype)}, {0}};
    memcpy(where.strides, view.strides, sizeof where.strides);
    return where;
}

Status plan_make(const Executable *executable, const Graph *graph, int threads, Plan *plan);
Status plan_run(Plan *plan, rush_call *call);

/* Undoes each plan_absorb of this group, but that of its anchor. */
void planner_give_back(Planner *p);
/* Gives each scratch buffer its offset, once all the steps are known. */
Status planner_place_buffers(Planner *p);
/* True if `writer` may change the buffer of its first operand, since nothing else needs that. */
bool planner_may_overwrite(const Planner *p, const Node *writer);

#endif
