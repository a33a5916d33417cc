#include "import/math/stand_ins.h"

#include "import/math/float8.h"
#include "import/nodes.h"

/* Names without their overloads. Each stands for its in-place form too. */
static const char *const for_both[] = {"_assert_tensor_metadata",
                                       "sym_size",
                                       "sym_numel",
                                       "to",
                                       "_to_copy",
                                       "type_as",
                                       "clone",
                                       "alias",
                                       "detach",
                                       "t",
                                       "transpose",
                                       "permute",
                                       "numpy_T",
                                       "mT",
                                       NULL};
static const char *const for_float8[] = {"copy",          "lift_fresh_copy",
                                         "cat",           "concat",
                                         "stack",         "repeat",
                                         "tile",          "repeat_interleave",
                                         "flip",          "roll",
                                         "embedding",     "index",
                                         "index_select",  "gather",
                                         "index_put",     "index_copy",
                                         "slice_scatter", "select_scatter",
                                         "where",         "masked_fill",
                                         "fill",          "full",
                                         "full_like",     "new_full",
                                         "empty",         "empty_like",
                                         "new_empty",     "zeros",
                                         "zeros_like",    "new_zeros",
                                         "zero",          "_scaled_mm",
                                         "_scaled_mm_v2", NULL};
static const char *const for_sparse[] = {"sparse_coo_tensor",
                                         "_sparse_coo_tensor_unsafe",
                                         "_sparse_coo_tensor_with_dims_and_tensors",
                                         "to_sparse",
                                         "_to_sparse",
                                         "coalesce",
                                         "_coalesce",
                                         "to_dense",
                                         "_to_dense",
                                         "mm",
                                         "mv",
                                         "matmul",
                                         "addmm",
                                         "_sparse_mm",
                                         "_sparse_addmm",
                                         NULL};

static bool is_listed(const char *op, const char *const *names) {
    const char *name = starts_with(op, "aten.") ? op + strlen("aten.") : "";
    for (; *names; names++) {
        const char *rest = starts_with(name, *names) ? name + strlen(*names) : "";
        if (starts_with(rest, ".") || starts_with(rest, "_."))
            return true;
    }
    return false;
}

static void check_argument(Call *c, const json_t *argument) {
    const char *op = c->b->origin->op;
    for (size_t i = 0; i < argument_count(argument); i++) {
        const json_t *meta = scope_meta(c->scope, argument_item(argument, i).name);
        if (!(float8_of(meta) || meta_is_sparse(meta)) || starts_with(op, "higher_order.") ||
            is_listed(op, for_both))
            continue;
        if (meta_is_sparse(meta))
            require(c, is_listed(op, for_sparse),
                    "it takes no sparse tensor; call to_dense() first");
        else
            require(c,
                    ((c->row->flags & (ALIASES | MAY_ALIAS)) || is_listed(op, for_float8)) &&
                        !arg_bool(c, "accumulate", false),
                    "it does not compute in float8; cast to a wider float first");
    }
}

void stand_ins_check_call(Call *c) {
    size_t i;
    const json_t *argument;
    json_array_foreach(GET(c->node, "inputs"), i, argument) {
        check_argument(c, GET(argument, "arg"));
    }
    json_array_foreach(GET(c->node, "outputs"), i, argument) {
        check_argument(c, argument);
    }
}

Status stand_ins_check_public(const json_t *meta) {
    if (float8_of(meta))
        return fail(RUSH_UNSUPPORTED, "an input or output cannot be float8; pass its bits, and "
                                      "use view(torch.uint8) or view(dtype) inside the model");
    if (meta_is_sparse(meta))
        return fail(RUSH_UNSUPPORTED, "an input or output cannot be sparse; pass its indices and "
                                      "values, and call sparse_coo_tensor inside the model");
    return NULL;
}
