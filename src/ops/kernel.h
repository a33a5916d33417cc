/* What the reference kernels share. */
#pragma once

#include "base/counts.h"
#include "ops/element.h"
#include "ops/rules.h"

#include <math.h>

static inline double get_real(const Tensor *x, int64_t index) {
    return x->dtype == RUSH_F32 ? ((const float *)x->data)[index]
                                : load_real(x->data, x->dtype, index);
}

static inline void put_real(const Tensor *x, int64_t index, double value) {
    if (x->dtype == RUSH_F32)
        ((float *)x->data)[index] = (float)value;
    else
        store_real(x->data, x->dtype, index, value);
}

static inline int64_t get_int(const Tensor *x, int64_t index) {
    return load_int(x->data, x->dtype, index);
}

static inline void put_int(const Tensor *x, int64_t index, int64_t value) {
    store_int(x->data, x->dtype, index, value);
}

/* Copies elements between tensors of one dtype. */
static inline void copy_elements(const Tensor *to, int64_t to_index, const Tensor *from,
                                 int64_t from_index, int64_t count) {
    size_t size = rush_dtype_size(to->dtype);
    if (count)
        memcpy((char *)to->data + to_index * size, (const char *)from->data + from_index * size,
               count * size);
}

/* The output of an operator that overwrites starts as its input, unless it is that already. */
static inline void start_from_input(const Evaluation *e) {
    if (e->out[0]->data != e->in[0]->data)
        copy_elements(e->out[0], 0, e->in[0], 0, ELEMENTS(e->in[0]));
}

/* Gives the int64 output of an OP_DYNAMIC node its shape and its memory. */
Status allocate_indices(const Evaluation *e, const int64_t *shape, int rank);

/* Reads `count` elements that lie `stride` apart. */
void get_reals(double *to, const Tensor *x, int64_t first, int64_t stride, int64_t count);
/* All of x's elements. NULL if memory ran out. */
double *widen(Arena *arena, const Tensor *x);
double dot_product(const double *a, const double *b, int64_t count);
/* The sign of x[i] - x[j]. NaN is the largest, and equals itself. */
int compare_elements(const Tensor *x, int64_t i, int64_t j);

/* A function of two elements, in both of the types that kernels compute in. */
typedef struct Combiner {
    const char *name;
    unsigned dtypes;
    double (*real)(double, double);
    int64_t (*integer)(int64_t, int64_t);
    bool compares, divides;
} Combiner;
/* The binary kind of this name; "sum" and "prod" stand for add and mul. */
const Combiner *combiner_named(const char *name);
/* to[at] = f(a[i], b[j]) */
static inline void combine(const Combiner *f, const Tensor *to, int64_t at, const Tensor *a,
                           int64_t i, const Tensor *b, int64_t j) {
    if (FLOATS >> a->dtype & 1)
        put_real(to, at, f->real(get_real(a, i), get_real(b, j)));
    else
        put_int(to, at, f->integer(get_int(a, i), get_int(b, j)));
}

/* A tensor seen as [outer, length, inner], around one axis. */
typedef struct Lines {
    int64_t outer, length, inner;
} Lines;
Lines lines_along(const Tensor *x, int axis);
/* Where a line begins; there are outer * inner of them. */
static inline int64_t line_start(Lines lines, int64_t line) {
    return line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

/* Sorts the positions along one line by their elements, stably. */
typedef struct Ranked {
    int64_t key, position;
} Ranked;
void rank_elements(Ranked *order, const Tensor *x, Lines lines, int64_t line, bool descending);

/* Walks a view in row-major order, and starts again after the last element. */
typedef struct Cursor {
    View view; /* its offset is that of the current element */
    int rank;
    int64_t shape[MAX_RANK], position[MAX_RANK];
} Cursor;
Cursor cursor_over(View view, const int64_t *shape, int rank);
/* Over `x` as broadcast to the shape of `to`. */
Cursor cursor_broadcast(const Tensor *x, const Tensor *to);
/* Over the first elements of x's matrices, as broadcast to those of `y`. */
Cursor matrix_cursor(const Tensor *x, const Tensor *y);
/* `view`, of a tensor of `shape`, as broadcast to a shape of `to_rank` axes. */
View view_broadcast(const View *view, const int64_t *shape, int rank, int to_rank);

/* Returns the current element's offset, and steps past it. */
static inline int64_t cursor_next(Cursor *cursor) {
    int64_t offset = cursor->view.offset;
    for (int axis = cursor->rank - 1; axis >= 0; axis--) {
        cursor->view.offset += cursor->view.strides[axis];
        if (++cursor->position[axis] < cursor->shape[axis])
            break;
        cursor->view.offset -= cursor->view.strides[axis] * cursor->shape[axis];
        cursor->position[axis] = 0;
    }
    return offset;
}

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}
