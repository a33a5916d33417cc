/* Tensors as callers pass them in and get them back. */
#include "runtime/context.h"

#include <inttypes.h>

#define INVALID(...) fail(RUSH_INVALID_ARGUMENT, __VA_ARGS__)

Status tensor_check_size(const Tensor *theirs) {
    if (theirs->size < sizeof *theirs || theirs->size % _Alignof(Tensor) != 0)
        return INVALID("set the `size` of each rush_tensor to sizeof(rush_tensor)");
    return NULL;
}

static Status append_range(Status status, const TensorInfo *info, int axis) {
    int64_t least = info->min_shape[axis], most = info->max_shape[axis];
    if (least == most)
        return status_append(status, "%" PRId64, least);
    if (most == INT64_MAX)
        return status_append(status, "%" PRId64 " or more", least);
    return status_append(status, "%" PRId64 " to %" PRId64, least, most);
}

static bool fits_axes(const Tensor *tensor, const TensorInfo *info, int skipped, int *wrong) {
    for (*wrong = 0; *wrong < tensor->rank; ++*wrong)
        if (tensor->shape[*wrong] < info->min_shape[*wrong + skipped] ||
            tensor->shape[*wrong] > info->max_shape[*wrong + skipped])
            return false;
    return true;
}

bool tensor_fits(const Tensor *tensor, const TensorInfo *info) {
    return tensor->rank == info->rank && fits_axes(tensor, info, 0, &(int){0});
}

static Status check_shape(const Tensor *tensor, const TensorInfo *info) {
    int axis = 0;
    if (tensor->rank == info->rank && fits_axes(tensor, info, 0, &axis))
        return NULL;
    Status status = INVALID("expected the shape [");
    for (int i = 0; i < info->rank; i++)
        status = append_range(status_append(status, "%s", i ? ", " : ""), info, i);
    status = status_append(status, "], but got %s", SHAPE_TEXT(tensor));
    if (tensor->rank == info->rank) {
        status = status_append(status, ": axis %d is %" PRId64 ", and must be ", axis,
                               tensor->shape[axis]);
        status = append_range(status, info, axis);
        bool fixed = info->min_shape[axis] == info->max_shape[axis];
        return fixed ? status_append(status, "; export with dynamic_shapes to let a size vary, or "
                                             "add a --shape if that pinned it")
                     : status;
    }
    if (tensor->rank + 1 == info->rank && fits_axes(tensor, info, 1, &axis))
        return status_append(status, "; is the batch axis missing?");
    return status;
}

static Status check_tensor(const Tensor *tensor, const TensorInfo *info) {
    const char *dtype = rush_dtype_name(tensor->dtype);
    if (tensor->dtype != info->dtype)
        return INVALID("expected %s, but got %s", rush_dtype_name(info->dtype),
                       dtype ? dtype : "an unknown dtype");
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        return INVALID("its rank is %d", tensor->rank);
    TRY(check_shape(tensor, info));
    if (ELEMENTS(tensor) > MAX_ELEMENTS)
        return INVALID("the shape %s is past " ELEMENT_LIMIT, SHAPE_TEXT(tensor));
    if (!tensor->data && ELEMENTS(tensor))
        return INVALID("it has no data");
    size_t alignment = rush_dtype_size(dtype_part(tensor->dtype));
    if ((uintptr_t)tensor->data % alignment)
        return INVALID("its data is not aligned to %zu bytes", alignment);
    return NULL;
}

Status tensor_accept(const Tensor *theirs, const TensorInfo *info, const char *role, Tensor *ours) {
    static const int64_t nothing = 0;
    TRY(tensor_check_size(theirs));
    TRY(status_prefix(check_tensor(theirs, info), "%s `%s`", role, info->name));
    *ours = *theirs;
    ours->size = sizeof *ours;
    if (ELEMENTS(ours) == 0) { /* kernels are spared a NULL */
        ours->data = (void *)&nothing;
        ours->device = RUSH_HOST;
    }
    return NULL;
}

Status tensor_check_room(const Tensor *result, const char *name, Tensor *theirs) {
    theirs->dtype = result->dtype;
    theirs->rank = result->rank;
    memcpy(theirs->shape, result->shape, sizeof theirs->shape);
    if (theirs->data && BYTES(result) > theirs->capacity)
        return INVALID("`%s` is %s %s and needs %zu bytes, but its buffer's capacity is %zu", name,
                       rush_dtype_name(result->dtype), SHAPE_TEXT(result), BYTES(result),
                       theirs->capacity);
    return NULL;
}
