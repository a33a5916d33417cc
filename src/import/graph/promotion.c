/* PyTorch's type promotion. */
#include "import/graph/converter.h"

/* bool, integer, float, complex */
static int category(Dtype dtype) {
    return dtype_is_complex(dtype) ? 3 : dtype_is_float(dtype) ? 2 : dtype != RUSH_BOOL;
}

/* Within a category, a tensor with axes outranks one without, which outranks a Python number. */
static int standing(Call *c, const char *name, const Value *x) {
    return arg_is_number(c, name) ? 0 : 1 + (x->rank > 0);
}

Dtype common_dtype(Call *c, const char *first, const char *second) {
    const Value *x = arg_tensor(c, first), *y = arg_tensor(c, second);
    int x_standing = standing(c, first, x), y_standing = standing(c, second, y);
    int order = category(x->dtype) - category(y->dtype);
    if (!order)
        order = x_standing - y_standing;
    if (!order)
        order = (int)rush_dtype_size(x->dtype) - (int)rush_dtype_size(y->dtype);
    if (!order && x->dtype != y->dtype) /* neither of the two holds the other */
        return dtype_is_float(x->dtype)         ? RUSH_F32
               : rush_dtype_size(x->dtype) == 1 ? RUSH_I16
                                                : RUSH_I32;
    Dtype dtype = order >= 0 ? x->dtype : y->dtype;
    bool from_number = (order >= 0 ? x_standing : y_standing) == 0;
    Dtype other = order >= 0 ? y->dtype : x->dtype;
    int lead = order >= 0 ? x_standing - y_standing : y_standing - x_standing;
    /* A float gives a complex number its precision, if it stands higher, or as high and is wider.
     */
    if (dtype_is_complex(dtype) && dtype_is_float(other) &&
        (lead < 0 || (lead == 0 && other == RUSH_F64)))
        return dtype_complex(other);
    if (from_number && dtype == RUSH_C128)
        return RUSH_C64;
    if (from_number && dtype == RUSH_F64) /* a Python float takes the default dtype */
        return dtype_is_float(c->dtype) ? c->dtype : RUSH_F32;
    return dtype;
}
