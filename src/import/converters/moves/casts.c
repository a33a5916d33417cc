/* Casts and copies. */
#include "import/graph/converter.h"

static Value *cast_argument(Call *c, const char *name) {
    Value *recoded = float8_cast(c, name, c->dtype);
    return recoded ? recoded : build_cast(c->b, arg_tensor(c, name), c->dtype);
}

static Value *cast(Call *c) {
    const json_t *from = arg_meta(c, "0"), *to = result_meta(c, 0);
    c->copies = arg_bool(c, "copy", false) || !meta_same_order(from, to) ||
                !json_equal(GET(from, "device"), GET(to, "device"));
    return cast_argument(c, "0");
}

static Value *copy(Call *c) {
    Value *source = cast_argument(c, "src");
    return build_expand_as(c->b, source, arg_tensor(c, "self"));
}

static Value *dropout(Call *c) {
    Value *x = arg_tensor(c, "0");
    if (arg_bool(c, "train", true) && arg_real(c, "p", 0) != 0)
        return refuse_training(c, "dropout is live");
    if (result_used(c, 1))
        give(c, 1, build_expand_as(c->b, build_int(c->b, RUSH_BOOL, 1), x));
    return x;
}

const Converter casts_converters[] = {
    {OPS("aten.to.dtype", "aten.to.device", "aten.to.dtype_layout", "aten.to.other",
         "aten.type_as.default", "aten.to_dense.default"),
     cast, "convert", .flags = ALIASES},
    {OPS("aten._to_copy.default", "prims.convert_element_type.default"), cast, "convert"},
    {OPS("aten.clone.default", "aten.lift_fresh_copy.default"), cast, ""},
    {OPS("aten.copy.default"), copy, "convert expand"},
    {OPS("aten.dropout.default", "aten.feature_dropout.default", "aten.alpha_dropout.default",
         "aten.feature_alpha_dropout.default"),
     dropout, "", .flags = ALIASES},
    {OPS("aten.native_dropout.default"), dropout, ""},
    {0},
};
