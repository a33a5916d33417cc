/* Sparse matrices that a graph builds for its own products, as a graph network does. */
#include "import/graph/registry.h"

static const char unreadable[] =
    "a sparse matrix can only be transposed, made dense, or multiplied by a dense one";

/* Entries at the same place add up. Like PyTorch's, it shares the memory of its two tensors. */
typedef struct Sparse {
    Binding binding;           /* what every other operator sees */
    Binding *indices, *values; /* [2, entries] and [entries] */
    Size shape[2];
    bool is_transposed;
} Sparse;

static const Sparse *arg_sparse(const Call *c, const char *name) {
    const Binding *binding = scope_lookup(c->scope, arg_item(c, name).name);
    return binding && binding->problem == unreadable ? (const Sparse *)binding : NULL;
}

static Value *give_sparse(Call *c, Sparse matrix) {
    matrix.binding = (Binding){.problem = unreadable};
    Sparse *kept = builder_copy(c->b, &matrix, sizeof matrix);
    if (!c->b->status) {
        scope_bind(c->scope, c->results->name, &kept->binding);
        c->results->name = NULL; /* there is no value to check */
    }
    return NULL;
}

static Value *from_entries(Call *c) {
    Sizes size = arg_shape(c, "size");
    require(c, size.count == 2 && arg_tensor(c, "values")->rank == 1,
            "of sparse tensors, only matrices are supported");
    return give_sparse(c, (Sparse){.indices = arg_binding(c, "indices"),
                                   .values = arg_binding(c, "values"),
                                   .shape = {size.items[0], size.items[1]}});
}

static Value *from_dense(Call *c) {
    Builder *b = c->b;
    Value *x = arg_tensor(c, "self");
    require(c, x->rank == 2, "of sparse tensors, only matrices are supported");
    Value *indices = build_transpose(b, build_nonzero(b, x), 0, 1);
    Value *values = build(
        b, &op_index, IN(x, build_pick(b, indices, 0, SIZE(0)), build_pick(b, indices, 0, SIZE(1))),
        NO_ATTRS);
    return give_sparse(c, (Sparse){.indices = binding_new(b, indices, NULL),
                                   .values = binding_new(b, values, NULL),
                                   .shape = {size_of(b, x, 0), size_of(b, x, 1)}});
}

static bool swaps_axes(Call *c) {
    if (arg_given(c, "dims"))
        return arg_axes(c, "dims", 2).items[0] == 1;
    return c->row->option && arg_axis(c, "dim0", 0, 2) != arg_axis(c, "dim1", 1, 2);
}

/* The option is set for a transposition, which copies too. */
static Value *copy(Call *c) {
    Builder *b = c->b;
    Sparse matrix = *arg_sparse(c, "0");
    require(c, c->results->binding, "%s", unreadable); /* `to` may ask for a dense layout */
    matrix.indices = binding_new(b, binding_read(b, matrix.indices), NULL);
    matrix.values = binding_new(b, as_result(c, binding_read(b, matrix.values)), NULL);
    matrix.is_transposed ^= swaps_axes(c);
    return give_sparse(c, matrix);
}

/* The rows (0) or the columns (1) of the entries. */
static Value *places(Builder *b, const Sparse *matrix, int axis) {
    return build_pick(b, binding_read(b, matrix->indices), 0, SIZE(axis ^ matrix->is_transposed));
}

static Value *to_dense(Call *c) {
    Builder *b = c->b;
    const Sparse *matrix = arg_sparse(c, "0");
    Size shape[] = {matrix->shape[matrix->is_transposed], matrix->shape[!matrix->is_transposed]};
    Value *zeros = build_zeros(b, c->dtype, shape, 2);
    Value *values = as_result(c, binding_read(b, matrix->values));
    return build(b, &op_index_put, IN(zeros, values, places(b, matrix, 0), places(b, matrix, 1)),
                 ATTRS(A_INT("accumulate", true)));
}

/* Each entry scales one line of the dense factor, and adds it to one line of the result. The option
 * is the position of the first factor, which in addmm follows the addend. */
static Value *product(Call *c) {
    static const char *const positions[] = {"0", "1", "2"};
    Builder *b = c->b;
    const char *const *factors = positions + c->row->option;
    int side = arg_sparse(c, factors[0]) ? 0 : 1;
    const Sparse *matrix = arg_sparse(c, factors[side]);
    Dtype dtype = working_dtype(c->dtype);
    Value *dense = arg_as(c, factors[!side], dtype);
    if (!require(c, matrix && dense->rank >= 1 && dense->rank <= 2, "%s", unreadable) || !matrix)
        return dense;
    int axis = side ? dense->rank - 1 : 0;
    Value *values = build_convert(b, binding_read(b, matrix->values), dtype);
    Value *lines = build_mul(b, build_take(b, dense, axis, places(b, matrix, !side)),
                             build_along(b, values, axis, dense->rank));
    Size shape[MAX_RANK];
    sizes_of(b, dense, shape);
    shape[axis] = matrix->shape[side ^ matrix->is_transposed];
    Value *y = build_zeros(b, dtype, shape, dense->rank);
    y = build_add_at(b, y, axis, places(b, matrix, side), lines);
    if (arg_given(c, "alpha"))
        y = build_mul(b, y, arg_as(c, "alpha", dtype));
    if (c->row->option && !arg_equals(c, "beta", 0)) {
        Value *addend = build_mul(b, arg_as(c, "0", dtype), arg_scalar(c, "beta", dtype, 1));
        y = build_add(b, y, addend);
    }
    return as_result(c, y);
}

static const Converter makers[] = {
    {OPS("aten.sparse_coo_tensor.indices_size", "aten._sparse_coo_tensor_unsafe.default",
         "aten._sparse_coo_tensor_with_dims_and_tensors.default"),
     from_entries},
    {OPS("aten.to_sparse.default", "aten._to_sparse.default"), from_dense},
    {0},
};

static const Converter readers[] = {
    {OPS("aten.coalesce.default", "aten._coalesce.default", "aten.clone.default", "aten.to.dtype",
         "aten.to.device", "aten.to.dtype_layout", "aten._to_copy.default"),
     copy},
    {OPS("aten.t.default", "aten.transpose.int", "aten.permute.default"), copy, .option = true},
    {OPS("aten.to_dense.default", "aten._to_dense.default"), to_dense},
    {0},
};

static const Converter products[] = {
    {OPS("aten._sparse_mm.default", "aten.mm.default", "aten.mv.default", "aten.matmul.default"),
     product},
    {OPS("aten._sparse_addmm.default", "aten.addmm.default"), product, .option = 1},
    {0},
};

const Converter *sparse_converter(Call *c) {
    const char *op = c->b->origin->op;
    const Converter *row = table_row(makers, op);
    if (!row && arg_sparse(c, "0"))
        row = table_row(readers, op);
    if (!row && (arg_sparse(c, "0") || arg_sparse(c, "1") || arg_sparse(c, "2")))
        row = table_row(products, op);
    if (!row || c->result_count != 1 || rush_status_code(c->b->status) == RUSH_OUT_OF_MEMORY)
        return NULL;
    if (row->convert != product && row->convert != to_dense) {
        rush_status_free(c->b->status);
        c->b->status = NULL;
    }
    return row;
}
