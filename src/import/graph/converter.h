/* Converters turn one ATen node into core operators. Each file in converters/ ends with a table:
 *
 *     {OPS("aten.amax.default"), reduction, "reduce", "max"},
 *
 * A converter builds straight through. After the first failure every reader below gives a harmless
 * answer (a scalar, the fallback, axis 0, an empty list), and the importer reports that failure.
 * The archive is not trusted, so look at a rank or a count before indexing by it.
 *
 * The importer checks each result against the type that the archive declares. It serves `add_`,
 * `add.out` and `_foreach_add` from the row of `add`: see aten/forms.h. */
#ifndef RUSH_IMPORT_GRAPH_CONVERTER_H
#define RUSH_IMPORT_GRAPH_CONVERTER_H

#include "import/formulas/complex_numbers.h"

typedef struct Call Call;

enum ConverterFlags {
    /* Each result shares the memory of the first tensor argument, if it is built from it by views.
     */
    ALIASES = 1 << 0,
    /* The same, in a call where the strides allow it: see sharing.h. */
    MAY_ALIAS = 1 << 1,
    /* Serves its operators only where an operand or result is complex, and there comes first. */
    FOR_COMPLEX = 1 << 2,
    /* Converts the nodes of a graph in its own place, and gives their bindings. */
    INLINES = 1 << 3,
    /* With MAY_ALIAS: only where the argument is contiguous. */
    IF_DENSE = 1 << 4,
};

typedef struct Converter {
    const char *const *ops;
    /* Gives the first result, or NULL if there is none, and sets any others with give(). */
    Value *(*convert)(Call *c);
    const char *core; /* the core operators that it builds on, separated by spaces */
    const char *kind; /* for the converter's own use */
    int64_t option;   /* likewise */
    unsigned flags;
} Converter;
#define OPS(...) .ops = ((const char *const[]){__VA_ARGS__, NULL})

struct Call {
    Builder *b;
    const Converter *row;
    /* The archive's word on each result, those in a list included: dtype, rank and shape, with
     * UNKNOWN for a dynamic size. A Python number is a scalar. There is always a declared[0]. */
    const Value *declared;
    size_t result_count;
    Dtype dtype; /* of declared[0], which settles most type promotion */

    /* The rest is the importer's. */
    struct Result *results;
    struct Scope *scope;
    const struct json_t *node;
    Size spare[MAX_RANK]; /* stands in for a list when memory runs out */
    bool copies;          /* a converter with either flag sets this if PyTorch copies */
};

/* Fails the node with a reason for the user, as in "complex32 is not supported". */
Value *refuse(Call *c, const char *format, ...) PRINTF(2);
/* Refuses unless `condition` holds. False if this or anything before it has failed. */
bool require(Call *c, bool condition, const char *format, ...) PRINTF(3);

/* Sets a result. One that is never set is an error only if the graph reads it. */
void give(Call *c, size_t index, Value *value);
bool result_used(const Call *c, size_t index);

/* ---- Arguments, by their names in the operator's schema, or by position as "0" to "9". One that
 * is None is not given. ---- */

bool arg_given(const Call *c, const char *name);
/* True of a Python number, literal or computed, as against a tensor. */
bool arg_is_number(const Call *c, const char *name);

/* A tensor, or a Python number as a bool, int64, float64 or complex128 scalar. */
Value *arg_tensor(Call *c, const char *name);
/* The same, converted to `dtype`. */
Value *arg_as(Call *c, const char *name, Dtype dtype);
/* The same, or NULL if it is not given. A `dtype` of 0 keeps the argument's own. */
Value *arg_optional(Call *c, const char *name, Dtype dtype);
/* A list of tensors, with NULL for each None. */
Inputs arg_tensors(Call *c, const char *name);

/* These refuse a number that is not known until the model runs. */
int64_t arg_int(Call *c, const char *name, int64_t fallback);
double arg_real(Call *c, const char *name, double fallback);
bool arg_bool(Call *c, const char *name, bool fallback);
const char *arg_text(Call *c, const char *name, const char *fallback);
Dtype arg_dtype(Call *c, const char *name, Dtype fallback);

/* A SymInt. */
Size arg_size(Call *c, const char *name, Size fallback);

/* A list that is not given is empty, and a single number is a list of one. The items may be
 * changed, and there is room for at least MAX_RANK of them, with zeros after the last. */
typedef struct Ints {
    int64_t *items;
    size_t count;
} Ints;
typedef struct Reals {
    double *items;
    size_t count;
} Reals;
typedef struct Sizes {
    Size *items;
    size_t count;
} Sizes;
Ints arg_ints(Call *c, const char *name);
Reals arg_reals(Call *c, const char *name);
Sizes arg_sizes(Call *c, const char *name);
/* A list of at most MAX_RANK sizes. */
Sizes arg_shape(Call *c, const char *name);

/* Makes an axis non-negative, or refuses it. As in PyTorch, rank 0 admits the axes 0 and -1. */
int wrap_axis(Call *c, int64_t axis, int rank);
int arg_axis(Call *c, const char *name, int64_t fallback, int rank);
/* Wrapped axes in their given order. Refuses a repeated one. */
Ints arg_axes(Call *c, const char *name, int rank);

/* One entry for each of `count` axes, from a list of that many, of one, or of none. */
Ints arg_per_axis(Call *c, const char *name, int count, int64_t fallback);

/* Refuses what only a model in training mode does. */
Value *refuse_training(Call *c, const char *what);

/* ---- Shorthand ---- */

/* An integer scalar as a size. */
Size size_from(Builder *b, Value *scalar);
/* `x` broadcast to the shape of `like`. */
Value *build_expand_as(Builder *b, Value *x, Value *like);
Value *build_reshape_as(Builder *b, Value *x, Value *like);
/* Merges the axes from `first` to `last`, both included. */
Value *build_flatten(Builder *b, Value *x, int first, int last);
/* The strides of `x` in row-major order. */
void strides_of(Builder *b, Value *x, Size strides[MAX_RANK]);
Value *build_strided(Builder *b, Value *x, const Size *shape, const Size *strides, int rank,
                     Size offset);
/* As Tensor.unfold and Tensor.diagonal: the new axis comes last. */
Value *build_unfold(Builder *b, Value *x, int axis, Size window, Size step);
Value *build_diagonal(Builder *b, Value *x, int row, int column, int64_t offset);
/* Splits an axis in two, of which the inner has the size `inner`. */
Value *build_unflatten(Builder *b, Value *x, int axis, Size inner);
Value *build_concat(Builder *b, Inputs parts, int axis);
/* Zeros before and after one axis. A negative amount crops. */
Value *build_pad_axis(Builder *b, Value *x, int axis, Size before, Size after);
/* torch.nn.functional.linear, for `x` of rank 2 or more. `bias` may be NULL. */
Value *build_linear(Builder *b, Value *x, Value *weight, Value *bias);
/* A vector, shaped to broadcast along `axis` of a tensor of `rank`. */
Value *build_along(Builder *b, Value *vector, int axis, int rank);
/* The element at `index`, which may be negative, with `axis` removed. */
Value *build_pick(Builder *b, Value *x, int axis, Size index);
/* Over the axes from `first` to `last`, both included. */
Value *build_reduce_span(Builder *b, const char *kind, Value *x, int first, int last, bool keepdim);
Value *build_iota(Builder *b, Size count);
/* Fails the run with `message` unless all of `condition` is true. */
void build_check(Builder *b, Value *condition, const char *message);

#endif
