/* Writes one kernel's source, with every size in it a constant.
 *
 * A thread computes `lanes` neighbouring elements, so that it can load and store them as vectors.
 * Positions are sums of variables, which shows where that is possible. Code that cannot keep the
 * lanes together sets `too_wide`, and the kernel is written again with half as many. */
#pragma once

#include "schedule.h"

/* constant + lane * l + the sum of factor * variable, where l counts the lanes. */
typedef struct IndexSum {
    int64_t constant, lane;
    int count;
    struct Addend {
        const struct Variable *variable;
        int64_t factor;
    } addends[];
} IndexSum;

/* A position in a tensor. */
typedef struct Point {
    const IndexSum *at[MAX_RANK];
} Point;

/* Some of a tensor's axes, outermost first. */
typedef struct AxisList {
    int count;
    int axis[MAX_RANK];
} AxisList;

/* An element, as a float, a double or an i64. If it varies, its text mentions the lane `l`. */
typedef struct CodeTerm {
    const char *text;
    bool varies;
} CodeTerm;

/* The shape of the work of one block of a product on tensor cores. */
typedef struct BlockTile {
    int rows, columns;
    int warp_rows, warp_columns;
    int split; /* teams of those warps, which share out the depth */
    int stages;
} BlockTile;

/* A kernel's arguments must fit in 4 KB. */
enum { MAX_ARGUMENTS = 500 };
/* The axis in the GpuFault of a kernel that would round a NaN. */
enum { NAN_AXIS = -1 };

typedef struct Launch {
    const char *name;
    const char *library; /* the text of the kernels/ file that `source` calls into, or "" */
    const char *source;
    int64_t blocks;
    int threads, shared_bytes;
    GpuBuffer **arguments;
    size_t argument_count;
    const rush_node **nodes;
    size_t node_count;
    bool can_fault;
} Launch;

typedef struct Emitter {
    PlanArena *arena; /* lasts for this kernel only */
    GpuSchedule *schedule;
    const Kernel *kernel;
    const void *detail; /* whatever the generator documents */
    Launch launch;
    int lanes;
    bool too_wide;
    bool waits_itself; /* the body, not the preamble, waits for the kernel before */
    int names, depth;
    struct SourceLine *lines, **last_line;
    struct Known *known; /* innermost block first */
} Emitter;

typedef CodeTerm Expression(Emitter *e, const rush_node *node, const Point *point);
typedef void Generator(Emitter *e);

/* ---- emitter.c ---- */

/* The launch has no blocks if there is nothing to do. `scratch` is emptied. */
Launch generate(GpuSchedule *schedule, PlanArena *scratch, const Kernel *kernel,
                Generator *generator, const void *detail);

void emit(Emitter *e, const char *pattern, ...) PRINTF(2);
/* Writes the line and an opening brace. What is evaluated within is forgotten at close_block. */
void open_block(Emitter *e, const char *pattern, ...) PRINTF(2);
void close_block(Emitter *e, const char *after);
/* Opens a block that counts to `extent`. */
const IndexSum *open_loop(Emitter *e, int64_t extent, int unroll);
const char *new_name(Emitter *e, char letter);
CodeTerm define(Emitter *e, const char *type, bool varies, const char *pattern, ...) PRINTF(4);

/* NULL for a type that no kernel has. */
const char *storage_type(Dtype dtype);
const char *term_type(const rush_value *value);
const char *real_literal(Emitter *e, double number, Dtype dtype);
/* A pointer to the first element. */
const char *pointer_to(Emitter *e, const GpuPlace *place);
/* The arguments that name the node in a call of `fault`. */
const char *blame(Emitter *e, const rush_node *node);
/* Fails the run, in the node's name, if the term is a NaN. */
void reject_nan(Emitter *e, const rush_node *node, CodeTerm term);
/* Points to whether an earlier kernel has failed. */
const char *alarm_pointer(Emitter *e);
void note_node(Emitter *e, const rush_node *node);

/* Lowers the lanes to a divisor of `extent`. */
void fit_lanes(Emitter *e, int64_t extent);
/* Starts a kernel with a thread for each `lanes` of the elements that `axes` span. */
Point spread(Emitter *e, const int64_t *shape, AxisList axes);
/* The same over a value that has as many elements as the root, in the order of storage. */
Point spread_over(Emitter *e, const rush_value *value);

CodeTerm load(Emitter *e, const GpuPlace *place, const rush_value *value, const Point *point);
/* A `Result` for the device code to commit. */
const char *result_at(Emitter *e, const GpuPlace *place, const IndexSum *offset, CodeTerm term);
const IndexSum *offset_of(Emitter *e, const View *view, int rank, const Point *point);

/* Has `value` read from `place` for the rest of the block. */
void bind_place(Emitter *e, const rush_value *value, GpuPlace place);
CodeTerm evaluate(Emitter *e, const rush_value *value, const Point *point);
/* `value` broadcast to the `rank` axes of the point. */
CodeTerm evaluate_broadcast(Emitter *e, const rush_value *value, int rank, const Point *point);
/* Takes the core's element at `point` through the epilogue, and gives the `Result`. */
const char *finish(Emitter *e, const Point *point, CodeTerm term);

/* ---- index.c ---- */

extern const IndexSum index_zero;

const IndexSum *index_affine(Emitter *e, int64_t constant, int64_t lane);
/* A new variable with the given value, which is at least 0 and below `extent`. */
const IndexSum *index_define(Emitter *e, int64_t extent, const char *pattern, ...) PRINTF(3);
/* The same, but counted in runs of `lanes`, and with the lanes across each run. */
const IndexSum *index_define_lanes(Emitter *e, int64_t extent, const char *run);
/* a + b * factor */
const IndexSum *index_add(Emitter *e, const IndexSum *a, const IndexSum *b, int64_t factor);
const IndexSum *index_divide(Emitter *e, const IndexSum *x, int64_t divisor,
                             const IndexSum **remainder);
/* Whether the first lane is always at a multiple of `unit`. */
bool index_aligned(const IndexSum *x, int64_t unit);
/* The first lane's. */
const char *index_text(Emitter *e, const IndexSum *x);
/* Likewise, where the caller cannot cope with lanes that differ. */
const char *index_shared_text(Emitter *e, const IndexSum *x);
/* x - start where `*inside` says that it is at least 0 and below `extent`, and otherwise any such
 * number. */
const IndexSum *index_within(Emitter *e, const IndexSum *x, int64_t start, int64_t extent,
                             const char **inside);

AxisList axes_range(int first, int end);
/* The same axes, in the order that they are stored in. */
AxisList axes_sorted(AxisList axes, const View *view);
int64_t axes_elements(AxisList axes, const int64_t *shape);
/* The point that has number `linear` along the axes; it is 0 along any other. */
Point point_unravel(Emitter *e, const IndexSum *linear, const int64_t *shape, AxisList axes);
const IndexSum *point_ravel(Emitter *e, const Point *point, const rush_value *value);
Point point_reshape(Emitter *e, const Point *point, const rush_value *from, const rush_value *to);
