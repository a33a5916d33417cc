/* Converters turn one ATen node into core operators. Each file in converters/ ends with a table:
 *
 *     {OPS("aten.amax.default"), reduction, "reduce", "max"},
 *
 * A converter builds straight through. After the first failure every reader below gives a harmless
 * answer (a scalar, the fallback, axis 0, an empty list), and the importer reports that failure.
 * The archive is not trusted, so look at a rank or a count before indexing by it.
 *
 * The importer checks each result against the type that the archive declares. It serves `add_`,
 * `add.out` and `_foreach_add` from the row of `add`: see forms.h. */
#pragma once

#include "import/formulas/matrices.h"
#include "import/scope/scope.h"

typedef struct Call Call;

enum ConverterFlags {
    /* Each result shares the first tensor argument's memory, if it is built from it by views. */
    ALIASES = 1 << 0,
    /* The same, in a call where the strides allow it: see storage_share. */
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

typedef struct Result {
    const char *name; /* NULL for a literal or None */
    Value *value;
    Binding *binding; /* set by a converter that knows what the result shares memory with */
} Result;

struct Call {
    Builder *b;
    const Converter *row;
    /* The archive's word on each result, those in a list included: dtype, rank and shape, with
     * UNKNOWN for a dynamic size. A Python number is a scalar. There is always a declared[0]. */
    const Value *declared;
    size_t result_count;
    Dtype dtype; /* of declared[0], which settles most type promotion */

    /* The rest is the importer's. */
    Result *results;
    Scope *scope;
    const json_t *node;
    Size spare[MAX_RANK]; /* stands in for a list when memory runs out */
    bool copies;          /* a converter with either flag sets this if PyTorch copies */
};

/* Fails the node with a reason for the user, as in "complex32 is not supported". */
Value *refuse(Call *c, const char *format, ...) PRINTF(2);
/* Refuses what only a model in training mode does. */
Value *refuse_training(Call *c, const char *what);
/* Refuses unless `condition` holds. False if this or anything before it has failed. */
bool require(Call *c, bool condition, const char *format, ...) PRINTF(3);

/* Sets a result. One that is never set is an error only if the graph reads it. */
void give(Call *c, size_t index, Value *value);
/* The same, cast to its declared dtype. Gives NULL, for a converter to return. */
Value *give_cast(Call *c, size_t index, Value *value);
/* Sets a result that PyTorch leaves empty, since it was not asked for. */
void give_empty(Call *c, size_t index);
bool result_used(const Call *c, size_t index);
/* `y` converted to the first result's dtype. */
Value *as_result(Call *c, Value *y);
/* Undoes build_with_axis, if the archive declares a scalar result. */
Value *as_declared_rank(Call *c, Value *y);
/* For an image of `spatial` axes that may come without its batch axis: adds that, and takes it off
 * the result again. */
Value *with_batch(Call *c, Value *x, int spatial);
Value *without_batch(Call *c, Value *y);
/* The shape of a result that is allocated before it is computed, from the sizes in scope. */
void declared_sizes(Call *c, size_t result, Size shape[MAX_RANK]);

/* ---- Arguments, by their names in the operator's schema, or by position as "0" to "9". One that
 * is None is not given. ---- */

bool arg_given(const Call *c, const char *name);
/* True of a Python number, literal or computed, as against a tensor. */
bool arg_is_number(const Call *c, const char *name);
/* True if the argument is this number, written in the archive; and if it is given, but is not. */
bool arg_equals(Call *c, const char *name, double number);
bool arg_differs(Call *c, const char *name, double number);
/* torch.result_type of two arguments. */
Dtype common_dtype(Call *c, const char *first, const char *second);

/* A tensor, or a Python number as a bool, int64, float64 or complex128 scalar. */
Value *arg_tensor(Call *c, const char *name);
/* The same, converted to `dtype`. */
Value *arg_as(Call *c, const char *name, Dtype dtype);
/* The same, in the result's dtype, and in the working_dtype of that. */
Value *arg_operand(Call *c, const char *name);
Value *arg_working(Call *c, const char *name);
/* As arg_working for a real result, except that a complex argument stays complex. */
Value *arg_measured(Call *c, const char *name);
/* In the widest dtype of its kind. `arg_matrix` refuses fewer than two axes. */
Value *arg_wide(Call *c, const char *name);
Value *arg_matrix(Call *c, const char *name);
/* As arg_as, or `fallback` if it is not given. */
Value *arg_scalar(Call *c, const char *name, Dtype dtype, double fallback);
/* As arg_as, or NULL if it is not given. A `dtype` of 0 keeps the argument's own. */
Value *arg_optional(Call *c, const char *name, Dtype dtype);
/* A list of tensors, with NULL for each None. */
Inputs arg_tensors(Call *c, const char *name);
/* A list that may hold no None, in an array that may be changed. `dtype` may be 0 here too. */
Value **arg_parts(Call *c, const char *name, Dtype dtype, size_t *count);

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
typedef struct Reals {
    double *items;
    size_t count;
} Reals;
Ints arg_ints(Call *c, const char *name);
Reals arg_reals(Call *c, const char *name);
Sizes arg_sizes(Call *c, const char *name);
/* A list of at most MAX_RANK sizes. */
Sizes arg_shape(Call *c, const char *name);
/* The argument `size`, or else the shape of `self`, or else none. */
Sizes arg_result_shape(Call *c);

/* Makes an axis non-negative, or refuses it. As in PyTorch, rank 0 admits the axes 0 and -1. */
int wrap_axis(Call *c, int64_t axis, int rank);
int arg_axis(Call *c, const char *name, int64_t fallback, int rank);
/* Wrapped axes in their given order. Refuses a repeated one. */
Ints arg_axes(Call *c, const char *name, int rank);

/* The axes of `x` in the argument `dim`, as bits. An absent or empty one names every axis. */
unsigned arg_reduced_axes(Call *c, const Value *x);
/* `self`, with at least one axis, and its axis `dim`. Without that, all elements as a vector. */
Value *arg_along_dim(Call *c, int *axis);
/* One entry for each of `count` axes, from a list of that many, of one, or of none. */
Ints arg_per_axis(Call *c, const char *name, int count, int64_t fallback);

/* ---- For the few converters that look past their arguments' values ---- */

const json_t *arg_json(const Call *c, const char *name);
Item arg_item(const Call *c, const char *name);
Binding *arg_binding(Call *c, const char *name);
/* The archive's tensor_meta of an argument, and of a result. */
const json_t *arg_meta(const Call *c, const char *name);
const json_t *result_meta(const Call *c, size_t index);
/* The argument cast to `dtype`, where it is float8, or where the result is and `dtype` holds its
 * bits. NULL otherwise. */
Value *float8_cast(Call *c, const char *name, Dtype dtype);
