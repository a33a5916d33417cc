/* One caller's state, plans and memory. */
#pragma once

#include "base/pool.h"
#include "runtime/program.h"

typedef rush_context Context;

/* A buffer that only grows, so that shapes which have been seen allocate nothing. The pages that
 * only an earlier, larger call needed go back to the system. */
typedef struct Memory {
    void *data;
    size_t capacity;
    rush_device device;
    size_t touched;     /* the bytes that may have pages */
    size_t needed, run; /* the most that was reserved in the latest run to use it; that run */
    /* The runs in a row that have left most of it unused, and how many of those to put up with. */
    unsigned idle_runs, patience;
} Memory;

/* Where one output of a graph goes. */
typedef struct Outlet {
    Tensor tensor; /* the result, once the graph has run */
    void *direct;  /* the caller's buffer, if it may be written while the inputs are being read */
    size_t capacity;
    rush_device device; /* where the result is wanted */
    /* For a final value, the input that it replaces. It stays on whichever device makes it. */
    const Tensor *replaces;
    Memory own, spare;
} Outlet;

/* The most recently used first. */
typedef struct PlanCache {
    struct Plan **plans;
    size_t count, capacity;
} PlanCache;

/* A graph's values as it runs. Graphs do not recurse, so each has one frame in a context. */
typedef struct Frame {
    const Schedule *schedule;
    Tensor *tensors;   /* by value id, for those that cross a partition's boundary */
    Memory *memories;  /* by value id, for those that outlive a segment */
    Memory *residents; /* by value id, for those that a device makes and keeps */
    Outlet *outlets;   /* by output */
    PlanCache *caches; /* by segment */
} Frame;

typedef struct Session {
    void *handle;
    bool open;
} Session;

struct rush_context {
    Arena arena;
    const rush_program *program;
    Pool *pool, *own_pool;
    void *stream;
    int cancelled;
    Tracer tracer;
    bool tracing;
    Session *sessions; /* by backend */
    Frame *frames;     /* by schedule */
    Memory scratch;    /* the one arena: nothing in it outlives a segment */
    Memory *states;
    Memory *state_copies; /* what rush_state_read lends */
    size_t runs;
    bool has_surplus; /* the run in progress has met a Memory that is far too large */
    bool overwrote;   /* the run in progress has begun to change its inputs */
    bool planned;     /* it has made a plan, which may hold copies of weights */
    bool state_lost;  /* a run failed after that */
};

/* device.c */

/* Opens the backend's session on first use. */
Status context_session(Context *context, size_t backend_index, void **handle);
/* Shows a caller's tensor to its device's backend, if it is on one: see rush_backend. */
Status device_claim(Context *context, const Tensor *tensor);
/* Contents are lost if it has to grow or move. */
Status memory_reserve(Context *context, Memory *memory, rush_device device, size_t bytes);
/* After a run: gives back pages, if the run used `memory` but needed far less than it has. */
void memory_trim(const Context *context, Memory *memory);
void memory_free(Context *context, Memory *memory);
Status device_copy(Context *context, void *to, rush_device to_device, const Tensor *from);
/* Gives `memory` that many zeros on `device`. On the host they take no pages. */
Status memory_clear(Context *context, Memory *memory, rush_device device, size_t bytes);
/* Copies a tensor into `memory`, which does not hold it yet, and points it there. */
Status tensor_move(Context *context, Tensor *tensor, Memory *memory, rush_device device);

/* frame.c */

Status frame_open(Arena *arena, const Schedule *schedule, Frame *frame);
void frame_close(Context *context, Frame *frame);
void frame_trim(const Context *context, Frame *frame);
/* Runs a graph whose inputs are in its frame's tensors. The results are in its outlets. */
Status frame_run(Context *context, Frame *frame);

/* state.c */

Tensor state_tensor(const Context *context, size_t index);
/* If the tensor is a state, moves that state to `device` for good. */
Status state_move(Context *context, Tensor *tensor, rush_device device);
Status state_check_usable(const Context *context);
/* Between two contexts of one program. */
Status state_copy_all(Context *to, Context *from);

/* tensor.c */

/* One of a caller's array, whose structs may be larger than ours. */
static inline Tensor *tensor_at(const Tensor *tensors, size_t index) {
    return (Tensor *)((const char *)tensors + index * tensors->size);
}

/* Whether its shape is in the declared range. */
bool tensor_fits(const Tensor *tensor, const TensorInfo *info);
/* Reads a caller's tensor and checks it against what the model declares. */
Status tensor_accept(const Tensor *theirs, const TensorInfo *info, const char *role, Tensor *ours);
/* Tells the caller a result's dtype and shape, and checks that any buffer of theirs can hold it. */
Status tensor_check_room(const Tensor *result, const char *name, Tensor *theirs);
/* Checks that the caller has set `size`. */
Status tensor_check_size(const Tensor *theirs);
