/* How far a tensor is from the one that it should equal. */
#pragma once

#include "base/memory.h"
#include "ir/type.h"

typedef struct Difference {
    double error;         /* the largest; infinite where only one side is NaN */
    double got, expected; /* the elements there */
    int64_t at[MAX_RANK]; /* and their position */
    double largest;       /* of the finite expected magnitudes */
} Difference;

/* The two have one shape. Their dtypes may differ, unless only one is complex. */
Difference difference_of(const Tensor *got, const Tensor *expected);

/* A way to move floats a little, each up or down. {0} moves nothing. */
typedef struct Jitter {
    double share; /* of an element's size, at most */
    uint64_t seed;
} Jitter;

/* The elements of `x`, or a copy of them that has been moved. NULL if memory ran out. */
const void *jittered(Arena *arena, const Tensor *x, Jitter jitter);

typedef struct Tolerance {
    double share;  /* of an element's size */
    double slack;  /* an error that any element may have besides */
    double modest; /* an element up to this size is never an outlier */
    /* Computes the tensor again from inputs that have been moved, into `*data`, which may be in the
     * arena and has the dtype of `got`. May be NULL. */
    Status (*recompute)(void *user, Arena *arena, Jitter jitter, const void **data);
    void *user;
} Tolerance;

/* The same for floats, with each error as a share of its own element's size. A sum may cancel, so
 * that size is at least the largest among the elements that are no outliers; and where that is not
 * enough, at least the size of the terms, which shows in how far the element follows its inputs. */
Status share_of_difference(const Tensor *got, const Tensor *expected, const Tolerance *tolerance,
                           Difference *d);
