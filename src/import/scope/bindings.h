/* PyTorch's tensors share memory and are written in place; core values never change. So a tensor
 * is bound to a view of a TensorMemory, and a write gives that TensorMemory a new value.
 *
 * Every failure goes to the builder, and a function that fails gives NULL or a placeholder. A NULL
 * binding may be passed on. */
#pragma once

#include "import/archive/schema.h"
#include "ir/builder.h"

typedef struct TensorMemory {
    Value *value;       /* its contents now */
    const json_t *meta; /* of the tensor that it was made for; may be NULL */
    bool written;
    bool outside;        /* it outlives the call: an input or a weight */
    bool is_weight;      /* state included */
    bool strides_matter; /* an operator would have acted otherwise, had they been others */
    struct Tie *tie;
    bool is_lost; /* a write may have reached it, through a tie that is not known */
} TensorMemory;

typedef struct Binding {
    TensorMemory *memory;
    Value *base;                     /* the memory's contents when `view` was built */
    Value *view;                     /* `base` itself, or view nodes of it */
    const char *problem;             /* why it cannot be read; if this is set, nothing else is */
    const struct Squeezed *squeezed; /* see squeezes.h */
} Binding;

/* Whether `reshape` or `contiguous` copies can change from call to call: a transposed [3, 4] is
 * copied, and a transposed [1, 4] is not. Such a result gets memory of its own, tied to its source
 * by a condition on the sizes. The tie costs nothing until one of the two is written to. */
typedef struct Tie {
    Binding *source;
    Value *seen;   /* the source's value when the two were last brought in step */
    int depth;     /* of the chain of ties that ends with this one */
    bool is_known; /* if not, nothing below is set */
    bool is_usual; /* the archive does not show that the example's call made a copy */
    bool reshapes; /* as against asking for the same shape at `wanted` strides */
    Size strides[MAX_RANK], wanted[MAX_RANK];
    Value *condition; /* built when it is first needed */
} Tie;

/* A tensor with memory of its own. */
Binding *binding_new(Builder *b, Value *value, const json_t *meta);
/* The same, with a tie. If that is not known, a write to one makes it an error to read the other.
 */
Binding *binding_tied(Builder *b, Tie tie, Value *result, const json_t *to);
/* Consumes `reason`. */
Binding *binding_unreadable(Builder *b, Status reason);
/* True if `view` is built from the binding's present value by view nodes alone. */
bool binding_has_view(const Binding *binding, const Value *view);
/* `view` is built from the present value of the binding, or of its whole memory. */
Binding *binding_alias(Builder *b, const Binding *binding, Value *view);
Value *binding_read(Builder *b, Binding *binding);
void binding_write(Builder *b, Binding *binding, Value *value);

/* True if the dtypes and shapes are the same, as far as the sizes are known. */
bool types_agree(const Value *a, const Value *b);
/* The condition that two sets of strides put each element of `x` in the same place. */
Value *strides_agree(Builder *b, Value *x, const Size *strides, const Size *others);
