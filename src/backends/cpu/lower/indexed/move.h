/* An indexed move is a loop that has several operands, each with its own strides. At each point an
 * element passes between the other tensor and `x`, where an index adds to its place.
 *
 * Where one index holds for some neighbours, as in an embedding or after `expand`, they move as a
 * row. Every index is checked before anything is written, and the writes to one element keep their
 * order on any number of threads. */
#pragma once

#include "backends/cpu/lower/indexed/lines.h"
#include "backends/cpu/plan/loop.h"

/* The last two are optional, and only for merges of float32: a second index, which adds to the
 * place in the other tensor, and for a sum a number to multiply by. */
enum { MOVE_X, MOVE_OTHER, MOVE_INDEX, MOVE_SOURCE, MOVE_FACTOR, MOVE_OPERANDS };

/* The axis that an index chooses on. */
typedef struct ChosenAxis {
    int64_t size, stride;
    int axis;
    bool wrap;
} ChosenAxis;

typedef struct IndexedMove {
    bool reads;  /* from `x` */
    Merge merge; /* of a write */
    Dtype dtype;
    Dtype half; /* of the other tensor, if it has a second index and 16-bit floats; or 0 */
    Loop loop;
    Strided operands[MOVE_OPERANDS]; /* over the loop */
    ChosenAxis chosen, source;
    bool checked;       /* the index is known to be in range */
    bool descending;    /* it is a vector that counts down by one */
    const Node *blamed; /* for a bad index, if the lowering began with another node */
} IndexedMove;

/* The error for an index that is not on its axis, or NULL. */
Status check_chosen(const ChosenAxis *axis, int64_t index);

void plan_indexed_move(Planner *p, const char *name, const IndexedMove *move);
